//! One API request and its caller.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Action, Certificate, Effect, ObjectRef, Op, Origin, Refusal, Review, Schema, Time, Verb, is_false};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub schema: Schema,
    pub id: Uuid,
    /// When the request arrived.
    pub time: Time,
    /// The time from its arrival until its response started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_micros: Option<u64>,
    #[serde(flatten)]
    pub folded: Option<Folded>,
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
    #[serde(skip_serializing_if = "Verb::is_unknown")]
    pub verb: Verb,
    /// The capture saw that the caller asked for a dry run. One can be asked for unseen.
    #[serde(skip_serializing_if = "is_false")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Only a webhook's records have it, and they have no status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    /// The id of an earlier record of this request, with the same `time`, whose place this one takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Arc<User>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonated: Option<Arc<User>>,
    /// Those who asked for this very change, where the evidence does not say whose request was stored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<Arc<User>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_cert: Option<Arc<Certificate>>,
    #[serde(skip_serializing_if = "Client::is_unknown")]
    pub client: Client,
    /// The names of the webhooks that altered the object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mutated_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// An empty list is a proof that nothing was stored, and `None` means that this is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effects: Option<Vec<Effect>>,
    /// Writes that were sent to storage and never answered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub possible_effects: Vec<Effect>,
    /// The fields that were cut at a limit or could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub truncated: Vec<String>,
}

/// Marks a record that stands for several requests, and has only what they had in common.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Folded {
    pub count: u64,
    /// When the last of them was over.
    pub until: Time,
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
    /// The name under which the server notes this write in `managedFields`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field_manager: String,
}

impl Request {
    /// When its response started, or when it arrived if that is not known.
    pub fn answered(&self) -> Time {
        self.time.plus_micros(self.duration_micros.unwrap_or(0).cast_signed())
    }

    /// The effects that are known.
    pub fn stored(&self) -> &[Effect] {
        self.effects.as_deref().unwrap_or_default()
    }

    /// What it would store, if it was admitted and nothing has shown whether it did.
    pub fn admitted(&self) -> Option<&Effect> {
        self.possible_effects.first().filter(|_| self.review == Some(Review::Admitted))
    }

    /// The object as the answer showed it, if the server accepted the write and nothing shows whether that changed it.
    pub fn accepted(&self) -> Option<&Effect> {
        let [only] = &self.possible_effects[..] else { return None };
        let is_answered = self.status.is_some_and(|status| status < 300) && self.verb != Verb::DeleteCollection;
        (is_answered && only.time.is_none() && !only.uid.is_empty()).then_some(only)
    }

    /// What the status says that a write did to the object that it named, where what was stored is not known.
    pub fn claimed(&self) -> Option<Op> {
        let object = self.object.as_ref().filter(|object| !object.name.is_empty() && object.subresource.is_empty())?;
        match (self.status?, &self.verb) {
            _ if self.effects.is_some() || self.dry_run || object.is_review() => None,
            (201, Verb::Create | Verb::Update | Verb::Patch) => Some(Op::Created),
            (200, Verb::Update | Verb::Patch) => Some(Op::Updated),
            (200 | 202, Verb::Delete) => Some(Op::Deleted),
            _ => None,
        }
    }

    /// The more exact action that its status speaks for, where it is only known to be `written`.
    pub fn claimed_action(&self) -> Option<Action> {
        let is_scaling = self.subresource() == "scale" && self.verb.is_write() && self.status == Some(200);
        match self.claimed() {
            Some(Op::Created) => Some(Action::Created),
            _ => (is_scaling && self.effects.is_none() && !self.dry_run).then_some(Action::Scaled),
        }
    }

    /// Who authenticated, and then who they acted as.
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.user.as_deref().into_iter().chain(self.impersonated.as_deref())
    }

    pub fn succeeded(&self) -> bool {
        // Discovery answers 304 to a client whose copy is current.
        self.status.is_some_and(|status| status < 300 || status == 304) || self.review.is_some_and(Review::is_accepted)
    }

    /// Whether it came with no credential, or with one that the server did not accept or was not seen to.
    pub fn is_unauthenticated(&self) -> bool {
        self.user.as_ref().is_none_or(|user| user.name == User::ANONYMOUS)
    }

    /// Empty if there is none.
    pub fn subresource(&self) -> &str {
        self.object.as_ref().map_or("", |object| &object.subresource)
    }

    pub fn is_truncated(&self, field: &str) -> bool {
        self.truncated.iter().any(|marked| marked == field)
    }

    pub fn mark_truncated(&mut self, field: &str) {
        if !self.is_truncated(field) {
            self.truncated.push(field.to_owned());
        }
    }

    /// The size of all that a caller can make long. The pattern names every field, so that no new one is missed.
    pub fn text_bytes(&self) -> usize {
        #[rustfmt::skip]
        let Self {
            audit_id, method, path, query, verb, object, client_cert, client, truncated, user, impersonated,
            mutated_by, refusal, candidates,
            schema: _, id: _, time: _, duration_micros: _, folded: _, origin: _, dry_run: _, status: _, effects: _,
            possible_effects: _, review: _, replaces: _,
        } = self;
        [audit_id, method, path, query].map(String::len).iter().sum::<usize>()
            + verb.as_str().len()
            + object.as_ref().map_or(0, ObjectRef::text_bytes)
            + [user, impersonated].into_iter().flatten().chain(candidates).map(|user| user.text_bytes()).sum::<usize>()
            + client_cert.as_ref().map_or(0, |cert| cert.subject.len() + cert.issuer.len() + cert.serial.len())
            + client.text_bytes()
            + mutated_by.iter().map(|name| 48 + name.len()).sum::<usize>()
            + refusal.as_ref().map_or(0, |refusal| refusal.reason.len() + refusal.by.len())
            + 48 * truncated.len()
    }
}

impl User {
    /// The name that the server gives a caller with no credential.
    pub const ANONYMOUS: &str = "system:anonymous";

    /// The pod that the token is bound to.
    pub fn pod(&self) -> Option<&str> {
        self.extra.get("authentication.kubernetes.io/pod-name")?.first().map(String::as_str)
    }

    /// That pod's uid.
    pub fn pod_uid(&self) -> Option<&str> {
        self.extra.get("authentication.kubernetes.io/pod-uid")?.first().map(String::as_str)
    }

    /// Its groups, and the keys and values of its extras.
    pub fn listed_texts(&self) -> impl Iterator<Item = &String> {
        self.groups.iter().chain(self.extra.iter().flat_map(|(key, values)| [key].into_iter().chain(values)))
    }

    fn text_bytes(&self) -> usize {
        self.name.len() + self.uid.len() + self.listed_texts().map(|text| 48 + text.len()).sum::<usize>()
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

    fn text_bytes(&self) -> usize {
        let Self {
            address: _,
            port: _,
            user_agent,
            forwarded_for,
            kubectl_command,
            kubectl_session,
            traceparent,
            field_manager,
        } = self;
        [user_agent, kubectl_command, kubectl_session, traceparent, field_manager]
            .map(String::len)
            .iter()
            .sum::<usize>()
            + 48 * forwarded_for.len()
    }
}
