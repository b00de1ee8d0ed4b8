//! Which reviews can have made a stored change. docs/webhook.md has the table.

use std::time::Duration;

use super::pending::Pending;
use crate::{
    capture::webhook::{
        attempt::{Attempt, Deed},
        version::{State, Version},
    },
    record::Op,
};

/// The server gives up on a write after 34 seconds.
pub const LONGEST_WRITE: Duration = Duration::from_secs(35);

/// One step of an object from a version to the next.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub op: Op,
    /// `None` if the version before was never seen.
    pub before: Option<State>,
    /// After a removal, it is the last version.
    pub after: &'a Version,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Evidence {
    /// The change is of the kind that the review asked for. Anyone else's such request would have made it too.
    Kind,
    /// The new version has the very contents, or the uid, that the review had.
    Contents,
}

impl Step<'_> {
    fn is_based_on(&self, old: &Version) -> bool {
        old.uid == self.after.uid && self.before.is_none_or(|before| before.number == old.state.number)
    }

    fn is_marking(&self) -> bool {
        self.after.state.is_terminating && self.before.is_none_or(|before| before.deletion != self.after.state.deletion)
    }

    /// An eviction sets a condition, and then deletes the pod with no further review.
    fn fits_eviction(&self, grace_seconds: Option<i64>) -> bool {
        let Some(before) = self.before.filter(|_| self.after.state.is_evicted) else { return false };
        match self.op {
            Op::Created => false,
            Op::Updated if !before.is_evicted => before.deletion == self.after.state.deletion,
            Op::Updated => self.is_marking() && (!before.is_terminating || grace_seconds == self.after.grace_seconds),
            Op::Deleted => self.after.is_due_for_removal(),
        }
    }

    fn evidence_for_update(&self, old: &Version, new: &Version) -> Option<Evidence> {
        match self.op {
            Op::Deleted => (old.uid == self.after.uid && new.is_due_for_removal()).then_some(Evidence::Kind),
            Op::Updated if self.is_based_on(old) && new.has_contents_of(self.after) => Some(Evidence::Contents),
            // The metadata has the write's own manager, time and generation, whichever version of the API shows it.
            Op::Updated if self.is_based_on(old) && new.has_metadata_of(self.after) => {
                (!new.is_comparable_with(self.after) || !new.has_metadata_of(old)).then_some(Evidence::Kind)
            }
            Op::Updated | Op::Created => None,
        }
    }

    pub fn evidence_for(&self, attempt: &Attempt) -> Option<Evidence> {
        let old = attempt.old.as_ref();
        let is_on_version = old.is_some_and(|old| self.is_based_on(old));
        let fits = match (&attempt.deed, self.op) {
            (Deed::Create(new), Op::Created) => return (new.uid == self.after.uid).then_some(Evidence::Contents),
            (Deed::Update(new), _) => return self.evidence_for_update(old?, new),
            (Deed::Scale { from, to }, Op::Updated) => {
                // A scaling to the same number may still store its field manager.
                let is_as_asked = from != to || self.before?.generation == self.after.state.generation;
                is_on_version && is_as_asked && !self.is_marking() && self.after.replicas == Some(*to)
            }
            (Deed::Delete, Op::Updated) => is_on_version && self.is_marking(),
            (Deed::Delete, Op::Deleted) => is_on_version && !old?.has_finalizers,
            (Deed::Evict { grace_seconds }, _) => self.fits_eviction(*grace_seconds),
            (Deed::Bind { node }, Op::Updated) => *node == self.after.node && !self.before?.is_bound,
            _ => false,
        };
        fits.then_some(Evidence::Kind)
    }

    /// Takes those with the best evidence out of `pending`, oldest first. `None` if none fits.
    pub fn take_rivals(&self, pending: &mut Vec<Pending>) -> Option<(Evidence, Vec<Pending>)> {
        let evidence = |one: &Pending| self.evidence_for(&one.attempt).filter(|_| !one.is_outrun);
        let best = pending.iter().filter_map(evidence).max()?;
        let latest = pending.iter().filter(|one| evidence(one) == Some(best)).map(Pending::time).max()?;
        // A request that was over before the latest began had left the object as it was.
        let is_rival = |one: &mut Pending| evidence(one) == Some(best) && latest.since(one.time()) <= LONGEST_WRITE;
        Some((best, pending.extract_if(.., is_rival).collect()))
    }
}
