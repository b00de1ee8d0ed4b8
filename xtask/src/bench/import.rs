//! `whodid import` against jq on the same log, and its memory as the log grows.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use lab::{
    audit::{self, text},
    capture::{folder_bytes, json_lines, whodid},
    cluster::{Base, Cluster},
    packages::LATEST,
    workload,
};

use super::median;

const GIGABYTE: usize = 1_000_000_000;
/// The workload is mostly writes. With its reads this many times over, about a tenth is, as clusters mostly read.
const CLUSTER_READS: usize = 50;
const SELECT: &str = r#"select(.objectRef.resource == "secrets" and .objectRef.name == "r00000007-c0-0")"#;
/// In a seed, these stand for the number of a copy and for its second.
const COPY: char = '\u{1}';
const SECOND: char = '\u{2}';

/// A real server's events of the lab's workload, to be repeated under new ids, names and times.
struct Seed(String);

struct Run {
    seconds: f64,
    peak_mib: f64,
    said: String,
}

impl Seed {
    /// The callers' allowed reads come `reads` times over.
    fn record(level: &str, reads: usize) -> Result<Self> {
        let base = Base::start()?;
        let (flags, log) = base.audit_flags(&audit::EVERYTHING.replace("Metadata", level))?;
        let cluster = Cluster::on(base, LATEST, &flags)?;
        let sent = workload::send(&workload::callers(&cluster, &cluster.server.endpoint)?, 0, 2)?;
        let ids: Vec<_> = sent.into_iter().map(|sent| sent.audit_id).collect();
        audit::events_with(&log, &ids)?;
        let log = fs::read_to_string(log)?;
        let mut seed = String::new();
        for (event, line) in json_lines(&log)?.iter().zip(log.lines()) {
            let id = text(&event["auditID"]);
            if ids.iter().any(|sent| sent == id) {
                let mut line = line.replace(&id[..8], &COPY.to_string()).replace("r0-c", &format!("r{COPY}-c"));
                for key in ["requestReceivedTimestamp", "stageTimestamp"] {
                    line = line.replace(&text(&event[key])[..20], &format!("{SECOND}."));
                }
                let is_read =
                    matches!(text(&event["verb"]), "get" | "list" | "watch") && event["responseStatus"]["code"] == 200;
                for repeat in 0..if is_read { reads } else { 1 } {
                    seed += &line.replace(&id[24..], &format!("{repeat:012x}"));
                    seed.push('\n');
                }
            }
        }
        Ok(Self(seed))
    }

    /// Writes a copy for each second, until there are `bytes`.
    fn repeat(&self, out: impl Write, bytes: usize) -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 20, out);
        let pieces: Vec<_> = self.0.split_inclusive([COPY, SECOND]).map(str::as_bytes).collect();
        let mut written = 0;
        for copy in 0.. {
            let number = format!("{copy:08x}");
            let second = jiff::Timestamp::from_second(1_767_225_600 + copy)?.strftime("%FT%T").to_string();
            for piece in &pieces {
                let (fixed, filler) = match piece.split_last() {
                    Some((last, fixed)) if char::from(*last) == COPY => (fixed, number.as_bytes()),
                    Some((last, fixed)) if char::from(*last) == SECOND => (fixed, second.as_bytes()),
                    _ => (*piece, &b""[..]),
                };
                out.write_all(fixed)?;
                out.write_all(filler)?;
                written += fixed.len() + filler.len();
            }
            if written >= bytes {
                break;
            }
        }
        Ok(out.flush()?)
    }
}

/// Runs it under GNU time, with `feed` writing to its standard input.
fn measure(command: &Command, feed: impl FnOnce(std::process::ChildStdin) -> Result<()> + Send) -> Result<Run> {
    let mut timed = Command::new("time");
    timed.args(["-f", "%M"]).arg(command.get_program()).args(command.get_args());
    let start = Instant::now();
    let child = timed.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.context("cannot run GNU time; install it")?;
    let input = child.stdin.take().context("no pipe")?;
    let output = thread::scope(|scope| {
        let feeder = scope.spawn(|| feed(input));
        let output = child.wait_with_output()?;
        feeder.join().expect("the feeder panicked").map(|()| output)
    })?;
    let seconds = start.elapsed().as_secs_f64();
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{command:?}: {said}");
    let peak_mib = said.lines().last().context("no peak")?.parse::<f64>()? / 1024.0;
    Ok(Run { seconds, peak_mib, said })
}

fn import(path: &Path, flags: &str, store: &Path) -> Result<Command> {
    let mut command = whodid(&format!("import {flags}"))?;
    command.arg(path).arg("--data-dir").arg(store);
    Ok(command)
}

impl Run {
    /// The number after `word` in the import's summary.
    fn number(&self, word: &str) -> &str {
        self.said.lines().find_map(|line| line.strip_prefix(word)?.strip_prefix(' ')?.split(' ').next()).unwrap_or("?")
    }
}

pub fn run(rounds: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [log, store] = ["audit.log", "store"].map(|name| folder.path().join(name));
    let rounds = rounds.min(3);
    println!("\nImporting 1 GB of native lines, against jq selecting one object; the median of {rounds} rounds");
    for (level, reads) in [("Metadata", CLUSTER_READS), ("RequestResponse", CLUSTER_READS), ("Metadata", 1)] {
        println!("At {level}, with the workload's reads {reads} times over:");
        let seed = Seed::record(level, reads)?;
        seed.repeat(File::create(&log)?, GIGABYTE)?;
        let mut jq = vec![];
        let mut imports = [("", vec![]), ("--record all", vec![])];
        for _ in 0..rounds {
            let selected = measure(Command::new("jq").args(["-c", SELECT]).arg(&log), |_| Ok(()))?;
            ensure!(selected.said.lines().count() > 1, "jq selected nothing");
            jq.push(selected.seconds);
            for (flags, runs) in &mut imports {
                _ = fs::remove_dir_all(&store);
                runs.push(measure(&import(&log, flags, &store)?, |_| Ok(()))?);
            }
        }
        let jq = median(jq);
        for (flags, runs) in imports {
            let seconds = median(runs.iter().map(|run| run.seconds));
            let peak = runs.iter().map(|run| run.peak_mib).fold(0.0, f64::max);
            let (events, records) = (runs[0].number("Read"), runs[0].number("Added"));
            println!(
                "  import {flags}: {events} events to {records} records in {seconds:.1} s and {peak:.0} MiB; jq {jq:.1} s, {:.1} times as long",
                jq / seconds
            );
        }
        let again = measure(&import(&log, "--record all", &store)?, |_| Ok(()))?;
        println!(
            "  The same again: {} records in {:.1} s, and a store of {} MB",
            again.number("Added"),
            again.seconds,
            folder_bytes(&store)? / 1_000_000
        );
        if reads == 1 {
            for gigabytes in [1, 10] {
                fs::remove_dir_all(&store)?;
                let piped =
                    measure(&import(Path::new("-"), "", &store)?, |input| seed.repeat(input, gigabytes * GIGABYTE))?;
                println!(
                    "  {gigabytes} GB from a pipe: {} records in {:.0} MiB",
                    piped.number("Added"),
                    piped.peak_mib
                );
            }
        }
    }
    Ok(())
}
