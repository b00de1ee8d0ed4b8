//! The proxy claims only effects that it can know, in every encoding.

use anyhow::Result;
use lab::{
    backend::EchoServer,
    client::{Credential, Reply},
    cluster::Cluster,
    objects::*,
    proxy::Proxy,
};
use serde_json::{Value, json};

use crate::checks::{effects, no_leaks};

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
const ENCODINGS: [&str; 5] = [
    "application/json",
    "application/yaml",
    PROTOBUF,
    TABLE,
    "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io",
];

#[test]
fn claims_match_what_was_stored() -> Result<()> {
    let cluster = Cluster::start()?;
    cluster.server.install_widgets()?;
    let mut proxy = Proxy::start(&cluster, "")?;
    let direct = &cluster.server.admin;
    let admin = proxy.endpoint.client(&cluster.base.admin)?;
    let expect = |reply: Reply, status: u16, expected: Option<&[&str]>| -> Result<Value> {
        assert_eq!(reply.status, status, "{}", reply.body);
        let record = proxy.capture.record(reply.audit_id())?;
        assert_eq!(
            effects(&record),
            expected.map(|list| list.iter().map(|effect| effect.to_string()).collect()),
            "{record}"
        );
        Ok(record)
    };
    let (nothing, unknown) = (Some(&[][..]), None);

    for (accept, query) in ENCODINGS.map(|accept| (accept, "")).into_iter().chain([(TABLE, "?includeObject=None")]) {
        let client = admin.with("accept", accept).with("accept-encoding", "gzip");
        // The server compresses an answer from 128 KiB.
        for size in [1, 150_000] {
            let object = json!({"metadata": {"generateName": "g-"}, "stringData": {"a": "x".repeat(size)}});
            let reply = client.post(&format!("{SECRETS}{query}"), &object)?;
            assert!(
                size == 1 || accept.contains("as=") || reply.headers.contains_key("content-encoding"),
                "{accept} {:?}",
                reply.headers
            );
            let stored = direct.get(SECRETS)?.body["items"][0]["metadata"].take();
            let name = stored["name"].as_str().unwrap();
            let record = expect(reply, 201, Some(&[&format!("created secrets {name}")]))?;
            assert_eq!(
                json!([record["object"]["name"], record["effects"][0]["resourceVersion"]]),
                json!([name, stored["resourceVersion"]]),
                "{accept}"
            );
            let deleter = if accept.contains("Partial") { &admin } else { &client };
            expect(
                deleter.delete(&if size == 1 { format!("{SECRETS}/{name}") } else { SECRETS.into() })?,
                200,
                Some(&[&format!("deleted secrets {name}")]),
            )?;
        }
    }

    let a = format!("{SECRETS}/a");
    let record = expect(
        admin.send("POST", &format!("{SECRETS}?dryRun=All"), "application/yaml", "metadata:\r\n  name: a\r\n")?,
        201,
        nothing,
    )?;
    assert_eq!(record["object"]["name"], "a");
    expect(admin.post(&format!("{SECRETS}?dryRun=%zz"), &secret("a"))?, 201, Some(&["created secrets a"]))?;
    assert_eq!(
        expect(admin.send("POST", SECRETS, PROTOBUF, protobuf("Secret", &field(1, field(1, "a"))))?, 409, nothing)?["object"]
            ["name"],
        "a"
    );
    expect(admin.patch(&a, &json!({"stringData": {"k": "v"}}))?, 200, unknown)?;
    expect(admin.patch(&format!("{a}?dryRun=All"), &json!({"stringData": {"k": "w"}}))?, 200, nothing)?;
    expect(admin.delete(&format!("{a}?dryRun=All"))?, 200, nothing)?;
    expect(admin.json("DELETE", &a, &json!({"dryRun": ["All"]}))?, 200, nothing)?;
    expect(admin.send("DELETE", &a, PROTOBUF, protobuf("DeleteOptions", &field(5, "All")))?, 200, nothing)?;
    expect(admin.send("DELETE", &a, "application/yaml", "dryRun: [All]\n")?, 200, nothing)?;
    direct.get(&a)?.ok()?;
    // With a body, the server ignores the query's dry run.
    expect(admin.json("DELETE", &format!("{a}?dryRun=All"), &json!({}))?, 200, Some(&["deleted secrets a"]))?;
    assert_eq!(direct.get(&a)?.status, 404);

    direct.post(SECRETS, &json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}}))?.ok()?;
    expect(admin.delete(&format!("{SECRETS}/held"))?, 200, unknown)?;
    assert_eq!(expect(admin.delete(SECRETS)?, 200, unknown)?["possibleEffects"][0]["name"], "held");
    expect(admin.post(PODS, &pod("p"))?, 201, Some(&["created pods p"]))?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}, "deleteOptions": {"dryRun": ["All"]}});
    expect(admin.post(&format!("{PODS}/p/eviction"), &eviction)?, 201, nothing)?;
    expect(admin.with("accept", PROTOBUF).delete(&format!("{PODS}/p"))?, 200, Some(&["deleted pods p"]))?;
    expect(admin.post("/api/v1/namespaces", &named("n"))?, 201, Some(&["created namespaces n"]))?;
    expect(admin.delete("/api/v1/namespaces/n")?, 200, unknown)?;

    let applied = admin.send(
        "PATCH",
        &format!("{WIDGETS}/w?fieldManager=lab"),
        "application/apply-patch+yaml",
        widget(json!({"name": "w"})).to_string(),
    )?;
    expect(applied, 201, Some(&["created widgets w"]))?;
    let intern = proxy.endpoint.client(&Credential::cert(cluster.base.ca.client("intern", &[])?))?;
    expect(intern.delete(WIDGETS)?, 403, nothing)?;
    expect(admin.delete(WIDGETS)?, 200, Some(&["deleted widgets w"]))?;
    EchoServer::start(&cluster.base.ca)?.serve_api(direct, "far.example.com")?;
    expect(admin.post("/apis/far.example.com/v1/things?dryRun=All", &named("t"))?, 200, unknown)?;
    proxy.capture.terminate()?;
    no_leaks(&proxy.capture, [])
}

#[test]
fn an_error_that_follows_the_write_proves_nothing() -> Result<()> {
    let cluster = Cluster::start()?;
    let proxy = Proxy::start(&cluster, "")?;
    let direct = &cluster.server.admin;
    let admin = proxy.endpoint.client(&cluster.base.admin)?;
    let mut claims = vec![];
    let mut note = |what: &'static str, reply: Reply, status: u16| -> Result<()> {
        assert_eq!(reply.status, status, "{what}: {}", reply.body);
        claims.extend(effects(&proxy.capture.record(reply.audit_id())?).map(|effects| (what, effects)));
        Ok(())
    };
    let labelled = |value: &str| json!({"metadata": {"labels": {"step": value}}});
    let label = |path: &str| direct.get(path).map(|reply| reply.body["metadata"]["labels"]["step"].clone());

    // The server stores the object, and only then finds that it cannot format its answer.
    let a = format!("{SECRETS}/a");
    let as_list = admin.with("accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    note("a create as a list", as_list.post(SECRETS, &secret("a"))?, 406)?;
    direct.get(&a)?.ok()?;
    note("a patch as a list", as_list.patch(&a, &labelled("list"))?, 406)?;
    assert_eq!(label(&a)?, "list");
    let as_table = admin.with("accept", TABLE);
    note("a patch as a table", as_table.patch(&format!("{a}?includeObject=bad"), &labelled("table"))?, 400)?;
    assert_eq!(label(&a)?, "table");
    note("a delete as a table", as_table.delete(&format!("{a}?includeObject=bad"))?, 400)?;
    assert_eq!(direct.get(&a)?.status, 404);

    // An eviction marks its pod before the options of its delete are checked.
    let p = format!("{PODS}/p");
    direct.post(PODS, &pod("p"))?.ok()?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}, "deleteOptions": {"propagationPolicy": "bad"}});
    note("an eviction", admin.post(&format!("{p}/eviction"), &eviction)?, 422)?;
    assert_eq!(direct.get(&p)?.body["status"]["conditions"][0]["type"], "DisruptionTarget");
    assert_eq!(claims, [], "these requests were stored");

    let dry_run = as_list.patch(&format!("{p}?dryRun=All"), &labelled("dry"))?;
    assert_eq!(dry_run.status, 406);
    assert_eq!(effects(&proxy.capture.record(dry_run.audit_id())?), Some(vec![]));
    assert_eq!(label(&p)?, Value::Null);
    Ok(())
}
