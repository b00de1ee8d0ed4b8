//! A history's answer, in sentences.

use std::time::Duration;

use super::words::{self, clock, person, span};
use crate::{
    query::{
        coverage::Coverage,
        history::{
            Attempt, Cause, Deletion, Doubt, Event, Headline, History, LastWrite, Matched, Period, Reason, Story,
        },
    },
    record::{Action, Intent, Outcome, Request, Verb},
};

const AS_SEEN: &str = ", as far as was seen";

fn by(event: &Event) -> String {
    person(&event.record)
}

fn by_and_at(event: &Event) -> String {
    format!("by {} at {}", by(event), clock(event.time))
}

/// The answer first, and then what is only inferred.
pub fn sentences(history: &History) -> Vec<String> {
    let coverage = &history.coverage;
    let mut text = match &history.matched {
        None => history.stories.iter().flat_map(|story| told(story, coverage)).collect(),
        Some(matched) => of_several(history, matched),
    };
    if let Some(first) = text.first_mut().filter(|_| history.is_narrowed) {
        *first = format!("Among matching requests: {first}");
    }
    if !history.has_attempts {
        text.push(nobody(history));
        text.extend(history.last_write.as_ref().map(|LastWrite { event, is_surely_last }| {
            format!(
                "The last write {}before that was {}.",
                if *is_surely_last { "" } else { "seen " },
                by_and_at(event)
            )
        }));
    }
    text.extend(history.inferences.cause.as_ref().map(cause));
    text.extend(patterns(history).into_iter().map(|inference| format!("Inferred: {inference}")));
    text
}

fn of_several(history: &History, matched: &Matched) -> Vec<String> {
    let count = match matched.objects.len() {
        0 => return vec![],
        1 => "1 object matches".into(),
        count => format!("{}{count} objects match", if matched.has_more { "More than " } else { "" }),
    };
    let shown = history.stories.len();
    let rest = if shown < matched.objects.len() { format!("; these are the latest {shown}") } else { String::new() };
    let each = history.stories.iter().filter_map(|story| {
        let sentences = Some(told(story, &history.coverage)).filter(|sentences| !sentences.is_empty())?;
        Some(format!("{}: {}", words::name(&story.object), sentences.join(" ")))
    });
    [format!("{count} {}{rest}.", words::object(&history.object))].into_iter().chain(each).collect()
}

fn told(story: &Story, coverage: &Coverage) -> Vec<String> {
    let mut text = match &story.headline {
        Headline::None => vec![],
        Headline::Deleted { lead, deletion, doubt } => deleted(lead, deletion, *doubt, coverage),
        Headline::Written { created, previous, previous_doubt, changed, is_surely_last, .. } => {
            let caveat = if *is_surely_last { "" } else { AS_SEEN };
            let mut text: Vec<_> = changed.iter().map(|event| last_changed(event, caveat, coverage)).collect();
            let caveat = if changed.is_some() { "" } else { caveat };
            text.extend(created.iter().flat_map(|event| creation(event, caveat, previous, *previous_doubt)));
            text
        }
    };
    for Attempt { last, count } in &story.attempts {
        let count = if *count > 1 { format!(" That is the last of {count}.") } else { String::new() };
        text.push(match last.request() {
            Some(request) => attempt(last, request) + &count,
            None => format!(
                "The outcome is unknown: the API server itself may have changed it at {}.{count}",
                clock(last.time)
            ),
        });
    }
    text
}

fn last_changed(event: &Event, caveat: &str, coverage: &Coverage) -> String {
    let verb = if event.action == Action::Written { "written" } else { "changed" };
    let through =
        if event.subresource().is_empty() { String::new() } else { format!(", through {}", event.subresource()) };
    let bound = if coverage.is_bounded { ", in the period asked" } else { "" };
    format!("Last {verb} {}{through}{bound}{caveat}.", by_and_at(event))
}

fn creation(event: &Event, caveat: &str, previous: &Deletion, doubt: Option<Doubt>) -> Vec<String> {
    let Some(end) = previous.first() else { return vec![format!("Created {}{caveat}.", by_and_at(event))] };
    let deed = match end.action {
        _ if !end.chose_deletion() || doubt == Some(Doubt::MissedRequest) => "removed",
        _ if end.outcome != Outcome::Stored && previous.removed.is_none() => "asked to delete",
        Action::Evicted => "evicted",
        _ => "deleted",
    };
    match doubt {
        Some(Doubt::MissedLife) => vec![
            format!("Recreated {}{caveat}.", by_and_at(event)),
            format!("Earlier, {} {deed} an object of this name, but not all that followed was recorded.", by(end)),
        ],
        _ => vec![format!(
            "Recreated by {}, {} after {} {deed} it.",
            by(event),
            span(event.time.since(end.time)),
            by(end)
        )],
    }
}

fn deleted(lead: &Event, deletion: &Deletion, doubt: Option<Doubt>, coverage: &Coverage) -> Vec<String> {
    let is_sweep = lead.request().is_some_and(|request| request.verb == Verb::DeleteCollection);
    let how = if is_sweep { ", in a delete of the whole collection" } else { "" };
    let is_eviction = lead.action == Action::Evicted;
    let caveat = if doubt == Some(Doubt::MissedRequest) { AS_SEEN } else { "" };
    let chosen = format!("{} {}{how}{caveat}.", if is_eviction { "Evicted" } else { "Deleted" }, by_and_at(lead));
    let removed = |event: &Event| {
        let is_finalizer = event.request().is_some_and(|request| request.intent() == Intent::Write);
        format!("Removed {}{}.", by_and_at(event), if is_finalizer { ", who took off its last finalizer" } else { "" })
    };
    match (&deletion.asked, &deletion.removed) {
        (None, _) if lead.chose_deletion() && doubt.is_none() => vec![chosen],
        (None, _) if lead.chose_deletion() => vec![
            chosen,
            "Not all of its life was recorded, so that may only have finished a deletion that another asked for."
                .into(),
        ],
        (None, _) if deletion.marked.is_some() => vec![removed(lead)],
        (None, _) => vec![
            removed(lead),
            "The request to delete it was not seen: it came before the recording, or was not recorded.".into(),
        ],
        (Some(asked), Some(end)) if doubt == Some(Doubt::MissedLife) => vec![
            if end.chose_deletion() { format!("Deleted {}.", by_and_at(end)) } else { removed(end) },
            format!(
                "A deletion was asked for {}, but not all that followed was recorded, so that may have been of an earlier object.",
                by_and_at(asked)
            ),
        ],
        (Some(asked), Some(end)) if asked.is(lead) => {
            vec![chosen, format!("Removed {} later by {}.", span(end.time.since(asked.time)), by(end))]
        }
        (Some(asked), None) if asked.is(lead) && asked.outcome == Outcome::Stored => {
            let seen = if coverage.is_bounded { "was not seen in the period" } else { "has not been seen" };
            vec![chosen, format!("Its removal {seen}: a finalizer or a grace period may hold it.")]
        }
        (Some(asked), None) if asked.is(lead) => vec![
            format!("{} asked {}{how}.", if is_eviction { "Eviction" } else { "Deletion" }, by_and_at(lead)),
            "The server accepted that, but whodid could not see whether the object went.".into(),
        ],
        (Some(asked), _) => vec![
            if lead.is_removal { removed(lead) } else { format!("Deletion asked again {}.", by_and_at(lead)) },
            format!("Its deletion was asked for earlier, {}.", by_and_at(asked)),
        ],
    }
}

fn attempt(event: &Event, request: &Request) -> String {
    let who = by(event);
    let at = clock(event.time);
    let intent = request.intent();
    let verb = if intent == Intent::Evict { "evict" } else { request.verb.as_str() };
    let status = request.status.map_or_else(|| "no answer".into(), |status| status.to_string());
    let nothing = if intent == Intent::Write { "Nothing changed" } else { "Nothing was deleted" };
    let channel = if event.subresource().is_empty() { verb } else { event.subresource() };
    match event.action {
        Action::Connected => format!("Last {channel} by {who} at {at}."),
        _ if intent == Intent::Connect => format!("Last {channel} tried by {who} at {at} ({status})."),
        Action::Unknown => {
            format!(
                "The outcome is unknown: {who} tried to {verb} it at {at} ({status}), and that may have been stored."
            )
        }
        _ if let Some(name) = event.stored_as() => {
            format!("Not created under this name: {who} asked for it at {at}, and it was stored as {name}.")
        }
        Action::Refused => format!("Refused: {who} tried to {verb} it at {at} ({status})."),
        Action::DryRun => format!("{nothing}: the {verb} by {who} at {at} was a dry run."),
        // These can ask for a dry run in their bodies, which not every capture reads.
        _ if intent != Intent::Write => {
            format!("{nothing}: the {verb} by {who} at {at} was a dry run, or came when it was being deleted.")
        }
        _ => format!("{nothing}: the {verb} by {who} at {at} was a no-op."),
    }
}

fn nobody(history: &History) -> String {
    let object = words::object(&history.object);
    let coverage = &history.coverage;
    let period = match coverage.is_bounded {
        true if coverage.from == coverage.to => format!("up to {}", clock(coverage.to)),
        true => format!("between {} and {}", clock(coverage.from), clock(coverage.to)),
        false => format!("since {}", clock(coverage.from)),
    };
    let view = if coverage.view.is_counted {
        String::new()
    } else {
        format!(", as seen from {}", words::few(coverage.view.nodes()))
    };
    if history.is_narrowed {
        format!("No attempt to change {object} that was seen matches these filters.")
    } else if !coverage.is_complete() {
        format!("No attempt to change {object} was seen {period}, but whodid was not watching everything.")
    } else if history.possible_attempts.is_empty() {
        format!("Nobody tried to change {object} {period}{view}.")
    } else {
        format!(
            "No request to change {object} named it {period}, but some that named nothing may have been meant for it."
        )
    }
}

fn cause(cause: &Cause) -> String {
    let parent = match cause.reason {
        Reason::Namespace => "namespace",
        Reason::Definition => "definition",
        Reason::Owner => {
            return "The garbage collector deletes what has lost its owner. The cause was not seen, since records do not name owners.".into();
        }
    };
    match &cause.evidence {
        Some(event) => {
            let goes = if cause.is_pending { "is being deleted" } else { "went" };
            format!(
                "Inferred: it {goes} with its {parent} {}, which {} deleted at {}.",
                event.object.name,
                by(event),
                clock(event.time)
            )
        }
        None => format!("That happens when its {parent} is deleted, but the request for that was not seen."),
    }
}

fn patterns(history: &History) -> Vec<String> {
    let inferences = &history.inferences;
    let mut text = vec![];
    text.extend(inferences.fight.as_ref().map(|fight| {
        let [a, b] = fight.users.each_ref().map(|user| words::user_name(user));
        let during = fight.to.since(fight.from);
        let rate = words::rate(fight.changes as f64 * 60.0 / during.as_secs_f64().max(1.0));
        format!("{a} and {b} are fighting over it, with {} changes in {} ({rate}).", fight.changes, span(during))
    }));
    text.extend(inferences.period.as_ref().filter(|_| inferences.fight.is_none()).map(schedule));
    text.extend(inferences.burst.as_ref().map(|burst| {
        let spread = if burst.namespaces > 1 { format!(" in {} namespaces", burst.namespaces) } else { String::new() };
        // "Within" is an upper bound, so a part of a second counts as a whole one.
        let during = span(Duration::from_secs(burst.to.since(burst.from).as_secs() + 1));
        format!(
            "a burst. The same identity changed {} {}{spread} within {during}.",
            burst.objects, history.object.resource
        )
    }));
    text
}

fn schedule(Period { of, count, seconds, last }: &Period) -> String {
    let which = if *count == 2 { "Both".into() } else { format!("The last {count}") };
    let is_daily = (seconds + 300) % 86_400 <= 600 && *seconds > 300;
    let at = if is_daily { format!(" at {},", last.timestamp().strftime("%H:%M")) } else { String::new() };
    let step = Duration::from_secs(if *seconds > 600 { (seconds + 30) / 60 * 60 } else { *seconds });
    format!("a schedule. {which} {} came{at} {} apart.", <&str>::from(of), span(step))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{query::history::Repeated, record::Time};

    #[test]
    fn a_daily_schedule_names_its_hour() {
        let last = Time::from("2026-04-05T04:18:35Z".parse::<jiff::Timestamp>().unwrap());
        let nightly = Period { of: Repeated::Creates, count: 2, seconds: 86_402, last };
        assert_eq!(schedule(&nightly), "a schedule. Both creates came at 04:18, 24h apart.");
        let steady = Period { of: Repeated::Updates, count: 4, seconds: 300, last };
        assert_eq!(schedule(&steady), "a schedule. The last 4 updates came 5m apart.");
    }
}
