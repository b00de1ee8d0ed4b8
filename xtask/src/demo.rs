//! The Secret that comes back.

use anyhow::{Result, ensure};
use lab::{
    capture::{self, Capture},
    cluster::Cluster,
    objects::{SECRETS, secret},
};

pub fn run() -> Result<()> {
    ensure!(lab::can_trace(), "the demo loads probes, so it must run as root");
    capture::binary()?;
    println!("Starting etcd and kube-apiserver, with audit logging off.");
    let cluster = Cluster::start()?;
    let account = cluster.server.service_account("fleet", "agent", "agent-7d9c")?;
    let fleet = cluster.server.endpoint.client(&account)?.with("user-agent", "fleetagent/v0.9");
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;

    println!("Attaching whodid to the running server.");
    let mut agent = Capture::agent(&cluster.base, &cluster.server, "-o text")?;
    println!("\n$ kubectl delete secret app-secret");
    print!("{}", cluster.base.kubectl(&cluster.kubeconfig()?, "delete secret app-secret")?);
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    println!("\nAnd yet it is back. whodid saw who did it:\n");
    agent.terminate()?;
    print!("{}", agent.text()?);
    Ok(())
}
