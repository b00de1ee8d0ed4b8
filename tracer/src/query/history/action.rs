//! What one record did to one object.

use serde::Serialize;

use crate::{
    k8s,
    record::{ObjectKey, Op, Record, Request, Time},
};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Action {
    Created,
    Updated,
    Deleted,
    /// A delete or an eviction that a finalizer or a grace period holds up.
    DeleteAsked,
    /// Accepted, but a proxy cannot tell whether it changed anything.
    Written,
    /// A no-op or a dry run.
    NoChange,
    Refused,
    /// A timeout, or any other outcome that is not known.
    Unknown,
    /// exec and the like.
    Connected,
    /// A read, or a request such as for a token that stores nothing by design.
    Used,
}

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Event {
    pub record: Record,
    #[serde(skip)]
    pub action: Action,
}

impl Action {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Created | Self::Updated | Self::Deleted | Self::DeleteAsked | Self::Written)
    }

    pub fn is_attempt(self) -> bool {
        !matches!(self, Self::Connected | Self::Used)
    }
}

fn subresource(request: &Request) -> &str {
    request.object.as_ref().map_or("", |object| &object.subresource)
}

fn asks_deletion(request: &Request) -> bool {
    request.verb.starts_with("delete") || subresource(request) == "eviction"
}

impl Event {
    pub fn new(record: Record, object: &ObjectKey) -> Self {
        let op = record.effects().iter().rfind(|effect| effect.object == *object).map(|effect| effect.op);
        let action = match (op, record.request()) {
            (Some(Op::Created), _) => Action::Created,
            (Some(Op::Deleted), _) => Action::Deleted,
            (Some(Op::Updated), Some(request)) if asks_deletion(request) => Action::DeleteAsked,
            (Some(Op::Updated), _) => Action::Updated,
            (None, None) => Action::Unknown,
            (None, Some(request)) => match request.status {
                _ if k8s::is_channel(subresource(request)) => Action::Connected,
                _ if !k8s::is_write(&request.verb) || subresource(request) == "token" => Action::Used,
                Some(..300) if request.effects.as_ref().is_some_and(Vec::is_empty) => Action::NoChange,
                Some(..300) if asks_deletion(request) => Action::DeleteAsked,
                Some(..300) => Action::Written,
                _ if !request.possible_effects.is_empty() => Action::Unknown,
                Some(300..500) => Action::Refused,
                _ if request.effects.is_some() => Action::Refused,
                _ => Action::Unknown,
            },
        };
        Self { record, action }
    }

    pub fn time(&self) -> Time {
        self.record.time()
    }

    pub fn subresource(&self) -> &str {
        self.record.request().map_or("", subresource)
    }

    /// Who authenticated.
    pub fn user(&self) -> Option<&str> {
        Some(&self.record.request()?.user.as_ref()?.name)
    }
}
