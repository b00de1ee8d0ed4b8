//! Floods, full stores, damaged rows and large answers: nothing is lost in silence, and nothing grows without bound.

mod damage;
mod export;
mod failures;
mod fields;
mod floods;
mod format_1;
mod large_answers;
mod migration;
mod retention;

use std::{path::Path, process::Command, thread, time::Duration};

use anyhow::{Result, ensure};
use lab::{
    capture::{Capture, folder_bytes, json_lines, whodid},
    cluster::Cluster,
    process::{free_port, output},
    proxy::Proxy,
    wait_for, wait_until,
};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;

fn command(folder: &Path, question: &str) -> Result<Command> {
    let mut command = whodid(question)?;
    command.arg("--data-dir").arg(folder);
    Ok(command)
}

/// The JSON answer to a question. That of `log` gets the shape of the others: `records` and `coverage`.
fn answer(folder: &Path, question: &str) -> Result<Value> {
    let output = command(folder, &format!("{question} -o json"))?.output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "`{question}` ended with {}: {stderr}", output.status);
    if !question.starts_with("log") {
        return Ok(serde_json::from_str(&stdout)?);
    }
    let mut answer: Value = serde_json::from_str(&stderr)?;
    answer["records"] = json!(json_lines(&stdout)?);
    Ok(answer)
}

/// Asks again for as long as the answer itself says that the capture is behind, as it may be after a flood.
fn answer_when_caught_up(folder: &Path, question: &str) -> Result<Value> {
    wait_for("the capture to catch up", || {
        Ok(Some(answer(folder, question)?).filter(|answer| !has_code(answer, "limitCodes", "behind")))
    })
}

/// The items of a JSON list. A list that is left out has none.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// `list` is `limitCodes` or `noteCodes`.
fn has_code(answer: &Value, list: &str, code: &str) -> bool {
    items(&answer["coverage"][list]).iter().any(|found| found == code)
}

/// For setting a scene: waits until the store has a request for an object of this name.
fn wait_until_stored(folder: &Path, name: &str) -> Result<()> {
    wait_until(&format!("{name} in the store"), || {
        Ok(output(&mut command(folder, &format!("log --name {name}"))?).is_ok_and(|log| !log.is_empty()))
    })
}

/// Does `work`, and gives the largest size that the folder was seen to have meanwhile.
fn peak_bytes(folder: &Path, work: impl FnOnce() -> Result<()> + Send) -> Result<u64> {
    thread::scope(|scope| {
        let (work, mut peak) = (scope.spawn(work), 0);
        while !work.is_finished() {
            peak = peak.max(folder_bytes(folder)?);
            thread::sleep(Duration::from_millis(5));
        }
        work.join().expect("the work panicked")?;
        Ok(peak.max(folder_bytes(folder)?))
    })
}

/// A proxy whose store is in `folder`, which may hold one already.
fn proxy_in(cluster: &Cluster, folder: &Path, flags: &str) -> Result<Proxy> {
    let port = free_port()?;
    let mut command = whodid(&format!("proxy --node-name cp-1 --listen 127.0.0.1:{port} {flags}"))?;
    let capture = Capture::start(&cluster.base, command.env("KUBECONFIG", cluster.kubeconfig()?), folder)?;
    let endpoint = lab::client::Endpoint { port, ca: std::fs::read_to_string(folder.join("proxy-ca.crt"))? };
    Ok(Proxy { capture, endpoint, kubeconfig: folder.join("kubeconfig") })
}

/// `command`, started by another program such as `prlimit`. `wrapper` is that program and its own arguments.
fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}
