//! Effects against a watch on the same objects, with audit logging off.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Result;
use lab::{
    audit::text,
    capture::Capture,
    client::{Client, Reply},
    cluster::Cluster,
    needs_root,
    objects::*,
};
use serde_json::{Value, json};

use crate::checks::{effects, no_gaps};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const NODES: &str = "/api/v1/nodes";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
const INGRESSES: &str = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
const CONTROLLERS: &str = "/api/v1/namespaces/default/replicationcontrollers";
const WATCHED: [&str; 10] =
    [SECRETS, PODS, DEPLOYMENTS, WIDGETS, SERVICES, ENDPOINTS, NODES, ROLES, INGRESSES, CONTROLLERS];

/// Op, group, resource, namespace, name and resourceVersion.
type Change = [String; 6];

fn watch(client: &Client, path: &'static str, changes: mpsc::Sender<Change>) -> Result<()> {
    let list = client.get(path)?.ok()?;
    let stream =
        client.request("GET", &format!("{path}?watch=true&resourceVersion={}", list.meta("resourceVersion"))).send()?;
    thread::spawn(move || {
        for line in BufReader::new(stream).lines().map_while(Result::ok) {
            let event: Value = serde_json::from_str(&line).unwrap();
            let op = match text(&event["type"]) {
                "ADDED" => "created",
                "MODIFIED" => "updated",
                "DELETED" => "deleted",
                _ => continue,
            };
            let group = text(&event["object"]["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
            let meta = |key| text(&event["object"]["metadata"][key]);
            _ = changes.send(
                [op, group, path.rsplit('/').next().unwrap(), meta("namespace"), meta("name"), meta("resourceVersion")]
                    .map(String::from),
            );
        }
    });
    Ok(())
}

fn effects_agree_with_a_watch(version: &str, flags: &[&str]) -> Result<()> {
    needs_root!();
    let cluster = Cluster::with_flags(version, flags)?;
    let admin = &cluster.server.admin;
    cluster.server.install_widgets()?;
    let mut agent = Capture::agent(&cluster.base, &cluster.server, "")?;
    let (sender, changes) = mpsc::channel();
    WATCHED.iter().try_for_each(|path| watch(admin, path, sender.clone()))?;
    let expect = |reply: Reply, status: u16, expected: &[&str]| -> Result<Value> {
        assert_eq!(reply.status, status, "{}", reply.body);
        let record = agent.record(reply.audit_id())?;
        assert_eq!(effects(&record).unwrap(), expected, "{record}");
        Ok(record)
    };

    let reply = admin.post(SECRETS, &generated("token-"))?;
    let made = reply.meta("name").to_owned();
    let record = expect(reply, 201, &[&format!("created secrets {made}")])?;
    assert_eq!((text(&record["object"]["name"]), text(&record["object"]["generateName"])), (made.as_str(), "token-"));

    let a = format!("{SECRETS}/a");
    let first = admin.post(SECRETS, &secret("a"))?.ok()?.body;
    expect(admin.post(SECRETS, &secret("a"))?, 409, &[])?;
    expect(admin.put(&a, &first)?, 200, &[])?;
    expect(admin.patch(&a, &json!({"stringData": {"password": SECRET_VALUE}}))?, 200, &[])?;
    expect(admin.patch(&a, &json!({"stringData": {"password": "new"}}))?, 200, &["updated secrets a"])?;
    expect(admin.put(&a, &first)?, 409, &[])?;
    expect(admin.json("DELETE", &a, &json!({"dryRun": ["All"]}))?, 200, &[])?;
    assert_eq!(
        expect(admin.post(&format!("{SECRETS}?dryRun=All"), &secret("dry"))?, 201, &[])?["object"]["name"],
        "dry"
    );
    expect(admin.delete(SECRETS)?, 200, &["deleted secrets a", &format!("deleted secrets {made}")])?;

    let held = format!("{SECRETS}/held");
    admin.post(SECRETS, &json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}}))?.ok()?;
    expect(admin.delete(&held)?, 200, &["updated secrets held"])?;
    expect(admin.patch(&held, &json!({"metadata": {"finalizers": null}}))?, 200, &["deleted secrets held"])?;

    admin.post(PODS, &pod("p"))?.ok()?;
    expect(
        admin.post(&format!("{PODS}/p/binding"), &json!({"metadata": {"name": "p"}, "target": {"name": "n"}}))?,
        201,
        &["updated pods p"],
    )?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}});
    // One write sets the disruption condition, and one starts the grace period.
    expect(admin.post(&format!("{PODS}/p/eviction"), &eviction)?, 201, &["updated pods p", "updated pods p"])?;
    expect(
        admin.json("DELETE", &format!("{PODS}/p"), &json!({"gracePeriodSeconds": 0}))?,
        200,
        &["updated pods p", "deleted pods p"],
    )?;

    expect(admin.post(NODES, &named("n"))?, 201, &["created nodes n"])?;
    expect(admin.post(ROLES, &named("odd name:é"))?, 201, &["created clusterroles odd name:é"])?;
    let backend = json!({"service": {"name": "s", "port": {"number": 80}}});
    admin.post(INGRESSES, &json!({"metadata": {"name": "i"}, "spec": {"defaultBackend": backend}}))?.ok()?;
    admin
        .post(
            CONTROLLERS,
            &json!({"metadata": {"name": "rc"}, "spec": {"template": deployment("rc")["spec"]["template"]}}),
        )?
        .ok()?;
    admin.post(DEPLOYMENTS, &deployment("d"))?.ok()?;
    expect(
        admin.patch(&format!("{DEPLOYMENTS}/d/scale"), &json!({"spec": {"replicas": 5}}))?,
        200,
        &["updated deployments d"],
    )?;

    let service = json!({"metadata": {"name": "s"}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    expect(admin.post(SERVICES, &service)?, 201, &["created services s"])?;
    admin.post(ENDPOINTS, &named("s"))?.ok()?;
    let record = agent.record(admin.delete(&format!("{SERVICES}/s"))?.ok()?.audit_id())?;
    assert_eq!(effects(&record).unwrap()[0], "deleted services s");

    expect(admin.post(WIDGETS, &widget(json!({"name": "w"})))?, 201, &["created widgets w"])?;
    let record =
        expect(admin.post(&format!("{WIDGETS}?dryRun=All"), &widget(json!({"generateName": "w-"})))?, 201, &[])?;
    assert_eq!(record["object"]["generateName"], "w-");
    admin.delete(&format!("{CRDS}/widgets.example.com"))?.ok()?;
    let swept = agent.wait_for("the CRD's objects to go", |record| {
        record["kind"] == "internal" && record["effects"][0]["resource"] == "widgets"
    })?;
    assert_eq!((effects(&swept).unwrap(), &swept["user"]), (vec!["deleted widgets w".to_owned()], &Value::Null));

    let records = agent.stop()?;
    no_gaps(&records);
    let all = records.iter().flat_map(|record| record["effects"].as_array().into_iter().flatten());
    let watched =
        all.filter(|effect| WATCHED.iter().any(|path| path.ends_with(&format!("/{}", text(&effect["resource"])))));
    let mut ours: Vec<Change> = watched
        .map(|effect| {
            ["op", "group", "resource", "namespace", "name", "resourceVersion"].map(|key| text(&effect[key]).into())
        })
        .collect();
    ours.sort();
    let mut theirs: BTreeSet<Change> =
        ours.iter().map_while(|_| changes.recv_timeout(Duration::from_secs(20)).ok()).collect();
    theirs.extend(changes.recv_timeout(Duration::from_millis(500)));
    assert_eq!(ours, Vec::from_iter(theirs));
    Ok(())
}

#[test]
fn on_1_29() -> Result<()> {
    effects_agree_with_a_watch("1.29.4", &[])
}

#[test]
fn on_1_32_with_another_etcd_prefix() -> Result<()> {
    effects_agree_with_a_watch("1.32.3", &["--etcd-prefix", "/cluster.one/data"])
}

#[test]
fn on_1_34() -> Result<()> {
    effects_agree_with_a_watch("1.34.3", &[])
}
