//! Requests made to break a tracer's limits.

use std::process::Command;

use anyhow::Result;
use lab::{
    audit::text,
    capture::Capture,
    client::Credential,
    cluster::{Base, MANY_GROUPS_TOKEN, TOKEN},
    needs_root,
    objects::*,
    packages, pki,
    process::free_port,
    raw::Connection,
};
use serde_json::{Value, json};

use crate::checks::{effects, no_gaps, no_leaks};

fn nothing_hides_a_write(version: &str) -> Result<()> {
    needs_root!();
    let base = Base::start()?;
    // A server that frees nothing puts every map into fresh memory. The pages of a map that it has
    // not written to yet are then absent, and a probe cannot read them.
    let mut command = Command::new(packages::server("kube-apiserver", version)?);
    command.env("GOGC", "off").env("GODEBUG", "disablethp=1");
    let server = &base.launch(command, free_port()?, &[""; 0])?;
    let token = Credential::token(TOKEN);
    let mut agent = Capture::agent(&base, server, "")?;
    let mut terminal = Capture::agent(&base, server, "-o text")?;
    let create = |credential: &Credential, name: &str, target: &str, headers: &[u8]| -> Result<Value> {
        let head = Connection::open(&server.endpoint, credential)?.send(
            format!("POST {target}"),
            headers,
            &secret(name).to_string(),
        )?;
        assert_eq!(head.status(), 201, "{name}");
        let record = agent.wait_for(name, |record| effects(record) == Some(vec![format!("created secrets {name}")]))?;
        assert_eq!(json!([record["verb"], record["object"]["name"], record["status"]]), json!(["create", name, 201]));
        Ok(record)
    };
    let headers = |count: usize, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>().into_bytes();

    let record = create(&token, "long-url", &format!("{SECRETS}?pad={}", "x".repeat(500_000)), b"")?;
    assert_eq!(
        json!([record["user"]["name"], record["path"], record["truncated"]]),
        json!(["token-user", SECRETS, ["query"]])
    );
    let record = create(&token, "absolute", &format!("https://me:swordfish@{}{SECRETS}", "h".repeat(5000)), b"")?;
    assert_eq!(json!([record["user"]["name"], record["truncated"]]), json!(["token-user", ["path"]]));

    // These counts catch both kinds of map at many sizes, and in the middle of growing. The rounds
    // put each size at many places in a page.
    let mut padded = vec![];
    for round in 0..30 {
        for count in [1, 5, 6, 7, 9, 13, 14, 27, 53, 105, 200, 209, 417, 800] {
            let padding = headers(count, &|n| format!("X-Pad-{n}: {n}\r\n"));
            let name = format!("headers-{count}-{round}");
            let head = Connection::open(&server.endpoint, &token)?.send(
                format!("POST {SECRETS}"),
                [b"User-Agent: padded\r\n", padding.as_slice(), b"Kubectl-Session: s\r\n"].concat(),
                &secret(&name).to_string(),
            )?;
            assert_eq!(head.status(), 201, "{name}");
            padded.push(name);
        }
    }
    let record = create(&token, "flood", SECRETS, &headers(20_000, &|n| format!("X-Pad-{n}: {n}\r\n")))?;
    assert_eq!(record["user"]["name"], "token-user");
    assert!(record["truncated"].as_array().unwrap().contains(&json!("client.userAgent")));

    let record = create(&token, "not-utf8", SECRETS, b"User-Agent: a\xff\xc2\x9b2Jb\r\n")?;
    assert_eq!(
        json!([record["client"]["userAgent"], record["truncated"]]),
        json!(["a\u{fffd}\u{9b}2Jb", ["client.userAgent"]])
    );

    let record = create(&Credential::token(MANY_GROUPS_TOKEN), "groups", SECRETS, b"")?;
    assert_eq!((record["user"]["groups"].as_array().unwrap().len(), &record["truncated"]), (102, &Value::Null));
    let mut crowd =
        headers(400, &|n| format!("Impersonate-Group: {n}{}\r\nImpersonate-Extra-k{n}: v\r\n", "g".repeat(900)));
    crowd.extend(b"Impersonate-Group: system:masters\r\nImpersonate-User: masked\r\n");
    let record = create(&token, "crowd", SECRETS, &crowd)?;
    assert_eq!(json!([record["user"]["name"], record["impersonated"]["name"]]), json!(["token-user", "masked"]));
    assert_eq!(record["truncated"], json!(["impersonated.groups", "impersonated.extra"]));

    let mut huge = pki::subject("bulky", &["system:masters"]);
    huge.custom_extensions.push(rcgen::CustomExtension::from_oid_content(&[1, 3, 9999, 1], vec![0; 10_000]));
    let record = create(&Credential::cert(base.ca.sign(&huge)?), "big-cert", SECRETS, b"")?;
    assert_eq!(
        json!([record["user"]["name"], record["clientCert"], record["truncated"]]),
        json!(["bulky", null, ["clientCert"]])
    );

    // Two requests with one Audit-ID stay two records.
    let ids = ["twin-1", "twin-2"]
        .map(|name| create(&token, name, SECRETS, b"Audit-ID: same\r\n").map(|record| record["id"].clone()).unwrap());
    assert_ne!(ids[0], ids[1]);

    let reply =
        server.admin.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &named(&"r".repeat(5000)))?.ok()?;
    let record = agent.record(reply.audit_id())?;
    assert!(text(&record["effects"][0]["name"]).starts_with("rrrr"));
    assert_eq!(record["truncated"], json!(["object.name", "effects"]));

    // A Lease's heartbeat is left out, but not its creation by the same verb.
    let lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/l";
    let created = server.admin.put(lease, &named("l"))?.ok()?;
    assert_eq!(effects(&agent.record(created.audit_id())?).unwrap(), ["created leases l"]);
    let renewed = server
        .admin
        .put(lease, &json!({"metadata": created.body["metadata"], "spec": {"holderIdentity": "x"}}))?
        .ok()?;

    let records = agent.stop()?;
    no_gaps(&records);
    for name in &padded {
        let record = records.iter().find(|record| record["object"]["name"] == *name).expect(name);
        assert_eq!(effects(record), Some(vec![format!("created secrets {name}")]));
        assert_eq!(json!([record["verb"], record["status"]]), json!(["create", 201]));
        assert_eq!(
            json!([record["client"]["userAgent"], record["client"]["kubectlSession"], record["truncated"]]),
            json!(["padded", "s", null]),
            "{name}"
        );
    }
    assert!(!agent.text()?.contains(renewed.audit_id()));
    terminal.terminate()?;
    assert!(terminal.text()?.contains("with a\u{fffd}\\u{9b}2Jb  -> created"), "{}", terminal.text()?);
    no_leaks(&terminal, [TOKEN, "swordfish"])?;
    no_leaks(&agent, [TOKEN, "swordfish"])
}

#[test]
fn with_bucket_maps() -> Result<()> {
    nothing_hides_a_write("1.32.3")
}

#[test]
fn with_swiss_maps() -> Result<()> {
    nothing_hides_a_write("1.34.3")
}
