//! Which requests are recorded.

mod audit;

use std::{path::Path, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::record::{Intent, ObjectKey, Op, Record, Request, Review, Stretch, Verb};

const LEASES: TypeName = TypeName { group: "coordination.k8s.io", resource: "leases" };

/// Coverage records hold it as JSON, to tell later what was left out.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    #[default]
    Writes,
    All,
    Audit(Vec<audit::Rule>),
    /// This one, after another that nobody knows: an imported log's, or the filters of an export.
    Unknown(Box<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TypeName<'a> {
    pub group: &'a str,
    pub resource: &'a str,
}

/// A kind of request that a policy leaves out.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Omission {
    Reads,
    /// Token, access and self reviews.
    Reviews,
    LeaseRenewals,
    /// Writes that an audit policy's rules drop, or that a policy of a later release may have.
    SomeWrites,
    SomeReads,
}

impl Omission {
    /// Whether what is left out may have changed an object.
    pub fn hides_writes(self) -> bool {
        matches!(self, Self::LeaseRenewals | Self::SomeWrites)
    }

    /// What a policy that cannot be read may have left out of one verb's requests.
    pub fn some_of(verb: &Verb) -> Self {
        if verb.is_write() { Self::SomeWrites } else { Self::SomeReads }
    }
}

impl Policy {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        audit::read(path).map(Self::Audit)
    }

    /// `None` for one that a later release wrote.
    pub fn of(stretch: &Stretch) -> Option<Self> {
        Self::deserialize(&*stretch.policy).ok()
    }

    pub fn to_json(&self) -> Arc<serde_json::Value> {
        Arc::new(serde_json::to_value(self).unwrap_or_default())
    }

    /// The same, for records of which any may have been left out before.
    pub fn after_unknown(self) -> Self {
        if matches!(self, Self::Unknown(_)) { self } else { Self::Unknown(Box::new(self)) }
    }

    /// Whether it can want a read that was not refused.
    pub fn wants_reads(&self) -> bool {
        match self {
            Self::Writes => false,
            Self::All => true,
            Self::Unknown(known) => known.wants_reads(),
            Self::Audit(rules) => rules.iter().any(|rule| rule.records() && rule.may_match_reads()),
        }
    }

    /// What it may leave out of the requests with one verb, for one type or for all.
    pub fn omission(&self, verb: &Verb, ty: Option<TypeName>) -> Option<Omission> {
        match self {
            Self::All => None,
            Self::Unknown(known) => known.omission(verb, ty),
            Self::Writes => match verb {
                Verb::Update if ty.is_none_or(|ty| ty == LEASES) => Some(Omission::LeaseRenewals),
                Verb::Create if ty.is_none_or(|ty| ObjectKey::is_review(ty.group, ty.resource)) => {
                    Some(Omission::Reviews)
                }
                _ if verb.is_write() || *verb == Verb::Proxy => None,
                _ => Some(Omission::Reads),
            },
            Self::Audit(rules) => {
                let keeps_all = |ty: Option<TypeName>| {
                    let decides = |rule: &&audit::Rule| match rule.reach(verb, ty) {
                        audit::Reach::None => false,
                        audit::Reach::Some => !rule.records(),
                        audit::Reach::All => true,
                    };
                    rules.iter().find(decides).is_some_and(audit::Rule::records)
                };
                // The rules go by the group that the caller used, and an Event can be written through two.
                let twin = ty.filter(|ty| ty.group.is_empty() && ty.resource == "events");
                let twin = twin.map(|ty| TypeName { group: ObjectKey::EVENTS_GROUP, ..ty });
                let is_whole = keeps_all(ty) && (twin.is_none() || keeps_all(twin));
                (!is_whole).then(|| Omission::some_of(verb))
            }
        }
    }

    /// Gaps and changes with no request are always kept.
    pub fn keeps(&self, record: &Record) -> bool {
        record.request().is_none_or(|request| self.keeps_request(request))
    }

    pub fn keeps_request(&self, request: &Request) -> bool {
        match self {
            Self::Writes => is_notable(request),
            Self::All => true,
            Self::Unknown(known) => known.keeps_request(request),
            Self::Audit(rules) => rules.iter().find(|rule| rule.matches(request)).is_some_and(audit::Rule::records),
        }
    }
}

/// An update that creates a Lease, or removes its last finalizer, is no renewal.
pub fn is_lease_renewal(request: &Request) -> bool {
    request.verb == Verb::Update
        && (request.status == Some(200) || request.review.is_some_and(Review::is_accepted))
        && request
            .object
            .as_ref()
            .is_some_and(|object| object.group == LEASES.group && object.resource == LEASES.resource)
        && request.stored().iter().all(|effect| effect.op == Op::Updated)
}

fn is_notable(request: &Request) -> bool {
    if matches!(request.status, Some(401 | 403)) {
        return true;
    }
    let is_review = request.succeeded() && request.object.as_ref().is_some_and(|object| object.is_review());
    if is_review || is_lease_renewal(request) {
        return false;
    }
    request.verb.is_write()
        || request.intent() == Intent::Connect
        || !request.stored().is_empty()
        || !request.possible_effects.is_empty()
}
