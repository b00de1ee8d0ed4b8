//! Every output fails at once.

use std::{
    io::Read,
    net::TcpListener,
    process::{Command, Stdio},
    thread,
};

use anyhow::Result;
use lab::{
    capture::{binary, json_lines},
    cluster::Base,
    ledger::Ledger,
    needs_root,
    packages::{self, LATEST},
    process::{PidNamespace, Process, Signal, free_port, output},
};

use super::{PAUSE, stored};

#[test]
fn the_disk_fills_while_stdout_blocks_and_the_collector_hangs() -> Result<()> {
    needs_root!();
    let (base, ledger) = (Base::start()?, Ledger::default());
    // The small disk is mounted in this namespace alone.
    let (namespace, disk) = (PidNamespace::new(base.folder())?, base.fresh_path("disk"));
    let server = base.launch(namespace.command(packages::server("kube-apiserver", LATEST)?), free_port()?, &[""; 0])?;
    let shell = |script: &str| output(namespace.command("sh").args(["-c", script]).arg(&disk));
    shell(r#"mkdir "$0" && mount -t tmpfs -o size=64m none "$0""#)?;
    let whodid = || -> Result<Command> { Ok(namespace.command(binary()?)) };
    // It takes connections, and never reads.
    let collector = TcpListener::bind("127.0.0.1:0")?;
    let mut command = whodid()?;
    command.args(["agent", "--record=all", "--min-free-space=0", "--data-dir"]).arg(&disk).stdout(Stdio::piped());
    command.arg(format!("--otlp-endpoint=http://{}", collector.local_addr()?));
    let mut agent = Process::spawn(&mut command, &base.fresh_path("whodid.log"))?;
    agent.wait_for_log("ready")?;

    let load = ledger.load(&base, &server.endpoint, PAUSE)?;
    load.pass(200)?;
    // Long requests fill stdout's queue sooner than the writes would.
    for _ in 0..1600 {
        server.admin.get(&format!("/{0}/{0}", "x".repeat(2000)))?;
    }
    shell(r#"! cat /dev/zero >"$0/ballast""#)?;
    agent.wait_for_log("the store output failed")?;
    load.pass(300)?;
    shell(r#"rm "$0/ballast""#)?;
    agent.wait_for_log("the store output works again")?;
    let mut stdout = agent.take_stdout().unwrap();
    let reader = thread::spawn(move || {
        let mut text = String::new();
        stdout.read_to_string(&mut text).map(|_| text)
    });
    load.pass(200)?;
    drop(load);
    agent.signal(Signal::TERM)?;
    assert!(agent.wait()?.success());

    assert_eq!(ledger.failed(), 0);
    let printed = json_lines(&reader.join().unwrap()?)?;
    for (records, reason) in
        [(printed, "the stdout output was too slow"), (stored(whodid()?, &disk)?, "the store output failed")]
    {
        let account = ledger.check(&server.admin, &records)?;
        assert!(account.in_gaps > 0 && account.recorded > 200, "{reason}: {account:?}");
        assert!(records.iter().any(|record| record["reason"].as_str().is_some_and(|text| text.starts_with(reason))));
    }
    Ok(())
}
