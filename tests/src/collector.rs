//! OTLP receivers; see tests/fixtures/collector.py.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use anyhow::Result;
use serde_json::Value;

use crate::{
    capture::json_lines,
    cluster::Base,
    packages,
    process::{Process, output},
    wait_for,
};

const PACKAGES: [&str; 2] = ["opentelemetry-proto==1.46.2", "grpcio==1.86.1"];

pub struct Collector {
    pub process: Process,
    taken: PathBuf,
}

pub fn has_python() -> bool {
    output(Command::new("python3").args(["-m", "pip", "--version"])).is_ok()
}

/// Leaves the test if there is no Python.
#[macro_export]
macro_rules! needs_python {
    () => {
        if !$crate::collector::has_python() {
            return $crate::skip("its fixture needs python3 with pip");
        }
    };
}

impl Collector {
    /// With `tls` it has the API server's certificate, and wants one from the cluster's CA.
    pub fn start(base: &Base, protocol: &str, port: u16, script: &str, tls: bool) -> Result<Self> {
        let version = output(Command::new("python3").arg("--version"))?.trim().replace(' ', "-");
        let libraries = packages::cached(&format!("{version}-{}", PACKAGES.join("-")), |folder| {
            output(
                Command::new("python3")
                    .args(["-m", "pip", "install", "--quiet", "--target"])
                    .arg(folder)
                    .args(PACKAGES),
            )
            .map(drop)
        })?;
        let (mut command, taken) = (Command::new("python3"), base.fresh_path("taken"));
        command.arg(crate::workspace().join("tests/fixtures/collector.py")).args([protocol, &port.to_string(), script]);
        if tls {
            command.args(["server.crt", "server.key", "ca.crt"].map(|file| base.folder().join(file)));
        }
        let mut process = Process::spawn(
            command.env("PYTHONPATH", libraries).stdout(File::create(&taken)?),
            &base.fresh_path("collector.log"),
        )?;
        process.wait_for_log("listening")?;
        Ok(Self { process, taken })
    }

    pub fn items(&self) -> Result<Vec<Value>> {
        json_lines(&fs::read_to_string(&self.taken)?)
    }

    /// Waits for a span or a log record with this attribute.
    pub fn wait_for(&self, signal: &str, key: &str, value: &str) -> Result<Value> {
        let has = |item: &Value| {
            item["signal"] == signal && item["attributes"][key].as_str().is_some_and(|found| found.contains(value))
        };
        wait_for(&format!("{key}={value} in {signal}"), || Ok(self.items()?.into_iter().find(has)))
    }
}
