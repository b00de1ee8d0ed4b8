//! Random questions, and which writes each one is sure to match.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use lab::capture::{json_lines, whodid};
use lab::dice::Dice;
use serde_json::{Value, json};

use super::{
    etcd::Change,
    truth::{CLOCK_ERROR, Deed},
    workload::Request,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    History,
    Log,
    Top,
}

/// The user, the namespace and the name may have a `*`.
pub struct Question {
    pub kind: Kind,
    since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    resource: Option<&'static str>,
    namespace: Option<String>,
    name: Option<String>,
    pub user: Option<String>,
    verb: Option<&'static str>,
    action: Option<&'static str>,
}

pub struct Answer {
    pub question: Question,
    pub asked: Timestamp,
    pub received: Timestamp,
    /// The JSON, or what whodid said as it failed. That of `log` has `records` and `coverage` like the others.
    pub body: Result<Value, String>,
}

/// Mostly the value itself, and else a pattern that matches it and some of its like.
fn perhaps_wildcard(dice: &mut Dice, value: &str) -> String {
    match (dice.below(10), value.split_once('-')) {
        (0 | 1, Some((start, _))) => format!("{start}-*"),
        (2, Some((_, end))) => format!("*-{end}"),
        _ => value.into(),
    }
}

fn allows(filter: Option<&str>, value: &str) -> bool {
    filter.is_none_or(|filter| match filter.split_once('*') {
        Some((start, end)) => value.starts_with(start) && value.ends_with(end),
        None => filter == value,
    })
}

impl Question {
    /// Mostly about a request that was answered a moment ago, which is when a store is most likely to lack it.
    pub fn about_the_latest(dice: &mut Dice, requests: &[Request]) -> Option<Self> {
        let latest = if dice.percent(70) { 3 } else { 200 };
        let mut question = Self::about_any(dice, &requests[requests.len().saturating_sub(latest)..])?;
        question.until = question.until.filter(|_| dice.percent(40));
        Some(question)
    }

    /// Its filters and period are made to fit one of `requests`, so that many answers have something to show.
    pub fn about_any(dice: &mut Dice, requests: &[Request]) -> Option<Self> {
        let subject = requests.get(dice.below(requests.len().max(1)))?;
        let kind = dice.pick(&[Kind::History, Kind::History, Kind::Log, Kind::Top]);
        let is_history = kind == Kind::History;
        let reach = dice.pick(&[50, 500, 500, 3000]);
        let since = subject.body_sent - dice.millis(5..reach);
        let until = (subject.acknowledged + dice.millis(5..reach)).min(Timestamp::now());
        let namespace = if is_history { subject.namespace.into() } else { perhaps_wildcard(dice, subject.namespace) };
        let action = match subject.verb {
            "create" => "created",
            "patch" | "update" => dice.pick(&["updated", "updated", "deleted"]),
            _ => dice.pick(&["deleted", "deletion-asked"]),
        };
        // Some pairs of a verb and an action are wrong usage, so a question has at most one of them.
        let (verb, action) = match dice.below(10) {
            0 | 1 => (Some(subject.verb), None),
            2 | 3 => (None, Some(action)),
            _ => (None, None),
        };
        Some(Self {
            kind,
            since: dice.percent(92).then_some(since),
            until: dice.percent(85).then_some(until),
            resource: (is_history || dice.percent(70)).then_some(subject.resource),
            namespace: (is_history || dice.percent(40)).then_some(namespace),
            name: (is_history || dice.percent(40)).then(|| perhaps_wildcard(dice, subject.name.unwrap_or("web-1"))),
            user: dice.percent(25).then(|| perhaps_wildcard(dice, subject.user)),
            verb,
            action,
        })
    }

    pub fn arguments(&self) -> String {
        let (resource, name) = (self.resource.map(String::from), self.name.clone());
        let (mut arguments, mut flags) = match self.kind {
            Kind::History => (format!("history {}/{}", resource.unwrap_or_default(), name.unwrap_or_default()), vec![]),
            Kind::Log => ("log".into(), vec![("resource", resource), ("name", name)]),
            Kind::Top => {
                ("top --by user,verb,resource,namespace,name".into(), vec![("resource", resource), ("name", name)])
            }
        };
        flags.extend([
            ("namespace", self.namespace.clone()),
            ("user", self.user.clone()),
            ("verb", self.verb.map(String::from)),
            ("action", self.action.map(String::from)),
            ("since", self.since.map(|time| format!("{time:.6}"))),
            ("until", self.until.map(|time| format!("{time:.6}"))),
        ]);
        arguments.extend(flags.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", value?))));
        arguments
    }

    /// Asks at once, without waiting for anything.
    pub fn ask(self, folder: &Path) -> Result<Answer> {
        let mut command = whodid(&format!("{} -o json", self.arguments()))?;
        let asked = Timestamp::now();
        let output = command.arg("--data-dir").arg(folder).output()?;
        let received = Timestamp::now();
        let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        let body = match self.kind {
            _ if !output.status.success() => Err(stderr),
            Kind::Log => {
                let notes: Value = serde_json::from_str(&stderr)?;
                Ok(json!({"records": json_lines(&stdout)?, "coverage": notes["coverage"]}))
            }
            Kind::History | Kind::Top => Ok(serde_json::from_str(&stdout)?),
        };
        Ok(Answer { question: self, asked, received, body })
    }

    pub fn is_about_one_object(&self) -> bool {
        self.name.as_ref().is_some_and(|name| !name.contains('*'))
    }

    /// Whether the request was aimed at an object that the question is about.
    pub fn concerns(&self, request: &Request) -> bool {
        allows(self.resource, request.resource)
            && allows(self.namespace.as_deref(), request.namespace)
            && request.name.is_none_or(|name| self.is_about(name))
    }

    /// Whether the request may have been open at some time in the period.
    pub fn overlaps(&self, request: &Request) -> bool {
        self.since.is_none_or(|since| since <= request.acknowledged + CLOCK_ERROR)
            && self.until.is_none_or(|until| request.began - CLOCK_ERROR <= until)
    }

    pub fn is_about(&self, name: &str) -> bool {
        allows(self.name.as_deref(), name)
    }
}

impl Answer {
    /// The writes that match beyond doubt: each was acknowledged before the question was put, and
    /// all the time in which it can have been stored lies in the period.
    pub fn owed<'a>(&self, deeds: &'a [Deed]) -> Vec<(&'a Deed, &'a Change)> {
        let question = &self.question;
        let matches = |deed: &&Deed| {
            let request = &deed.request;
            // A sweep that removes one object and only marks another has no single action.
            let has_action = |action| deed.changes.iter().all(|change| deed.actions(change).contains(&action));
            request.acknowledged < self.asked
                && question.since.is_none_or(|since| since + CLOCK_ERROR <= request.body_sent)
                && question.until.is_none_or(|until| request.acknowledged + CLOCK_ERROR <= until)
                && question.concerns(request)
                && allows(question.user.as_deref(), request.user)
                && allows(question.verb, request.verb)
                && question.action.is_none_or(has_action)
        };
        let changes =
            deeds.iter().filter(matches).flat_map(|deed| deed.changes.iter().map(move |change| (deed, change)));
        changes.filter(|(_, change)| question.is_about(&change.name)).collect()
    }
}
