//! Audit logs: a real server's beside the agent's records, in each provider's shape, and damaged.

mod answers;
mod damage;
mod incident;
mod providers;
mod shapes;
mod stores;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use lab::{
    capture::{json_lines, whodid},
    process::output,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder for logs, with a store in it.
struct Desk(TempDir);

impl Desk {
    fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    /// One that has imported `content` with `flags`.
    fn with(content: impl AsRef<[u8]>, flags: &str) -> Result<Self> {
        let desk = Self::new()?;
        desk.import(content, flags)?;
        Ok(desk)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(&path, content)?;
        Ok(path)
    }

    /// whodid with this store, in this folder.
    fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = whodid(&format!("{arguments} --data-dir store"))?;
        command.current_dir(self.0.path());
        Ok(command)
    }

    fn try_import(&self, content: impl AsRef<[u8]>, flags: &str) -> Result<Output> {
        self.save("log", content)?;
        Ok(self.command(&format!("import log --min-free-space 0 {flags}"))?.output()?)
    }

    /// Gives what it said.
    fn import(&self, content: impl AsRef<[u8]>, flags: &str) -> Result<String> {
        let output = self.try_import(content, flags)?;
        let said = String::from_utf8(output.stderr)?;
        ensure!(output.status.success() && output.stdout.is_empty(), "{said}");
        Ok(said)
    }

    fn ask(&self, arguments: &str) -> Result<String> {
        output(&mut self.command(arguments)?)
    }

    fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.ask(&format!("{arguments} -o json"))?)?)
    }

    fn log(&self, filters: &str) -> Result<Vec<Value>> {
        json_lines(&self.ask(&format!("log -o json {filters}"))?)
    }
}

fn log_of(store: &Path, filters: &str) -> Result<Vec<Value>> {
    json_lines(&output(whodid(&format!("log -o json {filters}"))?.arg("--data-dir").arg(store))?)
}

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(vec![], Compression::default());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// `user` deleted the Secret `name`, on that day of March 2024 and at that time.
fn deletion(user: &str, name: &str, when: &str) -> Value {
    json!({
        "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata", "auditID": format!("{user}-{name}"),
        "stage": "ResponseComplete", "requestURI": format!("/api/v1/namespaces/default/secrets/{name}"), "verb": "delete",
        "user": {"username": user}, "sourceIPs": ["192.0.2.1", "10.0.0.7"], "responseStatus": {"code": 200},
        "objectRef": {"resource": "secrets", "namespace": "default", "name": name, "apiVersion": "v1"},
        "requestReceivedTimestamp": format!("2024-03-{when}.000123Z"), "stageTimestamp": format!("2024-03-{when}.004567Z"),
    })
}
