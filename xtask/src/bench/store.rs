//! The store at a million and at ten million records, beside `grep` and `jq`.

pub mod cluster;
mod questions;

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{
    capture::{folder_bytes, whodid},
    process::output,
};
use serde_json::Value;
use whodid::{
    metrics::Metrics,
    pipeline::{Batch, Sink},
    record::{End, ObjectKey, Record, Stretch, Time},
    render::Format,
    store::{Limits, Store},
};

use self::{
    cluster::{Cluster, MICROS_APART},
    questions::Sample,
};
use super::{median, records::Generator};

/// What the store gets in a tenth of a second at 50,000 records a second.
pub const BATCH: usize = 5000;
const RECORDS: usize = 10_000_000;
/// jq answers `top` and `changes` from this many of the newest records.
const SAMPLED: usize = 100_000;

fn seconds(rounds: usize, command: &mut Command) -> Result<(f64, String)> {
    // The first run warms the page cache.
    let answer = output(command)?;
    let time = |_| {
        let start = Instant::now();
        output(command).map(|_| start.elapsed().as_secs_f64())
    };
    Ok((median((0..rounds).map(time).collect::<Result<Vec<_>>>()?), answer))
}

/// Generated records, with the word of a capture that began at `since`.
pub fn batch(records: Vec<Arc<Record>>, since: Time) -> Batch {
    // The stretch has ended, since no capture is there to vouch for the moment of a question.
    let mut stretch =
        Stretch::of_first_release(Generator::origin(), r#""writes""#, since, Time::now(), Some(End::Stopped));
    stretch.guarantees.changed_fields = true;
    Batch { records, coverage: vec![stretch] }
}

/// Makes a store of generated records fit to be asked.
pub fn close(store: Store, folder: &Path, since: Time) -> Result<()> {
    // A question waits for a capture that has the store open and has not begun to vouch.
    drop(store);
    // A store's history begins when it is made, and these records are older.
    let db = rusqlite::Connection::open(folder.join("whodid.db"))?;
    Ok(db.execute("UPDATE marks SET value = ? WHERE name = 'kept_since'", [since.0]).map(drop)?)
}

pub fn run(rounds: usize) -> Result<()> {
    let folder = tempfile::tempdir_in(lab::workspace().join("target"))?;
    let (data, lines) = (folder.path().join("data"), folder.path().join("records.json"));
    let mut json = BufWriter::new(File::create(&lines)?);
    let newest = folder.path().join("newest.json");
    let mut sampled = BufWriter::new(File::create(&newest)?);
    let (mut cluster, mut written) = (Cluster::new(RECORDS), 0);
    let (since, mut secret) = (cluster.time_of(0), None);

    println!("\nStore (times are medians of {rounds} runs, with a warm page cache)");
    println!(
        "{:>12}{:>16}{:>16}{:>12}{:>12}{:>10}",
        "records", "ingest a second", "bytes a record", "history", "grep | jq", "ratio"
    );
    for size in [RECORDS / 10, RECORDS] {
        let mut store = Store::open(&data, Limits::NONE, &Metrics::default())?;
        let (mut spent, before) = (Duration::ZERO, written);
        while written < size {
            let records: Vec<_> = cluster.by_ref().take(BATCH).collect();
            records.iter().try_for_each(|record| Format::Json.write(&mut json, record))?;
            let mut objects = records.iter().flat_map(|record| record.effects()).map(|effect| &effect.object);
            secret = secret.or_else(|| objects.find(|object| object.resource == "secrets").cloned());
            if written >= RECORDS - SAMPLED {
                records.iter().try_for_each(|record| Format::Json.write(&mut sampled, record))?;
            }
            let (batch, start) = (batch(records, since), Instant::now());
            store.write(&batch)?;
            (spent, written) = (spent + start.elapsed(), written + BATCH);
            // Otherwise the store's fsync would wait for this file too.
            json.flush()?;
            json.get_ref().sync_data()?;
        }

        close(store, &data, since)?;
        let ObjectKey { namespace, name, .. } = secret.clone().context("no Secret was written")?;
        let (ours, answer) =
            seconds(rounds, whodid(&format!("history secret/{name} -n {namespace} -o json --data-dir"))?.arg(&data))?;
        let select = format!(
            r#"select(.object.resource == "secrets" and .object.namespace == "{namespace}" and .object.name == "{name}")"#
        );
        let (theirs, matches) = seconds(
            rounds.min(3),
            Command::new("sh")
                .args(["-c", r#"LC_ALL=C grep -F "$0" "$1" | jq -c "$2""#, &name])
                .arg(&lines)
                .arg(select),
        )?;
        let found = serde_json::from_str::<Value>(&answer)?["records"].as_array().map_or(0, Vec::len);
        ensure!(
            found > 0 && found == matches.lines().count(),
            "history found {found} records and jq {}; is jq installed?",
            matches.lines().count()
        );
        let (rate, each) = ((written - before) as f64 / spent.as_secs_f64(), folder_bytes(&data)? / size as u64);
        println!(
            "{size:>12}{rate:>16.0}{each:>16}{:>9.1} ms{:>9.0} ms{:>10.0}",
            ours * 1e3,
            theirs * 1e3,
            theirs / ours
        );
    }
    sampled.flush()?;
    // The page cache is to have room for the store.
    drop(json);
    std::fs::remove_file(lines)?;
    let sample = Sample { lines: &newest, times: RECORDS / SAMPLED, since: cluster.time_of(RECORDS - SAMPLED) };
    let hour = cluster.time_of(RECORDS - (3_600_000_000 / MICROS_APART) as usize);
    questions::run(&data, RECORDS, &sample, hour, rounds.min(5))
}
