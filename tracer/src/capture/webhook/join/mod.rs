//! Joins reviews to what was stored, and makes the records. It does no I/O, and is told the time.
//!
//! It relies on one order: a review reaches it before any change that the review's request stored.

mod confirm;
mod evidence;
mod later;
mod own_writes;
mod pending;
mod types;

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use self::{
    own_writes::GoingParents,
    pending::Pending,
    types::{Sight, TypeState},
};
use super::{
    attempt::{Attempt, Deed},
    describe::Describer,
    rules::{Rules, TIMEOUT_SECONDS},
};
use crate::{
    k8s,
    record::{ObjectKey, Op, Request, Review, Time},
};

/// A review gets a record after this long, whatever is known of it by then. A question waits longer than that.
pub const SETTLE: Duration = Duration::from_secs(2);
/// At the end, a watch is given this long to show what the last reviews stored.
pub const LAST_CHANGES: Duration = Duration::from_millis(300);
/// A call that the server gives up on has held its write up for this long.
const MISSED_CALL: Duration = Duration::from_secs(TIMEOUT_SECONDS);
/// For a watched type, a change may still be joined to its review after this long.
const KEPT: Duration = Duration::from_secs(300);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Past these, the oldest reviews are given up. They have their records, which then stay as they are.
const MOST_WEIGHT: usize = 32 << 20;
const MOST_FOR_ONE_OBJECT: usize = 1024;

/// The reviews that are aimed at one name.
#[derive(Default)]
struct Subject {
    /// Oldest first.
    pending: Vec<Pending>,
    /// The newest version that a review has shown, if the type is not watched.
    sighted: Option<Sighted>,
}

#[derive(Clone, Copy)]
struct Sighted {
    number: u64,
    time: Time,
}

/// What the join has made since it was last asked.
#[derive(Default)]
pub struct Output {
    pub records: Vec<Request>,
    /// A stored change should have had a review, and had none.
    pub has_missed_call: bool,
    /// Something happened that a canary should follow at once.
    pub wants_canary: bool,
}

pub struct Join {
    rules: Rules,
    describer: Describer,
    types: HashMap<String, TypeState>,
    subjects: HashMap<ObjectKey, Subject>,
    /// When each review came, oldest first, with its object. A review may have had its record long before its turn.
    arrivals: VecDeque<(Time, ObjectKey)>,
    /// These fit a change by its kind, and keep their callers only if the next canary comes back.
    awaiting_canary: Vec<Pending>,
    going_parents: GoingParents,
    /// The last time at which a call may have been missed.
    last_miss: Time,
    /// The registration lets some requests past with no review.
    is_narrowed: bool,
    last_sweep: Time,
    /// Until the server is known to call, a change with no review is not the webhook's to record.
    is_called: bool,
    output: Output,
}

fn type_name(key: &ObjectKey) -> String {
    k8s::qualified(&key.group, &key.resource)
}

impl Join {
    pub fn new(rules: Rules, describer: Describer) -> Self {
        Self {
            rules,
            describer,
            types: HashMap::new(),
            subjects: HashMap::new(),
            arrivals: VecDeque::new(),
            awaiting_canary: vec![],
            going_parents: GoingParents::default(),
            last_miss: Time::MIN,
            is_narrowed: false,
            last_sweep: Time::MIN,
            is_called: false,
            output: Output::default(),
        }
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    fn sight(&self, key: &ObjectKey) -> Sight {
        self.types.get(&type_name(key)).map(|ty| ty.sight).unwrap_or_default()
    }

    pub fn review(&mut self, attempt: Attempt) {
        let key = attempt.key.clone();
        let is_status = attempt.request.subresource() == "status";
        if !self.rules.covers(&key) || (is_status && self.rules.leaves_out_status_of(&key)) {
            return;
        }
        self.going_parents.note_review(&attempt);
        let time = attempt.request.time;
        let is_unwatched = self.sight(&key) == Sight::Unwatched;
        let mut subject = self.subjects.remove(&key).unwrap_or_default();
        if let Some(version) = attempt.sighting().filter(|_| is_unwatched) {
            self.sight_version(&mut subject, version, time);
        }
        if let Deed::Nothing = attempt.deed {
            self.output.records.push(Request { effects: Some(vec![]), ..attempt.request });
        } else {
            let mut new = Pending::new(attempt, time.plus(SETTLE));
            new.is_doubted = is_unwatched && self.is_name_taken(&subject, &new);
            new.is_outrun = self.is_stale(&new.attempt);
            subject.pending.iter_mut().filter(|one| one.due.is_some()).for_each(|one| one.note_successor(&new));
            subject.pending.push(new);
            self.arrivals.push_back((time, key.clone()));
        }
        if subject.pending.len() > MOST_FOR_ONE_OBJECT {
            self.give_up(subject.pending.remove(0), time);
        }
        self.put_back(key, subject);
    }

    /// Whether it is based on a version that was gone when it came. A call that the server gave up on only looks so.
    fn is_stale(&self, attempt: &Attempt) -> bool {
        let ty = self.types.get(&type_name(&attempt.key));
        !attempt.removes_any_version()
            && self.last_miss.plus(SETTLE) < attempt.request.time
            && ty.zip(attempt.old.as_ref()).is_some_and(|(ty, old)| ty.has_newer(old))
    }

    fn put_back(&mut self, key: ObjectKey, subject: Subject) {
        if !subject.pending.is_empty() {
            self.subjects.insert(key, subject);
        }
    }

    /// Hands over the record of a review.
    fn publish(&mut self, pending: &mut Pending, review: Review) {
        let is_watched = matches!(self.sight(&pending.attempt.key), Sight::Watched { .. });
        let mut record = pending.publish(review, is_watched);
        self.mark_unread(&mut record);
        self.output.records.push(record);
    }

    fn mark_unread(&self, record: &mut Request) {
        let mut effects = record.stored().iter().chain(&record.possible_effects);
        if self.describer.is_on() && effects.any(|effect| effect.op == Op::Updated && effect.changes.is_none()) {
            record.mark_truncated("changes");
        }
    }

    /// What can be said of a review to which no change has been joined.
    fn outcome(&self, pending: &Pending) -> Review {
        // A call that the server gave up on may arrive after its change.
        let may_be_late = self.last_miss.plus(SETTLE) >= pending.time();
        match self.sight(&pending.attempt.key) {
            _ if pending.attempt.is_no_op => Review::NoOp,
            _ if pending.is_outrun => Review::Outrun,
            _ if pending.is_doubted => Review::NotSeen,
            Sight::Watched { since } if since <= pending.time() && !may_be_late => Review::NotSeen,
            _ => Review::Admitted,
        }
    }

    /// Gives a review its record, with what is known now.
    fn settle(&mut self, pending: &mut Pending) {
        if let Some(json) = pending.attempt.old_json.take() {
            pending.weight -= json.len();
        }
        if !pending.stored.is_empty() {
            self.publish_confirmed(pending);
        } else if pending.is_retried {
            pending.due = None;
        } else {
            self.publish(pending, self.outcome(pending));
        }
    }

    /// Corrects the record of a review that read as admitted, now that more is known.
    fn revise(&mut self, pending: &mut Pending) {
        let outcome = self.outcome(pending);
        if pending.published.is_some_and(|earlier| earlier.review == Review::Admitted) && outcome != Review::Admitted {
            self.publish(pending, outcome);
        }
    }

    fn give_up(&mut self, mut pending: Pending, now: Time) {
        if pending.due.is_some() {
            self.settle(&mut pending);
        }
        // It may still be stored, and another's request must not be taken for it.
        if !pending.is_outrun && now.since(pending.time()) <= evidence::LONGEST_WRITE {
            self.note_miss(now);
        }
    }

    /// Settles the reviews that are due at `now`. All that came before `now` has been handed in.
    pub fn advance(&mut self, now: Time) {
        // The clock may have been set back.
        let is_due = |due: Time| due <= now || due > now.plus(2 * SETTLE);
        while let Some((_, key)) = self.arrivals.pop_front_if(|(time, _)| is_due(time.plus(SETTLE))) {
            let Some(mut subject) = self.subjects.remove(&key) else { continue };
            for pending in subject.pending.iter_mut().filter(|one| one.due.is_some_and(is_due)) {
                self.settle(pending);
            }
            subject.pending.retain(|one| one.due.is_some() || !one.is_outrun);
            self.put_back(key, subject);
        }
        if now.since(self.last_sweep).max(self.last_sweep.since(now)) >= SWEEP_EVERY {
            self.last_sweep = now;
            self.going_parents.forget_before(now);
            self.sweep(now);
        }
    }

    /// Lets go of the reviews that nothing can confirm any more, and of the oldest if they take too much memory.
    fn sweep(&mut self, now: Time) {
        let all = || self.subjects.values().flat_map(|subject| &subject.pending);
        let mut excess = all().map(|one| one.weight).sum::<usize>().saturating_sub(MOST_WEIGHT);
        let mut ages: Vec<_> = all().filter(|_| excess > 0).map(|one| (one.time(), one.weight)).collect();
        ages.sort_unstable();
        let mut too_old = Time::MIN;
        for (time, weight) in ages {
            if excess > 0 {
                too_old = time;
                excess = excess.saturating_sub(weight);
            }
        }
        let mut gone = vec![];
        let types = &self.types;
        self.subjects.retain(|key, subject| {
            let is_watched = || types.get(&type_name(key)).is_some_and(|ty| matches!(ty.sight, Sight::Watched { .. }));
            let is_gone = |one: &mut Pending| one.time() <= too_old || (now.since(one.time()) > KEPT && is_watched());
            gone.extend(subject.pending.extract_if(.., is_gone));
            !subject.pending.is_empty()
        });
        gone.into_iter().for_each(|pending| self.give_up(pending, now));
    }

    /// The arrival of the oldest review that has no record yet.
    pub fn oldest_unrecorded(&mut self) -> Option<Time> {
        let is_open = |(time, key): &(Time, ObjectKey)| {
            let mut pending = self.subjects.get(key).into_iter().flat_map(|subject| &subject.pending);
            pending.any(|one| one.due == Some(time.plus(SETTLE)))
        };
        while self.arrivals.pop_front_if(|arrival| !is_open(arrival)).is_some() {}
        let oldest = self.arrivals.front().map(|(time, _)| *time);
        self.awaiting_canary.iter().filter_map(|one| one.late).chain(oldest).min()
    }

    /// A canary that was sent at `sent` has come back.
    pub fn note_canary(&mut self, sent: Time) {
        let proven: Vec<_> = self.awaiting_canary.extract_if(.., |one| one.late <= Some(sent)).collect();
        for mut pending in proven {
            self.publish(&mut pending, Review::Confirmed);
        }
        self.output.wants_canary |= !self.awaiting_canary.is_empty();
    }

    pub fn is_called(&self) -> bool {
        self.is_called
    }

    /// A change with no review is recorded only while the server is meant to call.
    pub fn set_called(&mut self, is_called: bool) {
        self.is_called = is_called;
    }

    pub fn set_narrowed(&mut self, is_narrowed: bool, now: Time) {
        if std::mem::replace(&mut self.is_narrowed, is_narrowed) != is_narrowed {
            self.note_miss(now);
        }
    }

    /// A call may have been missed just before `time`.
    pub fn note_miss(&mut self, time: Time) {
        self.last_miss = time;
        for mut pending in std::mem::take(&mut self.awaiting_canary) {
            pending.lose_caller();
            self.publish(&mut pending, Review::Confirmed);
        }
    }

    /// Gives every review its record. Nothing more will be shown.
    pub fn finish(&mut self, now: Time) {
        let all = std::mem::take(&mut self.subjects).into_values().flat_map(|subject| subject.pending);
        let mut open: Vec<_> = all.filter(|one| one.due.is_some()).collect();
        open.sort_by_key(Pending::time);
        for mut pending in open {
            if now.since(pending.time()) < LAST_CHANGES {
                self.types.clear();
            }
            self.settle(&mut pending);
        }
        self.note_miss(now);
    }
}

#[cfg(test)]
mod tests;
