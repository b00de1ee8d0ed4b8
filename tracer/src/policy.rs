//! Which requests are recorded.

use serde::{Deserialize, Serialize};

use crate::{
    k8s::{self, resources::is_review},
    record::{Op, Record, Request},
};

const LEASES: (&str, &str) = ("coordination.k8s.io", "leases");

/// The store keeps it as JSON, to tell later what was left out.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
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

    /// Whether it may leave out requests of these verbs and resources. Empty lists ask for all writes.
    pub fn may_exclude(&self, verbs: &[String], resources: &[(&str, &str)]) -> bool {
        let is_skipped = |(group, resource): &(&str, &str)| (*group, *resource) == LEASES || is_review(group, resource);
        *self == Self::Writes && (verbs.iter().any(|verb| !k8s::is_write(verb)) || resources.iter().any(is_skipped))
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
        let is_heartbeat = (object.group.as_str(), object.resource.as_str()) == LEASES
            && request.verb == "update"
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
