//! What can be told of a line from the server's own spelling of it, with no parsing. The server writes an Event's
//! members in one order, and a quote inside a string is escaped, so these patterns match only its structure.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use super::entry::Entry;
use crate::record::Time;

const START: &str = r#"{"kind":"Event","apiVersion":"audit.k8s.io/"#;

static PATTERNS: LazyLock<[Finder; 5]> = LazyLock::new(|| {
    [START, r#","verb":""#, r#","responseStatus":"#, r#","requestReceivedTimestamp":""#, r#""subresource""#]
        .map(Finder::new)
});

/// The time of the event, if the line is surely one allowed read with no body. Most of a log's lines are.
pub fn allowed_read(line: &str) -> Option<Time> {
    let [start, verb, status, received, subresource] = &*PATTERNS;
    let split = |pattern: &Finder, text| {
        let at = pattern.find(str::as_bytes(text))?;
        Some((&text[..at], &text[at + pattern.needle().len()..]))
    };
    let members = line.strip_prefix(START)?.trim_ascii_end().strip_suffix('}')?;
    let (before_verb, rest) = split(verb, members)?;
    let rest = ["get\"", "list\"", "watch\""].iter().find_map(|verb| rest.strip_prefix(verb))?;
    let (about, rest) = split(received, rest)?;
    let is_allowed = match split(status, about) {
        Some((_, answer)) => answer == r#"{"metadata":{},"code":200}"#,
        None => before_verb.contains(r#""stage":"RequestReceived""#),
    };
    let is_plain = subresource.find(about.as_bytes()).is_none() && start.find(members.as_bytes()).is_none();
    let (time, _) = rest.split_once('"').filter(|_| is_allowed && is_plain)?;
    time.parse::<jiff::Timestamp>().ok().map(Time::from)
}

/// Where a whole event begins that ends the line of a cut one, as when a server dies in a write and then goes on.
pub fn glued_event(line: &str) -> Option<usize> {
    let start = memmem::rfind(line.as_bytes(), START.as_bytes()).filter(|start| *start > 0)?;
    let (_, length) = Entry::first_in(&line[start..]).ok()?;
    let follows_an_event = line.starts_with(&START[..START.len().min(start)]);
    (follows_an_event && line[start + length..].trim_ascii().is_empty()).then_some(start)
}
