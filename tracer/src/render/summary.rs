//! A history's answer, in sentences.

use super::{
    causes, earlier, fields, inferences, reviews,
    words::{self, clock, person, span},
    zone,
};
use crate::{
    archive::{LiveMetadata, Manager},
    query::{
        causes::{Chain, End, Unseen, Workload},
        coverage::Coverage,
        event::Event,
        history::{Attempt, Doubt, Headline, History, LastWrite, Matched, Story},
        life::Deletion,
    },
    record::{Action, Intent, Outcome, Request, Review, Time, Verb},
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
    text.extend(history.gone_parents.iter().map(|deletion| {
        format!(
            "It may have gone with {}, whose deletion was asked for {}. The log does not name all that went with that.",
            words::one_object(&deletion.object),
            by_and_at(deletion)
        )
    }));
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
    text.extend(history.live.iter().flat_map(live));
    text.extend(history.workloads.iter().filter_map(workload));
    text.extend(inferences::sentences(&history.inferences));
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

/// The sentences about one object.
pub fn told(story: &Story, coverage: &Coverage) -> Vec<String> {
    let after = story.chain.as_ref().and_then(causes::after);
    let mut text = match &story.headline {
        Headline::None => vec![],
        Headline::Deleted { lead, deletion, doubt, outlived } => {
            let mut text = deleted(lead, deletion, *doubt, after, coverage);
            text.extend(other_asker(deletion));
            text.extend(
                outlived.iter().map(|later| format!("An object of this name was written later, {}.", by_and_at(later))),
            );
            text
        }
        Headline::Written {
            created, previous, previous_doubt, changed, idle, is_surely_last, is_untouched, ..
        } => {
            let caveat = if *is_surely_last { "" } else { AS_SEEN };
            let mut text: Vec<_> =
                changed.iter().flat_map(|event| last_changed(event, after.as_deref(), caveat, coverage)).collect();
            let caveat = if changed.is_some() { "" } else { caveat };
            let after = after.filter(|_| changed.is_none());
            text.extend(
                created.iter().flat_map(|event| creation(event, after.as_deref(), caveat, previous, *previous_doubt)),
            );
            text.extend(other_asker(previous));
            text.extend(idle.as_deref().map(|(last, count)| only_bookkeeping(last, *count, text.is_empty())));
            let is_data = story.object.has_type("", "secrets") || story.object.has_type("", "configmaps");
            text.extend(
                (*is_untouched && *is_surely_last && is_data)
                    .then(|| "Nothing has been written to it since its creation.".into()),
            );
            text
        }
    };
    text.extend(why(story));
    text.extend(reviews::doubts(story));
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

/// What the chains add to the headline.
fn why(story: &Story) -> Vec<String> {
    let is_pending = matches!(story.headline, Headline::Written { marked: Some(_), .. });
    let is_own = |chain: &Chain| story.chain.as_ref().is_some_and(|own| own.subject.is(&chain.subject));
    let of_deletion = story.deletion_chain.as_ref().and_then(|chain| {
        let is_earlier_life = !is_pending && matches!(story.headline, Headline::Written { .. });
        let is_collected =
            matches!(chain.end, End::NotSeen(Unseen::OwnerDeletion { .. } | Unseen::OwnerWasGone { .. }));
        let ending =
            || causes::ending(chain).filter(|_| !is_own(chain) && !is_pending && (is_collected || !is_earlier_life));
        let went = causes::went_with(chain, is_pending, is_own(chain)).or_else(ending);
        went.map(|went| if is_earlier_life { format!("Before that: {went}") } else { went })
    });
    of_deletion.into_iter().chain(story.chain.as_ref().and_then(causes::ending)).collect()
}

/// Such as `by alice at T`, or for a write that followed another `at T, after alice …`.
fn by_or_after(event: &Event, after: Option<&str>) -> String {
    after.map_or_else(|| by_and_at(event), |after| format!("at {}, {after}", clock(event.time)))
}

fn last_changed(event: &Event, after: Option<&str>, caveat: &str, coverage: &Coverage) -> Vec<String> {
    if let Some(admitted) = reviews::admitted(event, None) {
        return [admitted].into_iter().chain(data_left_alone(event)).collect();
    }
    let when = by_or_after(event, after);
    let bound = if coverage.is_bounded { ", in the period asked" } else { "" };
    if let Some(scaling) = causes::scaling(event) {
        return vec![format!("Scaled {scaling} {when}{bound}{caveat}.")];
    }
    let verb = if event.action == Action::Written { "written" } else { "changed" };
    let through =
        if event.subresource().is_empty() { String::new() } else { format!(", through {}", event.subresource()) };
    let changes = event.effect().map(|effect| fields::in_a_line(effect, fields::IN_A_SENTENCE)).unwrap_or_default();
    let mut text = match (changes.as_str(), after) {
        ("", _) => vec![format!("Last {verb} {when}{through}{bound}{caveat}.")],
        (_, None) => vec![format!("Last {verb} {when}{through}{bound}{caveat}: {changes}.")],
        (_, Some(_)) => {
            vec![format!("Last {verb} {when}{through}{bound}{caveat}."), format!("Changes: {changes}.")]
        }
    };
    text.extend(data_left_alone(event));
    if event.outcome == Outcome::Unproven && event.request().is_some_and(|request| request.review.is_none()) {
        text.push("The server accepted that, but whodid could not see whether it changed anything.".into());
    }
    text
}

fn data_left_alone(event: &Event) -> Option<String> {
    let has_data = event.object.has_type("", "secrets") || event.object.has_type("", "configmaps");
    let changes = event.stored_or_admitted()?.all_changes()?;
    let is_of_data = changes.iter().any(|change| change.is_under("data") || change.is_under("binaryData"));
    (has_data && !is_of_data).then(|| "No key of data changed.".into())
}

fn only_bookkeeping(last: &Event, count: u64, is_headline: bool) -> String {
    let what = "only bookkeeping (resourceVersion, generation or managedFields)";
    match (is_headline, count) {
        (true, 1) => format!("Last written {}, which changed {what}.", by_and_at(last)),
        (true, _) => format!("Last written {}. The last {count} writes changed {what}.", by_and_at(last)),
        (false, 1) => format!("A later write, {}, changed {what}.", by_and_at(last)),
        (false, _) => format!("{count} later writes changed {what}, the last {}.", by_and_at(last)),
    }
}

fn creation(
    event: &Event,
    after: Option<&str>,
    caveat: &str,
    previous: &Deletion,
    doubt: Option<Doubt>,
) -> Vec<String> {
    let end = earlier::end(previous, doubt);
    if let Some(admitted) = reviews::admitted(event, end.as_ref().filter(|_| doubt.is_none())) {
        return vec![admitted];
    }
    let Some(earlier::End { event: end, deed }) = end else {
        return vec![format!("Created {}{caveat}.", by_or_after(event, after))];
    };
    if after.is_some() {
        return vec![format!("Recreated {}{caveat}.", by_or_after(event, after))];
    }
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

fn deleted(
    lead: &Event,
    deletion: &Deletion,
    doubt: Option<Doubt>,
    after: Option<String>,
    coverage: &Coverage,
) -> Vec<String> {
    let after = after.as_deref().filter(|_| lead.chose_deletion());
    let is_sweep = after.is_none() && lead.request().is_some_and(|request| request.verb == Verb::DeleteCollection);
    let how = if is_sweep { ", in a delete of the whole collection" } else { "" };
    let is_eviction = lead.action == Action::Evicted;
    let caveat = if doubt == Some(Doubt::MissedRequest) { AS_SEEN } else { "" };
    let chosen =
        format!("{} {}{how}{caveat}.", if is_eviction { "Evicted" } else { "Deleted" }, by_or_after(lead, after));
    let finished = |event: &Event| {
        if !event.is_removal {
            return format!("Deletion asked again {}.", by_and_at(event));
        }
        let is_finalizer = event.removed_finalizer();
        format!("Removed {}{}.", by_and_at(event), if is_finalizer { ", who took off its last finalizer" } else { "" })
    };
    match (&deletion.asked, &deletion.removed) {
        (Some(asked), None) if let Some(admitted) = reviews::admitted(asked, None) => vec![admitted],
        (None, _) if lead.chose_deletion() && doubt.is_none() => vec![chosen],
        (None, _) if lead.chose_deletion() => vec![
            chosen,
            "Not all of its life was recorded, so that may only have finished a deletion that another asked for."
                .into(),
        ],
        (None, _) if deletion.marked.is_some() => vec![finished(lead)],
        (None, _) => vec![
            finished(lead),
            "The request to delete it was not seen: it came before the recording, or was not recorded.".into(),
        ],
        (Some(asked), Some(end)) if doubt == Some(Doubt::MissedLife) => vec![
            if end.chose_deletion() { format!("Deleted {}.", by_and_at(end)) } else { finished(end) },
            format!(
                "A deletion was asked for {}, but not all that followed was recorded, so that may have been of an earlier object.",
                by_and_at(asked)
            ),
        ],
        (Some(asked), end) if asked.is(lead) && asked.follows_deletion() => vec![
            finished(end.as_ref().unwrap_or(asked)),
            "The first request to delete it was not seen: it came before the recording, or was not recorded.".into(),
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
            format!(
                "The server accepted that, but whodid could not see whether the object went.{}",
                if lead.status_alone_speaks() { " It may even have been a dry run." } else { "" }
            ),
        ],
        (Some(asked), _) => vec![finished(lead), format!("Its deletion was asked for earlier, {}.", by_and_at(asked))],
    }
}

fn other_asker(deletion: &Deletion) -> Option<String> {
    let (first, other) = deletion.asked.as_ref().zip(deletion.other_asker.as_ref())?;
    let (again, first) = (by_and_at(other), by(first));
    Some(format!(
        "Its deletion was asked for again {again}, so the request by {first} may have been a dry run, or been held up."
    ))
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
        _ if let Some(admitted) = reviews::admitted(event, None) => admitted,
        _ if request.review == Some(Review::NotSeen) => format!(
            "Not seen to be stored: {who} tried to {verb} it at {at}. Most likely something refused that after \
             admission, such as a quota, a conflict or another webhook."
        ),
        _ if request.review == Some(Review::Outrun) => {
            format!("Not stored: {who} tried to {verb} it at {at}, and another write came first.")
        }
        Action::Connected if request.review.is_some() => format!("Last {channel} asked for by {who} at {at}."),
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
        Action::Refused => {
            let why: String = words::admission(request).map(|note| format!(", {note}")).collect();
            format!("Refused: {who} tried to {verb} it at {at} ({status}){why}.")
        }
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

/// What the object itself says, since the records do not go back to its creation.
fn live(metadata: &LiveMetadata) -> Vec<String> {
    let dated = |time: Time| zone::local(time).strftime("%Y-%m-%d %H:%M:%S").to_string();
    let manager = |Manager { manager, operation, subresource, time }: &Manager| {
        let time = time.map(|time| format!(" at {}", dated(time))).unwrap_or_default();
        let part = if subresource.is_empty() { String::new() } else { format!(" of {subresource}") };
        format!("{manager} ({}{part}{time})", operation.to_lowercase())
    };
    let mut text = vec![format!(
        "From the object itself, and not from the records: it was created at {}.",
        dated(metadata.created)
    )];
    text.extend((!metadata.managers.is_empty()).then(|| {
        format!(
            "Its field managers, which are names that clients choose: {}.",
            words::few(metadata.managers.iter().map(manager))
        )
    }));
    text
}

fn workload(Workload { namespace, pod, owners }: &Workload) -> Option<String> {
    let top = owners.last()?;
    Some(format!("The pod {pod} belongs to {} {namespace}/{}.", top.kind, top.name))
}
