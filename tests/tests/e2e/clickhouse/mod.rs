//! Records in ClickHouse, on its real engine: captures that write there, and questions that read there.

mod access;
mod delivery;
mod fleet;
mod imports;
mod losses;
mod nodes;
mod parity;
mod replaced;
mod workload;

use std::{fs::File, path::Path, process::Command, thread};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lab::{
    audit::text,
    capture::{json_lines, whodid},
    clickhouse::ClickHouse,
    process::Process,
    wait_for, wait_until,
};
use serde_json::{Value, json};

/// Where questions are asked, as the flags that say so.
#[derive(Clone)]
struct Source(String);

impl Source {
    fn database(server: &ClickHouse, name: &str) -> Self {
        Self(format!("--clickhouse {}", server.url(name)))
    }

    fn store(folder: &Path) -> Self {
        Self(format!("--data-dir {}", folder.display()))
    }

    fn with(&self, flags: &str) -> Self {
        Self(format!("{} {flags}", self.0))
    }

    /// `question` is split at spaces, except that each part after a `|` is one argument.
    fn command(&self, question: &str) -> Result<Command> {
        let mut parts = question.split('|');
        let mut command = whodid(&format!("{} {}", parts.next().unwrap(), self.0))?;
        command.args(parts);
        Ok(command)
    }

    fn ask(&self, question: &str) -> Result<Value> {
        answer(&mut self.command(question)?)
    }

    /// Asks until the answer is as wanted.
    fn wait_for(&self, question: &str, is_wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut last = Value::Null;
        let found = wait_for(&format!("an answer to `{question}`"), || {
            last = self.ask(question)?;
            Ok(is_wanted(&last).then(|| last.take()))
        });
        found.with_context(|| format!("the last was {last}"))
    }

    /// Waits until the captures that go on have vouched for this moment, and gives it. A question waits only so long.
    fn vouched_now(&self) -> Result<String> {
        let moment = now();
        self.wait_for(&format!("secret/any --until {moment}"), |answer| !is_behind(answer)).map(|_| moment)
    }

    /// Runs `log -f` into a file, and waits until it has given what there is.
    fn follow(&self, filters: &str, file: &Path) -> Result<Process> {
        let mut command = self.command(&format!("log -f -o json {filters}"))?;
        let mut process = Process::spawn(command.stdout(File::create(file)?), &file.with_extension("log"))?;
        process.wait_for_log("coverage").map(|_| process)
    }
}

/// The answer as JSON. `log` is given the shape of the other commands: `records`, `coverage` and `hints`.
fn answer(command: &mut Command) -> Result<Value> {
    let output = command.args(["-o", "json"]).output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    let arguments = format!("{:?}", command.get_args().collect::<Vec<_>>());
    ensure!(output.status.success(), "{arguments:.400} ended with {}: {stderr}", output.status);
    if command.get_args().next().is_none_or(|first| first != "log") {
        return Ok(serde_json::from_str(&stdout)?);
    }
    let mut json: Value = serde_json::from_str(&stderr).with_context(|| stderr.clone())?;
    json["records"] = json!(json_lines(&stdout)?);
    Ok(json)
}

/// The answer that all of `sources` give. It fails with the first place in which one differs from the first.
fn same(sources: &[&Source], question: &str) -> Result<Value> {
    let mut answers = thread::scope(|scope| {
        let asked: Vec<_> = sources.iter().map(|source| scope.spawn(|| source.ask(question))).collect();
        asked.into_iter().map(|answer| answer.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    for (source, other) in sources.iter().zip(&answers) {
        ensure!(*other == answers[0], "`{question:.200}` with {} differs{}", source.0, difference(&answers[0], other));
    }
    Ok(answers.swap_remove(0))
}

fn difference(expected: &Value, found: &Value) -> String {
    let inner = match (expected, found) {
        (Value::Object(left), Value::Object(right)) => (left.keys().chain(right.keys()))
            .find(|key| left.get(*key) != right.get(*key))
            .map(|key| (key.clone(), &expected[key], &found[key])),
        (Value::Array(left), Value::Array(right)) => (0..left.len().max(right.len()))
            .find(|index| left.get(*index) != right.get(*index))
            .map(|index| (format!("{index} (of {} and {})", left.len(), right.len()), &expected[index], &found[index])),
        _ => None,
    };
    match inner {
        Some((step, expected, found)) => format!(" /{step}{}", difference(expected, found)),
        None => format!(":\n  expected {expected}\n  found    {found}"),
    }
}

/// The text at `pointer` in each item of a list.
#[track_caller]
fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap_or_else(|| panic!("{list} is no list"));
    items.iter().map(|item| item.pointer(pointer).map_or("", text)).collect()
}

/// Runs a command that must fail with one message, which has each of `parts`. Gives the message.
#[track_caller]
fn fails(command: &mut Command, code: i32, parts: &[&str]) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0), "{command:?}: {said}");
    let errors: Vec<_> =
        said.lines().filter(|line| line.starts_with("whodid: ") || line.starts_with("error: ")).collect();
    assert_eq!(errors.len(), 1, "{command:?}: {said}");
    assert!(parts.iter().all(|part| errors[0].contains(part)), "{command:?} should say {parts:?}: {said}");
    said
}

/// Waits until the capture on `node` has sent its first coverage record.
fn has_begun(server: &ClickHouse, database: &str, node: &str) -> Result<()> {
    let rows = format!("SELECT count() FROM {database}.coverage WHERE node = '{node}'");
    wait_until(&format!("the coverage of {node}"), || Ok(server.number(&rows).is_ok_and(|count| count > 0)))
}

fn is_behind(answer: &Value) -> bool {
    each(&answer["coverage"]["limitCodes"], "").contains(&"behind")
}

fn now() -> String {
    format!("{:.6}", Timestamp::now())
}
