//! A filter does what it seems to do, or is refused. It never just matches nothing.

use anyhow::Result;
use jiff::{Timestamp, ToSpan, tz};
use lab::{needs_root, objects::*};
use serde_json::json;

use super::{
    answer::Answer,
    room::{Room, label},
};
use crate::checks::refused;

#[test]
fn a_period_that_is_empty_or_in_the_future_is_an_error_that_names_the_zone() -> Result<()> {
    needs_root!();
    let room = Room::new("zones")?;
    room.scene.admin.post(&room.core("secrets"), &secret("recent"))?.ok()?;
    let local = tz::offset(9).to_datetime(Timestamp::now() - 10.minutes()).strftime("%Y-%m-%dT%H:%M:%S").to_string();
    let in_tokyo = |question: String| {
        room.command(&question).map(|mut command| {
            command.env("TZ", "Asia/Tokyo");
            command
        })
    };

    let periods = [
        format!("--since {local}"),
        format!("--since {}", Timestamp::now() + 1.hour()),
        "--since 1h --until 2h".into(),
    ];
    for period in periods {
        for question in ["secret/recent", "log", "top", "helm shop"] {
            for zone in ["UTC", "Asia/Tokyo"] {
                refused(&mut in_tokyo(format!("{question} {period}"))?, 2, zone);
            }
        }
    }
    Answer::of(&in_tokyo(format!("secret/recent --since {local}+09:00"))?)?.starts("Created by kubernetes-admin");
    Ok(())
}

#[test]
fn wildcards_match_and_what_can_never_match_is_refused() -> Result<()> {
    needs_root!();
    let room = Room::new("wildcards")?;
    let (bob, robot) = (room.person("bob@corp.example")?, room.scene.workload(room.namespace, "robot")?);
    robot.post(&room.core("secrets"), &secret("token-a"))?.ok()?;
    bob.post(&room.core("secrets"), &secret("token-b"))?.ok()?;
    bob.post(&room.core("secrets"), &secret("old-token-c"))?.ok()?;

    let answer = room.ask("secret/token-*")?;
    answer.never_says("Nobody tried").says("token-a").says("token-b");
    assert_eq!(answer.each("records", "/object/name"), json!(["token-a", "token-b"]));
    assert_eq!(answer.each("objects", "/name"), json!(["token-a", "token-b"]));
    for (filters, expected) in [
        ("-n wildcards --user system:*", json!(["token-a"])),
        ("-n wildcards --user *@corp.example", json!(["token-b", "old-token-c"])),
        ("-n wildcards --name *-c", json!(["old-token-c"])),
        ("-n wildc*", json!(["token-a", "token-b", "old-token-c"])),
    ] {
        let answer = room.ask_anywhere(&format!("log --resource secrets {filters}"))?;
        assert_eq!(answer.each("records", "/object/name"), expected, "{filters}");
    }

    for (question, mention) in [
        ("log --resource deploy/api", "--name"),
        ("top --resource deploy/api", "--name"),
        ("log --name a/b", "--name"),
        ("log --resource nodes -n shop", "nodes"),
        ("log --status 401 --user bob", "401"),
        ("log --verb get --action deleted", "get"),
    ] {
        refused(&mut room.scene.command(question)?, 2, mention);
    }

    let answer = room.ask("log --user bob")?;
    assert_eq!(answer.hints("bob@corp.example").json["records"], json!([]));
    room.ask("top --user bob")?.hints("bob@corp.example");
    Ok(())
}

#[test]
fn the_version_in_a_type_filters_by_the_version_that_was_used() -> Result<()> {
    needs_root!();
    let room = Room::new("versions")?;
    room.define("versions.example.com", "gadgets", "Gadget", &["v1", "v1beta1"])?;
    let (modern, legacy) = (room.person("modern")?, room.person("legacy")?);
    for (client, version, name) in [(&modern, "v1", "a"), (&modern, "v1", "b"), (&legacy, "v1beta1", "c")] {
        let api = format!("versions.example.com/{version}");
        let object = json!({"apiVersion": api, "kind": "Gadget", "metadata": {"name": name}});
        client.post(&room.path(&api, "gadgets"), &object)?.ok()?;
    }
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let scaler = json!({"metadata": {"name": "web"}, "spec": {"scaleTargetRef": target, "maxReplicas": 3}});
    modern.post(&room.path("autoscaling/v2", "horizontalpodautoscalers"), &scaler)?.ok()?;
    legacy.patch(&room.path("autoscaling/v1", "horizontalpodautoscalers/web"), &label("old"))?.ok()?;

    for (resource, users) in [
        ("gadgets.v1beta1.versions.example.com", json!(["legacy"])),
        ("gadgets.v1.versions.example.com", json!(["modern"])),
        ("gadgets.versions.example.com", json!(["modern", "legacy"])),
        ("horizontalpodautoscalers.v1.autoscaling", json!(["legacy"])),
    ] {
        assert_eq!(room.ask(&format!("top --resource {resource}"))?.each("rows", "/key/user"), users, "{resource}");
    }
    assert_eq!(room.ask("log --resource hpa.v2.autoscaling")?.each("records", "/user/name"), json!(["modern"]));
    Ok(())
}

#[test]
fn history_applies_a_filter_or_refuses_it() -> Result<()> {
    needs_root!();
    let room = Room::new("subresources")?;
    let (admin, path) = (&room.scene.admin, room.path("apps/v1", "deployments/web"));
    admin.post(&room.path("apps/v1", "deployments"), &deployment("web"))?.ok()?;
    room.person("scaler")?.patch(&format!("{path}/scale"), &json!({"spec": {"replicas": 3}}))?.ok()?;
    room.person("reporter")?.patch(&format!("{path}/status"), &json!({"status": {"replicas": 3}}))?.ok()?;
    admin.patch(&path, &label("edited"))?.ok()?;

    for (subresource, user) in [("scale", "scaler"), ("status", "reporter")] {
        let answer = room.ask(&format!("history deploy/web --resource deployments/{subresource}"))?;
        assert_eq!(answer.each("records", "/user/name"), json!([user]));
        answer.starts("Among matching requests");
    }
    for (question, flag) in [
        ("history deploy/web --name zzz", "--name"),
        ("history deploy/web --resource secrets", "--resource"),
        ("helm web --name zzz", "--name"),
    ] {
        refused(&mut room.command(question)?, 2, flag);
    }
    Ok(())
}

#[test]
fn a_verb_stays_exact_and_an_action_finds_the_rest() -> Result<()> {
    needs_root!();
    let (room, doomed) = (Room::new("verbs")?, Room::new("verbs-doomed")?);
    let _controllers = room.scene.cluster.controllers("namespace")?;
    let admin = &room.scene.admin;
    admin.post(&doomed.core("configmaps"), &named("settings"))?.ok()?;
    admin.delete("/api/v1/namespaces/verbs-doomed")?.ok()?;
    admin.post(&room.path("apps/v1", "deployments"), &deployment("web"))?.ok()?;
    room.kubectl("set image deploy/web main=newer")?;
    admin.post("/api/v1/nodes", &named("drained"))?.ok()?;
    let mut tenant = pod("tenant");
    tenant["spec"]["nodeName"] = json!("drained");
    admin.post(&room.core("pods"), &tenant)?.ok()?;
    // No kubelet is there to end a grace period.
    room.kubectl("drain drained --force --grace-period=0 --timeout=100s")?;
    doomed.wait_until_gone(&doomed.core("configmaps/settings"))?;

    for (room, object, verb, hint, action, found) in [
        (&room, "--resource deploy --name web", "update", "patch", "updated", ["patch", "updated"]),
        (
            &doomed,
            "--resource cm --name settings",
            "delete",
            "deletecollection",
            "deleted",
            ["deletecollection", "deleted"],
        ),
        (&room, "--resource pods --name tenant", "delete", "--action", "deleted", ["create", "evicted"]),
    ] {
        let answer = room.ask(&format!("log {object} --verb {verb}"))?;
        assert_eq!(answer.hints(hint).json["records"], json!([]), "{object}");
        let answer = room.ask(&format!("log {object} --action {action}"))?;
        let seen = [answer.each("records", "/verb"), answer.each("records", "/action")];
        assert_eq!(seen, found.map(|word| json!([word])), "{object}");
    }
    room.ask("top --resource deploy --verb update")?.hints("patch");
    assert_eq!(room.ask("top --by name --action evicted")?.each("rows", "/key/name"), json!(["tenant"]));
    Ok(())
}

#[test]
fn a_value_that_could_be_meant_otherwise_gets_a_hint() -> Result<()> {
    needs_root!();
    let room = Room::new("misread")?;
    let tomorrow = (Timestamp::now() + 24.hours()).strftime("%Y-%m-%d");
    for (question, hint) in [
        ("log --user bob,carol", "not split"),
        ("top --name a,b", "not split"),
        ("secret/a,b", "not split"),
        ("log --user-agent kubectl*", "plain text"),
        ("secret/a --since 1M", "minutes"),
        (&format!("secret/a --until {tomorrow}"), "start of that day"),
    ] {
        room.ask(question)?.hints(hint);
    }
    room.ask_anywhere("log --verb post --user nobody")?.hints("--verb create");
    assert_eq!(room.ask("secret/a --since 1h30M")?.never_says("minutes").json["records"], json!([]));
    room.ask("secret/a --until 2020-01-01")?.says("up to Jan 01").is_limited_by("begins-late");
    refused(&mut room.command("log --resource configmaps.v2")?, 2, "v1");
    Ok(())
}
