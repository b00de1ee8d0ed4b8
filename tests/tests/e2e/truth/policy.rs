//! An answer claims nothing about the requests that the recording policy leaves out.

use anyhow::Result;
use jiff::Timestamp;
use lab::{client::Client, needs_root, objects::*};
use serde_json::json;

use super::{
    answer::ask,
    room::{Room, label},
};

const COORDINATION: &str = "coordination.k8s.io/v1";

fn renew(room: &Room, holder: &Client, lease: &str) -> Result<()> {
    let path = room.path(COORDINATION, &format!("leases/{lease}"));
    let mut object = holder.get(&path)?.ok()?.body;
    object["spec"]["renewTime"] = json!(format!("{:.6}", Timestamp::now()));
    holder.put(&path, &object)?.ok().map(drop)
}

#[test]
fn a_question_that_could_match_what_is_not_recorded_says_what_that_is() -> Result<()> {
    needs_root!();
    let room = Room::new("unrecorded")?;
    let (reader, holder) = (room.person("only-reads")?, room.person("only-renews")?);
    room.scene.admin.post(&room.path(COORDINATION, "leases"), &named("leader"))?.ok()?;
    room.scene.admin.post(&room.core("configmaps"), &named("settings"))?.ok()?;
    // The server writes FlowSchemas itself while it starts.
    let since = Timestamp::now();
    reader.get("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas")?.ok()?;
    reader.get(&room.core("configmaps"))?.ok()?;
    renew(&room, &holder, "leader")?;

    for (question, left_out) in [
        (format!("top --resource flowschemas --since {since}").as_str(), "reads"),
        ("log --user only-reads", "reads"),
        ("log --user only-renews", "Lease renewals"),
        ("top -n unrecorded", "Lease renewals"),
        ("log --resource configmaps --verb create,list -n unrecorded", "reads"),
    ] {
        room.ask_anywhere(question)?.is_limited_by("policy").says(left_out).says("--record all");
    }

    // Here the writes are all there, so the missing reads are only worth a note, or do not matter at all.
    for (question, is_noted) in [("top --resource configmaps", true), ("log --resource secrets --verb create", false)] {
        let answer = room.ask(question)?;
        let codes = ["limitCodes", "noteCodes"].map(|list| answer.has_code(list, "policy"));
        assert_eq!(codes, [false, is_noted], "{question}: {}", answer.json);
    }
    Ok(())
}

#[test]
fn no_write_is_called_the_last_where_later_ones_may_be_unrecorded() -> Result<()> {
    needs_root!();
    let room = Room::new("last-write")?;
    let without_patches = room.agent_without(json!({"verbs": ["patch"], "resources": [{"resources": ["secrets"]}]}))?;
    let (founder, successor) = (room.person("founder")?, room.person("successor")?);
    founder.post(&room.path(COORDINATION, "leases"), &named("leader"))?.ok()?;
    renew(&room, &successor, "leader")?;
    founder.post(&room.core("secrets"), &secret("key"))?.ok()?;
    successor.patch(&room.core("secrets/key"), &label("rotated"))?.ok()?;
    let since = Timestamp::now();

    let lease = room.ask(&format!("lease/leader --since {since}"))?;
    let secret = ask(&without_patches, &format!("secret/key -n {} --since {since}", room.namespace))?;
    for answer in [lease, secret] {
        answer.never_says("The last write before that");
        assert_eq!(answer.json.get("lastWrite"), None);
        answer.is_limited_by("policy");
    }

    let recorded = room.ask(&format!("secret/key --since {since}"))?;
    assert_eq!(recorded.says("The last write before that").json["lastWrite"]["user"]["name"], "successor");
    Ok(())
}
