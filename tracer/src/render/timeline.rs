//! A history's evidence, with repeats folded.

use std::collections::HashSet;

use super::words;
use crate::{
    query::history::{Event, History},
    record::{Action, Record, Time, Verb},
};

/// A run of at least this many rows of a few kinds becomes one row for each kind.
const LONG_RUN: usize = 12;
const KINDS_IN_RUN: usize = 4;
/// Of the table's rows, only this many of the latest are shown.
const MOST_ROWS: usize = 50;

pub struct Timeline {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    /// How many records came before the first row.
    pub earlier: u64,
}

struct Line {
    time: Time,
    /// The cells after the time. The first is the action.
    cells: Vec<String>,
}

/// The action's word, and what tells it from others of its kind.
fn action(event: &Event) -> String {
    let word = event.action.word();
    let Some(request) = event.request() else { return word.into() };
    let subresource = event.subresource();
    let detail = if subresource.is_empty() { request.verb.as_str() } else { subresource };
    match event.action {
        Action::Deleted | Action::DeletionAsked if request.verb == Verb::DeleteCollection => {
            format!("{word} (collection)")
        }
        Action::Created | Action::Scaled | Action::Deleted | Action::DeletionAsked | Action::Evicted => word.into(),
        Action::Updated if subresource.is_empty() => word.into(),
        Action::Updated => format!("{word} {subresource}"),
        Action::Refused => format!("{detail} {word}"),
        Action::Unknown => format!("{detail} (outcome {word})"),
        Action::NoChange | Action::DryRun => format!("{detail} ({word})"),
        Action::Written | Action::Connected | Action::Read | Action::Used => format!("{word} ({detail})"),
    }
}

/// Who, from where and with what. `with_session` adds what tells two people behind one name apart.
pub fn caller(record: &Record, with_session: bool) -> [String; 3] {
    let Some(request) = record.request() else { return ["the API server itself".into(), String::new(), String::new()] };
    let mut client = words::client(&request.client).to_owned();
    if with_session && !request.client.kubectl_session.is_empty() {
        client += &format!(" (session {:.8})", request.client.kubectl_session);
    }
    [words::who(request), request.client.address.map(|address| address.to_string()).unwrap_or_default(), client]
}

/// Whether one user's name came from several addresses or certificates.
fn is_a_name_shared(events: &[Event]) -> bool {
    let requests = events.iter().filter_map(|event| Some((event.user()?, event.request()?)));
    let places: HashSet<_> = requests
        .map(|(user, request)| (user, request.client.address, request.client_cert.as_ref().map(|cert| &cert.sha256)))
        .collect();
    places.len() > places.iter().map(|(user, ..)| user).collect::<HashSet<_>>().len()
}

/// The length of the run that `lines` begin with, which is folded into one row for each kind.
fn run_length(lines: &[Line]) -> usize {
    let mut kinds = HashSet::new();
    let is_in_run =
        |line: &&Line| kinds.contains(&line.cells) || (kinds.len() < KINDS_IN_RUN && kinds.insert(line.cells.clone()));
    let mixed = lines.iter().take_while(is_in_run).count();
    let same = lines.iter().take_while(|line| line.cells == lines[0].cells).count();
    match (mixed, same) {
        (LONG_RUN.., _) => mixed,
        (_, 3..) => same,
        _ => 1,
    }
}

pub fn timeline(history: &History) -> Timeline {
    let with_session = is_a_name_shared(&history.events);
    let has_objects = history.matched.is_some();
    let has_clusters = history.coverage.view.clusters.len() > 1;
    let line = |event: &Event| {
        let status = event.request().and_then(|request| request.status).map(|status| status.to_string());
        let mut cells = vec![action(event)];
        cells.extend(has_objects.then(|| words::name(&event.object)));
        cells.extend(has_clusters.then(|| event.record.cluster().map_or_else(String::new, ToString::to_string)));
        cells.push(status.unwrap_or_default());
        cells.extend(caller(&event.record, with_session));
        Line { time: event.time, cells }
    };
    let lines: Vec<Line> = history.events.iter().map(line).collect();

    // Each row comes with the number of records that it stands for.
    let mut rows: Vec<(Vec<String>, usize)> = vec![];
    let mut rest = lines.as_slice();
    while !rest.is_empty() {
        let run;
        (run, rest) = rest.split_at(run_length(rest));
        let mut shown = HashSet::new();
        for first in run.iter().filter(|line| shown.insert(&line.cells)) {
            let mut row = [&[words::clock(first.time)], first.cells.as_slice()].concat();
            let repeats: Vec<_> = run.iter().filter(|other| other.cells == first.cells).collect();
            if let [_, .., last] = repeats[..] {
                row[1] += &format!(" x{} in {}", repeats.len(), words::span(last.time.since(first.time)));
            }
            rows.push((row, repeats.len()));
        }
    }
    let hidden: usize = rows.drain(..rows.len().saturating_sub(MOST_ROWS)).map(|(_, records)| records).sum();
    let optional = [has_objects.then_some("OBJECT"), has_clusters.then_some("CLUSTER")].into_iter().flatten();
    Timeline {
        header: ["TIME (UTC)", "ACTION"]
            .into_iter()
            .chain(optional)
            .chain(["STATUS", "WHO", "FROM", "CLIENT"])
            .collect(),
        rows: rows.into_iter().map(|(row, _)| row).collect(),
        earlier: history.earlier_events + hidden as u64,
    }
}
