//! Which records are asked for. The values of one field are ORed, and the fields are ANDed.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{
    k8s::{self, resources::Resource},
    record::{Effect, ObjectKey, Record, Request, Time},
    store::Key,
};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Filter {
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Either the authenticated or the impersonated one.
    pub users: Vec<String>,
    pub verbs: Vec<String>,
    pub types: Vec<Type>,
    pub namespaces: Vec<String>,
    pub names: Vec<Name>,
    /// Inclusive ranges.
    pub statuses: Vec<(u16, u16)>,
    /// Parts of one, in lower case.
    pub user_agents: Vec<String>,
    pub source_ips: Vec<IpAddr>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Type {
    pub group: String,
    pub resource: String,
    /// `None` for any.
    pub subresource: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Name {
    Is(String),
    /// Any `STEM.vN`.
    RevisionOf(String),
    /// A write that named no object.
    Missing,
}

impl Type {
    pub fn new(group: &str, resource: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), subresource: None }
    }
}

impl From<&Resource> for Type {
    fn from(resource: &Resource) -> Self {
        Self::new(&resource.group, &resource.plural)
    }
}

fn any<T>(values: &[T], test: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(test)
}

impl Filter {
    /// Everything that named or affected one object.
    pub fn object(key: &ObjectKey) -> Self {
        Self {
            types: vec![Type::new(&key.group, &key.resource)],
            namespaces: vec![key.namespace.clone()],
            names: vec![Name::Is(key.name.clone())],
            ..Self::default()
        }
    }

    pub fn between(self, since: Option<Time>, until: Option<Time>) -> Self {
        Self { since, until, ..self }
    }

    /// How many it has, in all its lists.
    pub fn values(&self) -> usize {
        let Self { since: _, until: _, users, verbs, types, namespaces, names, statuses, user_agents, source_ips } =
            self;
        let texts: usize = [users, verbs, namespaces, user_agents].map(Vec::len).iter().sum();
        texts + types.len() + names.len() + statuses.len() + source_ips.len()
    }

    pub fn includes(&self, time: Time) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time <= until)
    }

    /// A gap never matches: gaps belong to an answer's coverage.
    pub fn matches(&self, record: &Record) -> bool {
        static NOBODY: std::sync::LazyLock<Request> = std::sync::LazyLock::new(Request::default);
        let request = record.request().unwrap_or(&NOBODY);
        let is_any_object = self.types.is_empty() && self.namespaces.is_empty() && self.names.is_empty();
        !matches!(record, Record::Gap(_))
            && self.includes(record.time())
            && any(&self.verbs, |verb| *verb == request.verb)
            && any(&self.users, |name| request.users().any(|user| user.name == *name))
            && any(&self.statuses, |(low, high)| request.status.is_some_and(|status| (*low..=*high).contains(&status)))
            && any(&self.user_agents, |part| request.client.user_agent.to_lowercase().contains(part))
            && any(&self.source_ips, |address| request.client.address == Some(*address))
            && (is_any_object
                || self.names_object(request)
                || record.effects().iter().chain(record.possible_effects()).any(|effect| self.selects(effect)))
    }

    fn names_object(&self, request: &Request) -> bool {
        let Some(object) =
            request.object.as_ref().filter(|_| !self.names.contains(&Name::Missing) || k8s::is_write(&request.verb))
        else {
            return false;
        };
        // A namespace is in itself for the server, and in none for the store.
        let key = object.key();
        self.selects_key(&key, &object.subresource)
            || (key.namespace != object.namespace
                && self.selects_key(&ObjectKey { namespace: object.namespace.clone(), ..key }, &object.subresource))
    }

    pub fn selects(&self, effect: &Effect) -> bool {
        self.selects_key(&effect.object, "")
    }

    fn selects_key(&self, key: &ObjectKey, subresource: &str) -> bool {
        any(&self.types, |ty| {
            ty.resource == key.resource
                && ty.group == key.group
                && ty.subresource.as_ref().is_none_or(|wanted| wanted == subresource)
        }) && any(&self.namespaces, |namespace| *namespace == key.namespace)
            && any(&self.names, |name| match name {
                Name::Is(name) => *name == key.name,
                Name::RevisionOf(wanted) => k8s::split_revision(&key.name).is_some_and(|(stem, _)| stem == wanted),
                Name::Missing => key.name.is_empty(),
            })
    }

    /// Index keys, one of which every match has. Empty if there are none.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys = vec![];
        for (ty, name) in self.types.iter().flat_map(|ty| self.names.iter().map(move |name| (ty, name))) {
            match name {
                Name::Is(name) => keys.push(Key::object(&ty.resource, name)),
                Name::RevisionOf(stem) => keys.push(Key::object(&ty.resource, &format!("{stem}.v1"))),
                Name::Missing if self.namespaces.is_empty() => return vec![],
                Name::Missing => {
                    keys.extend(self.namespaces.iter().map(|namespace| Key::nameless(&ty.resource, namespace)))
                }
            }
        }
        if keys.is_empty() {
            keys.extend(self.users.iter().map(|name| Key::user(name)));
        }
        keys
    }
}
