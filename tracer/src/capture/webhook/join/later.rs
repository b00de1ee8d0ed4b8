//! Confirms reviews where no watch does: by the old object in a later review, or by a list.

use super::{
    Join, SETTLE, Sighted, Subject,
    evidence::{Evidence, Step},
    pending::Pending,
    type_name,
    types::{Sight, TypeState},
};
use crate::{
    capture::webhook::{attempt::Deed, stored::Listed, version::Version},
    record::{Effect, ObjectKey, Op, Review, Time},
};

impl Subject {
    /// The versions that its reviews are based on, oldest first, each with the time of its review.
    fn sightings(&self) -> Vec<(Version, Time)> {
        let sighting = |one: &Pending| Some((one.attempt.sighting()?.clone(), one.time()));
        let mut sightings: Vec<_> = self.pending.iter().filter_map(sighting).collect();
        sightings.sort_by_key(|(version, _)| version.state.number);
        sightings
    }

    /// The newest version before `number` that a review is based on, among those with a uid that `is_wanted`.
    fn newest_base(&self, number: u64, is_wanted: impl Fn(&str) -> bool) -> Option<Version> {
        let bases = self.pending.iter().filter(|one| !one.is_outrun).filter_map(|one| one.attempt.old.as_ref());
        let earlier = bases.filter(|old| old.state.number < number && is_wanted(&old.uid));
        earlier.max_by_key(|old| old.state.number).cloned()
    }
}

impl Join {
    /// Whether `new` would create an object that was seen to be there, and that nobody has asked to delete since.
    pub(super) fn is_name_taken(&self, subject: &Subject, new: &Pending) -> bool {
        let may_remove = |one: &Pending| match &one.attempt.deed {
            Deed::Delete | Deed::Evict { .. } => !one.is_doubted,
            Deed::Update(version) => version.is_due_for_removal(),
            _ => false,
        };
        matches!(new.attempt.deed, Deed::Create(_))
            && subject.sighted.is_some_and(|sighted| sighted.time > self.last_miss)
            && !subject.pending.iter().any(may_remove)
    }

    /// Takes the word of a review or a list that `version` was stored at `time`.
    pub(super) fn sight_version(&mut self, subject: &mut Subject, version: &Version, time: Time) {
        let number = version.state.number;
        // The server may base a first try on a stale copy.
        if subject.sighted.is_some_and(|sighted| number < sighted.number) {
            return;
        }
        subject.sighted = Some(Sighted { number, time });
        if let Some(last) = subject.newest_base(number, |uid| uid != version.uid) {
            self.confirm_later(subject, &Step { op: Op::Deleted, before: Some(last.state), after: &last });
        }
        self.confirm_later(subject, &Step { op: Op::Created, before: None, after: version });
        if let Some(base) = subject.newest_base(number, |uid| uid == version.uid) {
            self.confirm_later(subject, &Step { op: Op::Updated, before: Some(base.state), after: version });
        }
        for pending in subject.pending.iter_mut().filter(|one| one.time() < time) {
            let is_create = matches!(pending.attempt.deed, Deed::Create(_));
            let is_unmoved = pending.old_number() == Some(number) && time.since(pending.time()) >= SETTLE;
            if is_create || is_unmoved {
                pending.is_doubted = true;
                self.revise(pending);
            }
        }
    }

    fn confirm_later(&mut self, subject: &mut Subject, step: &Step) {
        let Some((evidence, rivals)) = step.take_rivals(&mut subject.pending) else { return };
        if evidence == Evidence::Kind && rivals.iter().any(|one| self.may_have_unseen_rival(one)) {
            subject.pending.extend(rivals);
            return subject.pending.sort_by_key(Pending::time);
        }
        let Some(mut winner) = self.choose(subject, step, rivals) else { return };
        // A created object may have been changed again before it was seen, and a removal has a version that nobody shows.
        let is_this_version = match &winner.attempt.deed {
            Deed::Create(new) => new.has_contents_of(step.after),
            _ => step.op == Op::Updated,
        };
        let mut effect = Effect { op: step.op, ..winner.attempt.effect.clone() };
        if is_this_version {
            effect.resource_version = step.after.state.number.to_string();
        }
        if step.op == Op::Deleted {
            (effect.changes, effect.changes_cut) = (None, false);
        }
        winner.stored.push(effect);
        self.publish(&mut winner, Review::ConfirmedLater);
        self.outrun(subject, step);
    }

    /// Goes through the versions up to `number` that the reviews of one type have shown. With `listed`, a list at
    /// that number has the last word.
    fn catch_up(&mut self, ty: &str, number: u64, mut listed: Option<&mut TypeState>, now: Time) {
        let keys: Vec<ObjectKey> = self.subjects.keys().filter(|key| type_name(key) == ty).cloned().collect();
        for key in keys {
            let Some(mut subject) = self.subjects.remove(&key) else { continue };
            for (version, time) in subject.sightings().iter().filter(|(version, _)| version.state.number <= number) {
                self.sight_version(&mut subject, version, *time);
            }
            if let Some(state) = listed.as_deref_mut() {
                if let Some(version) = state.listed.remove(&key) {
                    self.sight_version(&mut subject, &version, now);
                } else if let Some(last) = subject.newest_base(number.saturating_add(1), |uid| !state.has(uid)) {
                    self.confirm_later(&mut subject, &Step { op: Op::Deleted, before: Some(last.state), after: &last });
                }
            }
            self.put_back(key, subject);
        }
    }

    /// The type is about to be listed.
    pub fn begin_list(&mut self, ty: &str) {
        let mut state = TypeState::default();
        state.sight = Sight::Pending;
        self.types.insert(ty.into(), state);
    }

    pub fn add_listed(&mut self, Listed { key, version }: Listed) {
        let state = self.types.entry(type_name(&key)).or_default();
        state.set(&version);
        if self.subjects.contains_key(&key) {
            state.listed.insert(key, version);
        }
    }

    /// The list, which is of the version `number`, is over. A watch shows all that comes after it.
    pub fn end_list(&mut self, ty: &str, number: u64, now: Time) {
        let mut state = self.types.remove(ty).unwrap_or_default();
        self.catch_up(ty, number, Some(&mut state), now);
        state.listed.clear();
        state.sight = Sight::Watched { since: now };
        self.types.insert(ty.into(), state);
    }

    /// The watch has broken off, and may go on from where it was.
    pub fn interrupt(&mut self, ty: &str) {
        self.types.entry(ty.into()).or_default().sight = Sight::Pending;
    }

    pub fn resume(&mut self, ty: &str, now: Time) {
        self.types.entry(ty.into()).or_default().sight = Sight::Watched { since: now };
    }

    /// Nothing will show this type's changes for now.
    pub fn stop_watching(&mut self, ty: &str, now: Time) {
        if self.types.remove(ty).is_some() {
            self.catch_up(ty, u64::MAX, None, now);
        }
    }
}
