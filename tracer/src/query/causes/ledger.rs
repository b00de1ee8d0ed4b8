//! Which of several reasons a controller's next creation or deletion answers. Each reason is a
//! debt, and each such write of the controller pays one.

use std::time::Duration;

use super::Basis;
use crate::{query::event::Event, record::Time};

/// A controller answers at once if it answers at all, so a reason that it has left for this long does not rival a new one.
const AT_ONCE: Duration = Duration::from_secs(5);

pub struct Debt<'e> {
    pub event: &'e Event,
    pub basis: Basis,
    /// `None` if nobody knows how many writes it asks for.
    left: Option<u64>,
    is_answered: bool,
    /// When it was last seen to be alive.
    active: Time,
}

pub struct Ledger<'e> {
    debts: Vec<Debt<'e>>,
    /// A debt lapses once the controller has been idle for this long.
    patience: Duration,
    /// The controller's work keeps its debts alive, as the steps of a rollout do.
    is_gradual: bool,
    /// Several callers' reasons are open together, and no record says which write answers which.
    is_mixed: bool,
}

impl<'e> Ledger<'e> {
    pub fn new(patience: Duration, is_gradual: bool) -> Self {
        Self { debts: vec![], patience, is_gradual, is_mixed: false }
    }

    fn lapse(&mut self, now: Time) {
        self.debts.retain(|debt| now.since(debt.active) <= self.patience && debt.left != Some(0));
        self.is_mixed &= self.debts.iter().any(Debt::is_due);
    }

    /// `count` is `None` for a change of the owner that asks for any number of writes.
    pub fn owe(&mut self, event: &'e Event, basis: Basis, count: Option<u64>) {
        self.lapse(event.time);
        for debt in &mut self.debts {
            debt.is_answered |= event.time.since(debt.event.time) > AT_ONCE;
        }
        if basis == Basis::Owner {
            self.debts.retain(|debt| debt.left.is_some() || (count.is_some() && !debt.is_answered));
        }
        // A controller takes an owner's changes in their order. A loss has no place in that.
        self.is_mixed |= self.debts.iter().any(|debt| {
            debt.is_due() && !debt.event.has_same_actor(event) && [basis, debt.basis].contains(&Basis::Sibling)
        });
        self.debts.push(Debt { event, basis, left: count, is_answered: false, active: event.time });
    }

    /// The owner now wants `count` writes fewer than it did.
    pub fn forgive(&mut self, mut count: u64) {
        for left in self.debts.iter_mut().rev().filter_map(|debt| debt.left.as_mut()) {
            let forgiven = count.min(*left);
            count -= forgiven;
            *left -= forgiven;
        }
    }

    pub fn close_uncounted(&mut self) {
        self.debts.retain(Debt::is_counted);
    }

    pub fn clear(&mut self) {
        self.debts.clear();
    }

    /// Whether anything is owed to another caller than that of `event`, at its time.
    pub fn is_owed(&mut self, event: &Event) -> bool {
        self.lapse(event.time);
        self.debts.iter().any(|debt| !debt.event.has_same_actor(event))
    }

    /// Something happened to an object whose loss may be owed for. A StatefulSet waits for its pod's removal.
    pub fn note_progress_of(&mut self, event: &Event) {
        for debt in self.debts.iter_mut().filter(|debt| debt.basis == Basis::Sibling && debt.event.uid() == event.uid())
        {
            debt.active = event.time;
        }
    }

    /// The controller wrote something other than what this ledger counts.
    pub fn note_work(&mut self, time: Time) {
        self.lapse(time);
        for debt in self.debts.iter_mut().filter(|debt| debt.basis == Basis::Owner) {
            debt.is_answered = true;
            if self.is_gradual {
                debt.active = time;
            }
        }
    }

    /// Takes the controller's next write, and gives the debt that it pays if that is beyond doubt.
    pub fn pay(&mut self, write: &Event) -> Option<&Debt<'e>> {
        self.lapse(write.time);
        let same_name =
            self.debts.iter().rposition(|debt| debt.basis == Basis::Sibling && debt.event.object == write.object);
        let index = same_name.or(self.debts.iter().position(Debt::is_due)).or(self.debts.len().checked_sub(1))?;
        let is_sure = same_name.is_some() || !self.is_mixed;
        self.note_work(write.time);
        let debt = self.debts.get_mut(index)?;
        debt.left = debt.left.map(|left| left - 1);
        is_sure.then_some(debt)
    }
}

impl Debt<'_> {
    /// Whether the controller is known to owe a write for it.
    fn is_due(&self) -> bool {
        self.left.is_some() || !self.is_answered
    }

    /// Whether the number of writes that it asks for is known.
    pub fn is_counted(&self) -> bool {
        self.left.is_some()
    }
}
