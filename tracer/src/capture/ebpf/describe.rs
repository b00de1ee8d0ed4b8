//! Gives each write what the copies of its object say.

use ahash::HashMap;
use whodid_ebpf::event::flag;

use super::{copies::Copies, event::ProbeEvent};
use crate::{
    diff::{Differ, Versions},
    record::{Effect, Op},
};

pub struct Describer {
    /// `None` if objects are not copied.
    differ: Option<Differ>,
    /// The caller adds to them, up to each transaction's start.
    pub copies: Copies,
    /// How many writes could not be described, by cause, for the caller to take.
    pub unread: HashMap<&'static str, u64>,
}

impl Describer {
    pub fn new(differ: Option<Differ>) -> Self {
        Self { differ, copies: Copies::default(), unread: HashMap::default() }
    }

    /// Takes the copies of the transaction that `start` begins. `effect` is `None` if that writes no object.
    pub fn describe(&mut self, effect: Option<&mut Effect>, start: &ProbeEvent) {
        let Some(differ) = &self.differ else { return };
        let old = self.copies.take_previous(start.header.goroutine, start.header.revision);
        // Without the flag, a copy is of an earlier transaction whose event was lost.
        let new = self.copies.take_next(start.header.goroutine).filter(|_| start.has_flag(flag::COPIED));
        let Some(effect) = effect else { return };
        let cause = match differ.describe(effect, Versions { old: old.as_deref(), new: new.as_deref() }) {
            Err(unknown) => unknown.into(),
            Ok(()) if effect.uid.is_empty() || (effect.op == Op::Updated && effect.changes.is_none()) => "not-copied",
            Ok(()) => return,
        };
        *self.unread.entry(cause).or_default() += 1;
    }

    /// What `truncated` must name for an effect that has been described.
    pub fn lacks(&self, effect: &Effect) -> impl Iterator<Item = &'static str> + use<> {
        let lacks = [effect.lacks_changes().then_some("changes"), effect.uid.is_empty().then_some("owners")];
        self.differ.as_ref().map(|_| lacks).into_iter().flatten().flatten()
    }
}
