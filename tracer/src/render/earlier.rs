//! Who a sentence names for the end of an earlier object of the same name, and for what.

use super::words;
use crate::{
    query::{event::Event, history::Doubt, life::Deletion},
    record::{Action, Outcome},
};

pub struct End<'a> {
    pub event: &'a Event,
    /// What its caller did, such as `deleted`.
    pub deed: &'static str,
}

/// `None` if nothing of the deletion was seen.
pub fn end(deletion: &Deletion, doubt: Option<Doubt>) -> Option<End<'_>> {
    let first = deletion.first()?;
    let may_follow_another = !first.chose_deletion() || doubt == Some(Doubt::MissedRequest);
    let is_unproven = first.admitted().is_some() || (first.outcome != Outcome::Stored && deletion.removed.is_none());
    Some(match &deletion.removed {
        Some(removed) if may_follow_another => End { event: removed, deed: "removed" },
        _ if may_follow_another || is_unproven => End { event: first, deed: words::asked(first) },
        _ if first.action == Action::Evicted => End { event: first, deed: "evicted" },
        _ => End { event: first, deed: "deleted" },
    })
}
