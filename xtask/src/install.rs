//! `cargo install --git`, from outside the checkout and with no BPF toolchain.

use std::process::Command;

use anyhow::{Result, ensure};
use lab::{
    capture::Capture,
    cluster::Cluster,
    objects::{SECRETS, secret},
    workspace,
};

use crate::run;

pub fn test(debug: bool) -> Result<()> {
    ensure!(lab::can_trace(), "this loads probes, so it must run as root");
    let folder = tempfile::tempdir()?;
    let mut install = lab::cargo();
    install.current_dir(folder.path()).args([
        "install",
        "--locked",
        "--root",
        ".",
        "--git",
        &format!("file://{}", workspace().display()),
        "whodid",
    ]);
    // Any use of a BPF linker would fail.
    install.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", "/bin/false").env_remove("RUSTC_BOOTSTRAP");
    if debug {
        // Only the compiled dependencies are shared.
        install.arg("--debug").arg("--target-dir").arg(workspace().join("target"));
    }
    run(&mut install)?;

    run(Command::new(folder.path().join("bin/kubectl-whodid")).arg("--version"))?;

    let cluster = Cluster::start()?;
    let mut command = Command::new(folder.path().join("bin/whodid"));
    command.args(["agent", "--pid", &cluster.server.process.pid().to_string()]);
    let agent = Capture::start(&cluster.base, &mut command, &folder.path().join("data"))?;
    let record = agent.record(cluster.server.admin.post(SECRETS, &secret("installed"))?.audit_id())?;
    ensure!(
        record["user"]["name"] == "kubernetes-admin" && record["effects"][0]["name"] == "installed",
        "unexpected record {record}"
    );
    println!("The installed whodid traces.");
    Ok(())
}
