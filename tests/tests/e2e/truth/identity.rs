//! An object is found under every name that it has, and under no other.

use anyhow::Result;
use lab::{needs_root, objects::*, webhook};
use serde_json::json;

use super::{
    answer::ask,
    room::{Room, label},
};
use crate::checks::says;

#[test]
fn an_event_is_one_object_under_both_groups() -> Result<()> {
    needs_root!();
    const TYPES: [&str; 2] = ["events.events.k8s.io", "events"];
    let room = Room::new("events")?;
    let without = |group: &str| room.agent_without(json!({"resources": [{"group": group, "resources": ["events"]}]}));
    let (without_core, without_new) = (without("")?, without("events.k8s.io")?);
    let (core, new) = (room.core("events"), room.path("events.k8s.io/v1", "events"));
    let (reporter, about) = (room.person("reporter")?, json!({"kind": "Pod", "namespace": "events", "name": "p"}));
    reporter.post(&core, &json!({"metadata": {"name": "by-core"}, "involvedObject": about}))?.ok()?;
    let event = json!({
        "metadata": {"name": "by-new"}, "regarding": about, "eventTime": "2026-01-05T04:18:33.000000Z", "type": "Normal",
        "reportingController": "example.com/lab", "reportingInstance": "lab", "action": "Test", "reason": "Test",
    });
    reporter.post(&new, &event)?.ok()?;
    // A dry run stores nothing, so only its path tells which object it was for.
    reporter.patch(&format!("{new}/by-new?dryRun=All"), &label("tried"))?.ok()?;

    for ty in TYPES {
        for (name, verbs) in [("by-core", json!(["create"])), ("by-new", json!(["create", "patch"]))] {
            let answer = room.ask(&format!("{ty}/{name}"))?;
            answer.never_says("Nobody tried").starts("Created by reporter");
            assert_eq!(answer.each("records", "/verb"), verbs, "{ty}/{name}");
        }
        let names = room.ask(&format!("log --resource {ty}"))?.each("records", "/object/name");
        assert_eq!(names, json!(["by-core", "by-new", "by-new"]), "{ty}");
        for (agent, name) in [(&without_core, "by-core"), (&without_new, "by-new")] {
            ask(agent, &format!("{ty}/{name} -n events"))?.is_limited_by("policy");
        }
    }
    Ok(())
}

#[test]
fn a_very_long_name_is_found_or_the_answer_is_incomplete() -> Result<()> {
    needs_root!();
    let room = Room::new("long-names")?;
    let author = room.person("author")?;
    // One is longer than a storage key may be in a record, and the other only longer than a text.
    let names = ["a".repeat(2100), "b".repeat(1100)];
    for name in &names {
        author.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &named(name))?.ok()?;
    }

    for name in &names {
        for question in [format!("clusterrole/{name}"), format!("log --verb create --name {name}")] {
            let answer = room.ask_anywhere(&question)?;
            if answer.each("records", "/user/name") != json!(["author"]) {
                answer.is_limited_by("long-name");
            }
        }
        // This one never existed, and differs only past the cut.
        let twin = room.ask_anywhere(&format!("clusterrole/{name}-twin"))?;
        if twin.json["records"] != json!([]) {
            twin.is_limited_by("long-name");
        }
    }
    Ok(())
}

#[test]
fn an_exact_type_wins_over_a_built_in_one_that_starts_alike() -> Result<()> {
    needs_root!();
    let room = Room::new("look-alikes")?;
    room.define("networking.k8s", "networkpolicies", "NetworkPolicy", &["v1"])?;
    for (user, api) in [("custom-author", "networking.k8s/v1"), ("built-in-author", "networking.k8s.io/v1")] {
        let object = json!({"apiVersion": api, "kind": "NetworkPolicy", "metadata": {"name": "edge"}, "spec": {}});
        room.person(user)?.post(&room.path(api, "networkpolicies"), &object)?.ok()?;
    }

    for (ty, user) in [
        ("networkpolicies.networking.k8s", "custom-author"),
        ("networkpolicies.v1.networking.k8s", "custom-author"),
        ("networkpolicies.networking.k8s.io", "built-in-author"),
        ("netpol", "built-in-author"),
    ] {
        room.ask(&format!("{ty}/edge"))?.starts(&format!("Created by {user}"));
        assert_eq!(room.ask(&format!("log --resource {ty}"))?.each("records", "/user/name"), json!([user]), "{ty}");
    }
    room.ask("networkpolicy/edge")?
        .starts("Created by built-in-author")
        .hints("ask about networkpolicies.networking.k8s.");
    room.ask("netpol/edge")?.never_says("add the group");
    Ok(())
}

#[test]
fn a_create_that_a_webhook_renames_says_what_it_was_stored_as() -> Result<()> {
    needs_root!();
    let room = Room::new("renamed")?;
    webhook::rename_creates(&room.scene.cluster, room.namespace, "team-")?;
    let reply = room.person("author")?.post(&room.core("configmaps"), &webhook::hooked("settings"))?.ok()?;
    assert_eq!(reply.meta("name"), "team-settings");

    let answer = room.ask("cm/settings")?;
    answer.never_says("Last written by").never_says("Nobody tried").says("author");
    says(&answer.text, &["stored as", "team-settings"]);
    assert_ne!(answer.each("records", "/action"), json!(["created"]), "no object of this name was made");

    let answer = room.ask("cm/team-settings")?;
    assert_eq!(answer.starts("Created by author").each("records", "/action"), json!(["created"]));
    Ok(())
}
