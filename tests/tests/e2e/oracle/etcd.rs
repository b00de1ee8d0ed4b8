//! What was really stored, read from etcd's own JSON gateway.

use std::{
    io::{BufRead, BufReader},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{audit::text, cluster::Base};
use reqwest::blocking::{Client, Response};
use serde_json::{Value, json};

/// The test writes this key to end its watch.
const END: &str = "/registry/end-of-the-test";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Created,
    Updated,
    Deleted,
}

/// One revision of a namespaced object.
#[derive(Debug)]
pub struct Change {
    pub revision: u64,
    pub op: Op,
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone)]
pub struct Etcd {
    http: Client,
    port: u16,
}

pub struct Watch {
    etcd: Etcd,
    reader: JoinHandle<Result<Vec<Change>>>,
}

/// The gateway writes 64-bit numbers as strings.
fn number(value: &Value) -> Result<u64> {
    text(value).parse().with_context(|| format!("{value} is no revision"))
}

impl Etcd {
    pub fn of(base: &Base) -> Result<Self> {
        Ok(Self { http: Client::builder().no_proxy().timeout(None).build()?, port: base.etcd_port })
    }

    fn call(&self, method: &str, body: &Value) -> Result<Response> {
        let request = self.http.post(format!("http://127.0.0.1:{}/v3/{method}", self.port)).body(body.to_string());
        Ok(request.send()?.error_for_status()?)
    }

    /// The revision of the newest change to any key.
    pub fn revision(&self) -> Result<u64> {
        let answer: Value =
            serde_json::from_reader(self.call("kv/range", &json!({"key": BASE64_STANDARD.encode(END)}))?)?;
        number(&answer["header"]["revision"])
    }

    /// Collects every change from now on.
    pub fn watch(&self) -> Result<Watch> {
        let [key, range_end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let request = json!({"key": key, "range_end": range_end, "start_revision": self.revision()? + 1});
        let stream = self.call("watch", &json!({"create_request": request}))?;
        Ok(Watch { etcd: self.clone(), reader: thread::spawn(|| read_changes(stream)) })
    }
}

impl Watch {
    /// Gives every change until now, oldest first.
    pub fn finish(self) -> Result<Vec<Change>> {
        self.etcd.call("kv/put", &json!({"key": BASE64_STANDARD.encode(END)}))?;
        self.reader.join().expect("the watch panicked")
    }
}

fn read_changes(stream: Response) -> Result<Vec<Change>> {
    let mut changes = vec![];
    for line in BufReader::new(stream).lines() {
        let message: Value = serde_json::from_str(&line?)?;
        ensure!(message["result"].is_object() && message["result"]["canceled"] != true, "the watch failed: {message}");
        for event in message["result"]["events"].as_array().into_iter().flatten() {
            let entry = &event["kv"];
            let key = String::from_utf8(BASE64_STANDARD.decode(text(&entry["key"]))?)?;
            if key == END {
                return Ok(changes);
            }
            let ["", "registry", resource, namespace, name] = key.split('/').collect::<Vec<_>>()[..] else { continue };
            let op = match event["type"].as_str() {
                Some("DELETE") => Op::Deleted,
                _ if entry["create_revision"] == entry["mod_revision"] => Op::Created,
                _ => Op::Updated,
            };
            let revision = number(&entry["mod_revision"])?;
            changes.push(Change {
                revision,
                op,
                resource: resource.into(),
                namespace: namespace.into(),
                name: name.into(),
            });
        }
    }
    bail!("etcd ended the watch")
}
