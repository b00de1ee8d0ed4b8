//! One record as one line of text.

use super::words;
use crate::record::{Action, Effect, Gap, Op, Record, Request, Stretch};

/// More effects than this are counted, not named.
const NAMED_EFFECTS: usize = 3;

pub fn line(record: &Record) -> String {
    format!("{:.3}  {}", record.time().timestamp(), untimed(record))
}

pub fn untimed(record: &Record) -> String {
    match record {
        Record::Request(request) => request_line(record, request),
        Record::Internal(_) => {
            format!("internal     the API server itself {}", effects(record))
        }
        Record::Gap(gap) => gap_line(gap),
        Record::Coverage(stretch) => coverage_line(stretch),
    }
}

fn gap_line(gap: &Gap) -> String {
    let lost = gap.lost.map(|lost| format!(" ({lost} lost)")).unwrap_or_default();
    format!("GAP on {} until {:.3}: {}{lost}", gap.node, gap.to.timestamp(), gap.reason)
}

fn coverage_line(stretch: &Stretch) -> String {
    let server = stretch.origin.server.as_ref().map(|server| format!(" ({server})")).unwrap_or_default();
    let end = stretch.end.map_or("goes on", Into::into);
    format!("COVERED on {}{server} until {:.3}: {end}", stretch.origin.node, stretch.to.timestamp())
}

fn request_line(record: &Record, request: &Request) -> String {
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
    match request.folded {
        Some(folded) => text += &format!("  [x{} until {:.3}, folded]", folded.count, folded.until.timestamp()),
        None if !request.truncated.is_empty() => text += &format!("  [truncated: {}]", request.truncated.join(", ")),
        None => {}
    }
    text
}

/// What came of a request, where the status does not say it.
fn result(record: &Record, request: &Request) -> Option<String> {
    let is_on_own_object = |effect: &Effect| request.object.as_ref().is_some_and(|object| object.names(&effect.object));
    match (request.stored(), request.possible_effects.as_slice()) {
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
