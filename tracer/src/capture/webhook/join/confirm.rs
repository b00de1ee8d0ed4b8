//! Gives a stored change to the review that made it, to several that may have, or to nobody.

use uuid::Uuid;

use super::{
    Join, MISSED_CALL, Subject,
    evidence::{Evidence, LONGEST_WRITE, Step},
    own_writes::needs_no_review,
    pending::Pending,
    type_name,
};
use crate::{
    capture::webhook::{
        attempt::{self, Attempt, Deed},
        stored::Stored,
    },
    record::{Effect, ObjectKey, ObjectRef, Op, Request, Review, Time, Verb, field_path},
};

/// Whether more steps of the same request are to come.
fn goes_on(deed: &Deed, step: &Step) -> bool {
    let after = step.after;
    step.op == Op::Updated
        && match deed {
            Deed::Delete => after.is_due_for_removal(),
            Deed::Evict { grace_seconds } => {
                !after.state.is_terminating
                    || after.is_due_for_removal()
                    || grace_seconds.is_some_and(|asked| Some(asked) < after.grace_seconds)
            }
            _ => false,
        }
}

impl Join {
    /// Takes a change that a watch showed at `now`.
    pub fn change(&mut self, stored: &Stored, now: Time) {
        let Stored { key, version, effect, .. } = stored;
        if !self.rules.covers(key) {
            return;
        }
        self.going_parents.note_change(key, effect.op, version.state.is_terminating, now);
        let objects = self.types.entry(type_name(key)).or_default();
        let before = if effect.op == Op::Deleted { objects.remove(version) } else { objects.set(version) };
        let step = Step { op: effect.op, before, after: version };
        let mut subject = self.subjects.remove(key).unwrap_or_default();
        match step.take_rivals(&mut subject.pending) {
            Some((evidence, rivals)) => self.confirm(&mut subject, &step, stored, evidence, rivals, now),
            None => self.unreviewed(&step, stored, now),
        }
        self.put_back(key.clone(), subject);
    }

    fn confirm(
        &mut self,
        subject: &mut Subject,
        step: &Step,
        stored: &Stored,
        evidence: Evidence,
        rivals: Vec<Pending>,
        now: Time,
    ) {
        let Some(mut winner) = self.choose(subject, step, rivals) else { return };
        let waited = now.since(winner.time());
        if evidence == Evidence::Kind && (waited > LONGEST_WRITE || self.may_have_unseen_rival(&winner)) {
            winner.lose_caller();
        } else if evidence == Evidence::Kind && waited >= MISSED_CALL {
            winner.late = Some(now);
        }
        let mut effect = self.watched_effect(step, stored);
        effect.time = (waited >= MISSED_CALL).then_some(now);
        self.add_changes(&mut effect, &winner, stored);
        winner.stored.push(effect);

        if goes_on(&winner.attempt.deed, step) {
            // A delete is reviewed again before it removes the object.
            winner.attempt.old = None;
            winner.due = Some(now.plus(super::SETTLE));
            self.arrivals.push_back((now, stored.key.clone()));
            subject.pending.push(winner);
        } else {
            self.publish_confirmed(&mut winner);
        }
        self.outrun(subject, step);
    }

    /// Whether a write that had no review may have done what `pending` asked for.
    pub(super) fn may_have_unseen_rival(&self, pending: &Pending) -> bool {
        let Attempt { key, deed, .. } = &pending.attempt;
        self.is_narrowed
            || self.last_miss.plus(MISSED_CALL) >= pending.time()
            || (matches!(deed, Deed::Delete) && self.going_parents.may_take(key))
    }

    /// The one that is to have the change. The others that fit it are retries, or else are all its candidates.
    pub(super) fn choose(&mut self, subject: &mut Subject, step: &Step, rivals: Vec<Pending>) -> Option<Pending> {
        // An eviction has no review for its later steps, so one that loses this step is still a rival for those.
        let is_going_on =
            |one: &&Pending| matches!(one.attempt.deed, Deed::Evict { .. }) && goes_on(&one.attempt.deed, step);
        let evictions: Vec<_> = rivals.iter().filter(is_going_on).map(Pending::for_later_steps).collect();
        let winner = self.choose_among(subject, step, rivals)?;
        subject.pending.extend(evictions.into_iter().filter(|one| !one.is_same_eviction(&winner)));
        subject.pending.sort_by_key(Pending::time);
        Some(winner)
    }

    fn choose_among(&mut self, subject: &mut Subject, step: &Step, mut rivals: Vec<Pending>) -> Option<Pending> {
        if !rivals.iter().all(|one| one.has_caller_of(&rivals[0])) {
            let all = Pending::of_rivals(&rivals);
            for mut begun in rivals.into_iter().filter(|one| !one.stored.is_empty() && one.due.is_some()) {
                self.publish_confirmed(&mut begun);
            }
            return all;
        }
        let has_marked =
            |one: &Pending| step.op == Op::Deleted && !one.stored.is_empty() && one.has_caller_of(&rivals[0]);
        let begun = subject.pending.iter().position(has_marked).map(|index| subject.pending.remove(index));
        let begun = begun.or_else(|| Some(rivals.remove(rivals.iter().position(|one| !one.stored.is_empty())?)));
        let winner = begun.or_else(|| rivals.pop());
        for mut retry in rivals {
            retry.is_outrun = true;
            self.revise(&mut retry);
        }
        winner
    }

    /// Marks the reviews that are based on a version which is gone now.
    pub(super) fn outrun(&mut self, subject: &mut Subject, step: &Step) {
        let Some(before) = step.before else { return };
        for pending in &mut subject.pending {
            let may_remove = pending.attempt.removes_any_version() && step.op != Op::Deleted;
            if pending.old_number() == Some(before.number) && !may_remove {
                pending.is_outrun = true;
                self.revise(pending);
            }
        }
        if step.op == Op::Deleted {
            for mut begun in
                subject.pending.extract_if(.., |one| !one.stored.is_empty()).filter(|one| one.due.is_some())
            {
                self.publish_confirmed(&mut begun);
            }
        }
        subject.pending.retain(|one| one.due.is_some() || !one.is_outrun);
    }

    pub(super) fn publish_confirmed(&mut self, pending: &mut Pending) {
        if pending.late.is_none() || pending.attempt.request.user.is_none() {
            return self.publish(pending, Review::Confirmed);
        }
        self.output.wants_canary = true;
        self.awaiting_canary.push(pending.hand_over());
    }

    /// All that the watch tells of a change, which is all but the changed fields.
    fn watched_effect(&self, step: &Step, stored: &Stored) -> Effect {
        let before = step.before.filter(|_| self.describer.is_on() && step.op != Op::Created);
        Effect {
            resource_version: step.after.state.number.to_string(),
            new_generation: before.is_some_and(|before| before.generation != step.after.state.generation),
            was_terminating: before.is_some_and(|before| before.is_terminating),
            ..stored.effect.clone()
        }
    }

    fn add_changes(&self, effect: &mut Effect, winner: &Pending, stored: &Stored) {
        let attempt = &winner.attempt;
        let (changes, is_cut) = match (&attempt.deed, attempt.old_json.as_deref(), stored.json.as_deref()) {
            _ if effect.op != Op::Updated => return,
            (Deed::Scale { from, to }, ..) if from != to => {
                let steps: Vec<_> = stored.ty.replicas.iter().map(|key| field_path::Step::Key(key.into())).collect();
                let change = self.describer.safe_change(field_path::write(&steps), Some((*from).into()), (*to).into());
                (change.map(|change| vec![change]), false)
            }
            (Deed::Delete, old @ Some(_), new @ Some(_)) => {
                let marked = self.describer.effect(Op::Updated, &stored.key, old, new);
                (marked.changes, marked.changes_cut)
            }
            _ => (attempt.effect.changes.clone(), attempt.effect.changes_cut),
        };
        effect.changes = changes;
        effect.changes_cut = is_cut;
    }

    fn unreviewed(&mut self, step: &Step, stored: &Stored, now: Time) {
        let key = &stored.key;
        let after = step.after.state;
        let begins_deletion = after.is_terminating && step.before.is_some_and(|before| !before.is_terminating);
        let verb = match step.op {
            Op::Created => Verb::Create,
            Op::Updated if !begins_deletion => Verb::Update,
            Op::Updated | Op::Deleted => Verb::Delete,
        };
        let may_be_status = verb == Verb::Update && self.rules.leaves_out_status_of(key);
        if !self.is_called || (may_be_status && step.before.is_some_and(|before| before.intent == after.intent)) {
            return;
        }
        self.output.wants_canary = true;
        if !may_be_status && !needs_no_review(key, &verb) {
            self.output.has_missed_call = true;
            self.note_miss(now);
        }
        let ObjectKey { group, resource, namespace, name } = key.clone();
        let version = stored.ty.version.clone();
        let object = ObjectRef { group, version, resource, namespace, name, ..ObjectRef::default() };
        let mut record = Request {
            id: Uuid::now_v7(),
            time: now,
            path: attempt::path(&verb, &object),
            verb,
            review: Some(Review::Missing),
            object: Some(object),
            effects: Some(vec![self.watched_effect(step, stored)]),
            ..Request::default()
        };
        self.mark_unread(&mut record);
        self.output.records.push(record);
    }
}
