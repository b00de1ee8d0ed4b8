//! Logs that are cut, mixed with other text, too large, or no logs at all.

use anyhow::Result;
use lab::{audit::text, objects::SECRET_VALUE};
use serde_json::{Value, json};

use super::{Desk, deletion, gzip, lines, providers};
use crate::checks::{refused, says};

/// With its members in the server's order, and a body of this size.
fn with_body(user: &str, name: &str, bytes: usize) -> String {
    let mut event = deletion(user, name, "01T10:00:00");
    event["responseObject"] = json!({"data": SECRET_VALUE.repeat(bytes / SECRET_VALUE.len())});
    let keys = "kind apiVersion auditID stage requestURI verb user sourceIPs objectRef responseStatus responseObject requestReceivedTimestamp stageTimestamp";
    format!("{{{}}}", keys.split(' ').map(|key| format!("\"{key}\":{}", event[key])).collect::<Vec<_>>().join(","))
}

fn brief(record: &Value) -> String {
    let facts = [&record["user"]["name"], &record["object"]["name"], &record["time"]].map(text);
    format!("{} {} {:.19} {} {}", facts[0], facts[1], facts[2], record["status"], record["truncated"])
}

/// Gives what the failing import said.
fn fails(desk: &Desk, content: impl AsRef<[u8]>) -> Result<String> {
    let output = desk.try_import(content, "")?;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

#[test]
fn an_event_that_was_cut_still_has_its_user_object_and_status() -> Result<()> {
    let whole = with_body("ann", "s", 20_000);
    let cut = &whole[..16_384];
    let neighbour = deletion("bob", "t", "01T10:00:01");
    for content in [
        providers::aks_record(cut, "2024-03-01T10:00:01.0000000Z").to_string(),
        json!({"events": [{"timestamp": 1_709_287_201_000_u64, "message": format!("{cut}[Truncated...]")}]})
            .to_string(),
        format!("2024-03-01T10:00:01.000Z {cut}"),
        format!("{neighbour}\n{cut}"),
        format!("{cut}\n{neighbour}"),
        format!("{}\n{neighbour}", &whole[..whole.find("{\"data").unwrap()]),
    ] {
        let desk = Desk::new()?;
        says(&desk.import(&content, "")?, &["Kept 1 event that the log had cut short"]);
        assert_eq!(brief(&desk.log("--user ann")?[0]), r#"ann s 2024-03-01T10:00:01 200 ["event","time"]"#);
        assert_eq!(desk.log("")?.len(), 1 + content.matches("bob-t").count());

        // The whole event takes its place, and the cut one does not come back.
        for again in [&whole, &content] {
            says(&desk.import(again, "")?, &["Added 0 records"]);
            assert_eq!(
                desk.log("--user ann")?.iter().map(brief).collect::<Vec<_>>(),
                ["ann s 2024-03-01T10:00:00 200 null"]
            );
        }
    }
    Ok(())
}

#[test]
fn a_line_that_was_cut_costs_no_other_event_and_shows_no_secret() -> Result<()> {
    let [cut, whole] = ["ann", "bob"].map(|user| with_body(user, "s", 100));
    for end in [5, 100, cut.find("{\"data").unwrap(), cut.len() - 150, cut.len() - 5] {
        assert_eq!(Desk::with(format!("{}{whole}\n", &cut[..end]), "")?.log("--user bob")?.len(), 1, "{end}");
    }
    let two = format!("master-0 {cut}master-0 {whole}");
    assert_eq!(Desk::with(two, "")?.log("")?.len(), 2);
    let exec = format!("/exec?command={SECRET_VALUE}");
    let manifest = json!({"data": {"password": SECRET_VALUE}}).to_string();
    for piece in [&cut[cut.find(SECRET_VALUE).unwrap()..], &cut[cut.find("{\"data").unwrap()..], &exec, &manifest] {
        let said = Desk::new()?.import(format!("{piece}\n{whole}"), "")? + &fails(&Desk::new()?, piece)?;
        assert!(said.contains("The first is at log:1") && !said.contains(SECRET_VALUE), "{said}");
    }
    Ok(())
}

#[test]
fn other_lines_are_counted_and_forge_nothing() -> Result<()> {
    let forged = deletion("innocent", "s", "01T10:00:00");
    let content = [
        deletion("ann", "s", "01T10:00:00").to_string(),
        "\u{1b}[2Jwarning: the connection was reset".into(),
        format!("I0301 10:00:00.000000 11 trace.go:236] Trace: user-agent:{forged}"),
        json!({"logStreamName": "authenticator-0f3a", "message": forged.to_string()}).to_string(),
        json!({"category": "kube-apiserver", "properties": {"log": forged.to_string()}}).to_string(),
        "[".repeat(100_000),
        "{\"a\":[\n".repeat(20_000) + "not JSON",
        deletion("bob", "s", "01T10:00:01").to_string(),
    ];
    let desk = Desk::new()?;
    says(
        &desk.import(content.join("\n"), "")?,
        &["Skipped 20006 lines with no audit event. The first is at log:2: \\u{1b}[2Jwarning"],
    );
    assert_eq!(desk.log("")?.iter().map(|record| text(&record["user"]["name"])).collect::<Vec<_>>(), ["ann", "bob"]);
    Ok(())
}

#[test]
fn a_file_with_no_events_is_an_error_that_says_what_it_looked_like() -> Result<()> {
    let desk = Desk::new()?;
    let ambiguous = providers::aks_csv(&[deletion("ann", "s", "01T10:00:00")], b',', "%d/%m/%Y %T");
    for (content, looks) in [
        (&b""[..], "is empty"),
        (br#"{"events": [], "searchedLogStreams": []}"#, "a result with no entries"),
        (br#"2017-03-21T03:57:09Z AUDIT: id="c939" ip="127.0.0.1" method="GET""#, "legacy text format"),
        (br#"{"items": [{"kind": "Event", "involvedObject": {}, "message": "Pulled"}]}"#, "kubectl get events"),
        (b"@timestamp,verb,user.username\n2024-03-01 10:00:00.000,delete,ann\n", "without @message"),
        (b"An error occurred (AccessDeniedException)", "plain text, and begins: An error occurred"),
        (b"PK\x03\x04\0\0", "an archive"),
        (ambiguous.as_bytes(), "line 2: the date in `01/03/2024 10:00:00` can have its day or its month first"),
        (ambiguous.replace("[UTC]", "[Local Time]").as_bytes(), "not in UTC"),
    ] {
        says(&fails(&desk, content)?, &["whodid: log", looks]);
        assert!(!desk.path("store").exists());
    }
    refused(&mut desk.command("import absent")?, 1, "cannot open absent");
    refused(&mut desk.command("secret/s --audit-log log")?, 1, "not in UTC");
    Ok(())
}

#[test]
fn an_export_that_breaks_off_gives_what_it_has_and_fails() -> Result<()> {
    let events: Vec<_> = (0..2000).map(|n| deletion("ann", &format!("s{n}"), "01T10:00:00")).collect();
    for (content, cause) in [
        (format!("{:#}", json!({"items": events})).into_bytes(), "cut off"),
        (gzip(lines(&events)), "gzip data is damaged"),
    ] {
        let desk = Desk::new()?;
        says(&fails(&desk, &content[..content.len() / 2])?, &[cause]);
        assert!((500..1500).contains(&desk.log("")?.len()));
    }
    Ok(())
}

#[test]
fn the_limits_refuse_only_what_is_past_them() -> Result<()> {
    let last = deletion("bob", "t", "01T10:00:01");
    let desk = Desk::new()?;
    says(&fails(&desk, format!("{}\n{last}", "x".repeat(17 << 20)))?, &["line 1 is past the limit of 16.0 MiB"]);
    assert_eq!(desk.log("")?.len(), 1);
    desk.import(format!("{}\n{last}", with_body("ann", "s", 17 << 20)), "")?;
    assert_eq!(brief(&desk.log("--user ann")?[0]), r#"ann s 2024-03-01T10:00:01 200 ["event","time"]"#);

    // A list has no limit of its own.
    let items: Vec<_> = (0..18).map(|n| with_body("carol", &format!("s{n}"), 1 << 20)).collect();
    let said =
        desk.import(format!(r#"{{"kind":"EventList","items":[{}],"next":{{"a":1}}}}{last}"#, items.join(",")), "")?;
    assert!(said.starts_with("Read 19 events") || said.contains("\nRead 19 events"), "{said}");
    assert!(!said.contains("no audit event"), "{said}");

    let bomb = gzip(vec![b'x'; 1 << 20]).repeat(10_000);
    says(&fails(&desk, gzip(bomb))?, &["expands past the limit"]);
    says(&fails(&desk, gzip(gzip(gzip(gzip(last.to_string())))))?, &["compressed more than 3 times"]);
    says(&fails(&desk, format!("@message\n\"{}", "x".repeat(17 << 20)))?, &["a row is past the limit"]);
    Ok(())
}
