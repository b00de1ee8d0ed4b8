//! Which requests are recorded.

mod audit;

use std::path::Path;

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
    Audit(Vec<audit::Rule>),
}

impl Policy {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        audit::read(path).map(Self::Audit)
    }

    /// Whether it can want a read that was not refused.
    pub fn wants_reads(&self) -> bool {
        match self {
            Self::Writes => false,
            Self::All => true,
            Self::Audit(rules) => rules.iter().any(|rule| rule.records() && rule.may_match_reads()),
        }
    }

    /// Whether it may leave out requests of these verbs and resources. Empty lists ask for all writes.
    pub fn may_exclude(&self, verbs: &[String], resources: &[(&str, &str)]) -> bool {
        let verbs = if verbs.is_empty() { k8s::WRITES.to_vec() } else { verbs.iter().map(String::as_str).collect() };
        let types = if resources.is_empty() { vec![None] } else { resources.iter().copied().map(Some).collect() };
        let keeps_all = |verb: &str, ty: Option<(&str, &str)>| match self {
            Self::Writes => k8s::is_write(verb) && ty.is_none_or(|ty| ty != LEASES && !is_review(ty.0, ty.1)),
            Self::All => true,
            Self::Audit(rules) => {
                let decides =
                    |rule: &&audit::Rule| if rule.records() { rule.reach(verb, ty).1 } else { rule.reach(verb, ty).0 };
                rules.iter().find(decides).is_some_and(audit::Rule::records)
            }
        };
        !verbs.iter().all(|verb| types.iter().all(|ty| keeps_all(verb, *ty)))
    }

    /// Gaps and changes with no request are always kept.
    pub fn keeps(&self, record: &Record) -> bool {
        record.request().is_none_or(|request| match self {
            Self::Writes => is_notable(request),
            Self::All => true,
            Self::Audit(rules) => rules.iter().find(|rule| rule.matches(request)).is_some_and(audit::Rule::records),
        })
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
