//! One record, as it bears on one object.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Serialize, Serializer};

use super::order::Moment;
use crate::{
    archive::{Filter, allows},
    k8s::actor::Actor,
    record::{Action, Change, Effect, Intent, ObjectKey, Op, Outcome, Record, Request, Review, Time, Verb, Verdict},
};

#[derive(Clone, Debug)]
pub struct Event {
    /// A collection delete is one record, and an event for each of its objects.
    pub record: Arc<Record>,
    pub object: Arc<ObjectKey>,
    pub action: Action,
    pub outcome: Outcome,
    /// When the object was changed if that is known, and else when the request arrived.
    pub time: Time,
    /// Its first change of the object, which controllers may answer before it makes its last.
    pub began: Moment,
    /// The index of the record's last effect on the object.
    effect: Option<usize>,
    /// It took the object out of storage.
    pub is_removal: bool,
}

impl Event {
    pub fn new(record: Arc<Record>, object: Arc<ObjectKey>) -> Self {
        match record.effects().iter().rposition(|effect| object.is(&effect.object)) {
            Some(index) => Self::of_effect(record, index, object),
            None => {
                let Verdict { outcome, action } = record.verdict_on(&object);
                let time = record.time();
                let accepted = record.request().and_then(Request::accepted);
                let began = accepted.map_or(Moment { time, version: None }, |effect| Moment::of(&record, effect));
                Self { time, record, object, action, outcome, began, effect: None, is_removal: false }
            }
        }
    }

    fn of_effect(record: Arc<Record>, index: usize, object: Arc<ObjectKey>) -> Self {
        let effect = &record.effects()[index];
        let Verdict { outcome, action } = record.verdict_of(effect);
        Self {
            object,
            action,
            outcome,
            time: effect.time.unwrap_or(record.time()),
            began: Moment::of(&record, record.first_effect_beside(index).unwrap_or(effect)),
            effect: Some(index),
            is_removal: effect.op == Op::Deleted,
            record,
        }
    }

    /// An event for each object that `filter` selects in `record`, oldest first.
    pub fn all_in(record: &Arc<Record>, filter: &Filter) -> Vec<Self> {
        let stored_form = |key: &ObjectKey| ObjectKey {
            group: ObjectKey::stored_group(&key.group, &key.resource).into(),
            ..key.clone()
        };
        let selected = record.effects().iter().enumerate().filter(|(_, effect)| filter.selects(record, effect));
        let mut last_effects: BTreeMap<_, _> =
            selected.map(|(index, effect)| (stored_form(&effect.object), Some(index))).collect();
        let possible = record.possible_effects().iter().filter(|effect| filter.selects(record, effect));
        let named = record.request().filter(|request| filter.names_object(request));
        let named = named.and_then(|request| request.object.as_ref());
        for key in possible.map(|effect| stored_form(&effect.object)).chain(named.map(|object| object.key())) {
            last_effects.entry(key).or_insert(None);
        }
        let event = |(key, effect)| match effect {
            Some(index) => Self::of_effect(record.clone(), index, Arc::new(key)),
            None => Self::new(record.clone(), Arc::new(key)),
        };
        let mut events: Vec<_> =
            last_effects.into_iter().map(event).filter(|event| event.has_action_of(filter)).collect();
        events.sort_by_key(|event| event.time);
        events
    }

    pub fn request(&self) -> Option<&Request> {
        self.record.request()
    }

    /// The record's last write to the object, or else the one that the server [accepted](Request::accepted).
    pub fn effect(&self) -> Option<&Effect> {
        self.effect.map_or_else(|| self.request()?.accepted(), |index| self.record.effects().get(index))
    }

    /// What it would store, if it was admitted and nothing has shown whether it did.
    pub fn admitted(&self) -> Option<&Effect> {
        self.request()?.admitted()
    }

    /// Its write to the object, or else the one that it was admitted to make.
    pub fn stored_or_admitted(&self) -> Option<&Effect> {
        self.effect().or(self.admitted())
    }

    /// Whether it created the object, was admitted to, or was answered with "Created".
    pub fn creates(&self) -> bool {
        self.action == Action::Created
            || self.admitted().is_some_and(|effect| effect.op == Op::Created)
            || self.claimed_action() == Some(Action::Created)
    }

    /// Its action, which for a create that a log only claims is `Created`.
    pub fn plain_action(&self) -> Action {
        if self.action == Action::Written && self.creates() { Action::Created } else { self.action }
    }

    fn claimed_action(&self) -> Option<Action> {
        self.request()?.claimed_action()
    }

    /// Whether the server accepted it, and that is all that is known. A delete may then have been a dry run.
    pub fn status_alone_speaks(&self) -> bool {
        self.outcome == Outcome::Unproven && self.stored_or_admitted().is_none()
    }

    /// Whether it is an update of which only the outcome was seen, and not the object before it.
    pub fn lacks_old_version(&self) -> bool {
        self.effect().is_some_and(|effect| effect.lacks_changes() && effect.time.is_none() && !effect.new_generation)
    }

    /// Whether it is a stored change that a webhook could not tie to one caller.
    pub fn lacks_caller(&self) -> bool {
        self.request().is_some_and(|request| request.review.is_some() && request.user.is_none())
    }

    /// Empty if it is not known.
    pub fn uid(&self) -> &str {
        self.effect().map_or("", |effect| &effect.uid)
    }

    /// The changes that are known, which may be none or only some.
    pub fn changes(&self) -> &[Change] {
        self.effect().map_or(&[], Effect::listed_changes)
    }

    /// `None` unless every change is known.
    pub fn all_changes(&self) -> Option<&[Change]> {
        self.effect()?.all_changes()
    }

    /// Whether it is known to have changed the field, or one below it.
    pub fn touches(&self, field: &str) -> bool {
        self.changes().iter().any(|change| change.is_under(field))
    }

    /// Whether it is known to have changed something, and nothing outside these fields.
    pub fn touches_only(&self, fields: &[&str]) -> bool {
        let is_inside = |change: &Change| fields.iter().any(|field| change.is_under(field));
        self.all_changes().is_some_and(|changes| !changes.is_empty() && changes.iter().all(is_inside))
    }

    /// Its change of `spec.replicas`.
    pub fn scaling(&self) -> Option<&Change> {
        self.changes().iter().find(|change| change.path == "spec.replicas")
    }

    pub fn subresource(&self) -> &str {
        self.request().map_or("", Request::subresource)
    }

    /// Who authenticated.
    pub fn user(&self) -> Option<&str> {
        Some(&self.request()?.user.as_ref()?.name)
    }

    pub fn actor(&self) -> Actor<'_> {
        Actor::of(&self.record)
    }

    /// The person behind the user's name, and whom that user acted as.
    pub fn behind_user(&self) -> [Option<&str>; 2] {
        let Some(request) = self.request() else { return [None; 2] };
        let acted_as = request.impersonated.as_ref().map(|user| user.person_or_name());
        [request.user.as_ref().and_then(|user| user.person()), acted_as]
    }

    /// Controllers may share a user's name, and so may people, also by way of a gateway that acts as each.
    pub fn has_same_actor(&self, other: &Self) -> bool {
        self.user() == other.user() && self.behind_user() == other.behind_user() && self.actor() == other.actor()
    }

    pub fn is(&self, other: &Self) -> bool {
        self.record.id() == other.record.id()
    }

    /// Whether it began before `other` did.
    pub fn precedes(&self, other: &Self) -> bool {
        self.began.is_before(other.began)
    }

    /// Whether it had taken the object out of storage before `other` began.
    pub fn removed_before(&self, other: &Self) -> bool {
        self.is_removal && self.effect().is_some_and(|effect| Moment::of(&self.record, effect).is_before(other.began))
    }

    pub fn has_action_of(&self, filter: &Filter) -> bool {
        allows(&filter.actions, |action| *action == self.action || Some(*action) == self.claimed_action())
    }

    pub fn is_on_custom_object(&self) -> bool {
        crate::k8s::resources::built_in(&self.object.group, &self.object.resource).is_none()
    }

    /// Whether it changed the object or set out to.
    pub fn is_attempt(&self) -> bool {
        self.action.is_change() || self.request().is_none_or(|request| request.intent().is_change())
    }

    /// Whether it only reports on the object. A custom resource may have no subresource for that.
    pub fn is_status(&self) -> bool {
        let is_decision = self.is_removal || self.subresource() == "approval";
        !is_decision && (self.subresource() == "status" || self.touches_only(&["status"]))
    }

    /// Whether it was stored, and changed nothing but the resourceVersion, the generation or the managed fields.
    pub fn is_bookkeeping(&self) -> bool {
        !self.action.is_deletion() && self.all_changes().is_some_and(<[_]>::is_empty)
    }

    /// Whether it lost the race against another write.
    pub fn is_conflict(&self) -> bool {
        let is_stale =
            |request: &Request| request.status == Some(409) && matches!(request.verb, Verb::Update | Verb::Patch);
        let was_outrun = |request: &Request| request.review == Some(Review::Outrun);
        self.action == Action::Refused && self.request().is_some_and(|request| is_stale(request) || was_outrun(request))
    }

    /// Whether one of Kubernetes' own parts came too late or had nothing to report, as they do all day.
    pub fn is_routine_attempt(&self) -> bool {
        let status = self.request().and_then(|request| request.status);
        let review = self.request().and_then(|request| request.review);
        let came_late = (self.action == Action::Refused && matches!(status, Some(404 | 409)))
            || review.is_some_and(|review| !review.is_accepted());
        self.actor().is_built_in() && (came_late || (self.action == Action::NoChange && self.is_status()))
    }

    /// Whether the object's deletion is known to have been asked for before this.
    pub fn follows_deletion(&self) -> bool {
        match self.effect {
            Some(index) => self.record.was_terminating(index),
            None => self.effect().is_some_and(|accepted| accepted.was_terminating),
        }
    }

    /// Whether its caller chose that the object should go. Whoever takes off the last finalizer, and
    /// the kubelet that removes a pod which has stopped, only finish what another began.
    pub fn chose_deletion(&self) -> bool {
        match self.effect {
            Some(index) => crate::k8s::deletion::is_chosen(&self.record, index),
            None => {
                self.action.is_deletion() && !self.stored_or_admitted().is_some_and(|effect| effect.was_terminating)
            }
        }
    }

    /// Whether it is Kubernetes' own routine answer to another write to the object: a binding, a
    /// protecting finalizer, or the taint that mirrors a cordon. `before` is the last write that was no echo.
    pub fn is_echo(&self, before: Option<&Self>) -> bool {
        let mentions_cordon = |value: &Option<serde_json::Value>| {
            value.as_ref().is_some_and(|value| value.to_string().contains("node.kubernetes.io/unschedulable"))
        };
        let is_of_cordon = |change: &Change| match (&change.from, &change.to) {
            (None, None) => before.is_some_and(|before| before.touches("spec.unschedulable")),
            (from, to) => mentions_cordon(from) != mentions_cordon(to),
        };
        match self.actor() {
            _ if self.action.is_deletion() => false,
            Actor::Controller("node-controller") if self.touches_only(&["spec.taints"]) => {
                self.changes().iter().any(is_of_cordon)
            }
            Actor::Controller(_) => self.touches_only(&["metadata.finalizers"]),
            Actor::Person => false,
            _ => self.subresource() == "binding" && self.action.is_change(),
        }
    }

    /// The name under which a create was stored, if admission gave it another than the one asked for.
    pub fn stored_as(&self) -> Option<&str> {
        self.request().filter(|request| request.verb == Verb::Create && self.outcome != Outcome::Stored)?;
        let mut created = self.record.effects().iter().filter(|effect| effect.op == Op::Created);
        let same_type = created.find(|effect| effect.object.has_type(&self.object.group, &self.object.resource));
        same_type.map(|effect| effect.object.name.as_str())
    }

    /// Whether it took the object out of storage by an update, which then took off the last finalizer.
    pub fn removed_finalizer(&self) -> bool {
        self.is_removal && self.request().is_some_and(|request| request.intent() == Intent::Write)
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.record.serialize_with(Some(Verdict { outcome: self.outcome, action: self.action }), serializer)
    }
}
