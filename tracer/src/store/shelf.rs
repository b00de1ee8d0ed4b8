//! What a record is worth when space runs short. Each class has tables of its own, a shelf, so
//! that removing its oldest records frees whole pages and leaves the other classes alone.

use serde::{Deserialize, Serialize};

use crate::{
    k8s::resources,
    pipeline::policy::is_lease_renewal,
    record::{Action, Op, Record, Request, Time},
};

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Shelf {
    /// Requests with no accepted credential that changed nothing. They go first.
    Noise,
    /// Noise that has been folded into counts.
    Counts,
    /// Events, status writes, Lease renewals, reads, and attempts that changed nothing.
    Routine,
    /// Real changes, exec and the like, and gaps. They go last.
    Changes,
}

/// A kind of record of which a lesser shelf has lost the oldest for size. Its JSON is part of the format.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct DroppedKind {
    pub shelf: Shelf,
    pub resource: DroppedResource,
    pub action: Action,
    /// The requests set out to change something.
    pub attempts: bool,
}

/// Callers can make up any number of types, so only built-in ones are told apart.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum DroppedResource {
    BuiltIn(String),
    /// A custom type, or no type.
    Other,
    /// The record did not decode.
    Any,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Dropped {
    #[serde(flatten)]
    pub kind: DroppedKind,
    /// All of this kind from this time on are still there.
    pub until: Time,
}

impl Shelf {
    pub const ALL: [Self; 4] = [Self::Changes, Self::Routine, Self::Noise, Self::Counts];

    pub(super) fn of(record: &Record) -> Self {
        let request = match record {
            Record::Request(request) => request,
            Record::Coverage(_) => return Self::Routine,
            Record::Internal(_) | Record::Gap(_) => return Self::Changes,
        };
        let action = record.verdict().action;
        let has_acted = record.all_effects().next().is_some() || action.is_change() || action == Action::Connected;
        if !has_acted && request.is_unauthenticated() {
            return Self::Noise;
        }
        let may_have_changed = has_acted || (action == Action::Unknown && request.intent().is_change());
        if may_have_changed && !is_bookkeeping(request) { Self::Changes } else { Self::Routine }
    }

    pub(super) fn name(self) -> &'static str {
        self.into()
    }

    /// What is added to `records` and `postings` to name its tables.
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Changes => "",
            Self::Routine => "_routine",
            Self::Noise => "_noise",
            Self::Counts => "_counts",
        }
    }
}

/// Whether a write only reports on the cluster, and does not tell it what to do.
fn is_bookkeeping(request: &Request) -> bool {
    let is_event = request.object.as_ref().is_some_and(|object| {
        object.resource == "events" && crate::record::ObjectKey::stored_group(&object.group, "events").is_empty()
    });
    let is_status = request.subresource() == "status" && request.stored().iter().all(|effect| effect.op == Op::Updated);
    is_event || is_status || is_lease_renewal(request)
}

impl DroppedKind {
    /// `record` is `None` if its row did not decode.
    pub(super) fn of(shelf: Shelf, record: Option<&Record>) -> Self {
        let Some(record) = record else {
            return Self { shelf, resource: DroppedResource::Any, action: Action::Unknown, attempts: true };
        };
        let key = record.request().and_then(|request| request.object.as_ref()).map(|object| object.key());
        let built_in = key.filter(|key| resources::built_in(&key.group, &key.resource).is_some());
        Self {
            shelf,
            resource: built_in.map_or(DroppedResource::Other, |key| DroppedResource::BuiltIn(key.resource)),
            action: record.verdict().action,
            // Counts may have lost their verb.
            attempts: record.request().is_none_or(|request| request.intent().is_change() || shelf == Shelf::Counts),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::record::{Effect, ObjectRef, User};

    #[test]
    fn only_what_may_have_changed_the_cluster_is_kept_longest() {
        let anonymous = Some(User::ANONYMOUS);
        for (user, verb, ty, status, effects, shelf) in [
            (None, "delete", "secrets", 401, Some(None), Shelf::Noise),
            (anonymous, "delete", "secrets", 403, Some(None), Shelf::Noise),
            (anonymous, "patch", "secrets", 504, None, Shelf::Noise),
            (anonymous, "delete", "secrets", 200, Some(Some(Op::Deleted)), Shelf::Changes),
            (None, "patch", "secrets", 200, None, Shelf::Changes),
            (Some("u"), "delete", "secrets", 403, Some(None), Shelf::Routine),
            (Some("u"), "patch", "secrets", 200, Some(None), Shelf::Routine),
            (Some("u"), "list", "secrets", 200, Some(None), Shelf::Routine),
            (Some("u"), "create", "events", 201, Some(Some(Op::Created)), Shelf::Routine),
            (Some("u"), "patch", "pods/status", 200, Some(Some(Op::Updated)), Shelf::Routine),
            (Some("u"), "patch", "pods/status", 200, Some(Some(Op::Deleted)), Shelf::Changes),
            (Some("u"), "patch", "pods", 504, None, Shelf::Changes),
            (Some("u"), "get", "pods/exec", 101, None, Shelf::Changes),
        ] {
            let (resource, subresource) = ty.split_once('/').unwrap_or((ty, ""));
            let object =
                ObjectRef { resource: resource.into(), subresource: subresource.into(), ..ObjectRef::default() };
            let record = Record::Request(Request {
                user: user.map(|name| Arc::new(User { name: name.into(), ..User::default() })),
                verb: verb.into(),
                status: Some(status),
                effects: effects.map(|op| op.map(|op| Effect::new(op, object.key())).into_iter().collect()),
                object: Some(object),
                ..Request::default()
            });
            assert_eq!(Shelf::of(&record), shelf, "{user:?} {verb} {ty} {status}");
        }
    }
}
