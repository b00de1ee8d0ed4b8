//! Gives each write what the copies of its object say.

use ahash::HashMap;
use whodid_ebpf::event::flag;

use super::{copies::Copies, event::ProbeEvent};
use crate::{
    diff::{Differ, Versions},
    record::{Effect, Op},
};

/// The two versions of the object that a transaction writes.
pub struct Copied {
    old: Option<Vec<u8>>,
    new: Option<Vec<u8>>,
}

impl Copied {
    pub fn size(&self) -> usize {
        self.old.iter().chain(&self.new).map(Vec::len).sum()
    }
}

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

    /// Takes the copies of the transaction that `start` begins.
    pub fn take_copies(&mut self, start: &ProbeEvent) -> Copied {
        let old = self.copies.take_previous(start.header.goroutine, start.header.revision);
        // Without the flag, a copy is of an earlier transaction whose event was lost.
        let new = self.copies.take_next(start.header.goroutine).filter(|_| start.has_flag(flag::COPIED));
        Copied { old, new }
    }

    pub fn describe(&mut self, effect: &mut Effect, Copied { old, new }: Copied) {
        let Some(differ) = &self.differ else { return };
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
