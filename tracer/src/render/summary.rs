//! A history's answer, in sentences.

use std::time::Duration;

use super::words::{self, clock, person, span};
use crate::{
    k8s::uri,
    query::history::{Action, Event, History, Period, Reason, last_deletion},
    record::Request,
};

fn by(event: &Event) -> String {
    person(&event.record)
}

pub fn is_dry_run(request: &Request) -> bool {
    uri::parameter(&request.query, "dryRun").is_some()
}

/// The answer first, and then what is only inferred.
pub fn sentences(history: &History) -> Vec<String> {
    let events = &history.events;
    let mut text = changes(events);
    let since_change = &events[events.iter().rposition(|event| event.action.is_change()).map_or(0, |last| last + 1)..];
    for action in [Action::Unknown, Action::Refused, Action::NoChange, Action::Connected] {
        let alike: Vec<_> = since_change.iter().filter(|event| event.action == action).collect();
        if let Some(last) = alike.last() {
            let count = if alike.len() > 1 { format!(" That is the last of {}.", alike.len()) } else { String::new() };
            text.extend(last.record.request().map(|request| attempt(last, request) + &count));
        }
    }
    if !events.iter().any(|event| event.action.is_attempt()) {
        text.push(nobody(history));
        text.extend(
            history
                .last_write
                .as_ref()
                .map(|write| format!("The last write before that was by {} at {}.", by(write), clock(write.time()))),
        );
    }
    text.extend(inferences(history));
    text
}

fn changes(events: &[Event]) -> Vec<String> {
    let last = |actions: &[Action]| events.iter().rposition(|event| actions.contains(&event.action));
    let (created, deletion) = (last(&[Action::Created]), last_deletion(events));
    if let Some((asked, removed)) = deletion.filter(|_| last(&[Action::Deleted, Action::DeleteAsked]) > created) {
        let (verb, at) = (if asked.subresource() == "eviction" { "Evicted" } else { "Deleted" }, clock(asked.time()));
        let is_sweep = asked.record.request().is_some_and(|request| request.verb == "deletecollection");
        let how = if is_sweep { ", in a delete of the whole collection" } else { "" };
        let mut text = vec![format!("{verb} by {} at {at}{how}.", by(asked))];
        match removed {
            Some(removed) if !std::ptr::eq(removed, asked) => {
                text.push(format!("Removed {} later by {}.", span(removed.time().since(asked.time())), by(removed)))
            }
            Some(_) => {}
            None => text.push("Its removal has not been seen: a finalizer or a grace period may hold it.".into()),
        }
        return text;
    }
    let mut text = vec![];
    // A controller's report of status is rarely the change that is asked about.
    let updates = || {
        events[created.unwrap_or(0)..].iter().filter(|event| matches!(event.action, Action::Updated | Action::Written))
    };
    if let Some(update) = updates().rfind(|event| event.subresource() != "status").or_else(|| updates().next_back()) {
        let through =
            if update.subresource().is_empty() { String::new() } else { format!(", through {}", update.subresource()) };
        let verb = if update.action == Action::Written { "written" } else { "changed" };
        text.push(format!("Last {verb} by {} at {}{through}.", by(update), clock(update.time())));
    }
    text.extend(created.map(|created| match deletion {
        Some((asked, _)) => format!(
            "Recreated by {}, {} after {} deleted it.",
            by(&events[created]),
            span(events[created].time().since(asked.time())),
            by(asked)
        ),
        None => format!("Created by {} at {}.", by(&events[created]), clock(events[created].time())),
    }));
    text
}

fn attempt(event: &Event, request: &Request) -> String {
    let (who, at) = (by(event), clock(event.time()));
    let verb = if event.subresource() == "eviction" { "evict" } else { &request.verb };
    let status = request.status.map_or_else(|| "no answer".into(), |status| status.to_string());
    match event.action {
        Action::Unknown => format!(
            "The outcome is unknown: {who} tried to {verb} it at {at} ({status}), and that may have been stored."
        ),
        Action::Refused => format!("Refused: {who} tried to {verb} it at {at} ({status})."),
        Action::NoChange if matches!(verb, "delete" | "evict") => format!(
            "Nothing was deleted: the {verb} by {who} at {at} was a dry run, or came when it was being deleted."
        ),
        Action::NoChange => format!(
            "Nothing changed: the {verb} by {who} at {at} was {}.",
            if is_dry_run(request) { "a dry run" } else { "a no-op" }
        ),
        _ if request.succeeded() => format!("Last {} by {who} at {at}.", event.subresource()),
        _ => format!("Last {} tried by {who} at {at} ({status}).", event.subresource()),
    }
}

fn nobody(history: &History) -> String {
    let (object, from) = (words::object(&history.object), clock(history.coverage.from));
    match (history.coverage.complete, history.possible_attempts.is_empty()) {
        _ if history.is_narrowed => format!("No attempt to change {object} matches these filters."),
        (true, true) => format!("Nobody tried to change {object} since {from}."),
        (true, false) => format!(
            "No request to change {object} named it since {from}, but some that named nothing may have been meant for it."
        ),
        (false, _) => {
            format!("No attempt to change {object} was seen since {from}, but whodid was not watching everything.")
        }
    }
}

fn inferences(history: &History) -> Vec<String> {
    let mut text = vec![];
    text.extend(history.cause.as_ref().map(|cause| {
        let link = match cause.reason {
            Reason::Namespace => "it went with its namespace",
            Reason::Definition => "it went with its definition",
            Reason::Owner => "it went with its owner, probably",
        };
        let parent =
            if let Reason::Owner = cause.reason { words::object(&cause.object) } else { cause.object.name.clone() };
        format!("{link} {parent}, which {} deleted at {}.", person(&cause.record), clock(cause.record.time()))
    }));
    text.extend(history.fight.as_ref().map(|fight| {
        let ([a, b], during) = (fight.users.each_ref().map(|user| words::user_name(user)), fight.to.since(fight.from));
        let rate = words::rate(fight.changes as f64 * 60.0 / during.as_secs_f64().max(1.0));
        format!("{a} and {b} are fighting over it, with {} changes in {} ({rate}).", fight.changes, span(during))
    }));
    text.extend(history.period.as_ref().filter(|_| history.fight.is_none()).map(
        |Period { of, count, seconds, last }| {
            let which = if *count == 2 { "Both".into() } else { format!("The last {count}") };
            let at = if (seconds + 300) % 86_400 <= 600 && *seconds > 300 {
                format!(" at {},", last.timestamp().strftime("%H:%M"))
            } else {
                String::new()
            };
            format!(
                "a schedule. {which} {of} came{at} {} apart.",
                span(Duration::from_secs(if *seconds > 600 { (seconds + 30) / 60 * 60 } else { *seconds }))
            )
        },
    ));
    text.extend(history.burst.as_ref().map(|burst| {
        let spread = if burst.namespaces > 1 { format!(" in {} namespaces", burst.namespaces) } else { String::new() };
        let during = span(burst.to.since(burst.from).max(Duration::from_secs(1)));
        format!(
            "a burst. The same identity changed {} {}{spread} within {during}.",
            burst.objects, history.object.resource
        )
    }));
    text.into_iter().map(|inference| format!("Inferred: {inference}")).collect()
}
