//! A real server's audit log against the agent on that server.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{
    audit::{self, facts_of_record, text},
    capture::whodid,
    needs_root,
    objects::SECRET_VALUE,
    process::output,
};
use memchr::memmem;
use serde_json::{Value, json};

use super::{
    Desk, deletion,
    incident::{Incident, Level},
    lines, log_of,
};
use crate::checks::{effects, says};

fn ask(question: &str, sources: &[(&str, &Path)]) -> Result<String> {
    let mut command = whodid(question)?;
    sources.iter().for_each(|(flag, path)| _ = command.arg(flag).arg(path));
    output(&mut command)
}

fn json(question: &str, sources: &[(&str, &Path)]) -> Result<Value> {
    Ok(serde_json::from_str(&ask(&format!("{question} -o json"), sources)?)?)
}

/// The user of each of an answer's items.
fn users(items: &Value) -> Vec<&str> {
    let user = |item| text(&Value::get(item, "record").unwrap_or(item)["user"]["name"]);
    items.as_array().unwrap().iter().map(user).collect()
}

fn counts(top: &Value) -> BTreeMap<String, Value> {
    top["rows"].as_array().unwrap().iter().map(|row| (row["key"].to_string(), row["count"].clone())).collect()
}

fn agrees_with_the_agent(level: Level) -> Result<()> {
    needs_root!();
    let incident = Incident::at(level)?;
    let desk = Desk::with(fs::read(&incident.log)?, "--record all")?;
    let (imported, traced) = (desk.log("")?, log_of(&incident.agent, "")?);
    let (imported, traced) = (audit::index(&imported), audit::index(&traced));
    let answered: Vec<_> = incident.events.iter().filter(|event| event["stage"] != "RequestReceived").collect();
    assert!(answered.len() > 350, "{}", answered.len());
    let mut proven = 0;
    for event in answered {
        let id = text(&event["auditID"]);
        let ([own], [agents]) = (&imported[id][..], &traced[id][..]) else { panic!("{:?}", imported[id]) };
        assert_eq!(facts_of_record(own), facts_of_record(agents));
        assert_eq!([&own["source"], &own["time"]], [&json!("audit"), &event["requestReceivedTimestamp"]]);
        assert_eq!(own["refusal"]["by"], agents["refusal"]["by"], "{own}");
        assert!(
            level == Level::RequestResponse || (own["effects"].is_null() && own["possibleEffects"].is_null()),
            "{own}"
        );
        if let Some(claimed) = effects(own) {
            // The agent also sees a pod marked just before its removal, and a collection's objects in etcd's order.
            let stored = effects(agents).unwrap();
            assert!(
                claimed.iter().all(|effect| stored.contains(effect)) && claimed.is_empty() == stored.is_empty(),
                "{own}\n{agents}"
            );
            assert_eq!(own["object"], agents["object"]);
            proven += claimed.len();
        }
    }
    assert!(level == Level::Metadata || proven > 100, "{proven}");

    let mut secrets = vec![SECRET_VALUE.to_owned(), BASE64_STANDARD.encode(SECRET_VALUE)];
    assert!(incident.lines.concat().contains(SECRET_VALUE));
    secrets.extend(incident.tokens.iter().cloned());
    for file in fs::read_dir(desk.path("store"))? {
        let content = fs::read(file?.path())?;
        assert!(secrets.iter().all(|secret| memmem::find(&content, secret.as_bytes()).is_none()));
    }

    let store = desk.path("store");
    let both = |question: &str| -> Result<[Value; 2]> {
        let question = &format!("{question} --until {}", incident.until);
        Ok([json(question, &[("--data-dir", &store)])?, json(question, &[("--data-dir", &incident.agent)])?])
    };
    for object in ["secret/app-secret", "cm/settings", "deploy/old", &format!("pod/{}", incident.collected_pod)] {
        let [own, agents] = both(&format!("{object} -n shop --verb patch,update,delete"))?;
        assert_eq!(users(&own["records"]), users(&agents["records"]), "{object}");
    }
    let [own, agents] = both("top -n shop --verb create,update,patch,delete --by user,verb,resource")?;
    assert_eq!(counts(&own), counts(&agents));
    for release in both("helm shop")? {
        assert_eq!(users(&release["revisions"]), ["installer", "upgrader"], "{release}");
        assert_eq!(users(&release["uninstalls"]), ["remover"]);
    }
    Ok(())
}

#[test]
fn a_log_at_metadata_agrees_with_the_agent() -> Result<()> {
    agrees_with_the_agent(Level::Metadata)
}

#[test]
fn a_log_with_bodies_agrees_with_the_agent() -> Result<()> {
    agrees_with_the_agent(Level::RequestResponse)
}

#[test]
fn without_bodies_an_answer_claims_no_more_than_the_status() -> Result<()> {
    needs_root!();
    let incident = Incident::at(Level::Metadata)?;
    let log = [("--audit-log", incident.log.as_path())];
    let answer = ask("secret/app-secret -n shop", &log)?;
    says(
        &answer,
        &["Deletion asked by bystander", "could not see whether the object went", "dry run", "policy is unknown"],
    );
    let answer = ask("secret/app-secret -n shop --exclude-user bystander", &log)?;
    says(&answer, &["Recreated by restorer", "after remover asked to delete it"]);
    let created = json("secret/app-secret -n shop --action created", &log)?;
    assert_eq!(users(&created["records"]), ["founder", "restorer"]);
    assert_eq!(
        [&created["records"][0]["outcome"], &created["coverage"]["complete"]],
        [&json!("unproven"), &json!(false)]
    );
    says(
        &ask("cm/settings -n shop", &log)?,
        &["Last written by repeater", "could not see whether it changed anything"],
    );
    says(&ask("secret/tenant -n doomed", &log)?, &["Created by founder", "gone with namespace doomed", "by remover"]);
    assert_eq!(json(&format!("pod/{} -n shop", incident.collected_pod), &log)?["causes"], json!([]));
    Ok(())
}

/// As on EKS, where all who take one role have one user name.
fn under_a_shared_name(mut event: Value) -> Value {
    let name = text(&event["user"]["username"]).to_owned();
    if !name.is_empty() && !name.starts_with("system:") {
        event["user"] = json!({"username": "kubernetes-admin", "extra": {"sessionName": [name]}});
    }
    event
}

#[test]
fn of_two_accepted_deletes_both_callers_are_named() -> Result<()> {
    let events = [deletion("bob", "s", "01T10:00:00"), deletion("ann", "s", "01T10:00:05")];
    let answer = Desk::with(lines(&events), "")?.ask("secret/s")?;
    says(&answer, &["Deletion asked by bob", "asked for again by ann", "the request by bob may have been a dry run"]);
    let answer = Desk::with(lines(&events.map(under_a_shared_name)), "")?.ask("secret/s")?;
    says(&answer, &["asked for again by", "may have been a dry run"]);
    Ok(())
}

#[test]
fn people_who_share_a_user_name_are_not_blamed_for_each_other() -> Result<()> {
    needs_root!();
    let incident = Incident::at(Level::RequestResponse)?;
    let events = lab::capture::json_lines(&fs::read_to_string(&incident.log)?)?;
    let desk = Desk::with(lines(&events.into_iter().map(under_a_shared_name).collect::<Vec<_>>()), "")?;
    says(&desk.ask(&format!("pod/{} -n shop", incident.scaled_pod))?, &["scaler"]);
    for pod in &incident.contested_pods {
        let answer = desk.ask(&format!("pod/{pod} -n shop"))?;
        assert!(!answer.contains("bystander"), "{answer}");
    }
    Ok(())
}

/// Two patches raced to take a pod's last finalizer off, and the slower had arrived before the delete.
#[test]
fn requests_that_overtook_each_other_still_tell_of_one_deletion() -> Result<()> {
    let event = |user: &str, verb: &str, second: u8, held: &[&str]| {
        let mut event = deletion(user, "s", &format!("01T10:00:0{second}"));
        event["verb"] = verb.into();
        event["stageTimestamp"] = "2024-03-01T10:00:04Z".into();
        event["responseObject"] = json!({"metadata": {"name": "s", "uid": "u", "resourceVersion": "7", "finalizers": held,
            "deletionTimestamp": "2024-03-01T10:00:02Z"}});
        event
    };
    let events =
        [event("operator", "patch", 1, &[]), event("ann", "delete", 2, &["f"]), event("operator", "patch", 3, &[])];
    let answer = Desk::with(lines(&events), "")?.ask("secret/s")?;
    assert!(answer.starts_with("Deleted by ann") && !answer.contains("not seen"), "{answer}");
    Ok(())
}

#[test]
fn bodies_give_names_owners_and_causes() -> Result<()> {
    needs_root!();
    let incident = Incident::at(Level::RequestResponse)?;
    let desk = Desk::with(fs::read(&incident.log)?, "")?;
    let answer = desk.ask("secret/app-secret -n shop")?;
    says(&answer, &["Recreated by restorer", "after remover deleted it", "the delete by bystander", "was a dry run"]);
    says(
        &desk.ask("cm/settings -n shop")?,
        &["Last written by editor as deployer", "the patch by repeater", "was a no-op"],
    );
    for (pod, asker) in
        [(&incident.scaled_pod, "scaler"), (&incident.rolled_pod, "roller"), (&incident.collected_pod, "remover")]
    {
        let answer = desk.json(&format!("pod/{pod} -n shop"))?;
        assert_eq!(users(&answer["causes"]).last(), Some(&asker), "{:#}", answer["summary"]);
    }
    for pod in &incident.contested_pods {
        let answer = desk.ask(&format!("pod/{pod} -n shop"))?;
        assert!(!answer.contains("bystander"), "{answer}");
    }
    // The controller's undoing of the scaling is no more the bystander's doing than the scaling was.
    let set = desk.json(&format!("rs/{} -n shop", incident.contested_pods[1].rsplit_once('-').unwrap().0))?;
    assert!(!users(&set["causes"]).contains(&"bystander"), "{:#}", set["summary"]);
    says(&desk.ask("helm shop")?, &["install", "superseded", "installer", "upgrade", "upgrader"]);
    Ok(())
}

#[test]
fn a_write_that_a_capture_saw_too_is_one_event() -> Result<()> {
    needs_root!();
    for level in [Level::Metadata, Level::RequestResponse] {
        let incident = Incident::at(level)?;
        let desk = Desk::with(fs::read(&incident.log)?, "")?;
        let store = desk.path("store");
        let writes = "-n shop --verb create,update,patch,delete";
        for question in [format!("secret/app-secret {writes}"), format!("pod/{} {writes}", incident.scaled_pod)] {
            let alone = json(&question, &[("--data-dir", &incident.agent)])?;
            let joined = json(&question, &[("--data-dir", &incident.agent), ("--data-dir", &store)])?;
            assert_eq!([&joined["records"], &joined["causes"]], [&alone["records"], &alone["causes"]], "{question}");
        }
        let top = format!("top {writes} --by user,verb --until {}", incident.until);
        let joined = json(&top, &[("--data-dir", &incident.agent), ("--audit-log", &incident.log)])?;
        assert_eq!(counts(&joined), counts(&json(&top, &[("--data-dir", &incident.agent)])?));

        // The webhook knows what changed, and the log who authenticated.
        let joined = json("cm/settings -n shop", &[("--data-dir", &incident.webhook), ("--data-dir", &store)])?;
        assert_eq!(users(&joined["records"]), ["founder", "editor", "repeater"], "{joined:#}");
        assert_eq!(joined["records"][1]["effects"][0]["changes"][0]["path"], "metadata.labels.team");
    }
    Ok(())
}
