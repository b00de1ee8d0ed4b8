//! What happened while nothing was recording weakens what an answer may say, even outside the period asked.

use anyhow::Result;
use jiff::Timestamp;
use lab::{
    capture::{Capture, whodid},
    needs_root,
    objects::*,
    process::Process,
};
use serde_json::json;

use super::{
    answer::ask,
    room::{Room, label, with_finalizer},
};

/// Does `unseen` between one agent and the next on the same store.
fn in_a_gap(room: &Room, mut agent: Capture, unseen: impl FnOnce() -> Result<()>) -> Result<Capture> {
    agent.terminate()?;
    unseen()?;
    let cluster = &room.scene.cluster;
    let mut command = whodid(&format!("agent --pid {}", cluster.server.process.pid()))?;
    Capture::start(&cluster.base, &mut command, &agent.data_dir)
}

#[test]
fn whoever_removes_a_pod_may_only_have_finished_an_unseen_deletion() -> Result<()> {
    needs_root!();
    let room = Room::new("unseen-requests")?;
    let (admin, asker, finisher) = (&room.scene.admin, room.person("asker")?, room.person("finisher")?);
    let path = |name: &str| room.core(&format!("pods/{name}"));
    let run = |name: &str| -> Result<()> {
        let mut object = pod(name);
        object["spec"]["nodeName"] = json!("n");
        admin.post(&room.core("pods"), &object)?.ok()?;
        admin.patch(&format!("{}/status", path(name)), &json!({"status": {"phase": "Running"}}))?.ok().map(drop)
    };
    run("before")?;
    asker.delete(&path("before"))?.ok()?;
    let (agent, blind) = (room.agent("")?, room.agent("--changes off")?);
    run("in-gap")?;
    let agent = in_a_gap(&room, agent, || asker.delete(&path("in-gap"))?.ok().map(drop))?;
    let since = Timestamp::now();
    run("seen")?;
    for name in ["before", "in-gap", "seen"] {
        finisher.json("DELETE", &path(name), &json!({"gracePeriodSeconds": 0}))?.ok()?;
    }

    let history = |name: &str| ask(&agent, &format!("pod/{name} -n {} --since {since}", room.namespace));
    for name in ["before", "in-gap"] {
        history(name)?.starts("Removed by finisher").says("was not seen").says("no gaps");
    }
    // A capture that does not read the pod cannot tell whether its deletion had begun.
    let unread = ask(&blind, &format!("pod/before -n {} --since {since}", room.namespace))?;
    unread.says("as far as was seen").says("may only have finished").says("no gaps");
    history("seen")?.starts("Deleted by finisher").never_says("as far as").never_says("may only");
    run("before")?;
    history("before")?.says("after finisher removed it");
    Ok(())
}

#[test]
fn a_creation_is_not_joined_to_a_deletion_across_a_gap() -> Result<()> {
    needs_root!();
    let room = Room::new("unseen-lives")?;
    let (admin, maps, path) = (&room.scene.admin, room.core("configmaps"), room.core("configmaps/flags"));
    let agent = room.agent("")?;
    admin.post(&maps, &named("flags"))?.ok()?;
    admin.post(&maps, &named("older"))?.ok()?;
    room.person("alice")?.delete(&path)?.ok()?;
    let agent = in_a_gap(&room, agent, || {
        admin.post(&maps, &named("flags"))?.ok()?;
        admin.delete(&path)?.ok().map(drop)
    })?;
    let since = Timestamp::now();
    room.person("carol")?.post(&maps, &named("flags"))?.ok()?;

    let answer = ask(&agent, &format!("cm/flags -n {} --since {since}", room.namespace))?;
    answer.starts("Recreated by carol at").never_says("after alice").says("not all that followed was recorded");
    ask(&agent, &format!("cm/older -n {}", room.namespace))?.starts("Created by").says("as far as was seen");
    Ok(())
}

#[test]
fn a_deletion_is_that_of_the_latest_life_where_a_gap_or_a_filter_hides_the_turn() -> Result<()> {
    needs_root!();
    let room = Room::new("unseen-turns")?;
    let (admin, alice, bob) = (&room.scene.admin, room.person("alice")?, room.person("bob")?);
    let path = room.core("secrets/held");
    let create = || admin.post(&room.core("secrets"), &with_finalizer("held"))?.ok().map(drop);
    let agent = room.agent("")?;
    create()?;
    alice.delete(&path)?.ok()?;
    let agent = in_a_gap(&room, agent, || {
        admin.patch(&path, &json!({"metadata": {"finalizers": null}}))?.ok()?;
        create()
    })?;
    alice.patch(&path, &label("new"))?.ok()?;
    bob.delete(&path)?.ok()?;

    ask(&agent, &format!("secret/held -n {}", room.namespace))?.starts("Deleted by bob").says("as far as was seen");
    room.ask("secret/held --verb delete")?.starts("Among matching requests: Deleted by bob");
    room.ask("secret/held --user alice")?.starts("Among matching requests: Last changed by alice");
    Ok(())
}

#[test]
fn whoever_only_asked_for_a_deletion_is_never_said_to_have_removed_the_object() -> Result<()> {
    needs_root!();
    let room = Room::new("unseen-askers")?;
    let (admin, alice, bob) = (&room.scene.admin, room.person("alice")?, room.person("bob")?);
    let finisher = room.person("finisher")?;
    let path = |name: &str| room.core(&format!("secrets/{name}"));
    let create = |name: &str| admin.post(&room.core("secrets"), &with_finalizer(name))?.ok().map(drop);
    let release = json!({"metadata": {"finalizers": null}});
    let agent = room.agent("")?;
    create("turned")?;
    create("asked-in-gap")?;
    alice.delete(&path("turned"))?.ok()?;
    let agent = in_a_gap(&room, agent, || {
        admin.patch(&path("turned"), &release)?.ok()?;
        create("turned")?;
        alice.delete(&path("asked-in-gap"))?.ok().map(drop)
    })?;

    for name in ["turned", "asked-in-gap"] {
        bob.delete(&path(name))?.ok()?;
        finisher.patch(&path(name), &release)?.ok()?;
        create(name)?;
        let answer = ask(&agent, &format!("secret/{name} -n {}", room.namespace))?;
        answer.starts("Recreated by").never_says("bob removed").says("after finisher removed it");
    }
    Ok(())
}

#[test]
fn a_follower_learns_that_the_capture_has_stopped() -> Result<()> {
    needs_root!();
    let room = Room::new("unseen-followed")?;
    let mut agent = room.agent("")?;
    let mut command = whodid(&format!("log -f --name nothing --data-dir {}", agent.data_dir.display()))?;
    let mut follower = Process::spawn(&mut command, &room.scene.cluster.base.fresh_path("log"))?;
    follower.wait_for_log("Coverage")?;
    agent.process.kill();
    follower.wait_for_log("Nothing is recording").map(drop)
}
