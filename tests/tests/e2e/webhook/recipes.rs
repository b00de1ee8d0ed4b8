//! The recipes that are no stories, and the people behind providers' user names.

use anyhow::Result;
use lab::{
    cluster::Cluster,
    objects::*,
    scene::{Mode, Scene},
};
use serde_json::json;

use crate::{checks::no_leaks, truth::answer::ask};

fn the_rotation_that_did_nothing(scene: &Scene) -> Result<()> {
    let rotator = scene.workload("ops", "rotator")?;
    let names = ["untouched", "invalid", "same", "dry", "there"];
    names.iter().try_for_each(|name| scene.admin.post(SECRETS, &secret(name))?.ok().map(drop))?;
    let since = jiff::Timestamp::now();
    let path = |name: &str| format!("{SECRETS}/{name}");
    assert_eq!(rotator.patch(&path("invalid"), &json!({"type": "other"}))?.status, 422);
    rotator.patch(&path("same"), &secret("same"))?.ok()?;
    rotator.json("DELETE", &path("dry"), &json!({"dryRun": ["All"]}))?.ok()?;
    assert_eq!(rotator.post(SECRETS, &secret("there"))?.status, 409);
    let starts = [
        "No attempt to change secrets default/untouched was seen",
        "No attempt to change secrets default/invalid was seen",
        "Nothing changed: the update by service account ops/rotator",
        "Nothing was deleted: the delete by service account ops/rotator",
        "Not seen to be stored: service account ops/rotator",
    ];
    for (name, start) in names.iter().zip(starts) {
        ask(&scene.capture, &format!("secret/{name} --since {since}"))?.starts(start).is_limited_by("no-refusals");
    }
    Ok(())
}

fn a_secret_comes_back_and_a_collection_goes(scene: &Scene) -> Result<()> {
    let fleet = scene.workload("fleet", "agent")?;
    scene.admin.post(SECRETS, &secret("app-secret"))?.ok()?;
    scene.kubectl("delete secret app-secret")?;
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    let answer = ask(&scene.capture, "secret/app-secret")?;
    answer
        .starts("Recreated by service account fleet/agent (pod agent-7d9c)")
        .says("after kubernetes-admin deleted it");

    scene.admin.post(CONFIG_MAPS, &named("swept"))?.ok()?;
    fleet.delete(CONFIG_MAPS)?.ok()?;
    ask(&scene.capture, "cm/swept")?
        .starts("Deleted by service account fleet/agent")
        .says("a delete of the whole collection");
    Ok(())
}

fn people_have_names(scene: &Scene) -> Result<()> {
    let acting_as = |user: &str, extras: &[(&str, &str)]| {
        let client = scene.admin.with("impersonate-user", user).with("impersonate-group", "system:masters");
        extras.iter().fold(client, |client, (key, value)| client.with(&format!("impersonate-extra-{key}"), value))
    };
    for (name, user, extras, shown) in [
        ("eks", "shared-admin", &[("session%4eame", "alice@corp.example")][..], "alice@corp.example (shared-admin)"),
        ("rancher", "u-abc12", &[("username", "carol"), ("principalid", "local://u-abc12")], "carol (u-abc12)"),
        ("aks", "6f0c", &[("oid", "6f0c"), ("upn", "dan@corp.example")], "dan@corp.example (6f0c)"),
        ("gke", "erin@corp.example", &[("iam.gke.io%2fuser-assertion", "opaque-handle")], "erin@corp.example at"),
    ] {
        acting_as(user, extras).post(CONFIG_MAPS, &named(name))?.ok()?;
        ask(&scene.capture, &format!("cm/{name}"))?.starts(&format!("Created by {shown}"));
    }
    let by_person = ask(&scene.capture, "log --user alice@corp.example")?;
    assert_eq!(by_person.is_limited_by("unknown-callers").each("records", "/object/name"), json!(["eks"]));
    assert_eq!(scene.json("top --name rancher --by person")?["rows"][0]["key"], json!({"person": "carol"}));
    no_leaks(&scene.capture, ["opaque-handle"])
}

#[test]
fn the_recipes_are_answered_or_say_what_is_not_known() -> Result<()> {
    let scene = Scene::on(Cluster::with_flags("1.29.4", &[""; 0])?, Mode::Webhook, "")?;
    the_rotation_that_did_nothing(&scene)?;
    a_secret_comes_back_and_a_collection_goes(&scene)?;
    people_have_names(&scene)
}
