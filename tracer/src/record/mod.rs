//! What every capture makes and every sink takes. The JSON form is in docs/record.md.

mod certificate;
mod time;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::{certificate::Certificate, time::Time};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[expect(clippy::large_enum_variant, reason = "nearly every record is a request")]
pub enum Record {
    Request(Request),
    /// A stored change with no request behind it.
    Internal(Internal),
    Gap(Gap),
}

/// The version of the JSON form.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Schema(u32);

impl Default for Schema {
    fn default() -> Self {
        Self(1)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    Ebpf,
    Proxy,
}

/// Where a record was made.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Origin {
    pub source: Source,
    pub node: Arc<str>,
    /// The API server's process, as the agent sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub schema: Schema,
    pub id: Uuid,
    /// When the request arrived.
    pub time: Time,
    /// Until the response started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_micros: Option<u64>,
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub audit_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub method: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub query: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub verb: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Arc<User>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonated: Option<Arc<User>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_cert: Option<Arc<Certificate>>,
    #[serde(skip_serializing_if = "Client::is_unknown")]
    pub client: Client,
    /// Empty is a proof that nothing was stored. `None` is "unknown".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effects: Option<Vec<Effect>>,
    /// Writes that were sent to storage and never answered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub possible_effects: Vec<Effect>,
    /// The fields that were cut at a limit or could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub truncated: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Internal {
    pub schema: Schema,
    pub id: Uuid,
    pub time: Time,
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<Effect>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub possible_effects: Vec<Effect>,
}

/// A stretch of time for which records may be missing.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Gap {
    pub schema: Schema,
    pub node: Arc<str>,
    pub from: Time,
    pub to: Time,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
}

/// A capture's word that it has handed over every record of a stretch of time, gaps included.
#[derive(Clone, Debug)]
pub struct Watch {
    pub origin: Origin,
    pub since: Time,
    pub until: Time,
    pub goes_on: bool,
}

/// What a request was aimed at.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectRef {
    pub group: String,
    pub version: String,
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The prefix, if the server was asked to choose the name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub generate_name: String,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct User {
    #[serde(alias = "username")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

/// All but the address and port can be chosen by the caller.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Client {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user_agent: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forwarded_for: Vec<IpAddr>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kubectl_command: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kubectl_session: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub traceparent: String,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Created,
    Updated,
    Deleted,
}

/// Names one stored object.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct ObjectKey {
    pub group: String,
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    pub op: Op,
    #[serde(flatten)]
    pub object: ObjectKey,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
}

impl Record {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Request(_) => "request",
            Self::Internal(_) => "internal",
            Self::Gap(_) => "gap",
        }
    }

    /// When it began.
    pub fn time(&self) -> Time {
        match self {
            Self::Request(request) => request.time,
            Self::Internal(internal) => internal.time,
            Self::Gap(gap) => gap.from,
        }
    }

    /// When it was over.
    pub fn end(&self) -> Time {
        match self {
            Self::Request(request) => request.end(),
            Self::Internal(internal) => internal.time,
            Self::Gap(gap) => gap.to,
        }
    }

    pub fn effects(&self) -> &[Effect] {
        match self {
            Self::Request(request) => request.stored(),
            Self::Internal(internal) => &internal.effects,
            Self::Gap(_) => &[],
        }
    }

    pub fn possible_effects(&self) -> &[Effect] {
        match self {
            Self::Request(request) => &request.possible_effects,
            Self::Internal(internal) => &internal.possible_effects,
            Self::Gap(_) => &[],
        }
    }

    pub fn request(&self) -> Option<&Request> {
        if let Self::Request(request) = self { Some(request) } else { None }
    }

    /// Roughly how much memory it holds, for bounding queues.
    pub fn weight(&self) -> usize {
        let effects = self.effects().iter().map(|effect| 256 + effect.object.name.len()).sum::<usize>();
        let Self::Request(request) = self else { return 1024 + effects };
        let users = request.users().map(|user| {
            let lists = user.groups.iter().chain(user.extra.keys()).chain(user.extra.values().flatten());
            user.name.len() + lists.map(|text| 48 + text.len()).sum::<usize>()
        });
        1024 + effects
            + users.sum::<usize>()
            + 2 * request.path.len()
            + request.query.len()
            + request.client.user_agent.len()
    }
}

impl Request {
    pub fn end(&self) -> Time {
        self.time.plus_micros(self.duration_micros.unwrap_or(0).cast_signed())
    }

    /// The effects that are known.
    pub fn stored(&self) -> &[Effect] {
        self.effects.as_deref().unwrap_or_default()
    }

    /// Who authenticated, and then who they acted as.
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.user.as_deref().into_iter().chain(self.impersonated.as_deref())
    }

    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status < 300)
    }

    pub fn mark_truncated(&mut self, field: &str) {
        if !self.truncated.iter().any(|marked| marked == field) {
            self.truncated.push(field.to_owned());
        }
    }
}

impl Gap {
    /// Grows to cover `other` too.
    pub fn absorb(&mut self, other: &Self) {
        (self.from, self.to) = (self.from.min(other.from), self.to.max(other.to));
        self.lost = self.lost.into_iter().chain(other.lost).reduce(u64::saturating_add);
    }

    pub fn new(node: &Arc<str>, from: Time, to: Time, reason: impl Into<String>, lost: Option<u64>) -> Self {
        Self {
            schema: Schema::default(),
            node: node.clone(),
            from: from.min(to),
            to: to.max(from),
            reason: reason.into(),
            lost,
        }
    }
}

impl User {
    /// The pod that the token is bound to.
    pub fn pod(&self) -> Option<&str> {
        self.extra.get("authentication.kubernetes.io/pod-name")?.first().map(String::as_str)
    }
}

impl Client {
    fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// Reads `X-Forwarded-For` and `X-Real-Ip` as `SourceIPs` in k8s.io/apimachinery/pkg/util/net does.
    pub fn set_forwarded(&mut self, forwarded_for: &str, real_ip: &str) {
        let parse = |text: &str| text.parse::<IpAddr>().ok().map(|address| address.to_canonical());
        self.forwarded_for = forwarded_for.split(',').filter_map(|part| parse(part.trim())).collect();
        self.forwarded_for.extend(parse(real_ip).filter(|address| !self.forwarded_for.contains(address)));
    }
}

impl Op {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
        }
    }
}

impl ObjectRef {
    /// The stored object that this names.
    pub fn key(&self) -> ObjectKey {
        // The server gives a request for a namespace that namespace as its own.
        let is_namespace = self.group.is_empty() && self.resource == "namespaces";
        ObjectKey {
            group: self.group.clone(),
            resource: self.resource.clone(),
            namespace: if is_namespace { String::new() } else { self.namespace.clone() },
            name: self.name.clone(),
        }
    }
}
