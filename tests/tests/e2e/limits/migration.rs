//! A migration that cannot finish leaves the old store whole.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use lab::{
    capture::{binary, json_lines, whodid},
    cluster::Cluster,
    needs_root,
    process::{PidNamespace, Process, output},
    wait_until,
};
use rusqlite::Connection;
use serde_json::Value;

use super::{answer, format_1::fixture, items, wrapped};

/// The fixture is older than the default retention.
const KEEP_ALL: &str = "--retention=36500d";

/// Whether `found` has all that `expected` has. Later releases may add fields.
fn includes(found: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(key, value)| includes(&found[key], value)),
        Value::Array(list) => {
            items(found).len() == list.len() && items(found).iter().zip(list).all(|(a, b)| includes(a, b))
        }
        _ => found == expected,
    }
}

fn copy_fixture(folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    Ok(fs::copy(fixture().join("whodid.db"), folder.join("whodid.db")).map(drop)?)
}

fn schema(folder: &Path) -> Result<String> {
    let sql = "SELECT group_concat(sql, ';' ORDER BY name) FROM sqlite_schema";
    Ok(Connection::open(folder.join("whodid.db"))?.query_row(sql, [], |row| row.get(0))?)
}

/// Requires the store to be sound, to have the fixture's records and not to be half migrated. Gives its format.
fn format_of_whole(folder: &Path) -> Result<u32> {
    let expected = json_lines(&fs::read_to_string(fixture().join("records.json"))?)?;
    let log = answer(folder, "log")?;
    assert!(includes(&log["records"], &expected.into()), "the records have changed: {log}");
    let db = Connection::open(folder.join("whodid.db"))?;
    assert_eq!(db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))?, "ok");
    let format = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format == 1 {
        let untouched = tempfile::tempdir()?;
        copy_fixture(&untouched.path().join("data"))?;
        assert_eq!(schema(folder)?, schema(&untouched.path().join("data"))?);
    }
    Ok(format)
}

/// Runs a capture until it ends by itself, or logs `started` and is killed.
fn run_until(started: &str, capture: &mut Command, log: &Path) -> Result<()> {
    let mut process = Process::spawn(capture, log)?;
    wait_until("the capture", || Ok(process.check_alive().is_err() || process.log().contains(started)))
}

#[test]
fn a_migration_that_is_killed_leaves_the_old_store_whole() -> Result<()> {
    let cluster = Cluster::start()?;
    let (base, kubeconfig) = (&cluster.base, cluster.kubeconfig()?);
    let proxy = |folder: &Path| -> Result<Command> {
        let mut proxy = whodid(&format!("proxy -o none --listen 127.0.0.1:0 {KEEP_ALL}"))?;
        proxy.env("KUBECONFIG", &kubeconfig).arg("--data-dir").arg(folder);
        Ok(proxy)
    };

    // The kernel kills a process as it writes past its limit on file size. Each step lets the
    // migration get further into the write-ahead log, until it is through. The log's index alone takes 32 KiB.
    let (mut interrupted, mut format) = (None, 1);
    for limit in [0, 20_000].into_iter().chain((33_000..400_000).step_by(7_000)) {
        let folder = base.fresh_path("data");
        copy_fixture(&folder)?;
        let mut limited = wrapped(&["prlimit", "--core=0", &format!("--fsize={limit}")], &proxy(&folder)?);
        run_until("ready", &mut limited, &base.fresh_path("whodid.log"))?;
        let was_writing = fs::metadata(folder.join("whodid.db-wal")).is_ok_and(|log| log.len() == limit && limit > 0);
        format = format_of_whole(&folder)?;
        if format != 1 {
            break;
        } else if was_writing {
            interrupted = Some(folder);
        }
    }
    assert_eq!(format, 3, "the store was never migrated");

    let folder = interrupted.expect("no kill came in the middle of the migration");
    run_until("ready", &mut proxy(&folder)?, &base.fresh_path("whodid.log"))?;
    assert_eq!(format_of_whole(&folder)?, 3);
    Ok(())
}

#[test]
fn a_migration_that_runs_out_of_disk_leaves_the_old_store_whole() -> Result<()> {
    needs_root!();
    let scratch = tempfile::tempdir()?;
    // The small disk is mounted in this namespace alone, and the agent finds no server in it.
    let (namespace, disk) = (PidNamespace::new(scratch.path())?, scratch.path().join("disk"));
    let shell = |script: &str, path: &Path| output(namespace.command("sh").args(["-c", script]).arg(&disk).arg(path));
    shell(r#"mkdir "$0" && mount -t tmpfs -o size=4m none "$0" && cp "$1/whodid.db" "$0""#, &fixture())?;
    let format_after_a_start = || {
        let mut agent = namespace.command(binary()?);
        agent.args(["agent", "--output=none", "--min-free-space=0", KEEP_ALL, "--data-dir"]).arg(&disk);
        run_until("waiting for an API server", &mut agent, &scratch.path().join("whodid.log"))?;
        let copy = tempfile::tempdir()?;
        shell(r#"cp "$0"/whodid.db* "$1""#, copy.path())?;
        format_of_whole(copy.path())
    };

    // SQLite needs 32 KiB for the index of its log. What is freed beyond that takes a part of the migration.
    shell(r#"! cat /dev/zero >"$0/ballast""#, &disk)?;
    for freed in ["0", "16K", "20K", "8K"] {
        shell(&format!(r#"truncate --size=-{freed} "$0/ballast""#), &disk)?;
        assert_eq!(format_after_a_start()?, 1, "with {freed} more");
    }
    shell(r#"rm "$0/ballast""#, &disk)?;
    assert_eq!(format_after_a_start()?, 3, "the store was not migrated once there was room");
    Ok(())
}
