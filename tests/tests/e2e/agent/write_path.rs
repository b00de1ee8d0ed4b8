//! With its probes off the read path, the agent sees no read, and all else as it does on that path.

use std::{sync::mpsc, thread};

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use lab::{
    audit::text,
    backend::{self, EchoServer},
    capture::Capture,
    client::{Client, Credential, Http, Reply},
    cluster::{Cluster, TOKEN},
    needs_root,
    objects::*,
    process::Signal,
    raw::Connection,
    webhook, workload, write_path,
};
use serde_json::json;

use crate::checks::effects;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
const AS_TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// How often the agent's probes are hit during each of 200 runs of `request`. The server's own few writes are rounded away.
fn hits(agent: &Capture, mut request: impl FnMut() -> Result<()>) -> Result<f64> {
    const TIMES: u32 = 200;
    let before = agent.process.bpf_total("prog_id", "run_cnt")?;
    (0..TIMES).try_for_each(|_| request())?;
    Ok(((agent.process.bpf_total("prog_id", "run_cnt")? - before) / f64::from(TIMES)).round())
}

fn count_hits(agent: &Capture, client: &Client) -> Result<()> {
    let _counting = enable_stats(Stats::RunTime)?;
    let mut lease = client.post(LEASES, &named("counted"))?.ok()?.body;
    client.post(WIDGETS, &widget(json!({"name": "counted"})))?.ok()?;
    for path in
        [&format!("{LEASES}/counted"), LEASES, &format!("{WIDGETS}/counted"), "/version", "/apis", "/livez/ping"]
    {
        assert_eq!(hits(agent, || client.get(path)?.ok().map(drop))?, 0.0, "{path}");
    }
    assert_eq!(hits(agent, || workload::brief_watch(client, LEASES, "counted")?.ok().map(drop))?, 0.0);
    assert_eq!(hits(agent, || client.post(CONFIG_MAPS, &generated("counted-"))?.ok().map(drop))?, 4.0);
    let renew = || {
        lease["spec"]["holderIdentity"] = lease["metadata"]["resourceVersion"].clone();
        lease = client.put(&format!("{LEASES}/counted"), &lease)?.ok()?.body;
        Ok(())
    };
    assert_eq!(hits(agent, renew)?, 4.0);
    let review = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    assert_eq!(hits(agent, || client.post(review, &json!({}))?.ok().map(drop))?, 2.0);
    assert_eq!(hits(agent, || client.get(&format!("{LEASES}/absent")).map(drop))?, 1.0);
    assert_eq!(hits(agent, || client.with("impersonate-user", "nobody").get(LEASES).map(drop))?, 1.0);
    Ok(())
}

/// Writes that are stored, and then get an answer other than the one that their handler meant to give.
fn writes_with_a_failed_answer(client: &Client, name: &str) -> Result<Vec<Reply>> {
    let labelled = |value: &str| json!({"metadata": {"labels": {"step": value}}});
    let map = format!("{CONFIG_MAPS}/{name}");
    let as_list = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io";
    Ok(vec![
        client.with("accept", AS_TABLE).post(&format!("{CONFIG_MAPS}?includeObject=bogus"), &named(name))?,
        client.with("accept", as_list).patch(&map, &labelled("list"))?,
        // YAML has no way to write this character.
        client.with("accept", "application/yaml").patch(&map, &json!({"data": {"key": "\u{7f}"}}))?,
        client.with("accept", as_list).post(WIDGETS, &widget(json!({"name": name})))?,
        client.with("accept", AS_TABLE).delete(&format!("{map}?includeObject=bogus"))?,
    ])
}

/// Updates of a Lease that are no renewals.
fn more_than_renewals(client: &Client, name: &str) -> Result<()> {
    let path = format!("{LEASES}/{name}");
    let held = json!({"metadata": {"name": name, "finalizers": ["example.com/hold"]}});
    let first = client.put(&path, &held)?.ok()?.body;
    let renewal = |lease: &serde_json::Value, holder: &str| json!({"metadata": lease["metadata"], "spec": {"holderIdentity": holder}});
    let second = client.put(&path, &renewal(&first, "a"))?.ok()?.body;
    assert_eq!(client.put(&path, &renewal(&first, "late"))?.status, 409);
    let hidden = client.with("accept", AS_TABLE).put(&format!("{path}?includeObject=bogus"), &renewal(&second, "b"))?;
    assert_eq!(hidden.status, 400);
    client.patch(&path, &json!({"spec": {"holderIdentity": "c"}}))?.ok()?;
    client.delete(&path)?.ok()?;
    let mut doomed = client.get(&path)?.ok()?.body;
    doomed["metadata"]["finalizers"] = json!([]);
    client.put(&path, &doomed)?.ok().map(drop)
}

/// Requests that no handler of a write answers.
fn strays(client: &Client) -> Result<()> {
    for method in ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "BREW"] {
        for path in [
            "/apis/nowhere.example.com/v1/things/t",
            "/apis/example.com/v1/namespaces/default/absent",
            "/apis/far.example.com/v1/things/t",
            "/apis/far.example.com/v1/forbidden",
            "/apis/down.example.com/v1/things/t",
            "/api/v1/nodes/n/proxy/healthz",
            "/api/v1/nodes/n/proxy/forbidden",
            "/api/v1/nodes/n/proxy",
            "/api/v1/namespaces/default/pods/p/exec?command=true&stdout=true",
            "/api/v1/namespaces/default/pods/absent/attach",
            "/api/v1/namespaces/default/pods/p/log",
            "/api/v1/namespaces/default/secrets/absent?timeout=soon",
            "/api/v1/namespaces/default/secrets/absent/status",
            "/api/v1/watch/namespaces/default/absent",
            "/api/v1/proxy/nodes/n",
            "/api/v1/watch",
            "/nowhere",
        ] {
            client.request(method, path).send()?.bytes()?;
        }
    }
    client.send("POST", SECRETS, "text/plain", "{}")?;
    client.send("POST", SECRETS, "application/json", "{")?;
    client.send("POST", SECRETS, "application/json", vec![b' '; 3 << 20 | 1])?;
    client.with("accept", "text/csv").post(SECRETS, &secret("unacceptable"))?;
    client.with("accept", "text/csv").with("impersonate-user", "nobody").get(SECRETS)?;
    client.with("impersonate-group", "alone").delete(SECRETS)?;
    client.post(
        &format!("{PODS}/p/eviction?dryRun=All"),
        &json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}}),
    )?;
    client.post("/api/v1/namespaces/ops/serviceaccounts/sync/token", &json!({"spec": {}})).map(drop)
}

fn upgrades(cluster: &Cluster) -> Result<()> {
    let channels = format!("{}Sec-WebSocket-Protocol: v5.channel.k8s.io\r\n", backend::WEBSOCKET);
    for (line, headers) in [
        (format!("GET {PODS}/p/exec?command=true&stdout=true"), backend::SPDY),
        (format!("POST {PODS}/p/attach?stdout=true"), backend::SPDY),
        (format!("GET {PODS}/p/exec?command=true&stdout=true"), &channels),
        (format!("GET {PODS}/p/portforward?ports=80"), backend::WEBSOCKET),
        ("GET /apis/far.example.com/v1/things/t/exec".into(), backend::SPDY),
        (format!("GET {PODS}?watch=true"), &format!("{}Origin: https://localhost\r\n", backend::WEBSOCKET)),
    ] {
        let mut connection = Connection::open(&cluster.server.endpoint, &Credential::token(TOKEN))?;
        assert_eq!(connection.send(&line, format!("{headers}User-Agent: caller/raw\r\n"), "")?.status(), 101, "{line}");
    }
    Ok(())
}

fn sees_all_but_reads(version: &str) -> Result<()> {
    needs_root!();
    let mut cluster = Cluster::with_flags(version, &[""; 0])?;
    let callers = workload::callers(&cluster, &cluster.server.endpoint)?;
    let admin = cluster.server.admin.clone();
    let backend = EchoServer::start(&cluster.base.ca)?;
    backend.serve_node(&admin, "n", "p")?;
    backend.serve_api(&admin, "far.example.com")?;
    let down = json!({"metadata": {"name": "v1.down.example.com"}, "spec": {
        "group": "down.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "service": {"namespace": "default", "name": "absent"},
    }});
    admin.post("/apis/apiregistration.k8s.io/v1/apiservices", &down)?.ok()?;
    admin.post(CONFIG_MAPS, &webhook::hooked("held"))?.ok()?;
    let (entered, hook_is_called) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    webhook::hold_deletes(&cluster, "default", move |_| {
        _ = entered.send(());
        _ = released.lock().unwrap().recv();
    })?;

    let mut writes = Capture::agent(&cluster.base, &cluster.server, "")?;
    assert!(!writes.process.log().contains("WARN"), "{}", writes.process.log());
    count_hits(&writes, &admin)?;
    let mut all = Capture::agent(&cluster.base, &cluster.server, "--record all --no-store")?;

    workload::send(&callers, 0, 2)?;
    let mut failed_answers = vec![];
    for (name, http) in [("one", Http::One), ("two", Http::Two)] {
        let client = cluster.server.endpoint.client_over(http, &cluster.base.admin)?.with("user-agent", "caller/odd");
        failed_answers.extend(writes_with_a_failed_answer(&client, name)?);
        more_than_renewals(&client, name)?;
        strays(&client)?;
    }
    upgrades(&cluster)?;
    admin.put("/apis/far.example.com/v1/things/hinted", &json!({}))?.ok()?;
    assert_eq!(
        writes.wait_for("the answer after a 103", |record| record["object"]["name"] == "hinted")?["status"],
        200
    );

    // A write that a webhook holds has passed a probe, so no answer is complete until it is over.
    let client = &callers[0].client;
    let question = thread::scope(|scope| {
        scope.spawn(|| client.delete(&format!("{CONFIG_MAPS}/held")));
        hook_is_called.recv()?;
        let answer = lab::capture::whodid("cm/held -n default -o json --data-dir")?.arg(&writes.data_dir).output();
        drop(release);
        anyhow::Ok(serde_json::from_slice::<serde_json::Value>(&answer?.stdout)?)
    })?;
    assert_eq!(question["coverage"]["complete"], false, "{question}");

    // These time out in their transaction, and before it.
    cluster.base.etcd.signal(Signal::STOP)?;
    let slow = admin.with("user-agent", "slow");
    _ = slow.post(&format!("{SECRETS}?timeout=200ms"), &secret("frozen"));
    _ = slow.delete(&format!("{SECRETS}/unread?timeout=200ms"));
    cluster.base.etcd.signal(Signal::CONT)?;
    for name in ["frozen", "unread"] {
        let record = writes.wait_for(name, |record| record["object"]["name"] == name)?;
        assert_eq!(json!([record["user"]["name"], record["status"]]), json!(["kubernetes-admin", 504]), "{record}");
    }

    let records = writes.stop()?;
    assert!(write_path::compare(&records, &all.stop()?)? > 500);
    assert_eq!(records.iter().filter(|record| record["client"]["userAgent"] == "slow").count(), 2);
    for reply in failed_answers {
        let record = records.iter().find(|record| text(&record["auditId"]) == reply.audit_id()).unwrap();
        assert!(reply.status >= 400 && record["status"] == reply.status, "{}: {record}", reply.status);
        assert_eq!(effects(record).map(|effects| effects.len()), Some(1), "{record}");
    }
    Ok(())
}

#[test]
fn on_1_29() -> Result<()> {
    sees_all_but_reads("1.29.4")
}

#[test]
fn on_1_34() -> Result<()> {
    sees_all_but_reads("1.34.3")
}
