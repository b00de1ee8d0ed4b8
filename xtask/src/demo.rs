//! The Secret that comes back.

use std::{thread, time::Duration};

use anyhow::Result;
use lab::{
    capture,
    objects::{SECRETS, secret},
    scene::{Mode, Scene},
};

pub fn run() -> Result<()> {
    capture::binary()?;
    println!("Starting etcd and kube-apiserver, with audit logging off.");
    let mode = if lab::can_trace() {
        println!("The eBPF agent attaches to the running server.");
        Mode::Agent
    } else {
        println!("Without root there is no eBPF, so this demo uses the proxy.");
        Mode::Proxy
    };
    let scene = Scene::start(mode, "-o none")?;
    let fleet = scene.workload("fleet", "agent")?.with("user-agent", "fleetagent/v0.9");
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;

    println!("\n$ kubectl delete secret app-secret");
    print!("{}", scene.kubectl("delete secret app-secret")?);
    thread::sleep(Duration::from_secs(2));
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    println!("\nAnd yet it is back.\n\n$ whodid secret/app-secret");
    print!("{}", scene.ask("secret/app-secret")?);
    Ok(())
}
