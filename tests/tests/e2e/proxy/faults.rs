//! An upstream that goes away.

use std::{collections::BTreeSet, process::Command, thread, time::Duration};

use anyhow::Result;
use lab::{
    audit::text,
    client::Credential,
    cluster::{Cluster, TOKEN},
    objects::*,
    packages::{self, LATEST},
    process::Signal,
    proxy::Proxy,
    wait_until,
};
use serde_json::json;

#[test]
fn a_goaway_loses_no_request_and_doubles_none() -> Result<()> {
    let cluster = Cluster::with_flags(LATEST, &["--goaway-chance=0.02"])?;
    let mut proxy = Proxy::start(&cluster, "")?;
    let clients = [proxy.endpoint.client(&cluster.base.admin)?, proxy.endpoint.client(&Credential::token(TOKEN))?];
    thread::scope(|scope| {
        for client in clients.iter().cycle().take(20) {
            // With generated names, a request that is sent twice makes two objects.
            let size = |n: usize| if n.is_multiple_of(10) { 70_000 } else { 1 };
            let body = move |n| json!({"metadata": {"generateName": "g-"}, "data": {"a": "x".repeat(size(n))}});
            scope.spawn(move || (0..50).for_each(|n| _ = client.post(CONFIG_MAPS, &body(n)).unwrap().ok().unwrap()));
        }
    });
    let stored =
        cluster.server.endpoint.client_over(lab::client::Http::One, &cluster.base.admin)?.get(CONFIG_MAPS)?.body;
    let stored: BTreeSet<_> =
        stored["items"].as_array().unwrap().iter().map(|item| text(&item["metadata"]["name"])).collect();
    let records = proxy.capture.stop()?;
    assert_eq!((stored.len(), records.len()), (1000, 1000));
    assert_eq!(records.iter().map(|record| text(&record["effects"][0]["name"])).collect::<BTreeSet<_>>(), stored);
    Ok(())
}

#[test]
fn a_dead_upstream_gives_a_status_a_record_and_a_recovery() -> Result<()> {
    let mut cluster = Cluster::start()?;
    let proxy = Proxy::start(&cluster, "")?;
    let client = proxy.endpoint.client(&cluster.base.admin)?;
    client.post(SECRETS, &secret("before"))?.ok()?;

    // The caller gives up on a server that hangs.
    cluster.server.process.signal(Signal::STOP)?;
    assert!(client.request("DELETE", &format!("{SECRETS}/before")).timeout(Duration::from_millis(500)).send().is_err());
    let record = proxy.capture.wait_for("the cancelled delete", |record| record["verb"] == "delete")?;
    assert_eq!(
        json!([record["user"]["name"], record["status"], record["effects"]]),
        json!(["kubernetes-admin", null, null])
    );

    cluster.server.process.kill();
    wait_until("the proxy to notice", || Ok(client.get("/version")?.status == 503))?;
    let reply = client.post(SECRETS, &secret("during"))?;
    assert_eq!(json!([reply.status, reply.body["kind"], reply.body["code"]]), json!([503, "Status", 503]));
    let record = proxy.capture.record(reply.audit_id())?;
    assert_eq!(
        json!([record["user"]["name"], record["status"], record["effects"]]),
        json!(["kubernetes-admin", 503, []])
    );

    let started_blind = Proxy::start(&cluster, "")?;
    let late = started_blind.endpoint.client(&cluster.base.admin)?;
    assert_eq!(late.get("/version")?.status, 503);
    let _server = cluster.base.launch(
        Command::new(packages::server("kube-apiserver", LATEST)?),
        cluster.server.endpoint.port,
        &[""; 0],
    )?;
    client.post(SECRETS, &secret("after"))?.ok()?;
    wait_until("the second proxy to recover", || Ok(late.get(SECRETS)?.status == 200))
}
