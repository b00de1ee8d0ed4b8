//! A history's evidence, with repeats folded.

use std::collections::HashSet;

use super::{summary::is_dry_run, words};
use crate::{
    query::history::{Action, Event},
    record::{Record, Time},
};

pub const COLUMNS: [&str; 6] = ["TIME (UTC)", "ACTION", "STATUS", "WHO", "FROM", "CLIENT"];
/// A run of at least this many rows of a few kinds becomes one row for each kind.
const LONG_RUN: usize = 12;
const KINDS_IN_RUN: usize = 4;

/// All cells but the time.
type Cells = [String; 5];

fn action(event: &Event) -> String {
    let Some(request) = event.record.request() else {
        return if event.action == Action::Unknown { "unknown" } else { "deleted" }.into();
    };
    let detail = if event.subresource().is_empty() { &request.verb } else { event.subresource() };
    match (event.action, event.subresource()) {
        (Action::Deleted, _) if request.verb == "deletecollection" => "deleted (collection)".into(),
        (Action::Deleted | Action::DeleteAsked, "eviction") => "evicted".into(),
        (Action::Created, _) => "created".into(),
        (Action::Deleted, _) => "deleted".into(),
        (Action::DeleteAsked, _) => "delete asked".into(),
        (Action::Updated, "") => "updated".into(),
        (Action::Updated, _) => format!("updated {detail}"),
        (Action::NoChange, _) if is_dry_run(request) => format!("{detail} (dry run)"),
        (Action::NoChange, _) => format!("{detail} (no change)"),
        (Action::Refused, _) => format!("{detail} refused"),
        (Action::Unknown, _) => format!("{detail} (outcome unknown)"),
        (Action::Written | Action::Connected | Action::Used, _) => detail.into(),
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

pub fn rows(events: &[Event]) -> Vec<Vec<String>> {
    let requests = || events.iter().filter_map(|event| Some((event.user()?, event.record.request()?)));
    let places: HashSet<_> = requests()
        .map(|(user, request)| (user, request.client.address, request.client_cert.as_ref().map(|cert| &cert.sha256)))
        .collect();
    let is_shared = places.len() > places.iter().map(|(user, ..)| user).collect::<HashSet<_>>().len();
    let plain: Vec<(Time, Cells)> = (events.iter())
        .map(|event| {
            let status = event
                .record
                .request()
                .and_then(|request| request.status)
                .map(|status| status.to_string())
                .unwrap_or_default();
            let [who, from, client] = caller(&event.record, is_shared);
            (event.time(), [action(event), status, who, from, client])
        })
        .collect();

    let (mut rows, mut rest) = (vec![], plain.as_slice());
    while let Some((_, first)) = rest.first() {
        let mut kinds = HashSet::new();
        let mixed = rest
            .iter()
            .take_while(|(_, cells)| kinds.contains(cells) || (kinds.len() < KINDS_IN_RUN && kinds.insert(cells)))
            .count();
        let same = rest.iter().take_while(|(_, cells)| cells == first).count();
        let run;
        (run, rest) = rest.split_at(if mixed >= LONG_RUN {
            mixed
        } else if same >= 3 {
            same
        } else {
            1
        });
        let mut shown = HashSet::new();
        for (time, cells) in run.iter().filter(|(_, cells)| shown.insert(cells)) {
            let mut row = [&[words::clock(*time)], cells.as_slice()].concat();
            let repeats: Vec<_> = run.iter().filter(|(_, other)| other == cells).collect();
            if let [_, .., (last, _)] = repeats[..] {
                row[1] += &format!(" x{} in {}", repeats.len(), words::span(last.since(*time)));
            }
            rows.push(row);
        }
    }
    rows
}
