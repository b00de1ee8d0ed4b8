//! One record as one line of text.

use super::{fields, words, zone};
use crate::record::{Action, Effect, Gap, Op, Record, Request, Review, Stretch};

/// More effects than this are counted, not named.
const NAMED_EFFECTS: usize = 3;
/// More changes than this are counted, not named.
const NAMED_CHANGES: usize = 3;

pub fn line(record: &Record) -> String {
    format!("{}  {}", zone::stamp(record.time(), 3), untimed(record))
}

/// With every change.
pub fn wide(record: &Record) -> String {
    format!("{}  {}", zone::stamp(record.time(), 3), naming(record, usize::MAX))
}

pub fn untimed(record: &Record) -> String {
    naming(record, NAMED_CHANGES)
}

fn naming(record: &Record, most_changes: usize) -> String {
    match record {
        Record::Request(request) => request_line(record, request, most_changes),
        Record::Internal(_) => {
            format!("internal     the API server itself {}", effects(record))
        }
        Record::Gap(gap) => gap_line(gap),
        Record::Coverage(stretch) => coverage_line(stretch),
    }
}

fn gap_line(gap: &Gap) -> String {
    let lost = gap.lost.map(|lost| format!(" ({lost} lost)")).unwrap_or_default();
    format!("GAP on {} until {}: {}{lost}", gap.node, zone::stamp(gap.to, 3), gap.reason)
}

fn coverage_line(stretch: &Stretch) -> String {
    let server = stretch.origin.server.as_ref().map(|server| format!(" ({server})")).unwrap_or_default();
    let end = stretch.end.map_or("goes on", Into::into);
    format!("COVERED on {}{server} until {}: {end}", stretch.origin.node, zone::stamp(stretch.to, 3))
}

fn request_line(record: &Record, request: &Request, most_changes: usize) -> String {
    let status = request.status.map_or_else(|| "---".into(), |status| status.to_string());
    let target = match &request.object {
        Some(object) if object.subresource.is_empty() => words::object(&object.key()),
        Some(object) => format!("{} {}", words::object(&object.key()), object.subresource),
        None if request.folded.is_some() => "any path".into(),
        None => request.path.clone(),
    };
    let mut text = format!("{:<6} {status}  {target}  by {}", request.verb, words::who(request));
    if let Some(address) = request.client.address {
        text += &format!("  from {address}");
    }
    let client = words::client(&request.client);
    if !client.is_empty() {
        text += &format!("  with {client}");
    }
    if let Some(result) = result(record, request) {
        text += &format!("  -> {result}");
    }
    let only_update = request
        .stored()
        .last()
        .filter(|last| record.effects().len() == 1 && !record.verdict_of(last).action.is_deletion());
    if let Some(changes) =
        only_update.map(|effect| fields::in_a_line(effect, most_changes)).filter(|changes| !changes.is_empty())
    {
        text += &format!(": {changes}");
    }
    words::admission(request).for_each(|note| text += &format!("  ({note})"));
    text.extend(request.replaces.map(|_| "  [replaces an earlier record]"));
    match request.folded {
        Some(folded) => text += &format!("  [x{} until {}, folded]", folded.count, zone::stamp(folded.until, 3)),
        None if !request.truncated.is_empty() => text += &format!("  [truncated: {}]", request.truncated.join(", ")),
        None => {}
    }
    text
}

/// What came of a request, where the status does not say it.
pub(super) fn result(record: &Record, request: &Request) -> Option<String> {
    let is_on_own_object = |effect: &Effect| request.object.as_ref().is_some_and(|object| object.names(&effect.object));
    match (request.stored(), request.possible_effects.as_slice()) {
        _ if let Some(effect) = request.admitted() => {
            Some(format!("admitted, not confirmed{}", fields::after_colon(effect, NAMED_CHANGES)))
        }
        _ if request.accepted().is_some() => None,
        _ if request.review == Some(Review::NotSeen) => Some("admitted, and not seen to be stored".into()),
        _ if request.review == Some(Review::NoOp) => Some("no change".into()),
        ([], []) if record.verdict().action == Action::DryRun => Some("nothing stored (dry run)".into()),
        ([], []) => (request.effects.is_some() && request.verb.is_write()).then(|| "nothing stored".into()),
        ([.., last], []) if request.stored().iter().all(is_on_own_object) => Some(deed(record, last).into()),
        _ => Some(effects(record)),
    }
}

fn deed(record: &Record, effect: &Effect) -> &'static str {
    let is_held = effect.op == Op::Updated && record.verdict_of(effect).action.is_deletion();
    if is_held { Action::DeletionAsked.word() } else { effect.op.into() }
}

fn effects(record: &Record) -> String {
    let stored = record.effects().iter().map(|effect| ("", effect));
    let all = stored.chain(record.possible_effects().iter().map(|effect| ("perhaps ", effect)));
    let mut parts: Vec<_> = all
        .take(NAMED_EFFECTS)
        .map(|(doubt, effect)| format!("{doubt}{} {}", deed(record, effect), words::object(&effect.object)))
        .collect();
    let more = record.all_effects().count() - parts.len();
    parts.dedup();
    parts.extend((more > 0).then(|| format!("and {more} more")));
    parts.join(", ")
}
