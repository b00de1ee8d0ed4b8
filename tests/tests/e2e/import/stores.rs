//! What an import does to a store: once, in any order, beside other records, and for whodid's own.

use std::{
    fs::{self, File},
    time::Duration,
};

use anyhow::Result;
use lab::{audit::text, capture::whodid, dice::Dice, needs_root, process::output};
use serde_json::{Value, json};
use whodid::{
    metrics::Metrics,
    pipeline::{Batch, Sink},
    store::{Limits, Store},
};

use super::{
    Desk, deletion, gzip,
    incident::{Incident, Level},
    lines, log_of, providers,
};
use crate::checks::{refused, says};

fn sorted(mut records: Vec<Value>) -> Vec<Value> {
    records.sort_by_cached_key(Value::to_string);
    records
}

#[test]
fn neither_order_nor_repetition_matters() -> Result<()> {
    needs_root!();
    let incident = Incident::at(Level::RequestResponse)?;
    for flags in ["", "--record all"] {
        let whole = Desk::with(incident.lines.join("\n"), flags)?;
        let expected = sorted(whole.log("--coverage")?);
        says(&whole.import(incident.lines.join("\n"), flags)?, &["Added 0 records"]);
        assert_eq!(sorted(whole.log("--coverage")?), expected);

        let mut shuffled = incident.lines.clone();
        let mut dice = Dice::new(7);
        (1..shuffled.len()).for_each(|index| shuffled.swap(index, dice.below(index + 1)));
        let third = shuffled.len() / 3;
        let parts = Desk::new()?;
        for part in [&shuffled[2 * third..], &shuffled[..third + 20], &shuffled[third..2 * third + 20]] {
            parts.import(part.join("\n"), flags)?;
        }
        assert_eq!(sorted(parts.log("--coverage")?), expected, "{flags}");
        says(&parts.import(providers::aks_csv(&incident.events, b',', "%F %T%.3f"), flags)?, &["Added 0 records"]);
    }
    Ok(())
}

#[test]
fn an_audit_id_that_a_caller_repeats_hides_nothing() -> Result<()> {
    let mut events = [
        ("ann", "s", "01T10:00:00"),
        ("bob", "s", "01T10:00:00"),
        ("ann", "t", "01T10:00:00"),
        ("ann", "s", "01T10:00:01"),
    ]
    .map(|(user, name, when)| deletion(user, name, when));
    events.iter_mut().for_each(|event| event["auditID"] = "chosen".into());
    assert_eq!(Desk::with(lines(&events), "")?.log("")?.len(), 4);
    Ok(())
}

#[test]
fn times_that_a_spreadsheet_rounded_give_way_to_exact_ones() -> Result<()> {
    let events = [deletion("ann", "s", "01T10:00:42")];
    let desk = Desk::new()?;
    says(&desk.import(providers::aks_csv(&events, b';', "%d.%m.%Y %H:%M"), "")?, &["no exact time for 1 event"]);
    says(&desk.import(lines(&events), "")?, &["Added 0 records"]);
    assert_eq!(desk.log("")?, Desk::with(lines(&events), "")?.log("")?);
    Ok(())
}

#[test]
fn a_long_silence_is_a_gap() -> Result<()> {
    let events = ["01T10:00:00", "01T10:50:00", "03T10:00:00"].map(|when| deletion("ann", "s", when));
    let desk = Desk::with(lines(&events), "")?;
    let coverage = desk.json("secret/s")?["coverage"].take();
    let gaps: Vec<_> = coverage["gaps"].as_array().unwrap().iter().map(|gap| &text(&gap["from"])[8..16]).collect();
    assert_eq!(gaps, ["01T10:50", "03T10:00"]);
    let coverage = desk.json("secret/s --since 2024-03-01T10:10:00Z --until 2024-03-01T10:20:00Z")?["coverage"].take();
    assert_eq!(
        [&coverage["gaps"], &coverage["limitCodes"], &coverage["complete"]],
        [&json!([]), &json!(["unknown-policy"]), &json!(false)]
    );
    Ok(())
}

#[test]
fn the_age_of_imported_records_counts_from_their_import() -> Result<()> {
    let desk = Desk::with(deletion("ann", "s", "01T10:00:00").to_string(), "")?;
    let record_with = |retention| -> Result<()> {
        let mut store = Store::open(&desk.path("store"), Limits { retention, ..Limits::NONE }, &Metrics::default())?;
        refused(&mut desk.command("import log")?, 1, "another whodid is writing");
        store.write(&Batch::default())
    };
    record_with(Duration::from_secs(3600))?;
    assert_eq!(desk.log("")?.len(), 1);
    record_with(Duration::from_millis(1))?;
    assert_eq!(desk.log("")?.len(), 0);
    Ok(())
}

#[test]
fn a_saved_history_comes_back_whole() -> Result<()> {
    needs_root!();
    let incident = Incident::at(Level::Metadata)?;
    for store in [&incident.agent, &incident.webhook] {
        let saved = log_of(store, "--coverage")?;
        let desk = Desk::with(gzip(lines(&saved)), "")?;
        says(&desk.import(lines(&saved), "")?, &["Added 0 records"]);
        assert_eq!(desk.log("--coverage")?, saved);
        let until = text(&saved.iter().rfind(|record| record["verb"] == "delete").unwrap()["time"]);
        let question = format!("pod/{} -n shop --until {until} -o json", incident.scaled_pod);
        assert_eq!(desk.ask(&question)?, output(whodid(&question)?.arg("--data-dir").arg(store))?);
    }
    // What was filtered, has lost a line, or has no coverage records, proves no more than a log.
    for (filters, lost) in [("--coverage --user remover", 0), ("--coverage --tail 3", 0), ("", 0), ("--coverage", 1)] {
        let desk = Desk::with(lines(&log_of(&incident.agent, filters)?[lost..]), "")?;
        let codes = desk.json("secret/app-secret -n shop")?["coverage"]["limitCodes"].take();
        assert!(codes.as_array().unwrap().contains(&json!("unknown-policy")), "{filters}: {codes}");
    }
    Ok(())
}

#[test]
fn a_saved_gap_stays_a_gap() -> Result<()> {
    let gap = json!({"kind": "gap", "schema": 1, "node": "cp-1", "from": "2024-03-01T10:00:01.000000Z",
        "to": "2024-03-01T10:00:02.000000Z", "cause": "events-dropped", "reason": "full", "lost": 3});
    let events = [deletion("ann", "s", "01T10:00:00"), gap.clone(), deletion("bob", "s", "01T10:00:09")];
    let first = Desk::with(lines(&events), "")?;
    let second = Desk::with(lines(&[first.log("--coverage")?, first.log("--coverage")?].concat()), "")?;
    assert_eq!(second.json("secret/s --until 2024-03-01T10:00:09Z")?["coverage"]["gaps"], json!([gap]));
    says(&second.import(lines(&events), "")?, &["Added 0 records"]);
    Ok(())
}

#[test]
fn folders_pipes_and_the_default_store() -> Result<()> {
    let desk = Desk::new()?;
    desk.save("logs/a/audit-2024-03-01T10-00-00.000.log.gz", gzip(deletion("ann", "s", "01T10:00:00").to_string()))?;
    desk.save("logs/aws-logs-write-test", "Permission Check Successful")?;
    let piped = desk.save("piped", deletion("bob", "s", "01T10:00:05").to_string())?;
    let run = |arguments: &str| -> Result<(String, String)> {
        let mut command = whodid(arguments)?;
        command.current_dir(desk.0.path()).env("HOME", desk.path("home")).env("TMPDIR", desk.path("tmp"));
        let output = command.stdin(File::open(&piped)?).output()?;
        assert!(output.status.success(), "{output:?}");
        Ok((String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
    };
    fs::create_dir(desk.path("tmp"))?;
    let (direct, _) = run("log --audit-log logs --audit-log -")?;
    says(&direct, &["by ann", "by bob"]);
    assert_eq!(fs::read_dir(desk.path("tmp"))?.count(), 0);
    let (_, said) = run("import logs - --min-free-space 0")?;
    says(&said, &["Read 2 events in 3 files", "Added 2 records", "aws-logs-write-test has no audit events"]);
    assert_eq!(run("log --data-dir home/.local/state/whodid/imported")?.0, direct);
    if !whodid::store::exists(whodid::store::AGENT_FOLDER.as_ref()) {
        assert_eq!(run("log")?.0, direct);
    }
    Ok(())
}
