//! A canary in every place that is hidden reaches no output.

use std::{fs, process::Stdio};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{
    capture::Capture,
    client::Credential,
    collector::Collector,
    needs_python, needs_root,
    objects::*,
    packages::LATEST,
    process::free_port,
    scene::{Mode, Scene},
    webhook,
};
use serde_json::{Value, json};

use super::encrypting_cluster;
use crate::checks::no_leaks;

/// Letters only, as a phase is, and too long for one.
const CANARY: &str = "CanaryYellowbirdSingsInTheCoalMineAllDay";
const NUMBER: u64 = 7_391_468_205_117;

/// The canary as text, as hex, and as base64 at each alignment.
fn encodings() -> Vec<String> {
    let base64 = (0..3).map(|skip| BASE64_STANDARD.encode(&CANARY[skip..])[..24].to_owned());
    [CANARY[..16].to_owned(), hex::encode(&CANARY[..12]), NUMBER.to_string()].into_iter().chain(base64).collect()
}

/// Each is a collection, an object with no canary, and the merge patch that plants `value`.
fn hiding_places(value: &str) -> Vec<(&'static str, Value, Value)> {
    let base64 = BASE64_STANDARD.encode(value);
    let exec = json!({"exec": {"command": [value]}});
    let container = json!({
        "name": "main", "image": "none", "command": [value], "args": ["-p", value], "workingDir": value,
        "env": [{"name": "image", "value": value}], "livenessProbe": exec, "lifecycle": {"preStop": exec},
        "readinessProbe": {"httpGet": {"port": 80, "path": format!("/{value}"), "httpHeaders": [{"name": "a", "value": value}]}},
    });
    let volume = json!({"name": "v", "csi": {"driver": "x", "volumeAttributes": {"image": value, "selector": value, "nodeName": value}}});
    let notes = json!({"annotations": {"image": value, "labels": value}});
    let custom = json!({
        "name": value, "image": value, "selector": {"a": value}, "labels": {"a": value}, "nodeName": value,
        "rules": [{"verbs": [value]}], "list": [value], "nested": [{"deep": [{"key": value}]}], "limits": {"cpu": value},
        "metadata": {"labels": {"a": value}}, "env": {"PIN": NUMBER}, "args": [NUMBER],
    });
    let status = json!({"phase": value, "conditions": [{"type": value, "status": value, "message": value}]});
    vec![
        (SECRETS, named("it"), json!({"metadata": notes, "data": {"labels": base64}, "stringData": {"image": value}})),
        (
            CONFIG_MAPS,
            named("it"),
            json!({"data": {"image": value, "n": NUMBER.to_string()}, "binaryData": {"b": base64}}),
        ),
        (
            DEPLOYMENTS,
            deployment("it"),
            json!({"spec": {"template": {"metadata": notes, "spec": {"containers": [container], "volumes": [volume]}}}}),
        ),
        (
            WIDGETS,
            widget(json!({"name": "it"})),
            json!({"metadata": notes, "spec": custom, "status": status, "subjects": [{"name": value}]}),
        ),
    ]
}

#[test]
fn no_hidden_value_reaches_any_output() -> Result<()> {
    needs_root!();
    needs_python!();
    let cluster = encrypting_cluster(LATEST, &[])?;
    cluster.server.install_widgets()?;
    let port = free_port()?;
    let collector = Collector::start(&cluster.base, "http", port, "ok", false)?;
    webhook::install(&cluster, "validating", "default", |request| {
        (request["name"] == "denied")
            .then(|| json!({"allowed": false, "status": {"code": 403, "reason": CANARY, "message": CANARY}}))
    })?;
    let mut others = ["-o text --no-redact", "-o audit", "--changes paths"]
        .into_iter()
        .map(|flags| Capture::agent(&cluster.base, &cluster.server, flags))
        .collect::<Result<Vec<_>>>()?;
    let mut scene = Scene::on(
        cluster,
        Mode::Agent,
        &format!("--otlp-endpoint http://127.0.0.1:{port} --otlp-signals traces,logs"),
    )?;

    // Each canary is added, changed, removed, added again, and deleted with its object.
    let admin = &scene.admin;
    let second = hiding_places(&format!("{CANARY}Again"));
    for ((collection, object, planted), (_, _, changed)) in hiding_places(CANARY).into_iter().zip(second) {
        let path = format!("{collection}/it");
        admin.post(collection, &object)?.ok()?;
        admin.patch(&path, &planted)?.ok()?;
        let mut cleared = object.clone();
        cleared["metadata"]["resourceVersion"] = admin.patch(&path, &changed)?.ok()?.meta("resourceVersion").into();
        admin.put(&path, &cleared)?.ok()?;
        admin.patch(&path, &planted)?.ok()?;
        admin.delete(&path)?.ok()?;
    }
    let mut invalid = pod("invalid");
    invalid["spec"]["restartPolicy"] = json!(CANARY);
    let stranger = scene.endpoint.client(&Credential::token(CANARY))?;
    assert_eq!(stranger.post(PODS, &invalid)?.status, 401);
    for (path, object) in [(PODS, invalid), (CONFIG_MAPS, webhook::hooked("denied"))] {
        let reply = admin.post(path, &object)?;
        assert!(reply.status >= 400 && reply.body["message"].as_str().unwrap().contains(CANARY), "{reply:?}");
    }

    let mut outputs = vec![];
    for question in
        ["log", "changes --all", "secret/it", "cm/*", "deploy/it", "widgets/it", "top --by refusal,field-manager"]
    {
        for format in ["wide", "json", "yaml"] {
            let output = scene.command(&format!("{question} -o {format}"))?.stdin(Stdio::null()).output()?;
            assert!(output.status.success(), "{question}");
            outputs.push(String::from_utf8([output.stdout, output.stderr].concat())?);
        }
    }
    for signal in ["traces", "logs"] {
        collector.wait_for(signal, "whodid.refusal.by", "validating.lab.example.com")?;
    }
    outputs.push(json!(collector.items()?).to_string());
    scene.capture.terminate()?;
    others.iter_mut().try_for_each(Capture::terminate)?;

    // The writes were all seen, so the search below has something to find.
    for (output, path) in
        [(&outputs[0], "containers[main].env[image]"), (&outputs[outputs.len() - 1], "spec.nested[0].deep[0].key")]
    {
        assert!(output.contains(path) && output.contains("data.labels"), "{output}");
    }
    assert!(others[1].text()?.contains("spec.env.PIN") && others[1].text()?.contains("whodid/refusal"));
    let forbidden = encodings();
    for secret in &forbidden {
        assert_eq!(outputs.iter().find(|output| output.contains(secret)), None, "{secret}");
    }
    others
        .iter()
        .chain([&scene.capture])
        .try_for_each(|capture| no_leaks(capture, forbidden.iter().map(String::as_str)))
}

/// Whether the process has `text` anywhere in memory that it can write or shares with the kernel.
fn holds(pid: u32, text: &str) -> Result<bool> {
    use std::os::unix::fs::FileExt;
    let memory = fs::File::open(format!("/proc/{pid}/mem"))?;
    for line in fs::read_to_string(format!("/proc/{pid}/maps"))?.lines() {
        let (range, permissions) = line.split_once(' ').unwrap();
        let (start, end) = range.split_once('-').unwrap();
        let (start, end) = (u64::from_str_radix(start, 16)?, u64::from_str_radix(end, 16)?);
        if permissions.starts_with("rw") || permissions.starts_with("r--s") {
            let mut bytes = vec![0; (end - start) as usize];
            let len = memory.read_at(&mut bytes, start).unwrap_or(0);
            if memchr::memmem::find(&bytes[..len], text.as_bytes()).is_some() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

#[test]
fn with_changes_off_no_contents_leave_the_server() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    let [off, paths] = ["off", "paths"]
        .map(|mode| Capture::agent(&scene.cluster.base, &scene.cluster.server, &format!("--changes {mode}")));
    let (off, paths) = (off?, paths?);
    scene.admin.post(SECRETS, &secret("it"))?.ok()?;
    let patch = json!({"metadata": {"labels": {"a": "b"}}, "stringData": {"password": CANARY}});
    let update = scene.admin.patch(&format!("{SECRETS}/it"), &patch)?.ok()?;
    let refusal = scene.admin.patch(&format!("{SECRETS}/it"), &json!({"type": CANARY}))?;

    let effect = |capture: &Capture| Ok::<_, anyhow::Error>(capture.record(update.audit_id())?["effects"][0].take());
    assert_eq!(effect(&scene.capture)?["changes"][1], json!({"path": "metadata.labels.a", "op": "added", "to": "b"}));
    assert_eq!(effect(&paths)?["changes"][1], json!({"path": "metadata.labels.a", "op": "added"}));
    assert_eq!(
        json!([effect(&off)?["changes"], effect(&off)?["uid"], off.record(update.audit_id())?["truncated"]]),
        json!([null, null, null])
    );
    assert_eq!(off.record(refusal.audit_id())?["refusal"], json!({"reason": "Invalid"}));

    // The ring buffers are mapped into the agent, so this reads them too.
    scene.capture.record(refusal.audit_id())?;
    assert_eq!([holds(scene.capture.process.pid(), CANARY)?, holds(off.process.pid(), CANARY)?], [true, false]);
    assert!(holds(off.process.pid(), update.audit_id())?);
    let limits = fs::read_to_string(format!("/proc/{}/limits", scene.capture.process.pid()))?;
    assert!(
        limits.lines().any(|line| line.split_whitespace().eq(["Max", "core", "file", "size", "0", "0", "bytes"])),
        "{limits}"
    );

    crate::truth::answer::ask(&off, "secret/it --field data")?.is_limited_by("unknown-fields");
    Ok(())
}
