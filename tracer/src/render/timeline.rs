//! A history's evidence, with repeats and routine folded.

use std::collections::HashSet;

use super::{
    fields,
    table::{Cell, Column},
    words,
};
use crate::{
    query::{event::Event, fight::Over, history::History},
    record::{Action, Record, Review, Time, Verb},
};

/// A run of at least this many rows of a few kinds becomes one row for each kind.
const LONG_RUN: usize = 12;
const KINDS_IN_RUN: usize = 4;
/// Of the table's rows, only this many of the latest are shown.
const MOST_ROWS: usize = 50;
const CHANGES_IN_ROW: usize = 4;

/// How much of an answer is shown.
#[derive(Clone, Copy, Default)]
pub struct Detail {
    /// Status writes and routine conflicts too.
    pub all: bool,
    /// Every column, and every change of a row.
    pub wide: bool,
    /// Only this many of the latest rows.
    pub tail: Option<usize>,
}

pub struct Timeline {
    /// Empty if there are no rows.
    pub columns: Vec<Column>,
    /// How many records came before the first row.
    pub earlier: u64,
    pub folded_statuses: usize,
    pub folded_conflicts: usize,
}

/// All of a row but its time. Rows that are equal are repeats.
#[derive(Clone, Eq, Hash, PartialEq)]
struct Row {
    action: String,
    object: String,
    cluster: String,
    status: String,
    change: Cell,
    caller: Caller,
}

#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct Caller {
    pub who: Cell,
    pub from: String,
    pub client: String,
    pub manager: String,
}

/// The action's word, and what tells it from others of its kind.
pub(super) fn action(event: &Event) -> String {
    let word = event.action.word();
    let Some(request) = event.request() else { return word.into() };
    let subresource = event.subresource();
    let detail = if subresource.is_empty() { request.verb.as_str() } else { subresource };
    match event.action {
        _ if event.admitted().is_some() || (event.action == Action::Connected && request.review.is_some()) => {
            format!("{detail} (admitted)")
        }
        _ if request.review == Some(Review::NotSeen) => format!("{detail} (not seen stored)"),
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

/// What the event changed, what altered it on the way, and what refused it.
pub fn change(event: &Event, detail: Detail) -> Vec<String> {
    let most = if detail.wide { usize::MAX } else { CHANGES_IN_ROW };
    // The fields that mark an object as going say no more than the action does.
    let mut lines = match event.stored_or_admitted().filter(|_| detail.wide || !event.action.is_deletion()) {
        Some(effect)
            if effect.lacks_changes()
                && effect.changes.is_none()
                && event.record.truncated().iter().any(|field| field == "changes") =>
        {
            vec!["not read".into()]
        }
        effect => effect.map(|effect| fields::of_effect(effect, most)).unwrap_or_default(),
    };
    lines.extend(event.request().into_iter().flat_map(words::admission));
    lines
}

impl Caller {
    /// `with_session` adds what tells two people behind one name apart.
    pub fn of(record: &Record, with_session: bool) -> Self {
        let Some(request) = record.request() else {
            return Self { who: "the API server itself".into(), ..Self::default() };
        };
        let mut client = words::client(&request.client).to_owned();
        if request.review.is_some() {
            client.clone_from(&request.client.field_manager);
        }
        if with_session && !request.client.kubectl_session.is_empty() {
            client += &format!(" (session {:.8})", request.client.kubectl_session);
        }
        Self {
            who: Cell::from(words::who(request)).or_shorter(&words::short_caller(record)),
            from: request.client.address.map(|address| address.to_string()).unwrap_or_default(),
            client,
            manager: request.client.field_manager.clone(),
        }
    }
}

/// Whether one user's name came from several addresses or certificates.
fn is_a_name_shared(events: &[Event]) -> bool {
    let requests = events.iter().filter_map(|event| Some((event.user()?, event.request()?)));
    let places: HashSet<_> = requests
        .map(|(user, request)| (user, request.client.address, request.client_cert.as_ref().map(|cert| &cert.sha256)))
        .collect();
    places.len() > places.iter().map(|(user, ..)| user).collect::<HashSet<_>>().len()
}

/// The length of the run that `rows` begin with, which is folded into one row for each kind.
fn run_length(rows: &[(Time, Row)]) -> usize {
    let mut kinds = HashSet::new();
    let is_in_run = |row: &&Row| kinds.contains(*row) || (kinds.len() < KINDS_IN_RUN && kinds.insert((*row).clone()));
    let mixed = rows.iter().map(|(_, row)| row).take_while(is_in_run).count();
    let same = rows.iter().take_while(|(_, row)| *row == rows[0].1).count();
    match (mixed, same) {
        (LONG_RUN.., _) => mixed,
        (_, 3..) => same,
        _ => 1,
    }
}

/// A row that stands for `records` like ones, of which the first was at `time`.
struct Shown {
    time: Time,
    row: Row,
    records: usize,
}

fn fold_repeats(mut rest: &[(Time, Row)]) -> Vec<Shown> {
    let mut shown = vec![];
    while !rest.is_empty() {
        let run;
        (run, rest) = rest.split_at(run_length(rest));
        let mut kinds = HashSet::new();
        for (time, first) in run.iter().filter(|(_, row)| kinds.insert(row)) {
            let mut row = first.clone();
            let repeats: Vec<Time> = run.iter().filter(|(_, other)| other == first).map(|(time, _)| *time).collect();
            if let [_, .., last] = repeats[..] {
                row.action += &format!(" x{} in {}", repeats.len(), words::span(last.since(*time)));
            }
            shown.push(Shown { time: *time, row, records: repeats.len() });
        }
    }
    shown
}

/// The events that are no routine, and how many status writes and conflicts that leaves out.
pub(super) fn unfolded(history: &History, detail: Detail) -> (Vec<&Event>, usize, usize) {
    let is_about_status = |path: &str| path.starts_with("status");
    let fights_over_status = history
        .inferences
        .fight
        .as_ref()
        .is_some_and(|fight| matches!(&fight.over, Over::Field(path) if is_about_status(path)));
    let mut kept = vec![];
    let mut statuses = 0;
    let mut conflicts = 0;
    let mut succeeded_later = HashSet::new();
    for event in history.events.iter().rev() {
        if event.request().is_some_and(|request| request.succeeded()) {
            succeeded_later.insert((event.user(), &event.object));
        }
        let has_gone_through = event.request().is_none_or(|request| request.succeeded());
        let was_retried = event.is_conflict() && succeeded_later.contains(&(event.user(), &event.object));
        if was_retried || (event.is_routine_attempt() && !has_gone_through) {
            conflicts += 1;
        } else if event.is_status() && has_gone_through && !fights_over_status {
            statuses += 1;
        } else {
            kept.push(event);
        }
    }
    if detail.all || history.asks_for_routine || kept.is_empty() {
        return (history.events.iter().collect(), 0, 0);
    }
    kept.reverse();
    (kept, statuses, conflicts)
}

pub fn timeline(history: &History, detail: Detail) -> Timeline {
    let with_session = is_a_name_shared(&history.events);
    let with_manager = detail.wide || history.inferences.fight.as_ref().is_some_and(|fight| fight.managers.is_some());
    let only_if = |is_wanted: bool, text: String| if is_wanted { text } else { String::new() };
    let row = |event: &Event| {
        let caller = Caller::of(&event.record, with_session);
        let row = Row {
            action: action(event),
            object: only_if(history.matched.is_some(), words::name(&event.object)),
            cluster: only_if(
                history.coverage.view.clusters.len() > 1,
                event.record.cluster().map(ToString::to_string).unwrap_or_default(),
            ),
            status: event
                .request()
                .and_then(|request| request.status)
                .map(|status| status.to_string())
                .unwrap_or_default(),
            change: Cell::lines(change(event, detail)),
            caller: Caller { manager: only_if(with_manager, caller.manager.clone()), ..caller },
        };
        (event.time, row)
    };
    let (events, folded_statuses, folded_conflicts) = unfolded(history, detail);
    let mut shown = fold_repeats(&events.into_iter().map(row).collect::<Vec<_>>());
    let hidden = shown.len().saturating_sub(detail.tail.unwrap_or(MOST_ROWS));
    let hidden: usize = shown.drain(..hidden).map(|shown| shown.records).sum();

    let rows = || shown.iter().map(|shown| &shown.row);
    let columns = [
        Some(Column::of_times(&shown.iter().map(|shown| shown.time).collect::<Vec<_>>())),
        Some(Column::new("ACTION", rows().map(|row| &row.action))),
        Column::new("OBJECT", rows().map(|row| &row.object)).if_any(),
        Column::new("CLUSTER", rows().map(|row| &row.cluster)).if_any(),
        Column::new("STATUS", rows().map(|row| &row.status)).dropped_at(2).if_any(),
        Some(Column::new("WHO", rows().map(|row| row.caller.who.clone())).shortened_at(3)),
        Column::new("CHANGE", rows().map(|row| row.change.clone())).if_any(),
        Column::new("FROM", rows().map(|row| &row.caller.from)).dropped_at(1).if_any(),
        Some(Column::new("CLIENT", rows().map(|row| &row.caller.client)).dropped_at(4)),
        Column::new("MANAGER", rows().map(|row| &row.caller.manager)).if_any(),
    ];
    Timeline {
        columns: columns.into_iter().flatten().filter(|_| !shown.is_empty()).collect(),
        earlier: history.earlier_events + hidden as u64,
        folded_statuses,
        folded_conflicts,
    }
}
