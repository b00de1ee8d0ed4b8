//! One question, asked at once, and its answer both as text and as JSON.

use std::{
    process::{Child, Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lab::{
    audit::text,
    capture::{Capture, json_lines, whodid},
};
use serde_json::{Value, json};

pub struct Answer {
    /// stdout, and then stderr.
    pub text: String,
    /// `log` is given the shape of the other commands: `records`, `coverage` and `hints`.
    pub json: Value,
}

/// Asks the store of a capture that belongs to no scene.
pub fn ask(capture: &Capture, question: &str) -> Result<Answer> {
    Answer::of(whodid(question)?.arg("--data-dir").arg(&capture.data_dir))
}

pub fn time(value: &Value) -> Result<Timestamp> {
    text(value).parse().with_context(|| format!("{value} is not a time"))
}

fn spawn(command: &Command, format: &str) -> Result<Child> {
    let variables = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut copy = Command::new(command.get_program());
    copy.env_clear().envs(variables).args(command.get_args()).args(["-o", format]);
    Ok(copy.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

fn finish(child: Child) -> Result<(String, String)> {
    let output = child.wait_with_output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "the query ended with {}: {stderr}", output.status);
    Ok((stdout, stderr))
}

impl Answer {
    /// Both forms are asked for together, so that neither gives the capture time to catch up for the other.
    pub fn of(command: &Command) -> Result<Self> {
        let (as_text, as_json) = (spawn(command, "text")?, spawn(command, "json")?);
        let (as_text, as_json) = (finish(as_text), finish(as_json));
        let (answer, notes) = as_text.with_context(|| format!("{command:?}"))?;
        let (stdout, stderr) = as_json.with_context(|| format!("{command:?}"))?;
        let is_log = command.get_args().any(|argument| argument == "log");
        let mut json: Value = serde_json::from_str(if is_log { &stderr } else { &stdout })?;
        if is_log {
            json["records"] = json!(json_lines(&stdout)?);
        }
        Ok(Self { text: answer + &notes, json })
    }

    /// Asks several questions side by side.
    pub fn of_each(commands: &[Command]) -> Result<Vec<Self>> {
        thread::scope(|scope| {
            let asked: Vec<_> = commands.iter().map(|command| scope.spawn(|| Self::of(command))).collect();
            asked.into_iter().map(|answer| answer.join().unwrap()).collect()
        })
    }

    /// The value at `pointer` in each item of a list, such as `each("records", "/user/name")`.
    #[track_caller]
    pub fn each(&self, list: &str, pointer: &str) -> Value {
        let items = self.json[list].as_array().unwrap_or_else(|| panic!("no `{list}` in {}", self.json));
        items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
    }

    /// Whether the coverage has `code` in the list `limitCodes` or `noteCodes`.
    pub fn has_code(&self, list: &str, code: &str) -> bool {
        self.json["coverage"][list].as_array().is_some_and(|codes| codes.contains(&json!(code)))
    }

    #[track_caller]
    pub fn starts(&self, phrase: &str) -> &Self {
        assert!(self.text.starts_with(phrase), "it should start with `{phrase}`:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(&self, phrase: &str) -> &Self {
        assert!(self.text.contains(phrase), "it should say `{phrase}`:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn never_says(&self, phrase: &str) -> &Self {
        assert!(!self.text.contains(phrase), "it must not say `{phrase}`:\n{}", self.text);
        self
    }

    /// Both forms suggest `phrase`.
    #[track_caller]
    pub fn hints(&self, phrase: &str) -> &Self {
        self.says(phrase);
        assert!(self.json["hints"].to_string().contains(phrase), "no hint has `{phrase}`: {}", self.json);
        self
    }

    #[track_caller]
    pub fn is_incomplete(&self) -> &Self {
        self.never_says("Nobody tried").never_says("no gaps").says("incomplete");
        assert_eq!(self.json["coverage"]["complete"], false, "{}", self.json);
        self
    }

    /// It is incomplete, and gives `code` as a reason.
    #[track_caller]
    pub fn is_limited_by(&self, code: &str) -> &Self {
        self.is_incomplete();
        assert!(self.has_code("limitCodes", code), "no limit `{code}` in {}", self.json["coverage"]);
        self
    }
}
