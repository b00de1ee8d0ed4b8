//! ClickHouse's engine behind its HTTP interface; see tests/fixtures/clickhouse.py.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use anyhow::{Result, ensure};
use reqwest::{Certificate, blocking::Client};
use tempfile::TempDir;

use crate::{
    packages,
    pki::{self, Authority},
    process::{Process, free_port, output},
};

const PACKAGE: &str = "chdb-core==26.11.1";

/// What goes wrong with requests, until the next fault or a restart. [`ClickHouse::sql`] meets none.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// No request is answered.
    Hang,
    /// The profile has `readonly=1`: code 164.
    ReadOnly,
    /// Inserts get code 242.
    ReadOnlyReplica,
    /// Inserts get code 252.
    TooManyParts,
    /// Inserts get 200 and some text, and are not stored.
    Intercepted,
    /// A request with a body of over 8 KiB gets 413.
    SmallBodies,
    /// Inserts into this table are stored, and the connection closes with no answer.
    Unanswered(&'static str),
}

pub struct ClickHouse {
    pub process: Process,
    origin: String,
    arguments: Vec<OsString>,
    client: Client,
    folder: PathBuf,
    temporary: Option<TempDir>,
}

impl ClickHouse {
    /// Over plain HTTP, where anybody may do anything.
    pub fn start() -> Result<Self> {
        Self::start_with(None, &[])
    }

    /// Its data is what `folder` holds, and stays there.
    pub fn start_in(folder: &Path) -> Result<Self> {
        Self::launch(folder, None, &[])
    }

    /// With `ca` it serves HTTPS. Users are `NAME:PASSWORD:RIGHTS`, with the rights `all`, `insert` or `select`.
    pub fn start_with(ca: Option<&Authority>, users: &[&str]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut server = Self::launch(folder.path(), ca, users)?;
        server.temporary = Some(folder);
        Ok(server)
    }

    /// One for all who hold it at the same time. Each keeps to a database of its own, and sets no fault.
    pub fn shared() -> Result<Arc<Self>> {
        static SHARED: Mutex<Weak<ClickHouse>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let server = shared.upgrade().map_or_else(|| Self::start().map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&server);
        Ok(server)
    }

    fn launch(folder: &Path, ca: Option<&Authority>, users: &[&str]) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let port = free_port()?;
        let mut arguments: Vec<OsString> =
            vec!["--data".into(), folder.join("data").into(), format!("--port={port}").into()];
        arguments.extend(users.iter().map(|user| format!("--user={user}").into()));
        if let Some(ca) = ca {
            let (cert, key) = ca.server(&["127.0.0.1"])?.save(folder, "server")?;
            arguments.extend(["--cert".into(), cert.into(), "--key".into(), key.into()]);
        }
        pki::provider();
        let roots = ca.map(|ca| Certificate::from_pem(ca.pem().as_bytes())).transpose()?;
        Ok(Self {
            process: spawn(folder, &arguments)?,
            origin: format!("{}://127.0.0.1:{port}", if ca.is_some() { "https" } else { "http" }),
            arguments,
            // A restart would break connections that were kept.
            client: Client::builder()
                .no_proxy()
                .timeout(None)
                .pool_max_idle_per_host(0)
                .tls_certs_only(roots)
                .build()?,
            folder: folder.into(),
            temporary: None,
        })
    }

    /// For `--clickhouse`.
    pub fn url(&self, database: &str) -> String {
        format!("{}/{database}", self.origin)
    }

    /// Runs one statement with every right and no time limit. Rows come as `TabSeparated`, unless it names a format.
    pub fn sql(&self, sql: &str) -> Result<String> {
        self.post("lab", sql)
    }

    /// The answer of a statement that gives one number.
    pub fn number(&self, sql: &str) -> Result<u64> {
        Ok(self.sql(sql)?.trim().parse()?)
    }

    pub fn set(&self, fault: Fault) -> Result<()> {
        let name = match fault {
            Fault::None => "none",
            Fault::Hang => "hang",
            Fault::ReadOnly => "readonly",
            Fault::ReadOnlyReplica => "readonly-replica",
            Fault::TooManyParts => "too-many-parts",
            Fault::Intercepted => "intercepted",
            Fault::SmallBodies => "small-bodies",
            Fault::Unanswered(table) => &format!("unanswered {table}"),
        };
        self.post("fault", name).map(drop)
    }

    /// How many requests have met the present fault.
    pub fn met(&self) -> Result<u64> {
        Ok(self.post("met", "")?.parse()?)
    }

    /// Kills it. What it has acknowledged stays.
    pub fn stop(&mut self) {
        self.process.kill();
    }

    /// Starts it again, with the same data and port.
    pub fn restart(&mut self) -> Result<()> {
        self.stop();
        self.process = spawn(&self.folder, &self.arguments)?;
        Ok(())
    }

    fn post(&self, path: &str, body: &str) -> Result<String> {
        let response = self.client.post(format!("{}/{path}", self.origin)).body(body.to_owned()).send()?;
        let (status, text) = (response.status(), response.text()?);
        ensure!(status.is_success(), "ClickHouse answered {status} to `{body:.300}`: {text}");
        Ok(text)
    }
}

fn spawn(folder: &Path, arguments: &[OsString]) -> Result<Process> {
    let version = output(Command::new("python3").arg("--version"))?.trim().replace(' ', "-");
    let libraries = packages::cached(&format!("{version}-{PACKAGE}"), |folder| {
        // Its dependencies, pandas and pyarrow, serve only other forms of results.
        let install = ["-m", "pip", "install", "--quiet", "--no-deps", PACKAGE, "--target"];
        output(Command::new("python3").args(install).arg(folder)).map(drop)
    })?;
    let mut command = Command::new("python3");
    command.arg(crate::workspace().join("tests/fixtures/clickhouse.py")).args(arguments).env("PYTHONPATH", libraries);
    // The engine takes its time zone from here.
    let mut process = Process::spawn(command.env("TZ", "UTC"), &folder.join("clickhouse.log"))?;
    process.wait_for_log("listening")?;
    Ok(process)
}
