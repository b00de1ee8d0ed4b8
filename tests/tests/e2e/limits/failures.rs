//! A part of whodid that can no longer do its job does not linger as if it could.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use lab::{
    audit::text,
    capture::{Capture, binary},
    cluster::{Base, Cluster},
    needs_root,
    objects::*,
    packages,
    process::{PidNamespace, Process, free_port, output},
    scene::{Mode, Scene},
    wait_until,
};
use serde_json::Value;

use super::{answer, items, wait_until_stored};
use crate::checks::says;

/// A static executable is the quickest to attach to.
const VERSION: &str = "1.32.3";

fn has_gap_at(answer: &Value, moment: Timestamp) -> bool {
    let time = |value: &Value| text(value).parse::<Timestamp>().expect("a gap has times");
    items(&answer["coverage"]["gaps"]).iter().any(|gap| (time(&gap["from"])..=time(&gap["to"])).contains(&moment))
}

#[test]
fn a_panic_in_any_thread_is_logged_and_ends_the_capture() -> Result<()> {
    needs_root!();
    let cluster = Cluster::with_flags(VERSION, &[""; 0])?;
    let admin = &cluster.server.admin;
    for thread in ["store", "stdout", "trace"] {
        let mut agent = Capture::agent(&cluster.base, &cluster.server, &format!("--test-panic {thread}"))?;
        admin.post(CONFIG_MAPS, &named(thread))?.ok()?;
        wait_until_stored(&agent.data_dir, thread)?;

        admin.with("user-agent", "panic").post(SECRETS, &secret(thread))?.ok()?;
        let answered = Timestamp::now();
        let (status, log) = (agent.process.wait()?, agent.process.log());
        assert!(status.code() == Some(1) && log.contains("panic"), "{thread}: {status}: {log}");
        let history = answer(&agent.data_dir, &format!("secret/{thread}"))?;
        assert!(
            items(&history["records"]).len() == 1 || has_gap_at(&history, answered),
            "the write that met the panic in {thread} is neither stored nor in a gap: {history}"
        );
    }
    Ok(())
}

#[test]
fn a_server_that_cannot_be_opened_is_logged_and_unready_and_a_gap() -> Result<()> {
    needs_root!();
    let (base, metrics) = (Base::start()?, free_port()?);
    let namespace = PidNamespace::new(base.folder())?;
    let launch =
        || base.launch(namespace.command(packages::server("kube-apiserver", VERSION)?), free_port()?, &[""; 0]);
    // The first keeps the agent from being unready merely because it traces nothing.
    let (_traced, unopenable) = (launch()?, launch()?);

    // Within the namespace alone, the second can be found, but not where its code was loaded.
    let status = fs::read_to_string(format!("/proc/{}/status", unopenable.process.pid()))?;
    let pids = status.lines().find(|line| line.starts_with("NSpid:"));
    let pid = pids.and_then(|line| line.split_whitespace().last()).context("no pid in the namespace")?;
    output(namespace.command("mount").args(["--bind", "/dev/null", &format!("/proc/{pid}/auxv")]))?;

    let mut command = namespace.command(binary()?);
    command.args(["agent", &format!("--metrics-listen=127.0.0.1:{metrics}")]);
    let mut agent = Capture::start(&base, &mut command, &base.fresh_path("data"))?;
    agent.process.wait_for_log(&format!("cannot trace process {pid}"))?;
    let http = reqwest::blocking::Client::builder().no_proxy().build()?;
    let readiness = || http.get(format!("http://127.0.0.1:{metrics}/readyz")).send();
    wait_until("the agent to be unready", || Ok(readiness()?.status() == 503))?;

    let sent = Timestamp::now();
    unopenable.admin.post(SECRETS, &secret("unseen"))?.ok()?;
    let history = answer(&agent.data_dir, "secret/unseen")?;
    assert_eq!(history["coverage"]["complete"], false, "{history}");
    wait_until("a gap for the write", || Ok(has_gap_at(&answer(&agent.data_dir, "secret/unseen")?, sent)))?;
    assert_eq!(readiness()?.status(), 503);
    Ok(())
}

#[test]
fn following_a_quiet_log_ends_when_its_reader_does() -> Result<()> {
    let scene = Scene::start(Mode::Proxy, "")?;
    scene.admin.post(SECRETS, &secret("only"))?.ok()?;
    let mut follow = scene.command("log -f --name only")?;
    let mut follower = Process::spawn(follow.stdout(Stdio::piped()), &scene.cluster.base.fresh_path("log"))?;

    // Like `head -1`, this takes one line and closes the pipe. Nothing is ever written to it again.
    let first = BufReader::new(follower.take_stdout().context("no pipe")?).lines().next().context("no line")??;
    says(&first, &["secrets default/only"]);
    let status = follower.wait().context("it goes on with nobody reading")?;
    assert!(status.success() && !follower.log().contains("pipe"), "{status}: {}", follower.log());
    Ok(())
}
