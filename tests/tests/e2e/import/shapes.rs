//! A real log gives the same records in every shape, however it was saved.

use anyhow::Result;
use lab::{audit::text, needs_root};
use serde_json::{Value, json};

use super::{
    Desk, deletion,
    incident::{Incident, Level},
    lines, providers,
};
use crate::checks::{refused, says};

/// The callers' events, and a few of the controllers' and the server's own.
fn events() -> Result<Vec<Value>> {
    let is_short = |event: &&Value| event["verb"] != "list" && !text(&event["requestURI"]).contains("openapi");
    Ok(Incident::at(Level::RequestResponse)?.events.iter().filter(is_short).cloned().collect())
}

/// The records of a log by Audit-ID, without the fields at these pointers.
fn records(content: &[u8], flags: &str, without: &[&str]) -> Result<Vec<Value>> {
    let mut records = Desk::with(content, &format!("--record all {flags}"))?.log("")?;
    for record in &mut records {
        for pointer in ["/id", "/node", "/cluster"].iter().chain(without) {
            let (parent, key) = pointer.rsplit_once('/').unwrap();
            record.pointer_mut(parent).and_then(Value::as_object_mut).map(|parent| parent.remove(key));
        }
    }
    records.sort_by(|a, b| text(&a["auditId"]).cmp(text(&b["auditId"])));
    Ok(records)
}

#[track_caller]
fn assert_same(shape: &str, found: &[Value], expected: &[Value]) {
    found.iter().zip(expected).for_each(|(found, expected)| assert_eq!(found, expected, "{shape}"));
    assert_eq!(found.len(), expected.len(), "{shape}");
}

/// With a byte-order mark, CRLF and empty lines.
fn as_windows_saves(text: &str) -> String {
    format!("\u{feff}\r\n{}\r\n\r\n", text.replace('\n', "\r\n\r\n"))
}

#[test]
fn every_envelope_gives_the_same_records() -> Result<()> {
    needs_root!();
    let events = events()?;
    let expected = records(lines(&events).as_bytes(), "", &[])?;
    assert!(expected.len() > 300);
    for (shape, content) in providers::wrapped(&events) {
        assert_same(shape, &records(&content, "", &[])?, &expected);
    }
    let events = &events[..120];
    let expected = records(lines(events).as_bytes(), "", &[])?;
    for (shape, content) in providers::wrapped(events) {
        let Ok(text) = String::from_utf8(content) else { continue };
        assert_same(shape, &records(as_windows_saves(&text).as_bytes(), "", &[])?, &expected);
    }
    let utf_16: Vec<u8> = as_windows_saves(&lines(events)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let old_mac = providers::insights_csv(events, b',', "%F %T").replace('\n', "\r");
    assert_same("CR alone", &records(old_mac.as_bytes(), "", &[])?, &expected);
    let with_floats =
        lines(events).replace("{\"code\":201,", "{\"code\":201.0,").replace("{\"code\":200,", "{\"code\":\"200\",");
    assert!(with_floats.contains("201.0"));
    assert_same("other numbers", &records(with_floats.as_bytes(), "", &[])?, &expected);
    assert_same("PowerShell", &records(&utf_16, "", &[])?, &expected);
    for (separator, date) in [(b';', "%d.%m.%Y %H:%M"), (b'\t', "%m/%d/%Y %I:%M:%S %p")] {
        let table = format!("Query results\n\n{}", providers::insights_csv(events, separator, date));
        assert_same(date, &records(table.replace("@message", "@Message").as_bytes(), "", &[])?, &expected);
    }
    Ok(())
}

/// The server's own spelling takes a quicker way, which leaves reads out unparsed.
#[test]
fn the_servers_lines_give_what_any_other_spelling_does() -> Result<()> {
    needs_root!();
    let incident = Incident::at(Level::Metadata)?;
    let import = |content: String| -> Result<_> {
        let desk = Desk::new()?;
        let said = desk.import(content, "")?;
        let counts: Vec<_> = said.lines().filter(|line| !line.starts_with("Reading")).map(String::from).collect();
        Ok((counts, desk.log("--coverage")?))
    };
    let read = incident.lines.iter().find(|line| line.contains("/version") && line.contains(r#""code":200"#)).unwrap();
    let write = incident.lines.iter().rfind(|line| line.contains(r#""code":201"#)).unwrap();
    // Two events on one line are still two.
    let own = format!("{read}{write}\n{}\n", incident.lines.join("\n"));
    let other = format!(" {read} \n{write}\n{}", lines(&incident.events));
    assert_eq!(import(own)?, import(other)?);
    Ok(())
}

#[test]
fn the_tables_of_aks_give_the_same_records() -> Result<()> {
    needs_root!();
    let events = events()?;
    let lacking = ["/impersonated", "/refusal/by"];
    let expected = records(lines(&events).as_bytes(), "", &lacking)?;
    assert_same("the command line", &records(providers::aks_table(&events).as_bytes(), "", &lacking)?, &expected);

    let in_millis = |content: &[u8], flags: &str| -> Result<Vec<Value>> {
        let mut records = records(content, flags, &[&lacking[..], &["/durationMicros"]].concat())?;
        records.iter_mut().for_each(|record| record["time"] = text(&record["time"])[..23].into());
        Ok(records)
    };
    let expected = in_millis(lines(&events).as_bytes(), "")?;
    for (separator, date, flags) in [
        (b',', "%-m/%-d/%Y, %-I:%M:%S%.3f %p", ""),
        (b';', "%d.%m.%Y, %H:%M:%S%.3f", ""),
        (b',', "%d/%m/%Y %H:%M:%S%.3f", "--date-order dmy"),
    ] {
        let table = as_windows_saves(&providers::aks_csv(&events, separator, date));
        assert_same(date, &in_millis(table.as_bytes(), flags)?, &expected);
    }
    Ok(())
}

#[test]
fn gkes_entries_give_the_same_records() -> Result<()> {
    needs_root!();
    let mut events = events()?;
    let answered: Vec<_> = events
        .iter()
        .filter(|event| event["stage"] != "RequestReceived")
        .map(|event| event["auditID"].clone())
        .collect();
    // No gRPC code stands for "Not Modified".
    let unchanged: Vec<_> = events
        .iter()
        .filter(|event| event["responseStatus"]["code"] == 304)
        .map(|event| event["auditID"].clone())
        .collect();
    events.retain(|event| answered.contains(&event["auditID"]) && !unchanged.contains(&event["auditID"]));
    let lacking = [
        "/query",
        "/durationMicros",
        "/client/forwardedFor",
        "/client/fieldManager",
        "/user/groups",
        "/user/uid",
        "/user/extra",
        "/impersonated/groups",
        "/impersonated/uid",
        "/impersonated/extra",
        "/refusal/reason",
    ];
    let expected = records(lines(&events).as_bytes(), "", &lacking)?;
    for (shape, content) in providers::gke(&events) {
        assert!(content.contains("command.gke.io/command"));
        assert_same(shape, &records(content.as_bytes(), "", &lacking)?, &expected);
        assert_same(
            shape,
            &records(format!("\u{feff}{}", content.replace('\n', "\r\n")).as_bytes(), "", &lacking)?,
            &expected,
        );
    }
    Ok(())
}

#[test]
fn gkes_codes_become_statuses_with_no_body_to_go_by() -> Result<()> {
    let cases = [
        (201, ""),
        (409, "secrets \"s\" already exists"),
        (403, ""),
        (404, ""),
        (422, "Secret \"s\" is invalid: x"),
        (401, ""),
    ];
    let entries = cases.map(|(code, message)| {
        let mut event = deletion("ann", &format!("s{code}"), "01T10:00:00");
        event["verb"] = "create".into();
        event["responseStatus"] = json!({"code": code, "message": message});
        providers::gke_entry(&event, "prod")
    });
    let records = Desk::with(lines(&entries), "")?.log("")?;
    assert_eq!(records.iter().map(|record| record["status"].clone()).collect::<Vec<_>>(), cases.map(|(code, _)| code));
    assert_eq!([&records[1]["refusal"]["reason"], &records[1]["action"]], ["AlreadyExists", "refused"]);
    assert!(records.iter().all(|record| record["effects"].is_null()));
    Ok(())
}

#[test]
fn the_clusters_of_one_export_stay_apart() -> Result<()> {
    let [by_ann, by_bob] = ["ann", "bob"].map(|user| deletion(user, "s", "01T10:00:00"));
    let gke = [(&by_ann, "prod"), (&by_ann, "test"), (&by_bob, "test")]
        .map(|(event, cluster)| providers::gke_entry(event, cluster));
    let eks = [
        providers::firehose(std::slice::from_ref(&by_ann), "prod"),
        providers::firehose(&[by_ann.clone(), by_bob.clone()], "test"),
    ];
    let aks = |event: &Value, name| providers::aks_record(&event.to_string(), "").to_string().replace("PROD", name);
    let aks = [aks(&by_ann, "PROD"), aks(&by_ann, "TEST"), aks(&by_bob, "TEST")].join("\n");
    for (content, prod) in [
        (lines(&gke).into_bytes(), "acme/us-east4/prod"),
        (eks.concat(), "1234/prod"),
        (aks.into_bytes(), "s1/ops/prod"),
    ] {
        let desk = Desk::with(&content, "")?;
        refused(&mut desk.command("secret/s")?, 1, &format!("several clusters: {prod}, "));
        let answer = desk.ask("secret/s --cluster-name prod")?;
        assert!(answer.starts_with("Deletion asked by ann") && !answer.contains("bob"), "{answer}");
        assert_eq!(desk.log("--cluster-name test")?.len(), 2);
        says(&String::from_utf8(desk.try_import(&content, "--cluster-name one")?.stderr)?, &["several clusters"]);

        desk.import(deletion("carol", "s", "01T11:00:00").to_string(), "")?;
        assert!(!desk.ask("secret/s --cluster-name prod")?.contains("carol"));
        assert!(desk.ask("secret/s --cluster-name unnamed")?.contains("carol"));
    }
    Ok(())
}
