//! What people type out of habit, and narrow terminals.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};
use lab::{
    capture::whodid,
    needs_root,
    objects::*,
    process::{Process, output},
};
use serde_json::json;

use crate::{
    checks::{refused, says},
    truth::room::{Room, label},
};

#[test]
fn every_answer_fits_80_columns_with_whole_names() -> Result<()> {
    needs_root!();
    let room = Room::new("narrow")?;
    let argo = room
        .scene
        .workload("narrow", "argocd-application")?
        .with("user-agent", "argocd-application-controller/v2.13.1");
    argo.post(&room.path("apps/v1", "deployments"), &deployment("storefront"))?.ok()?;
    room.kubectl_as("alice@corp.example", "scale deploy/storefront --replicas=0")?;
    let at_80 = |question: &str| output(room.command(question)?.env("COLUMNS", "80"));
    for question in ["deploy/storefront", "changes", "top --resource deploy --by user,user-agent"] {
        let text = at_80(question)?;
        assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
        assert!(text.contains("alice@corp.example") && text.contains("narrow/argocd-application"), "{text}");
    }
    let top = at_80("top --resource deploy --by user,user-agent")?;
    assert_eq!(top.lines().take_while(|line| !line.is_empty()).count(), 3, "{top}");
    says(
        &at_80("deploy/storefront -o wide")?,
        &["STATUS", "FROM", "CLIENT", "MANAGER", "argocd-application-controller/v2.13.1"],
    );
    Ok(())
}

#[test]
fn objects_are_named_as_for_kubectl() -> Result<()> {
    needs_root!();
    let (room, other) = (Room::new("habits")?, Room::new("habits-2")?);
    for (room, user) in [(&room, "alice"), (&other, "bob")] {
        let person = room.person(user)?;
        for name in ["habit-a", "habit-b"] {
            person.post(&room.core("secrets"), &secret(name))?.ok()?;
            person.post(&room.core("configmaps"), &named(name))?.ok()?;
        }
    }
    let several = room.ask("secret/habit-a cm/habit-b")?;
    assert_eq!(several.each("histories", "/object/name"), json!(["habit-a", "habit-b"]));
    says(
        &several.text,
        &["secrets habits/habit-a", "Created by alice", "configmaps habits/habit-b", "Created by alice"],
    );
    assert_eq!(room.ask("secrets")?.each("objects", "/name"), json!(["habit-a", "habit-b"]));
    says(
        &room.ask_anywhere("secret/habit-a -A")?.text,
        &["habits/habit-a: Created by alice", "habits-2/habit-a: Created by bob"],
    );
    let log = room.ask("log secret/habit-a cm/habit-b")?;
    assert_eq!(log.each("records", "/object/resource"), json!(["secrets", "configmaps"]));
    assert_eq!(room.ask("log --tail 1")?.each("records", "/object/name"), json!(["habit-b"]));
    assert_eq!(room.ask("secrets --tail 1")?.each("records", "/object/name"), json!(["habit-b"]));
    for question in ["secret/habit-a", "log", "top", "changes"] {
        says(&output(room.command(question)?.args(["-o", "yaml"]))?, &[": alice\n"]);
    }
    assert_eq!(output(&mut whodid("version")?)?, output(&mut whodid("--version")?)?);
    refused(&mut room.command("chagnes")?, 2, "changes");
    refused(&mut room.command("log --field spec..x")?, 2, "expected a path");
    Ok(())
}

#[test]
fn times_are_read_and_shown_in_the_chosen_zone() -> Result<()> {
    needs_root!();
    let room = Room::new("zones")?;
    room.scene.admin.post(&room.core("secrets"), &secret("timed"))?.ok()?;
    let stored: Timestamp =
        room.ask("secret/timed")?.json["records"][0]["effects"][0]["time"].as_str().unwrap().parse()?;
    let india = stored.to_zoned(TimeZone::fixed(jiff::tz::offset(5).checked_add(jiff::Span::new().minutes(30))?));
    let shown = india.strftime("%b %d %H:%M:%S").to_string();
    room.ask("secret/timed --tz +05:30")?.says(&shown).says("TIME (+05");
    says(&output(room.command("secret/timed")?.env("WHODID_TZ", "UTC+5:30"))?, &[&shown]);
    // The machine's own zone changes nothing by itself.
    says(
        &output(room.command("secret/timed")?.env("TZ", "IST-5:30"))?,
        &[&stored.strftime("%b %d %H:%M:%S").to_string()],
    );

    let count = |flag: &str, time: &str| -> Result<usize> {
        Ok(output(room.command("log --resource secrets --tz +05:30")?.args([flag, time]))?.lines().count())
    };
    for time in [&shown, &india.strftime("%H:%M").to_string(), "yesterday"] {
        assert_eq!([count("--since", time)?, count("--since-time", time)?], [1, 1], "{time}");
    }
    assert_eq!(count("--until", "yesterday")?, 0);
    refused(&mut room.command("log --tz Mars/Olympus")?, 2, "Europe/Berlin");
    Ok(())
}

#[test]
fn a_watch_goes_on_after_the_answer() -> Result<()> {
    needs_root!();
    let room = Room::new("watched")?;
    room.scene.admin.post(&room.core("secrets"), &secret("seen"))?.ok()?;
    room.scene.admin.post(&room.core("secrets"), &secret("unseen"))?.ok()?;
    for (round, question) in
        ["log secret/seen -f --tail 0", "secret/seen -w", "changes secret/seen -w"].into_iter().enumerate()
    {
        let log = room.scene.cluster.base.fresh_path("watch.log");
        let mut process = Process::spawn(room.command(question)?.stdout(Stdio::piped()), &log)?;
        let mut lines = BufReader::new(process.take_stdout().unwrap()).lines().map(Result::unwrap);
        match round {
            0 => _ = process.wait_for_log("Coverage")?,
            _ => assert!(lines.any(|line| line.starts_with("Coverage"))),
        }
        for name in ["unseen", "seen"] {
            room.person("alice")?
                .patch(&room.core(&format!("secrets/{name}")), &label(&format!("round-{round}")))?
                .ok()?;
        }
        let next = lines.find(|line| line.contains("secrets watched/")).unwrap();
        says(&next, &["watched/seen", "alice", &format!("round-{round}")]);
    }
    Ok(())
}
