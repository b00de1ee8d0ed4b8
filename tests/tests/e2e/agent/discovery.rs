//! The agent without `--pid`, in a PID namespace where it can find only the test's own servers.

use std::{fs, process::Command};

use anyhow::Result;
use lab::{
    audit::text,
    capture::{Capture, binary},
    cluster::{ApiServer, Base},
    needs_root,
    objects::*,
    packages,
    process::{PidNamespace, Process, free_port, output},
    wait_until,
};

const NO_FLAGS: [&str; 0] = [];

#[test]
fn finds_servers_and_follows_an_upgrade() -> Result<()> {
    needs_root!();
    let (base, other_base) = (Base::start()?, Base::start()?);
    let namespace = PidNamespace::new(base.folder())?;

    // One has the right name and is no server. The other shares most of a server's code.
    let decoy = base.folder().join("kube-apiserver");
    output(Command::new("cp").arg("/bin/sleep").arg(&decoy))?;
    let _decoy = Process::spawn(namespace.command(&decoy).arg("900"), &base.fresh_path("log"))?;
    let mut agent = Capture::spawn(&base, namespace.command(binary()?).arg("agent"), &base.fresh_path("data"))?;
    agent.process.wait_for_log("waiting for an API server")?;
    assert!(!agent.process.log().contains("ready"));
    let attached = |count: usize| wait_until("an attach", || Ok(agent.process.log().matches("ready").count() == count));
    let write =
        |server: &ApiServer, name: &str| agent.record(server.admin.post(SECRETS, &secret(name))?.ok()?.audit_id());

    let (path, port) = (base.folder().join("control-plane"), free_port()?);
    let install = |version| output(Command::new("cp").arg(packages::server("kube-apiserver", version)?).arg(&path));
    install("1.32.3")?;
    let mut first = base.launch(namespace.command(&path), port, &NO_FLAGS)?;
    let mut manager = namespace.command(packages::server("kube-controller-manager", "1.32.3")?);
    manager
        .args(["--secure-port=0", "--controllers=ttl", "--kubeconfig"])
        .arg(base.kubeconfig(&first.endpoint, &base.admin)?);
    let _manager = Process::spawn(&mut manager, &base.fresh_path("log"))?;
    attached(1)?;

    // As in a container: PID 1 of its own, run from a path that the agent cannot see.
    let hidden = base.folder().join("hidden");
    fs::create_dir(&hidden)?;
    let mut contained = namespace.command("unshare");
    contained.args([
        "--pid",
        "--mount",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        r#"mount -t tmpfs none "$1" && cp "$0" "$1/k" && k="$1/k" && shift && exec "$k" "$@""#,
    ]);
    contained.arg(packages::server("kube-apiserver", "1.29.4")?).arg(&hidden);
    let second = other_base.launch(contained, free_port()?, &NO_FLAGS)?;
    attached(2)?;
    let before = write(&first, "before")?;
    assert_ne!(write(&second, "elsewhere")?["pid"], before["pid"]);

    // `cp` keeps the path and the inode.
    first.process.kill();
    let killed = format!("{:.6}", jiff::Timestamp::now());
    wait_until("the old file to be free", || Ok(install("1.34.3").is_ok()))?;
    let upgraded = base.launch(namespace.command(&path), port, &NO_FLAGS)?;
    attached(3)?;
    let after = write(&upgraded, "after")?;
    assert_eq!(after["effects"][0]["name"], "after");
    write(&second, "still-here")?;

    let report = output(namespace.command(binary()?).arg("doctor"))?;
    assert_eq!(report.matches("an API server built with").count(), 2, "{report}");
    let records = agent.stop()?;
    let gaps: Vec<_> = records.iter().filter(|record| record["kind"] == "gap").collect();
    assert_eq!(gaps.len(), 3, "{gaps:?}");
    assert!(
        text(&gaps[2]["from"]) <= killed.as_str()
            && killed.as_str() < text(&gaps[2]["to"])
            && text(&gaps[2]["to"]) <= text(&after["time"]),
        "{gaps:?}"
    );
    assert!(!agent.process.log().contains("ERROR"), "{}", agent.process.log());
    Ok(())
}
