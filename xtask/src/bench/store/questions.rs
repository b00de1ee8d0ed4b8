//! `top` and `changes` over the whole store, beside jq over a part of the same records.

use std::{collections::BTreeMap, path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use lab::{capture::whodid, process::output};
use serde_json::Value;
use whodid::record::Time;

use crate::bench::median;

/// The newest records as JSON lines. jq's time grows with the lines, and all of them would take it minutes for each question.
pub struct Sample<'a> {
    pub lines: &'a Path,
    /// The store has this many times as many.
    pub times: usize,
    pub since: Time,
}

/// The flags of `top`, and for jq the condition and the list of a group's values.
const TOPS: [(&str, &str, &str); 7] = [
    ("--by user", "true", ".user.name"),
    ("--by resource,verb", "true", "resource, .verb"),
    ("--by namespace,user", "true", ".object.namespace, .user.name"),
    ("--by user --namespace team-7", r#".object.namespace == "team-7""#, ".user.name"),
    ("--by namespace --verb delete", r#".verb == "delete""#, ".object.namespace"),
    ("--by resource --user system:node:*", r#".user.name // "" | startswith("system:node:")"#, "resource"),
    ("--by name --resource deployments.apps", r#".object.resource == "deployments""#, ".object.name"),
];
const RESOURCE: &str = r#"def resource: .object | [.resource, (.group | select(. != ""))] | join(".");"#;
/// The writes that `changes` looks at. It also follows each back to its cause, which jq is spared.
const WRITES: &str = r#"reduce (inputs | select(.time >= $since and (.effects | length > 0)) | .object
    | select(.subresource != "status" and .resource != "events" and .resource != "leases")) as $write (0; . + 1)"#;

struct Run {
    seconds: f64,
    peak_mib: f64,
    answer: Value,
}

/// The median time and the highest peak of `rounds` runs under GNU time.
fn measure(command: &Command, rounds: usize) -> Result<Run> {
    let peak = tempfile::NamedTempFile::new()?;
    let mut timed = Command::new("time");
    timed.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    timed.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    timed.args(["-f", "%M", "-o"]).arg(peak.path()).arg(command.get_program()).args(command.get_args());
    let (mut times, mut peak_mib, mut answer) = (vec![], 0.0_f64, String::new());
    for _ in 0..rounds {
        let start = Instant::now();
        answer = output(&mut timed).context("are GNU time and jq installed?")?;
        times.push(start.elapsed().as_secs_f64());
        peak_mib = peak_mib.max(std::fs::read_to_string(peak.path())?.trim().parse::<f64>()? / 1024.0);
    }
    Ok(Run { seconds: median(times), peak_mib, answer: answer.parse()? })
}

fn print(question: &str, ours: &Run, theirs: &Run, sample: &Sample) {
    let scaled = theirs.seconds * sample.times as f64;
    let Run { seconds, peak_mib, .. } = ours;
    println!("{question:<44}{seconds:>8.2} s{peak_mib:>8.0} MiB{scaled:>8.0} s{:>8.0}", scaled / seconds);
}

/// Each group's count, by its values in the order of their keys' names.
fn counts(top: &Value) -> BTreeMap<String, Value> {
    let count = |row: &Value| {
        let key: BTreeMap<_, _> = row["key"].as_object().into_iter().flatten().collect();
        (key.values().filter_map(|value| value.as_str()).collect::<Vec<_>>().join(" "), row["count"].clone())
    };
    top["rows"].as_array().into_iter().flatten().map(count).collect()
}

/// `hour` is when the store's last hour begins, which the sample has whole.
pub fn run(data: &Path, records: usize, sample: &Sample, hour: Time, rounds: usize) -> Result<()> {
    let ask = |question: &str, rounds| measure(whodid(&format!("{question} -o json --data-dir"))?.arg(data), rounds);
    let jq = |program: &str| {
        measure(Command::new("jq").args(["-n", "--arg", "since", &hour.to_string(), program]).arg(sample.lines), 1)
    };
    println!("\nQuestions over {records} records (medians of {rounds} runs)");
    println!("jq reads the newest 1/{0} of the lines once, and its time is multiplied by {0}.", sample.times);
    println!("{:<44}{:>10}{:>12}{:>10}{:>8}", "question", "time", "peak", "jq", "ratio");
    for (flags, condition, values) in TOPS {
        // Counting in an object would be unfair to jq 1.6, which copies that for each line.
        let theirs = jq(&format!(
            r#"{RESOURCE} [inputs | select({condition}) | [{values}] | map(. // "") | join(" ")]
                | group_by(.) | map({{(.[0]): length}}) | add"#
        ))?;
        let of_sample = counts(&ask(&format!("top {flags} --since {}", sample.since), 1)?.answer);
        let expected: BTreeMap<String, Value> = serde_json::from_value(theirs.answer.clone())?;
        ensure!(!expected.is_empty() && of_sample == expected, "`top {flags}` and jq count the sample differently");
        let ours = ask(&format!("top {flags}"), rounds)?;
        let total: u64 = counts(&ours.answer).values().filter_map(Value::as_u64).sum();
        ensure!(condition != "true" || total == records as u64, "`top {flags}` counted {total} records");
        print(&format!("top {flags}"), &ours, &theirs, sample);
    }

    let (ours, theirs) = (ask(&format!("changes -A --since {hour}"), rounds)?, jq(WRITES)?);
    let entries = ours.answer["changes"].as_array().map_or(&[][..], Vec::as_slice);
    let has_followers = |entry: &Value| entry["followed"].as_array().is_some_and(|objects| !objects.is_empty());
    ensure!(entries.iter().any(has_followers), "`changes` followed no write back to its cause");
    print("changes -A, over the last hour", &ours, &theirs, sample);
    println!("That hour has {} writes that are not routine, and the answer {} entries.", theirs.answer, entries.len());
    Ok(())
}
