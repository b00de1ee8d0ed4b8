//! One record, as it bears on one object.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::{
    archive::{Filter, allows},
    query::order,
    record::{Action, Intent, ObjectKey, Op, Outcome, Record, Request, Time, Verb, Verdict},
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
    /// The resourceVersion of its change, if that is known.
    version: Option<u64>,
    /// It took the object out of storage.
    pub is_removal: bool,
}

impl Event {
    pub fn new(record: Arc<Record>, object: Arc<ObjectKey>) -> Self {
        match record.effect_on(&object) {
            Some(effect) => Self::of_effect(&record, effect, object),
            None => {
                let Verdict { outcome, action } = record.verdict_on(&object);
                Self { time: record.time(), record, object, action, outcome, version: None, is_removal: false }
            }
        }
    }

    /// `effect` is the record's last on `object`.
    pub fn of_effect(record: &Arc<Record>, effect: &crate::record::Effect, object: Arc<ObjectKey>) -> Self {
        let Verdict { outcome, action } = record.verdict_of(effect);
        let time = effect.time.unwrap_or(record.time());
        Self {
            record: record.clone(),
            object,
            action,
            outcome,
            time,
            version: effect.resource_version.parse().ok(),
            is_removal: effect.op == Op::Deleted,
        }
    }

    pub fn request(&self) -> Option<&Request> {
        self.record.request()
    }

    pub fn subresource(&self) -> &str {
        self.request().map_or("", Request::subresource)
    }

    /// Who authenticated.
    pub fn user(&self) -> Option<&str> {
        Some(&self.request()?.user.as_ref()?.name)
    }

    pub fn is(&self, other: &Self) -> bool {
        self.record.id() == other.record.id()
    }

    /// Whether it came before `other`: in etcd's order where both have a version, since nodes' clocks differ.
    pub fn precedes(&self, other: &Self) -> bool {
        let are_close = self.time.since(other.time).max(other.time.since(self.time)) < order::MOST_SKEW;
        self.version.zip(other.version).filter(|_| are_close).map_or(self.time < other.time, |(own, other)| own < other)
    }

    pub fn has_action_of(&self, filter: &Filter) -> bool {
        allows(&filter.actions, |action| *action == self.action)
    }

    pub fn is_on_custom_object(&self) -> bool {
        crate::k8s::resources::built_in(&self.object.group, &self.object.resource).is_none()
    }

    /// Whether it changed the object or set out to.
    pub fn is_attempt(&self) -> bool {
        self.action.is_change() || self.request().is_none_or(|request| request.intent().is_change())
    }

    /// Whether its caller chose that the object should go. Whoever takes off the last finalizer, and
    /// the kubelet that removes a pod which has stopped, only finish what another began.
    pub fn chose_deletion(&self) -> bool {
        let is_kubelet =
            self.object.has_type("", "pods") && self.user().is_some_and(|user| user.starts_with("system:node:"));
        self.action.is_deletion()
            && !(self.is_removal && is_kubelet)
            && self.request().is_none_or(|request| matches!(request.intent(), Intent::Delete | Intent::Evict))
    }

    /// The name under which a create was stored, if admission gave it another than the one asked for.
    pub fn stored_as(&self) -> Option<&str> {
        self.request().filter(|request| request.verb == Verb::Create && self.outcome != Outcome::Stored)?;
        let mut created = self.record.effects().iter().filter(|effect| effect.op == Op::Created);
        let same_type = created.find(|effect| effect.object.has_type(&self.object.group, &self.object.resource));
        same_type.map(|effect| effect.object.name.as_str())
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.record.serialize_with(Some(Verdict { outcome: self.outcome, action: self.action }), serializer)
    }
}
