//! A review that waits for what came of it, and the record that it becomes.

use std::{collections::BTreeMap, mem::discriminant, sync::Arc};

use uuid::Uuid;

use crate::{
    capture::webhook::attempt::{Attempt, Deed},
    record::{Effect, Request, Review, Time, User},
};

#[derive(Clone)]
pub struct Pending {
    pub attempt: Attempt,
    /// What it is known to have stored. An eviction and a pod's delete take several steps.
    pub stored: Vec<Effect>,
    /// The record that has been made of it.
    pub published: Option<Published>,
    /// When it is to get a record at the latest. `None` once it has one that says all that is known.
    pub due: Option<Time>,
    /// Another write took the version that it was based on.
    pub is_outrun: bool,
    /// Its caller has asked for the same again, on a later version.
    pub is_retried: bool,
    /// Its caller has made another request on the same version, so it was no first try of a later one.
    is_over: bool,
    /// A later review showed the object without its change.
    pub is_doubted: bool,
    /// When a change came that it fits by kind, if that took so long that a call may have been missed before it.
    pub late: Option<Time>,
    /// Roughly how much memory it holds.
    pub weight: usize,
}

#[derive(Clone, Copy)]
pub struct Published {
    pub id: Uuid,
    pub review: Review,
}

/// What users of one name have in common.
fn common(users: &[Arc<User>]) -> Option<Arc<User>> {
    let first = users.first().filter(|first| users.iter().all(|user| user.name == first.name))?;
    let is_shared =
        |(key, values): &(&String, &Vec<String>)| users.iter().all(|user| user.extra.get(*key) == Some(values));
    let extra: BTreeMap<_, _> =
        first.extra.iter().filter(is_shared).map(|(key, values)| (key.clone(), values.clone())).collect();
    let groups = first.groups.iter().filter(|group| users.iter().all(|user| user.groups.contains(group)));
    let uid = Some(first.uid.clone()).filter(|uid| users.iter().all(|user| user.uid == *uid)).unwrap_or_default();
    Some(Arc::new(User { name: first.name.clone(), uid, groups: groups.cloned().collect(), extra }))
}

impl Pending {
    pub fn new(attempt: Attempt, due: Time) -> Self {
        let weight = 1024 + attempt.request.text_bytes() + attempt.effect.weight();
        Self {
            weight: weight + attempt.old_json.as_deref().map_or(0, str::len),
            attempt,
            stored: vec![],
            published: None,
            due: Some(due),
            is_outrun: false,
            is_retried: false,
            is_over: false,
            is_doubted: false,
            late: None,
        }
    }

    pub fn time(&self) -> Time {
        self.attempt.request.time
    }

    /// The number of the version that it is based on.
    pub fn old_number(&self) -> Option<u64> {
        self.attempt.old.as_ref().map(|old| old.state.number)
    }

    /// Its caller, or those who may be.
    fn callers(&self) -> impl Iterator<Item = &Arc<User>> {
        let Request { user, candidates, .. } = &self.attempt.request;
        candidates.iter().chain(user.iter().filter(|_| candidates.is_empty()))
    }

    pub fn has_caller_of(&self, other: &Self) -> bool {
        self.callers().eq(other.callers())
    }

    /// Takes note of the object's next review. The server calls again for a write that has lost a race, and so do clients.
    pub fn note_successor(&mut self, next: &Self) {
        let (own, other) = (&self.attempt, &next.attempt);
        let Some((earlier, later)) = self.old_number().zip(next.old_number()) else { return };
        if !self.has_caller_of(next) {
            return;
        }
        self.is_over |= own.is_no_op && earlier == later;
        let (own_changes, other_changes) = (own.effect.listed_changes(), other.effect.listed_changes());
        let is_alike = own_changes.is_empty()
            || other_changes.is_empty()
            || own_changes.iter().any(|change| other_changes.iter().any(|again| again.path == change.path));
        self.is_retried |= earlier < later
            && is_alike
            && !self.is_over
            && discriminant(&own.deed) == discriminant(&other.deed)
            && own.request.subresource() == other.request.subresource();
    }

    /// One that stands for several callers, of whom the evidence favours none.
    pub fn of_rivals(rivals: &[Self]) -> Option<Self> {
        let last = rivals.last()?;
        let mut callers: Vec<Arc<User>> = vec![];
        for caller in rivals.iter().flat_map(Self::callers) {
            if !callers.contains(caller) {
                callers.push(caller.clone());
            }
        }
        let own = &last.attempt;
        let user = common(&callers).filter(|_| rivals.iter().all(|one| one.attempt.request.user.is_some()));
        let request = Request {
            id: Uuid::now_v7(),
            user,
            candidates: callers,
            client: Default::default(),
            ..own.request.clone()
        };
        Some(Self::new(Attempt { request, ..own.clone() }, last.time()))
    }

    /// A copy that gets a record only if a further change is joined to it.
    pub fn for_later_steps(&self) -> Self {
        let request = Request { id: Uuid::now_v7(), ..self.attempt.request.clone() };
        Self { due: None, ..Self::new(Attempt { request, ..self.attempt.clone() }, self.time()) }
    }

    /// Whether both are evictions that would take the same steps.
    pub fn is_same_eviction(&self, other: &Self) -> bool {
        match (&self.attempt.deed, &other.attempt.deed) {
            (Deed::Evict { grace_seconds: own }, Deed::Evict { grace_seconds: others }) => own == others,
            _ => false,
        }
    }

    /// A copy that is to make its last record. No further change can be joined to either.
    pub fn hand_over(&mut self) -> Self {
        let copy = self.clone();
        self.due = None;
        self.attempt.deed = Deed::Nothing;
        copy
    }

    /// Makes its caller a mere candidate.
    pub fn lose_caller(&mut self) {
        let candidates = self.callers().cloned().collect();
        let request = &mut self.attempt.request;
        (request.user, request.candidates, request.client) = (None, candidates, Default::default());
    }

    /// Its record, which takes the place of any earlier one.
    pub fn publish(&mut self, review: Review, is_watched: bool) -> Request {
        let replaces = self.published.map(|earlier| earlier.id);
        let id = if replaces.is_some() { Uuid::now_v7() } else { self.attempt.request.id };
        self.published = Some(Published { id, review });
        self.due = None;
        let effects = match review {
            Review::Confirmed | Review::ConfirmedLater | Review::Missing => Some(self.stored.clone()),
            Review::Outrun => Some(vec![]),
            // The server stores an unchanged object if its bytes are stale, as after a change of the encryption key.
            Review::NoOp => is_watched.then(Vec::new),
            Review::Admitted | Review::NotSeen => None,
        };
        let possible_effects = if review == Review::Admitted { vec![self.attempt.effect.clone()] } else { vec![] };
        Request { id, replaces, review: Some(review), effects, possible_effects, ..self.attempt.request.clone() }
    }
}
