//! `-o audit` and `--policy` against the real server's audit log.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use lab::{
    audit::{self, text},
    backend::{self, EchoServer},
    capture::{Capture, json_lines, whodid},
    cluster::{Base, Cluster},
    needs_root,
    objects::*,
    packages::LATEST,
    process::output,
    raw::Connection,
    workload,
};
use serde_json::{Value, json};

use crate::checks::refused;

#[test]
fn events_equal_the_servers_own() -> Result<()> {
    needs_root!();
    let (cluster, log) = Cluster::audited(LATEST, &[])?;
    let (server, callers) = (&cluster.server, workload::callers(&cluster, &cluster.server.endpoint)?);
    EchoServer::start(&cluster.base.ca)?.serve_node(&server.admin, "n", "p")?;
    let mut agent = Capture::agent(&cluster.base, server, "--record all --no-redact -o audit")?;
    let mut ids: Vec<_> = workload::send(&callers, 0, 2)?.into_iter().map(|sent| sent.audit_id).collect();
    let exec = format!("POST {PODS}/p/exec?command=ls&stdout=true");
    Connection::open(&server.endpoint, &cluster.base.admin)?.send(
        exec,
        format!("{}Audit-ID: exec\r\n", backend::SPDY),
        "",
    )?;
    let others = [
        server.admin.get(&format!("{PODS}/p/log"))?,
        server.admin.delete(&format!("{PODS}/p?timeout=soon"))?,
        server.admin.post("/api/v1/namespaces", &named("n"))?,
    ];
    ids.extend(others.iter().map(|reply| reply.audit_id().to_owned()).chain(["exec".into()]));

    let (theirs, ours) = (audit::events_with(&log, &ids)?, agent.stop()?);
    for id in &ids {
        let mut found = ours.iter().filter(|event| event["auditID"] == **id);
        let (mut event, mut real) = (found.next().unwrap().clone(), theirs[id].clone());
        assert_eq!(found.next(), None);
        assert!(text(&event["requestReceivedTimestamp"]) <= text(&event["stageTimestamp"]));
        // The rest of these two is what docs/export.md lists as left out.
        real["responseStatus"] = json!({"metadata": {}, "code": real["responseStatus"]["code"]});
        real.get_mut("objectRef")
            .and_then(Value::as_object_mut)
            .map(|object| (object.remove("uid"), object.remove("resourceVersion")));
        for key in ["requestReceivedTimestamp", "stageTimestamp", "annotations"] {
            (event[key], real[key]) = (Value::Null, Value::Null);
        }
        assert_eq!(event, real);
    }
    let first = &ours.iter().find(|event| event["auditID"] == ids[0]).unwrap()["annotations"];
    assert_eq!(serde_json::from_str::<Value>(text(&first["whodid/effects"]))?[0]["op"], "created");
    assert_eq!(serde_json::from_str::<Value>(text(&first["whodid/client-cert"]))?["issuer"], "CN=kubernetes");

    let stored = json_lines(&output(whodid("log -o audit --data-dir")?.arg(&agent.data_dir))?)?;
    assert_eq!(
        stored.iter().map(Value::to_string).collect::<BTreeSet<_>>(),
        ours.iter().map(Value::to_string).collect()
    );
    Ok(())
}

#[test]
fn five_policies_select_what_the_server_selects() -> Result<()> {
    needs_root!();
    let files = fs::read_dir(lab::workspace().join("tests/fixtures/policies"))?.collect::<Result<Vec<_>, _>>()?;
    assert_eq!(files.len(), 5);
    for file in files {
        let (base, policy) = (Base::start()?, fs::read_to_string(file.path())?);
        let (flags, log) = base.audit_flags(&policy)?;
        // whodid gets it as Windows would save it.
        let saved = base.fresh_path("policy");
        fs::write(&saved, format!("\u{feff}{}", policy.replace('\n', "\r\n")))?;
        let cluster = Cluster::on(base, "1.32.3", &flags)?;
        let callers = workload::callers(&cluster, &cluster.server.endpoint)?;
        let mut agent = Capture::agent(&cluster.base, &cluster.server, &format!("--policy {}", saved.display()))?;
        let sent: BTreeSet<_> = workload::send(&callers, 0, 2)?.into_iter().map(|sent| sent.audit_id).collect();

        // Stopping the agent takes long enough for the server to have logged the last request.
        let mut ours = agent.stop()?;
        ours.retain(|record| sent.contains(text(&record["auditId"])));
        let mut theirs = audit::events(&log)?;
        theirs.retain(|id, _| sent.contains(id));
        assert_eq!(ours.iter().find(|record| !theirs.contains_key(text(&record["auditId"]))), None, "{file:?}");
        let index = audit::index(&ours);
        assert_eq!(theirs.iter().find(|(id, _)| !index.contains_key(id.as_str())), None, "{file:?}");
        assert!(ours.len() == theirs.len() && (10..sent.len()).contains(&ours.len()), "{file:?}: {}", ours.len());
    }
    Ok(())
}

#[test]
fn a_bad_policy_is_refused_at_the_start() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let endpoint = lab::client::Endpoint { port: 1, ca: lab::pki::Authority::new("ca")?.pem() };
    endpoint.write_kubeconfig(&folder.path().join("config"), &Default::default())?;
    fs::write(folder.path().join("typo.yaml"), audit::EVERYTHING.replace("Metadata", "Meta"))?;
    for (flags, code, cause) in [
        ("typo.yaml", 1, "line 5"),
        ("absent.yaml", 1, "cannot use the policy absent.yaml"),
        ("/dev/zero", 1, "larger than 1 MiB"),
        ("typo.yaml --record all", 2, "cannot be used with"),
    ] {
        refused(
            whodid(&format!("proxy --kubeconfig config --data-dir data --policy {flags}"))?.current_dir(folder.path()),
            code,
            cause,
        );
    }
    Ok(())
}
