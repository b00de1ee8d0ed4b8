//! Whatever happens to the webhook, writes go through, and the time is a gap afterwards.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use anyhow::Result;
use lab::{
    audit::text,
    capture::{Capture, whodid},
    cluster::Cluster,
    gate::{Gate, Rule},
    objects::*,
    process::{Signal, free_port},
    wait_for, wait_until,
};
use serde_json::json;

use super::registrations;
use crate::{
    checks::says,
    truth::answer::{ask, time},
};

fn readiness(port: u16) -> Result<String> {
    let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut answer)?;
    Ok(answer)
}

#[test]
fn frozen_blocked_or_killed_it_fails_no_write_and_leaves_a_gap() -> Result<()> {
    let cluster = Cluster::start()?;
    let (base, admin) = (&cluster.base, &cluster.server.admin);
    let (port, metrics, data_dir) = (free_port()?, free_port()?, base.fresh_path("data"));
    let gate = Gate::to(port)?;
    let start = || {
        let flags = format!("--listen 127.0.0.1:{port} --metrics-listen 127.0.0.1:{metrics} --provider gke");
        let mut command = whodid(&format!("webhook --register https://127.0.0.1:{} {flags}", gate.port))?;
        Capture::start(base, command.arg("--kubeconfig").arg(cluster.kubeconfig()?), &data_dir)
    };
    // Gives when the write was over.
    let write = |name: &str| admin.post(CONFIG_MAPS, &named(name))?.ok().map(|_| jiff::Timestamp::now());
    let is_ready = |wanted: bool| wait_until("readiness", || Ok(readiness(metrics)?.contains(" 200 ") == wanted));
    let gap_at = |webhook: &Capture, moment: jiff::Timestamp| {
        wait_for("a gap that is over", || {
            let answer = ask(webhook, "cm/absent")?;
            let mut gaps = answer.json["coverage"]["gaps"].as_array().unwrap().iter();
            let has =
                |gap: &&serde_json::Value| time(&gap["from"]).unwrap() < moment && moment <= time(&gap["to"]).unwrap();
            Ok(gaps
                .find(has)
                .filter(|gap| gap["ongoing"].is_null())
                .map(|gap| format!("{} {}", gap["cause"], gap["reason"])))
        })
    };
    let mut webhook = start()?;
    let own = registrations(admin)?.remove(0)["webhooks"][0].take();
    assert_eq!(json!([own["failurePolicy"], own["timeoutSeconds"], own["sideEffects"]]), json!(["Ignore", 1, "None"]));

    webhook.process.signal(Signal::STOP)?;
    let frozen = write("frozen")?;
    webhook.process.signal(Signal::CONT)?;
    says(&gap_at(&webhook, frozen)?, &["not-called"]);

    // Its delete is refused after its review. Somebody else's is stored while the port is blocked.
    lab::webhook::install(&cluster, "validating", "default", |request| {
        (request["operation"] == "DELETE" && request["userInfo"]["username"] == "bystander")
            .then(|| json!({"allowed": false}))
    })?;
    admin.post(CONFIG_MAPS, &lab::webhook::hooked("contested"))?.ok()?;
    let bystander = lab::client::Credential::cert(base.ca.client("bystander", &["system:masters"])?);
    ask(&webhook, "cm/contested")?.starts("Created by kubernetes-admin");
    assert_eq!(cluster.server.endpoint.client(&bystander)?.delete(&format!("{CONFIG_MAPS}/contested"))?.status, 400);

    for (rule, name, cause) in
        [(Rule::Drop, "dropped", "only the ports 443 and 10250"), (Rule::Reject, "rejected", "rejects")]
    {
        gate.set(rule);
        if rule == Rule::Drop {
            admin.delete(&format!("{CONFIG_MAPS}/contested"))?.ok()?;
        }
        let blocked = write(name)?;
        wait_until("the cause", || Ok(readiness(metrics)?.contains(cause)))?;
        is_ready(false)?;
        ask(&webhook, &format!("cm/{name}"))?.starts("Created by an unknown caller").says("has no review").says(cause);
        gate.set(Rule::Accept);
        is_ready(true)?;
        says(&gap_at(&webhook, blocked)?, &["not-called"]);
    }
    ask(&webhook, "cm/contested")?.starts("Deleted by an unknown caller (perhaps bystander)");

    webhook.process.kill();
    let killed = write("killed")?;
    let mut webhook = start()?;
    says(&gap_at(&webhook, killed)?, &["not-running"]);
    let since = jiff::Timestamp::now();
    write("after")?;
    let answer = ask(&webhook, &format!("cm/after --since {since}"))?;
    assert_eq!(text(&answer.starts("Created by kubernetes-admin").json["records"][0]["review"]), "confirmed");

    assert_eq!(registrations(admin)?.len(), 1, "the killed run's registration was not replaced");
    webhook.terminate()?;
    assert_eq!(registrations(admin)?, [json!(null); 0]);
    Ok(())
}
