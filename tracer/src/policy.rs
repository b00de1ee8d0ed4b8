//! Which requests are recorded.

use crate::{
    k8s::{self, resources::is_review},
    record::{Op, Record, Request},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Policy {
    #[default]
    Writes,
    All,
}

impl Policy {
    /// Whether it can want a read that was not refused.
    pub fn wants_reads(&self) -> bool {
        *self == Self::All
    }

    pub fn keeps(&self, record: &Record) -> bool {
        match (self, record) {
            (Self::Writes, Record::Request(request)) => is_notable(request),
            _ => true,
        }
    }
}

fn is_notable(request: &Request) -> bool {
    if matches!(request.status, Some(401 | 403)) {
        return true;
    }
    if let Some(object) = &request.object {
        // An update may create a Lease, or remove its last finalizer. That is no heartbeat.
        let is_heartbeat = (object.group.as_str(), object.resource.as_str(), request.verb.as_str())
            == ("coordination.k8s.io", "leases", "update")
            && request.status == Some(200)
            && request.stored().iter().all(|effect| effect.op == Op::Updated);
        if is_heartbeat || (request.succeeded() && is_review(&object.group, &object.resource)) {
            return false;
        }
        if k8s::is_channel(&object.subresource) || request.verb == "proxy" {
            return true;
        }
    }
    k8s::is_write(&request.verb) || !request.stored().is_empty() || !request.possible_effects.is_empty()
}
