//! Faults under load. In each, every stored write is recorded with its caller or lies in a gap.
//! A stepping clock needs a machine of its own, and is in `cargo xtask vm-test`.

mod agent;
mod memory;
mod outputs;
mod server;

use std::{process::Command, time::Duration};

use anyhow::Result;
use lab::capture::json_lines;
use serde_json::Value;

const PAUSE: Duration = Duration::from_millis(20);

/// A store's records and its coverage's gaps. `whodid` is the command with no arguments yet.
fn stored(mut whodid: Command, folder: &std::path::Path) -> Result<Vec<Value>> {
    let answer = whodid.args(["log", "-o", "json", "--data-dir"]).arg(folder).output()?;
    let notes = json_lines(&String::from_utf8(answer.stderr)?)?;
    let gaps = notes[0]["coverage"]["gaps"].as_array().cloned().unwrap();
    Ok([json_lines(&String::from_utf8(answer.stdout)?)?, gaps].concat())
}
