//! Which records are asked for. The values of one field are ORed, and the fields are ANDed.

use std::{net::IpAddr, sync::LazyLock};

use serde::{Deserialize, Serialize};

use super::{
    FieldPattern,
    pattern::{Pattern, Wildcard},
};
use crate::{
    k8s::{self, resources::Resource},
    record::{Action, Effect, ObjectKey, ObjectRef, Record, Request, Time, User, Verb, is_same_text},
};

static NO_REQUEST: LazyLock<Request> = LazyLock::new(Request::default);

/// An empty list lets everything through. What the first release did not know is left out of the JSON when it is empty.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Filter {
    /// A record matches if it overlaps the period.
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Either the authenticated or the impersonated user may match.
    pub users: Vec<Pattern>,
    pub verbs: Vec<Verb>,
    pub types: Vec<Type>,
    pub namespaces: Vec<Pattern>,
    pub names: Vec<Name>,
    /// Ranges of statuses, with both ends included.
    pub statuses: Vec<(u16, u16)>,
    /// Parts of a user agent, in lower case.
    pub user_agents: Vec<String>,
    pub source_ips: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<Action>,
    /// The empty name stands for records that have no cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// Neither the authenticated nor the impersonated user may be one of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excluded_users: Vec<Pattern>,
    /// Service accounts, nodes and the control plane are left out.
    #[serde(skip_serializing_if = "super::is_default")]
    pub humans: bool,
    /// Status writes, Events, Lease renewals and requests that came too late are left out.
    #[serde(skip_serializing_if = "super::is_default")]
    pub without_routine: bool,
    /// This and the next two match only through an effect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldPattern>,
    /// The uid of the object, or of one of its owners.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub families: Vec<String>,
    /// Only updates whose changes are not all known.
    #[serde(skip_serializing_if = "super::is_default")]
    pub lacking_changes: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Type {
    pub group: String,
    pub resource: String,
    /// `None` for any.
    pub subresource: Option<String>,
    /// The version that the request used. `None` for any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Name {
    Is(String),
    Matches(Wildcard),
    /// Any `STEM.vN`, as Helm names a release's revisions.
    RevisionOf(String),
    /// A write that named no object.
    Missing,
}

impl Type {
    pub fn new(group: &str, resource: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), subresource: None, version: None }
    }

    pub fn is(&self, group: &str, resource: &str) -> bool {
        self.resource == resource
            && ObjectKey::stored_group(&self.group, resource) == ObjectKey::stored_group(group, resource)
    }

    /// Whether it says more than which objects, and so can match only through a request.
    pub fn is_narrow(&self) -> bool {
        self.subresource.is_some() || self.version.is_some()
    }

    fn matches_request(&self, asked: &ObjectRef) -> bool {
        self.is(&asked.group, &asked.resource)
            && self.subresource.as_ref().is_none_or(|wanted| *wanted == asked.subresource)
            && self.version.as_ref().is_none_or(|wanted| *wanted == asked.version)
    }
}

impl From<&Resource> for Type {
    fn from(resource: &Resource) -> Self {
        Self::new(&resource.group, &resource.plural)
    }
}

impl From<Pattern> for Name {
    fn from(pattern: Pattern) -> Self {
        match pattern {
            Pattern::Is(name) => Self::Is(name),
            Pattern::Wild { matches } => Self::Matches(matches),
        }
    }
}

impl Name {
    pub fn matches(&self, recorded: &str) -> bool {
        match self {
            Self::Is(name) => is_same_text(name, recorded),
            Self::Matches(wildcard) => !recorded.is_empty() && wildcard.matches(recorded),
            Self::RevisionOf(wanted) => k8s::split_revision(recorded).is_some_and(|(stem, _)| stem == wanted),
            Self::Missing => recorded.is_empty(),
        }
    }
}

/// Whether a list lets a value through.
pub fn allows<T>(values: &[T], test: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(test)
}

impl Filter {
    /// Everything that named or affected one object.
    pub fn object(key: &ObjectKey) -> Self {
        Self {
            types: vec![Type::new(&key.group, &key.resource)],
            namespaces: vec![Pattern::Is(key.namespace.clone())],
            names: vec![Name::Is(key.name.clone())],
            ..Self::default()
        }
    }

    pub fn between(self, since: Option<Time>, until: Option<Time>) -> Self {
        Self { since, until, ..self }
    }

    pub fn doing(self, actions: &[Action]) -> Self {
        Self { actions: actions.into(), ..self }
    }

    /// The same objects and period, whoever called and whatever they did.
    pub fn without_callers(&self) -> Self {
        let types = self.types.iter().map(|ty| Type::new(&ty.group, &ty.resource)).collect();
        let objects = Self { types, namespaces: self.namespaces.clone(), names: self.names.clone(), ..Self::default() };
        objects.between(self.since, self.until)
    }

    /// How many values it has, in all its lists.
    pub fn values(&self) -> usize {
        #[rustfmt::skip]
        let Self {
            since: _, until: _, users, verbs, types, namespaces, names, statuses, user_agents, source_ips, actions, clusters,
            excluded_users, humans: _, without_routine: _, fields, families, lacking_changes: _,
        } = self;
        let of_callers = users.len() + user_agents.len() + source_ips.len() + verbs.len() + statuses.len();
        let of_effects = fields.len() + families.len();
        of_callers
            + excluded_users.len()
            + of_effects
            + types.len()
            + namespaces.len()
            + names.len()
            + actions.len()
            + clusters.len()
    }

    pub fn has_cluster(&self, cluster: Option<&str>) -> bool {
        allows(&self.clusters, |name| name == cluster.unwrap_or_default())
    }

    pub fn allows_status(&self, status: u16) -> bool {
        allows(&self.statuses, |(low, high)| (*low..=*high).contains(&status))
    }

    /// Whether it chooses by anything but the period and the cluster.
    pub(super) fn is_narrowed(&self) -> bool {
        Self { clusters: vec![], ..self.clone() }.between(None, None) != Self::default()
    }

    pub fn may_match_a_change(&self) -> bool {
        (200..300).any(|status| self.allows_status(status)) && allows(&self.actions, |action| action.is_change())
    }

    /// Whether it chooses by who called, or how.
    pub fn narrows_callers(&self) -> bool {
        let Self { users, excluded_users, verbs, statuses, user_agents, source_ips, .. } = self;
        self.humans
            || users.len() + excluded_users.len() + verbs.len() + statuses.len() + user_agents.len() + source_ips.len()
                > 0
    }

    /// Whether it chooses by something that a review does not have. There a patch is an update.
    pub fn needs_request_details(&self) -> bool {
        let splits_updates = self.verbs.contains(&Verb::Update) != self.verbs.contains(&Verb::Patch);
        splits_updates || self.statuses.len() + self.user_agents.len() + self.source_ips.len() > 0
    }

    /// Whether it asks in so many words for status writes or conflicts, which answers otherwise fold.
    pub fn asks_for_routine(&self) -> bool {
        let is_report = |ty: &Type| ty.is("", "events") || ty.is("coordination.k8s.io", "leases");
        self.types.iter().any(|ty| ty.subresource.as_deref() == Some("status") || is_report(ty))
            || self.fields.iter().any(FieldPattern::is_of_status)
            || self.actions.contains(&Action::Refused)
            || (!self.statuses.is_empty() && self.allows_status(409))
    }

    /// Whether only a write to an object can match, and no request that just names it.
    pub(super) fn needs_effect(&self) -> bool {
        !self.fields.is_empty() || !self.families.is_empty() || self.lacking_changes
    }

    /// Whether the record passes the filters on who called, and how.
    pub fn has_caller(&self, record: &Record) -> bool {
        let request = record.request().unwrap_or(&NO_REQUEST);
        // There may be hundreds of patterns, and a user's names take work to find.
        let is_one_of = |patterns: &[Pattern]| {
            request.users().flat_map(User::names).any(|own| patterns.iter().any(|pattern| pattern.matches(own)))
        };
        allows(&self.verbs, |verb| *verb == request.verb)
            && (self.users.is_empty() || is_one_of(&self.users))
            && (self.excluded_users.is_empty() || !is_one_of(&self.excluded_users))
            && (!self.humans || record.request().is_some_and(k8s::actor::may_be_human))
            && (self.statuses.is_empty() || request.status.is_some_and(|status| self.allows_status(status)))
            && allows(&self.user_agents, |part| request.client.user_agent.to_lowercase().contains(part))
            && allows(&self.source_ips, |address| request.client.address == Some(*address))
    }

    /// Gaps and coverage records never match: they belong to an answer's coverage.
    pub fn matches(&self, record: &Record) -> bool {
        record.is_activity()
            && self.until.is_none_or(|until| record.time() <= until)
            && self.since.is_none_or(|since| since <= record.time() || since <= record.end())
            && self.has_cluster(record.cluster().map(|name| &**name))
            && self.has_caller(record)
            && !(self.without_routine && k8s::routine::is_routine(record))
            && self.matches_deed(record, record.request().unwrap_or(&NO_REQUEST))
    }

    /// Whether the record did one of the actions to one of the objects.
    fn matches_deed(&self, record: &Record, request: &Request) -> bool {
        let has_action = |action: Action| self.actions.contains(&action);
        let is_any_object =
            self.types.is_empty() && self.namespaces.is_empty() && self.names.is_empty() && !self.needs_effect();
        let is_aimed = is_any_object
            || self.names_object(request)
            || record.possible_effects().iter().any(|effect| self.selects(record, effect));
        let mut stored = self.selected_effects(record);
        let is_claimed = || request.claimed_action().is_some_and(has_action);
        (is_aimed && (self.actions.is_empty() || has_action(record.verdict().action) || is_claimed()))
            || stored.any(|effect| self.actions.is_empty() || has_action(record.verdict_of(effect).action))
    }

    /// Whether the request's own object is one of those asked for.
    pub fn names_object(&self, request: &Request) -> bool {
        let Some(asked) = request.object.as_ref().filter(|_| !self.needs_effect()) else { return false };
        (request.verb.is_write() || !self.names.contains(&Name::Missing))
            && allows(&self.types, |ty| ty.matches_request(asked))
            // A Namespace is in itself for the server, and in none for the store.
            && allows(&self.namespaces, |name| name.matches(&asked.namespace) || name.matches(asked.stored_namespace()))
            && allows(&self.names, |name| name.matches(&asked.name))
    }

    /// The certain effects that are on the objects asked for.
    pub fn selected_effects<'a>(&self, record: &'a Record) -> impl DoubleEndedIterator<Item = &'a Effect> {
        record.effects().iter().filter(move |effect| self.selects(record, effect))
    }

    /// Whether one of the record's effects is on one of the objects asked for.
    pub fn selects(&self, record: &Record, effect: &Effect) -> bool {
        let key = &effect.object;
        let asked = record.request().and_then(|request| request.object.as_ref());
        allows(&self.names, |name| name.matches(&key.name))
            && allows(&self.namespaces, |namespace| namespace.matches(&key.namespace))
            && allows(&self.types, |ty| {
                ty.is(&key.group, &key.resource)
                    && (!ty.is_narrow() || asked.is_some_and(|asked| ty.matches_request(asked)))
            })
            && allows(&self.families, |uid| effect.family().any(|own| own == uid))
            && (!self.lacking_changes || effect.lacks_changes())
            && allows(&self.fields, |field| effect.listed_changes().iter().any(|change| field.matches(change)))
    }
}
