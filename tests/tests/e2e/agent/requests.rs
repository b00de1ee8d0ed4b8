//! Requests that take an unusual way through the server.

use std::{collections::HashMap, thread};

use anyhow::Result;
use lab::{
    audit::{self, text},
    backend::{self, EchoServer},
    capture::Capture,
    client::{Credential, Http},
    cluster::{Cluster, TOKEN},
    needs_root,
    objects::*,
    packages::LATEST,
    process::Signal,
    raw::Connection,
    wait_until,
};
use serde_json::{Value, json};

use crate::checks::{effects, no_gaps, no_leaks};

#[test]
fn a_controller_that_connected_first_is_attributed() -> Result<()> {
    needs_root!();
    let cluster = Cluster::start()?;
    let admin = &cluster.server.admin;
    let _controllers = cluster.controllers("deployment,replicaset")?;
    let pods = |count: usize| {
        wait_until("pods", || Ok(admin.get(PODS)?.body["items"].as_array().is_some_and(|pods| pods.len() == count)))
    };
    admin.post(DEPLOYMENTS, &deployment("before"))?.ok()?;
    pods(2)?;

    let mut agent = Capture::agent(&cluster.base, &cluster.server, "")?;
    cluster.base.kubectl(&cluster.kubeconfig()?, "create deployment after --image=none --replicas=3")?;
    pods(5)?;
    let records = agent.stop()?;
    let creates = |resource: &'static str| {
        records.iter().filter(move |record| record["verb"] == "create" && record["object"]["resource"] == resource)
    };
    assert_eq!(creates("pods").count(), 3);
    for (resource, controller) in [("pods", "replicaset-controller"), ("replicasets", "deployment-controller")] {
        assert!(creates(resource).count() > 0);
        for record in creates(resource) {
            assert_eq!(text(&record["user"]["name"]), format!("system:serviceaccount:kube-system:{controller}"));
            assert!(text(&record["client"]["userAgent"]).starts_with("kube-controller-manager/"), "{record}");
            assert!(
                text(&record["effects"][0]["name"]).starts_with("after-") && record["truncated"].is_null(),
                "{record}"
            );
        }
    }
    let by_kubectl = creates("deployments").next().unwrap();
    assert_eq!(by_kubectl["client"]["kubectlCommand"], "kubectl create deployment");
    assert_eq!(text(&by_kubectl["client"]["kubectlSession"]).len(), 36);
    assert_eq!(by_kubectl["clientCert"]["subject"], "CN=kubernetes-admin,O=system:masters");
    assert_eq!(by_kubectl["clientCert"]["issuer"], "CN=kubernetes");
    no_gaps(&records);
    Ok(())
}

#[test]
fn early_ends_upgrades_and_forwarded_requests() -> Result<()> {
    needs_root!();
    let cluster = Cluster::start()?;
    let (server, admin) = (&cluster.server, &cluster.server.admin);
    let backend = EchoServer::start(&cluster.base.ca)?;
    backend.serve_node(admin, "n", "p")?;
    let account = server.service_account("ops", "sync", "sync-7d9c")?;
    let mut agent = Capture::agent(&cluster.base, server, "")?;

    let record = agent.record(server.endpoint.client(&account)?.post(SECRETS, &secret("s"))?.audit_id())?;
    assert_eq!(record["user"]["extra"]["authentication.kubernetes.io/pod-name"], json!(["sync-7d9c"]));

    let expired = Credential::cert(cluster.base.ca.expired_client("former", &[])?);
    let record = agent.record(server.endpoint.client(&expired)?.get(PODS)?.audit_id())?;
    assert_eq!(json!([record["status"], record["user"], record["verb"]]), json!([401, null, "list"]));
    assert_eq!(
        json!([record["clientCert"]["subject"], record["clientCert"]["notAfter"]]),
        json!(["CN=former", "2020-01-01T00:00:00Z"])
    );

    // Groups without a user are malformed, and a bad timeout ends the request before authentication.
    let record = agent.record(admin.with("impersonate-group", "g").delete(SECRETS)?.audit_id())?;
    assert_eq!(json!([record["user"]["name"], record["impersonated"]]), json!(["kubernetes-admin", null]));
    let record = agent.record(admin.delete(&format!("{SECRETS}/s?timeout=soon"))?.audit_id())?;
    assert_eq!(
        json!([record["status"], record["user"], record["verb"], record["object"]["name"], record["effects"]]),
        json!([400, null, "delete", "s", []])
    );

    let mut exec = Connection::open(&server.endpoint, &Credential::token(TOKEN))?;
    let head =
        exec.send(format!("GET {PODS}/p/exec?command=mysql&command=-pswordfish&stdout=true"), backend::SPDY, "")?;
    assert_eq!(head.status(), 101);
    backend::check_echo(&mut exec)?;
    let record = agent.wait_for("the exec", |record| record["object"]["subresource"] == "exec")?;
    assert_eq!(
        json!([record["status"], record["user"]["name"], record["object"]["name"], record["effects"]]),
        json!([101, "token-user", "p", null])
    );
    assert_eq!(record["query"], "command=REDACTED&command=REDACTED&stdout=true");
    drop(exec);

    let record = agent.record(admin.get("/api/v1/nodes/absent/proxy/swordfish?limit=swordfish")?.audit_id())?;
    assert_eq!(
        json!([record["path"], record["query"]]),
        json!(["/api/v1/nodes/absent/proxy/REDACTED", "limit=REDACTED"])
    );

    // Another server stores what is sent to an aggregated API, and may refuse a read by itself.
    backend.serve_api(admin, "far.example.com")?;
    let record = agent.record(admin.post("/apis/far.example.com/v1/things", &named("t"))?.ok()?.audit_id())?;
    assert_eq!(json!([record["verb"], record["effects"]]), json!(["create", null]));
    let record = agent.record(admin.get("/apis/far.example.com/v1/forbidden")?.audit_id())?;
    assert_eq!(json!([record["status"], record["user"]["name"]]), json!([403, "kubernetes-admin"]));

    let records = agent.stop()?;
    assert_eq!(records.iter().filter(|record| record["object"]["subresource"] == "exec").count(), 1);
    no_gaps(&records);
    no_leaks(&agent, ["swordfish", "mysql", TOKEN])
}

#[test]
fn shed_load_keeps_its_caller() -> Result<()> {
    needs_root!();
    let flags = ["--enable-priority-and-fairness=false", "--max-mutating-requests-inflight=1"];
    let mut cluster = Cluster::with_flags(LATEST, &flags)?;
    cluster.server.grant("cluster-admin", "deployer")?;
    let deployer = cluster.server.endpoint.client(&Credential::cert(cluster.base.ca.client("deployer", &[])?))?;
    let agent = Capture::agent(&cluster.base, &cluster.server, "")?;
    // With etcd frozen, one write holds the only seat until it times out.
    cluster.base.etcd.signal(Signal::STOP)?;
    let replies = thread::scope(|scope| {
        let writes =
            [(); 3].map(|()| scope.spawn(|| deployer.post(&format!("{SECRETS}?timeout=3s"), &generated("s-"))));
        writes.map(|write| write.join().unwrap())
    });
    cluster.base.etcd.signal(Signal::CONT)?;
    let shed = replies.into_iter().flatten().find(|reply| reply.status == 429).expect("a 429");
    let record = agent.record(shed.audit_id())?;
    assert_eq!(
        json!([record["status"], record["user"]["name"], record["verb"], record["effects"]]),
        json!([429, "deployer", "create", []])
    );
    Ok(())
}

#[test]
fn every_write_that_outlives_its_timeout_has_its_caller() -> Result<()> {
    needs_root!();
    let mut cluster = Cluster::start()?;
    let endpoint = &cluster.server.endpoint;
    let callers = [
        ("kubernetes-admin", endpoint.client(&cluster.base.admin)?),
        ("token-user", endpoint.client_over(Http::One, &Credential::token(TOKEN))?),
    ];
    let mut agent = Capture::agent(&cluster.base, &cluster.server, "")?;

    // etcd gets this write while it is frozen, so the server never hears the outcome.
    cluster.base.etcd.signal(Signal::STOP)?;
    _ = callers[0].1.post(&format!("{SECRETS}?timeout=1s"), &generated("kubernetes-admin.frozen"));
    cluster.base.etcd.signal(Signal::CONT)?;
    let record =
        agent.wait_for("the timeout", |record| record["object"]["generateName"] == "kubernetes-admin.frozen")?;
    assert_eq!(
        json!([record["status"], record["effects"], record["possibleEffects"][0]["op"]]),
        json!([504, null, "created"])
    );

    thread::scope(|scope| {
        for (name, client) in &callers {
            scope.spawn(move || {
                (0..300).for_each(|n| {
                    _ = client.post(&format!("{SECRETS}?timeout={}us", 100 + n * 30), &generated(&format!("{name}.x")))
                })
            });
        }
    });
    let stored = cluster.server.admin.get(SECRETS)?.ok()?.body;
    let records = agent.stop()?;
    let mut writers = HashMap::new();
    for record in &records {
        for effect in ["effects", "possibleEffects"].iter().flat_map(|key| record[key].as_array().into_iter().flatten())
        {
            writers.insert(text(&effect["name"]), record);
        }
        assert!(record["status"] != 504 || effects(record) != Some(vec![]), "{record}");
    }
    let names: Vec<&str> =
        stored["items"].as_array().unwrap().iter().map(|item| text(&item["metadata"]["name"])).collect();
    assert!(!names.is_empty());
    for name in names {
        let writer = writers.get(name).map_or(&Value::Null, |record| &record["user"]["name"]);
        assert_eq!(writer.as_str(), name.split('.').next(), "{name}");
    }
    no_gaps(&records);
    Ok(())
}

#[test]
fn a_callers_own_timeout_hides_no_refusal() -> Result<()> {
    needs_root!();
    let (Cluster { base, server, .. }, log) = &Cluster::audited(LATEST, &[])?;
    let agents = [Capture::agent(base, server, "")?, Capture::agent(base, server, "--record all")?];
    let mut ids = vec![];
    for credential in [Credential::cert(base.ca.client("hasty", &[])?), Credential::token("wrong")] {
        for (http, method) in [(Http::One, "GET"), (Http::Two, "GET"), (Http::One, "DELETE"), (Http::Two, "DELETE")] {
            let client = server.endpoint.client_over(http, &credential)?;
            for micros in (1..400).step_by(20) {
                let id = format!("hasty-{}", ids.len());
                _ = client.with("audit-id", &id).request(method, &format!("{SECRETS}/s?timeout={micros}us")).send();
                ids.push(id);
            }
        }
    }
    let events = audit::events_with(log, &ids)?;
    let status = |id: &String| &events[id]["responseStatus"]["code"];
    ids.retain(|id| *status(id) == 401 || *status(id) == 403);
    assert!(ids.len() > 80, "only {} were refused", ids.len());
    for mut agent in agents {
        let records = agent.stop()?;
        let index = audit::index(&records);
        for id in &ids {
            let found = index.get(id.as_str()).into_iter().flatten();
            let found: Vec<_> = found.map(|record| (&record["status"], &record["user"]["name"])).collect();
            assert_eq!(found, [(status(id), &events[id]["user"]["username"])], "{id}");
        }
        no_gaps(&records);
    }
    Ok(())
}
