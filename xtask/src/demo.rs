//! The Secret that comes back.

use anyhow::Result;
use lab::{
    capture::{self, Capture},
    cluster::Cluster,
    objects::{SECRETS, secret},
    proxy::Proxy,
};

pub fn run() -> Result<()> {
    capture::binary()?;
    println!("Starting etcd and kube-apiserver, with audit logging off.");
    let cluster = Cluster::start()?;
    let account = cluster.server.service_account("fleet", "agent", "agent-7d9c")?;
    cluster.server.admin.post(SECRETS, &secret("app-secret"))?.ok()?;

    let (mut whodid, endpoint, kubeconfig) = if lab::can_trace() {
        println!("Attaching the eBPF agent to the running server.");
        (
            Capture::agent(&cluster.base, &cluster.server, "-o text")?,
            cluster.server.endpoint.clone(),
            cluster.kubeconfig()?,
        )
    } else {
        println!("Without root there is no eBPF, so this demo uses the proxy.");
        let Proxy { capture, endpoint, kubeconfig } = Proxy::start(&cluster, "-o text")?;
        (capture, endpoint, kubeconfig)
    };
    println!("\n$ kubectl delete secret app-secret");
    print!("{}", cluster.base.kubectl(&kubeconfig, "delete secret app-secret")?);
    endpoint.client(&account)?.with("user-agent", "fleetagent/v0.9").post(SECRETS, &secret("app-secret"))?.ok()?;
    println!("\nAnd yet it is back. whodid saw who did it:\n");
    whodid.terminate()?;
    print!("{}", whodid.text()?);
    Ok(())
}
