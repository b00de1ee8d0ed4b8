//! One record as one line of text.

use super::words;
use crate::{
    k8s,
    record::{Effect, Gap, Record, Request},
};

/// More effects than this are counted, not named.
const NAMED_EFFECTS: usize = 3;

pub fn line(record: &Record) -> String {
    format!("{:.3}  {}", record.time().timestamp(), untimed(record))
}

pub fn untimed(record: &Record) -> String {
    match record {
        Record::Request(request) => request_line(request),
        Record::Internal(internal) => {
            format!("internal     the API server itself {}", outcome(&internal.effects, &internal.possible_effects))
        }
        Record::Gap(gap) => gap_line(gap),
    }
}

fn gap_line(gap: &Gap) -> String {
    let lost = gap.lost.map(|lost| format!(" ({lost} lost)")).unwrap_or_default();
    format!("GAP on {} until {:.3}: {}{lost}", gap.node, gap.to.timestamp(), gap.reason)
}

fn request_line(request: &Request) -> String {
    let status = request.status.map_or_else(|| "---".into(), |status| status.to_string());
    let target = match &request.object {
        Some(object) if object.subresource.is_empty() => words::object(&object.key()),
        Some(object) => format!("{} {}", words::object(&object.key()), object.subresource),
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
    match (request.stored(), request.possible_effects.as_slice()) {
        ([], []) if request.effects.is_some() && k8s::is_write(&request.verb) => text += "  -> nothing stored",
        ([], []) => {}
        ([only], []) if request.object.as_ref().is_some_and(|object| object.key() == only.object) => {
            text += &format!("  -> {}", only.op.as_str())
        }
        (stored, possible) => text += &format!("  -> {}", outcome(stored, possible)),
    }
    if !request.truncated.is_empty() {
        text += &format!("  [truncated: {}]", request.truncated.join(", "));
    }
    text
}

fn outcome(stored: &[Effect], possible: &[Effect]) -> String {
    let all = stored.iter().map(|effect| ("", effect)).chain(possible.iter().map(|effect| ("perhaps ", effect)));
    let mut parts: Vec<_> = all
        .take(NAMED_EFFECTS)
        .map(|(doubt, effect)| format!("{doubt}{} {}", effect.op.as_str(), words::object(&effect.object)))
        .collect();
    if let more @ 1.. = stored.len() + possible.len() - parts.len() {
        parts.push(format!("and {more} more"));
    }
    parts.join(", ")
}
