//! Stored rows that this release cannot read.

use anyhow::Result;
use jiff::SignedDuration;
use lab::{audit::text, process::output};
use rusqlite::Connection;
use tempfile::TempDir;

use super::{answer, command, format_1, has_code, items};

/// A store of ten patches to the ConfigMap `web`, with the resourceVersions 1 to 10, after `damage` to it.
fn damaged_store(damage: impl FnOnce(&Connection) -> Result<()>) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    format_1::write(folder.path(), &format_1::spread(SignedDuration::from_hours(1), vec!["web".into(); 10]))?;
    damage(&Connection::open(folder.path().join("whodid.db"))?)?;
    Ok(folder)
}

/// Every kind of question gives all but the patches 2, 5 and 6, and says that three rows were skipped.
fn three_rows_are_skipped(folder: &TempDir) -> Result<()> {
    for question in ["log", "configmap/web", "top"] {
        let answer = answer(folder.path(), question)?;
        if question == "top" {
            assert_eq!(answer["rows"][0]["count"], 7);
        } else {
            let versions = items(&answer["records"]).iter().map(|record| &record["effects"][0]["resourceVersion"]);
            assert_eq!(versions.collect::<Vec<_>>(), ["1", "3", "4", "7", "8", "9", "10"], "{question}");
        }
        let coverage = &answer["coverage"];
        let mut limits = items(&coverage["limitCodes"]).iter().zip(items(&coverage["limits"]));
        let limit = limits.find(|(code, _)| *code == "unreadable").map_or("", |(_, limit)| text(limit));
        assert!(limit.split(' ').any(|word| word == "3"), "`{question}` does not count what it skipped: {coverage}");
    }
    let report = output(&mut command(folder.path(), "configmap/web")?)?;
    assert!(report.contains("Last changed by") && report.contains("incomplete"), "{report}");
    Ok(())
}

#[test]
fn rows_that_do_not_decode_are_skipped_and_counted() -> Result<()> {
    three_rows_are_skipped(&damaged_store(|db| {
        Ok(db.execute_batch(
            "UPDATE records SET body = x'ffffff' WHERE seq = 2;
             UPDATE records SET body = substr(body, 1, 30) WHERE seq = 5;
             UPDATE records SET body = x'' WHERE seq = 6;",
        )?)
    })?)
}

#[test]
fn rows_from_an_unknown_source_are_skipped_and_counted() -> Result<()> {
    three_rows_are_skipped(&damaged_store(|db| {
        // Of two values for one field, protobuf takes the last. These two bytes set the sender to 3.
        Ok(db.execute_batch(
            "INSERT INTO shared SELECT 3, x'03', segment, replace(body, 'ebpf', 'telepathy') FROM shared WHERE id = 2;
             UPDATE records SET body = unhex(hex(body) || '1803') WHERE seq IN (2, 5, 6);",
        )?)
    })?)
}

#[test]
fn time_that_only_an_unknown_source_vouches_for_is_not_covered() -> Result<()> {
    let question = "configmap/web --until 1m";
    assert_eq!(answer(damaged_store(|_| Ok(()))?.path(), question)?["coverage"]["complete"], true);

    let edit = "UPDATE watches SET origin = replace(origin, 'ebpf', 'telepathy')";
    let history = answer(damaged_store(|db| Ok(db.execute_batch(edit)?))?.path(), question)?;
    assert_eq!(items(&history["records"]).len(), 10);
    assert!(history["coverage"]["complete"] == false && has_code(&history, "limitCodes", "unreadable"), "{history}");
    Ok(())
}
