//! Audit logs that reach the database more than once, or in parts.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use lab::{capture::whodid, clickhouse::ClickHouse, needs_python, process::output};
use serde_json::{Value, json};

use super::{Source, each, fails, same};

/// One stage of `user`'s deletion of the Secret `name`, at that second of a minute an hour or two ago.
pub fn deletion(user: &str, name: &str, second: u8, stage: &str) -> Value {
    static MINUTE: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1)).strftime("%FT%H:00").to_string()
    });
    let time = |fraction: &str| format!("{}:{second:02}.{fraction}Z", *MINUTE);
    let mut event = json!({
        "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata", "auditID": format!("{user}-{name}"),
        "stage": stage, "requestURI": format!("/api/v1/namespaces/default/secrets/{name}"), "verb": "delete",
        "user": {"username": user}, "sourceIPs": ["192.0.2.1"],
        "objectRef": {"resource": "secrets", "namespace": "default", "name": name, "apiVersion": "v1"},
        "requestReceivedTimestamp": time("000123"), "stageTimestamp": time("000123"),
    });
    if stage == "ResponseComplete" {
        event["responseStatus"] = json!({"code": 200});
        event["stageTimestamp"] = json!(time("004567"));
    }
    event
}

/// Imports `events` into the store `folder`.
pub fn import(folder: &Path, events: &[Value], flags: &str) -> Result<Command> {
    let log = folder.with_extension("log");
    fs::write(&log, events.iter().map(|event| format!("{event}\n")).collect::<String>())?;
    whodid(&format!("import {} --min-free-space 0 {} {flags}", log.display(), Source::store(folder).0))
}

#[test]
fn each_request_shows_once_however_its_log_came() -> Result<()> {
    needs_python!();
    let (server, folder) = (ClickHouse::shared()?, tempfile::tempdir()?);
    let events: Vec<_> = [("ann", "a", 1), ("bob", "b", 2), ("cat", "c", 3)]
        .into_iter()
        .flat_map(|(user, name, second)| {
            ["RequestReceived", "ResponseComplete"].map(|stage| deletion(user, name, second, stage))
        })
        .collect();
    let whole = folder.path().join("whole");
    output(&mut import(&whole, &events, "--cluster-name prod")?)?;
    let period = format!("--until {}", lab::audit::text(&events[5]["requestReceivedTimestamp"]));

    let (all, early, late) = (&events[..], &events[..3], &events[3..]);
    for (case, imports) in [
        ("twice", [("one", all), ("one", all)]),
        ("two_stores", [("one", all), ("other", all)]),
        ("split", [("one", early), ("one", late)]),
        ("split_backwards", [("one", late), ("one", early)]),
        ("split_stores", [("one", early), ("other", late)]),
        ("split_stores_backwards", [("one", late), ("other", early)]),
    ] {
        let database = Source::database(&server, case);
        for (store, events) in imports {
            let store = folder.path().join(format!("{case}-{store}"));
            output(&mut import(&store, events, &database.with("--cluster-name prod").0)?)?;
        }
        let (store, database) = (Source::store(&whole).with(&period), database.with(&period));
        let found = database.ask("log")?["records"].take();
        assert_eq!(each(&found, "/user/name"), ["ann", "bob", "cat"], "{case}");
        assert_eq!(found, store.ask("log")?["records"], "{case}");
        assert_eq!(database.ask("top --by status")?["rows"], store.ask("top --by status")?["rows"], "{case}");
        assert_eq!(server.sql(&format!("SELECT status FROM {case}.requests"))?, "200\n".repeat(3), "{case}");
        // Logs that neither overlap nor share a store need not vouch for the time between them.
        if !case.starts_with("split_stores") {
            same(&[&store, &database], "secret/b")?;
        }
    }

    let nameless = Source::database(&server, "nameless");
    fails(&mut import(&folder.path().join("nameless"), &events, &nameless.0)?, 1, &["--cluster-name"]);
    Ok(())
}
