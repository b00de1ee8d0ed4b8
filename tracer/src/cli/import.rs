//! `whodid import`, and `--audit-log` on a question.

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use tempfile::TempDir;

use super::{
    capture::Recorded,
    values::{self, one_of},
};
use crate::{
    app::import::{self, Config, Outcome, Written},
    capture::audit::{DateOrder, Options, Report, Skip, Skipped},
    clickhouse::Endpoint,
    export::clickhouse::Sent,
    query::question::BadQuestion,
    render::words::{self, count, escape},
    store,
};

/// Read audit logs, or whodid's own JSON, into a store
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid import /var/log/kubernetes/audit --data-dir incident
  gcloud logging read 'resource.type=\"k8s_cluster\"' --format=json | whodid import -
  whodid secret/app-secret --audit-log audit.log.gz      with no import first")]
pub struct Args {
    /// Files, folders, or - for standard input. Their formats are found by themselves
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The folder for the store [default: whodid/imported in your state folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Which of an audit log's requests to keep
    #[arg(long, value_name = "WHAT", default_value = "writes", ignore_case = true)]
    record: Recorded,
    /// The cluster's name in each record [default: the one in the log, if it has any]
    #[arg(long, value_name = "NAME", value_parser = values::cluster_name)]
    cluster_name: Option<String>,
    /// Stop when the disk has less free [default: 1GiB or 5% of the disk, whichever is less]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    min_free_space: Option<u64>,
    /// Then send the store's records to this ClickHouse database, such as https://clickhouse.example:8443/whodid
    #[arg(long, value_name = "URL")]
    clickhouse: Option<String>,
    #[command(flatten)]
    dates: Dates,
}

#[derive(clap::Args)]
pub struct Dates {
    /// Whether a log's dates such as 05/06/2026 have the day or the month first
    #[arg(long, value_name = "ORDER", ignore_case = true, value_parser = one_of::<DateOrder>())]
    date_order: Option<DateOrder>,
}

fn say(text: &str) {
    _ = writeln!(io::stderr(), "{}", escape(text));
}

/// Runs an import with its progress on stderr: one line that changes on a terminal, and else a new one now and then.
fn run(config: &Config) -> Result<Outcome> {
    if config.paths.iter().any(|path| path == "-") && io::stdin().is_terminal() {
        bail!(BadQuestion("`-` reads standard input, and nothing is piped in; give a file or a folder".into()));
    }
    let is_terminal = io::stderr().is_terminal();
    let (rewind, pause) =
        if is_terminal { ("\r\x1b[K", Duration::from_millis(250)) } else { ("", Duration::from_secs(5)) };
    let began = Instant::now();
    let mut next = Duration::from_secs(1);
    let outcome = import::run(config, &mut |report| {
        if began.elapsed() >= next {
            next = began.elapsed() + pause;
            let (events, seconds) = (count(report.found(), "event"), began.elapsed().as_secs());
            let end = if is_terminal { "" } else { "\n" };
            _ = write!(io::stderr(), "{rewind}Reading file {}: {events} in {seconds} s{end}", report.files);
        }
    });
    _ = write!(io::stderr(), "{rewind}");
    outcome
}

/// What was not used, and what was used only in part.
fn shortfalls(report: &Report) -> Vec<String> {
    let skipped = report.skipped.iter().map(|(why, Skipped { count: number, place, beginning })| {
        let (noun, why) = match why {
            Skip::Other => ("line", "with no audit event"),
            Skip::NoUser => ("event", "with no readable user"),
            Skip::NoTime => ("event", "with no readable time"),
            Skip::BadRecord => ("saved record", "that cannot be read"),
        };
        format!("Skipped {} {why}. The first is at {place}: {beginning}", count(*number, noun))
    });
    let idle = report
        .first_idle_file
        .iter()
        .map(|first| format!("Skipped {} with no events. For example, {first}", count(report.idle_files, "file")));
    let cut = (report.cut > 0)
        .then(|| format!("Kept {} that the log had cut short, marked as truncated.", count(report.cut, "event")));
    let rough = (report.rough > 0).then(|| {
        format!(
            "The log has no exact time for {}, so their order may be wrong. A spreadsheet may have rounded it.",
            count(report.rough, "event")
        )
    });
    let partial = report
        .first_partial_save
        .iter()
        .map(|file| format!("{file} lacks records that it was saved with, so answers from it are incomplete."));
    cut.into_iter().chain(rough).chain(partial).chain(skipped).chain(idle).collect()
}

fn summary(Outcome { report, written }: &Outcome, folder: &Path) -> Vec<String> {
    let Written { added, period, clusters } = written;
    let kinds = [
        (report.events, "event"),
        (report.saved_records, "saved record"),
        (report.coverage_records, "coverage record"),
    ];
    let read = words::all_of(kinds.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(*number, noun)));
    let period = period.map(|(from, to)| format!(", from {:.0} to {:.0}", from.timestamp(), to.timestamp()));
    let mut lines = vec![
        format!("Read {read} in {}{}.", count(report.files, "file"), period.unwrap_or_default()),
        format!("Added {} to {}.", count(added.records, "record"), folder.display()),
    ];
    if added.repeats > 0 {
        lines.push(format!(
            "Skipped {}: other stages of a request, or in the store already.",
            count(added.repeats, "duplicate")
        ));
    }
    if report.left_out > 0 {
        let events = count(report.left_out, "event");
        lines.push(format!("Skipped {events} of allowed reads, Lease renewals and reviews; --record all keeps them."));
    }
    lines.extend(shortfalls(report));
    let names: Vec<_> = clusters.iter().flatten().collect();
    match names[..] {
        [] => {}
        [only] if clusters.contains(&None) => lines.push(format!(
            "Records that name no cluster count as those of {only}. Import another cluster's with --cluster-name."
        )),
        [only] => lines.push(format!("The cluster is {only}.")),
        _ => lines
            .push(format!("The store has the clusters {}; a question chooses with --cluster-name.", words::few(names))),
    }
    lines
}

/// Sends what has not been sent of the store, whichever import brought it.
fn send(endpoint: Endpoint, folder: &Path) -> Result<()> {
    let name = endpoint.to_string();
    let sent = import::send(endpoint, folder);
    let Sent { records, expired, unnamed } = sent
        .map_err(|error| anyhow!("{error:#}\nThe store has the records; run the same command again to send them."))?;
    say(&format!("Sent {} to {name}.", count(records, "record")));
    if expired > 0 {
        say(&format!("Its TTL removes {expired} of them, as too old."));
    }
    ensure!(
        unnamed == 0,
        "{} left out, since a database of many clusters needs each record's cluster; import their log again with --cluster-name",
        count(unnamed, "record")
    );
    Ok(())
}

fn check(report: &Report) -> Result<()> {
    if report.failures.is_empty() { Ok(()) } else { bail!("{}", report.failures.join("\n")) }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let folder = self.data_dir.or_else(store::import_folder).context("there is no home folder; give --data-dir")?;
        let endpoint = self.clickhouse.as_deref().map(super::clickhouse::endpoint).transpose()?;
        let options = Options {
            policy: self.record.into(),
            cluster: self.cluster_name.map(Into::into),
            date_order: self.dates.date_order,
        };
        let outcome =
            run(&Config { paths: &self.paths, options, folder: &folder, min_free_bytes: self.min_free_space })?;
        if outcome.report.found() > 0 {
            summary(&outcome, &folder).iter().for_each(|line| say(line));
            say(&format!("Ask with: whodid changes --data-dir {}", folder.display()));
            endpoint.map(|endpoint| send(endpoint, &folder)).transpose()?;
        }
        check(&outcome.report)
    }
}

/// A store of these logs that goes when it is dropped, or when a signal ends the program.
pub fn for_one_question(paths: &[PathBuf], record: Recorded, dates: &Dates) -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("whodid-").tempdir();
    let folder = folder.context("cannot make a temporary folder for --audit-log; set TMPDIR to one")?;
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let path = folder.path().to_owned();
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever() {
            _ = std::fs::remove_dir_all(&path);
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    let options = Options { policy: record.into(), cluster: None, date_order: dates.date_order };
    let Outcome { report, .. } = run(&Config { paths, options, folder: folder.path(), min_free_bytes: Some(0) })?;
    check(&report)?;
    shortfalls(&report).iter().for_each(|line| say(line));
    Ok(folder)
}
