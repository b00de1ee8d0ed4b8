//! Two agents under long, mixed load, with every record checked against the server's audit log. One records
//! everything, and the other has the default policy, and so no probe on the read path.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use lab::{
    audit::{facts_of_event, facts_of_record, text},
    capture::{self, Capture, whodid},
    cluster::Cluster,
    packages::LATEST,
    process::output,
    workload::{self, Caller},
    write_path,
};
use serde_json::{Value, json};

/// In each cycle, each caller sends this many rounds of the mixed workload, and this many reads.
const ROUNDS: usize = 6;
const READS: usize = 600;
/// How long one side may be ahead of the other.
const LAG: Duration = Duration::from_secs(90);
/// A probe cannot read a page while the kernel is moving it.
const TRUNCATED_ONE_IN: usize = 100_000;
const REPORT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// It goes on until it has run this long and sent `--requests`
    #[arg(long, default_value_t = 20)]
    minutes: u64,
    #[arg(long, default_value_t = 1_000_000)]
    requests: usize,
    /// It fails if it has not got there by then
    #[arg(long, default_value_t = 60)]
    most_minutes: u64,
}

/// A file of JSON lines that is still being written.
struct Tail(BufReader<File>, String);

impl Tail {
    fn open(path: &Path) -> Result<Self> {
        Ok(Self(BufReader::with_capacity(1 << 20, File::open(path)?), String::new()))
    }

    fn next(&mut self) -> Result<Option<Value>> {
        self.0.read_line(&mut self.1)?;
        Ok(self.1.ends_with('\n').then(|| serde_json::from_str(&std::mem::take(&mut self.1))).transpose()?)
    }
}

struct Recorded {
    facts: Value,
    truncated: Value,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Agreed,
    Truncated,
    WrongCaller,
    OtherDifference,
}

/// Gives the facts that a name in `truncated` excuses, as JSON pointers.
fn excused_by(field: &str) -> &'static [&'static str] {
    match field {
        "verb" => &["/verb"],
        "status" => &["/status"],
        // A URI that is cut in its path has lost its query too.
        "path" => &["/uri"],
        "query" => &["/uri/query"],
        "object" => &["/object/0", "/object/1", "/object/2", "/object/3", "/object/4"],
        "object.name" => &["/object/5"],
        "user" => &["/user"],
        "user.uid" => &["/user/1"],
        "user.groups" => &["/user/2"],
        "user.extra" => &["/user/3"],
        "impersonated" => &["/impersonated"],
        "impersonated.uid" => &["/impersonated/1"],
        "impersonated.groups" => &["/impersonated/2"],
        "impersonated.extra" => &["/impersonated/3"],
        "client" => &["/addresses", "/userAgent"],
        "client.address" | "client.forwardedFor" => &["/addresses"],
        "client.userAgent" => &["/userAgent"],
        _ => &[],
    }
}

impl Recorded {
    fn compare(&self, audited: &Value) -> Verdict {
        if self.facts == *audited {
            return Verdict::Agreed;
        }
        let [ours, theirs] = [&self.facts, audited].map(|facts| self.without_excused(facts));
        let is_other_caller = |key: &&str| {
            // A mark excuses a name that is missing, and never another person's name.
            let name = &self.facts[key][0];
            ours[key] != theirs[key] || (!name.is_null() && *name != audited[key][0])
        };
        if ["user", "impersonated"].iter().any(is_other_caller) {
            Verdict::WrongCaller
        } else if ours == theirs {
            Verdict::Truncated
        } else {
            Verdict::OtherDifference
        }
    }

    /// Blanks each of `facts` that this record names in `truncated`.
    fn without_excused(&self, facts: &Value) -> Value {
        let uri = text(&facts["uri"]);
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        let mut rest = facts.clone();
        rest["uri"] = json!({"path": path, "query": query});
        for pointer in self.truncated.as_array().into_iter().flatten().flat_map(|field| excused_by(text(field))) {
            if let Some(fact) = rest.pointer_mut(pointer) {
                *fact = Value::Null;
            }
        }
        rest
    }
}

/// Joins audit events with records by Audit-ID, and forgets each pair once it is compared.
#[derive(Default)]
struct Comparison {
    /// Whether only what the default policy keeps is expected.
    is_of_writes: bool,
    /// How many of the events should have a record.
    expected: usize,
    events: HashMap<String, (Instant, Value)>,
    records: HashMap<String, (Instant, Recorded)>,
    agreed: usize,
    /// These differ only in fields that the record itself says it could not read.
    truncated: usize,
    /// Audited and never recorded.
    lost: usize,
    /// Recorded twice, or never audited.
    surplus: usize,
    wrong_callers: usize,
    other_differences: usize,
    gaps: usize,
}

/// The workload's callers have this user agent. The server's own requests began before the agent did.
fn is_ours(facts: &Value) -> bool {
    text(&facts["userAgent"]).starts_with("caller/")
}

/// The workload's requests that the log has gained.
fn new_events(log: &mut Tail) -> Result<Vec<Value>> {
    let mut events = vec![];
    while let Some(event) = log.next()? {
        // A watch that began has a second event at its end.
        let is_repeat =
            event["verb"] == "watch" && event["stage"] == "ResponseComplete" && event["responseStatus"]["code"] == 200;
        if is_ours(&event) && !is_repeat {
            events.push(event);
        }
    }
    Ok(events)
}

fn is_kept_by_default(event: &Value) -> bool {
    let object = ["apiGroup", "resource", "subresource"].map(|key| text(&event["objectRef"][key]));
    write_path::is_kept(text(&event["verb"]), &event["responseStatus"]["code"], object, false)
}

impl Comparison {
    fn catch_up(&mut self, events: &[Value], records: &mut Tail, lag: Duration) -> Result<()> {
        for event in events.iter().filter(|event| !self.is_of_writes || is_kept_by_default(event)) {
            if let Entry::Vacant(place) = self.events.entry(text(&event["auditID"]).into()) {
                place.insert((Instant::now(), facts_of_event(event)));
                self.expected += 1;
            }
        }
        while let Some(record) = records.next()? {
            self.gaps += usize::from(record["kind"] == "gap");
            if is_ours(&record["client"]) {
                let recorded = Recorded { facts: facts_of_record(&record), truncated: record["truncated"].clone() };
                let earlier = self.records.insert(text(&record["auditId"]).into(), (Instant::now(), recorded));
                self.surplus += usize::from(earlier.is_some());
            }
        }
        for (id, (_, ours)) in self.records.extract_if(|id, _| self.events.contains_key(id)).collect::<Vec<_>>() {
            let theirs = self.events.remove(&id).map(|(_, facts)| facts).unwrap_or_default();
            self.judge(&ours, &theirs);
        }
        for (_, (_, facts)) in self.events.extract_if(|_, (since, _)| since.elapsed() >= lag) {
            eprintln!("only audited: {facts}");
            self.lost += 1;
        }
        for (_, (_, Recorded { facts, .. })) in self.records.extract_if(|_, (since, _)| since.elapsed() >= lag) {
            eprintln!("only recorded: {facts}");
            self.surplus += 1;
        }
        Ok(())
    }

    fn judge(&mut self, recorded: &Recorded, audited: &Value) {
        let verdict = recorded.compare(audited);
        if verdict != Verdict::Agreed {
            eprintln!("recorded {}, truncated: {}\n audited {audited}", recorded.facts, recorded.truncated);
        }
        match verdict {
            Verdict::Agreed => self.agreed += 1,
            Verdict::Truncated => self.truncated += 1,
            Verdict::WrongCaller => self.wrong_callers += 1,
            Verdict::OtherDifference => self.other_differences += 1,
        }
    }

    /// Prints the counts, and fails unless all agreed.
    fn conclude(&self, agent: &Capture) -> Result<()> {
        let Self { expected, agreed, truncated, lost, surplus, wrong_callers, other_differences, gaps, .. } = *self;
        println!(
            "Recording {}: of {expected}, {agreed} agreed, {truncated} truncated, {lost} lost, {surplus} surplus, \
             {wrong_callers} wrong callers, {other_differences} other differences, {gaps} gaps",
            if self.is_of_writes { "writes" } else { "all" }
        );
        let top: Value = serde_json::from_str(&output(whodid("top -o json --data-dir")?.arg(&agent.data_dir))?)?;
        let mut stored_gaps = top["coverage"]["gaps"].as_array().into_iter().flatten();
        // The time since the agent was stopped is a gap that goes on.
        ensure!(stored_gaps.all(|gap| gap["ongoing"] == true), "the store has gaps: {}", top["coverage"]);
        let is_whole = expected > 0 && agreed + truncated == expected && lost + surplus + gaps == 0;
        ensure!(is_whole, "the records do not agree with the audit log");
        ensure!(truncated <= expected / TRUNCATED_ONE_IN, "too many records lack a field");
        Ok(())
    }
}

fn reads(callers: &[Caller]) -> Result<usize> {
    let read = |caller: &Caller| (0..READS).try_for_each(|_| caller.client.get("/api/v1/namespaces/default").map(drop));
    thread::scope(|scope| {
        let threads: Vec<_> = callers.iter().map(|caller| scope.spawn(|| read(caller))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a caller panicked"))
    })?;
    Ok(callers.len() * READS)
}

impl Args {
    pub fn run(&self) -> Result<()> {
        if cfg!(debug_assertions) {
            return crate::rerun_optimised();
        }
        ensure!(lab::can_trace(), "this loads probes, so it must run as root");
        capture::use_optimised()?;
        let (cluster, log) = Cluster::audited(LATEST, &[])?;
        let callers = workload::callers(&cluster, &cluster.server.endpoint)?;
        // The store is small, so that pruning is part of the run.
        let mut agent = Capture::agent(&cluster.base, &cluster.server, "--record all --max-store-size 64MiB")?;
        let mut of_writes = Capture::agent(&cluster.base, &cluster.server, "--max-store-size 64MiB")?;
        let (mut log, mut records) = (Tail::open(&log)?, Tail::open(&agent.stdout)?);
        let mut writes = Tail::open(&of_writes.stdout)?;
        let mut write_comparison = Comparison { is_of_writes: true, ..Comparison::default() };
        let (start, mut comparison, mut sent, mut next_report) =
            (Instant::now(), Comparison::default(), 0, Duration::ZERO);

        println!("minute   requests     agreed  lost  wrong caller  agent MiB  of it heap  store MiB");
        for cycle in 0.. {
            sent += workload::send(&callers, cycle, ROUNDS)?.len() + reads(&callers)?;
            let events = new_events(&mut log)?;
            comparison.catch_up(&events, &mut records, LAG)?;
            write_comparison.catch_up(&events, &mut writes, LAG)?;
            let elapsed = start.elapsed();
            let is_done = elapsed >= Duration::from_mins(self.minutes) && sent >= self.requests;
            if elapsed >= next_report || is_done {
                next_report += REPORT;
                let (Comparison { agreed, lost, wrong_callers, .. }, minute) =
                    (&comparison, elapsed.as_secs_f64() / 60.0);
                let (memory, heap) = (agent.process.memory("VmRSS")?, agent.process.memory("RssAnon")?);
                let store = agent.store_bytes()? >> 20;
                println!(
                    "{minute:>6.1}{sent:>11}{agreed:>11}{lost:>6}{wrong_callers:>14}{memory:>11.1}{heap:>12.1}{store:>11}"
                );
            }
            if is_done {
                break;
            }
            ensure!(
                elapsed < Duration::from_mins(self.most_minutes),
                "only {sent} requests were sent in the time allowed"
            );
        }

        // The server writes an event after it has answered.
        thread::sleep(Duration::from_secs(3));
        agent.terminate()?;
        of_writes.terminate()?;
        let events = new_events(&mut log)?;
        comparison.catch_up(&events, &mut records, Duration::ZERO)?;
        write_comparison.catch_up(&events, &mut writes, Duration::ZERO)?;
        println!("{sent} requests by {} callers", callers.len());
        comparison.conclude(&agent).and(write_comparison.conclude(&of_writes))?;
        let recorded = comparison.agreed + comparison.truncated;
        ensure!(recorded == sent, "the audit log has {recorded} of the requests");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_excuses_only_the_field_that_it_names() {
        let whole = json!({
            "verb": "get", "path": "/a", "query": "b=c", "status": 200,
            "object": {"resource": "secrets", "name": "s"},
            "user": {"name": "alice", "uid": "1", "groups": ["g"]},
            "client": {"address": "127.0.0.1", "userAgent": "caller/1"},
        });
        let audited = facts_of_record(&whole);
        for (mark, changed, value, expected) in [
            ("client.address", "/verb", json!("get"), Verdict::Agreed),
            ("client.address", "/client/address", Value::Null, Verdict::Truncated),
            ("client.address", "/status", json!(404), Verdict::OtherDifference),
            ("client.address", "/user/groups", json!([]), Verdict::WrongCaller),
            ("client.address", "/user", Value::Null, Verdict::WrongCaller),
            ("effects", "/client/address", Value::Null, Verdict::OtherDifference),
            ("query", "/query", json!("b"), Verdict::Truncated),
            ("query", "/path", json!("/z"), Verdict::OtherDifference),
            ("object.name", "/object/name", json!(""), Verdict::Truncated),
            ("object.name", "/object/resource", json!("pods"), Verdict::OtherDifference),
            ("object", "/object/name", json!(""), Verdict::OtherDifference),
            ("user.groups", "/user/groups", json!([]), Verdict::Truncated),
            ("user.groups", "/user/uid", json!("2"), Verdict::WrongCaller),
            ("user", "/user", Value::Null, Verdict::Truncated),
            ("user", "/user/name", json!("bob"), Verdict::WrongCaller),
        ] {
            let mut record = whole.clone();
            *record.pointer_mut(changed).unwrap() = value;
            let recorded = Recorded { facts: facts_of_record(&record), truncated: json!([mark]) };
            assert_eq!(recorded.compare(&audited), expected, "{changed} differs, and {mark} is marked");
        }
    }
}
