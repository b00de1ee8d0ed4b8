//! An audit Event, or a row of AKS's tables, as a record. Its types are in k8s.io/apiserver/pkg/apis/audit/v1.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr, sync::Arc};

use ahash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    bodies::{self, Bodies},
    entry::{self, Entry, Field, Text},
};
use crate::{
    k8s::{request_info::RequestInfo, status, uri},
    pipeline::imported::CUT_EVENT,
    record::{ObjectRef, Refusal, Request, User, Verb},
};

/// Past this many bytes of JSON, the memory of users starts again.
const REMEMBERED_BYTES: usize = 1 << 20;

pub type Annotations<'a> = BTreeMap<Text<'a>, Text<'a>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    resource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    api_group: Option<String>,
    api_version: Option<String>,
    subresource: Option<String>,
}

#[derive(Deserialize)]
struct Status<'a> {
    #[serde(borrow)]
    code: Option<&'a RawValue>,
    #[serde(borrow)]
    reason: Option<Text<'a>>,
    #[serde(borrow)]
    message: Option<Text<'a>>,
}

/// Some shippers write `null` where the server leaves a field out.
#[derive(Deserialize)]
struct UserInfo {
    username: Option<String>,
    uid: Option<String>,
    groups: Option<Vec<String>>,
    extra: Option<BTreeMap<String, Option<Vec<String>>>>,
}

/// A log has few users, and each one often. The key is a user's JSON.
#[derive(Default)]
pub struct Users {
    known: HashMap<String, Option<Arc<User>>>,
    bytes: usize,
}

impl Users {
    /// The inner `None` is for a request that has no user.
    fn read(&mut self, json: Option<Cow<str>>) -> Option<Option<Arc<User>>> {
        let Some(json) = json else { return Some(None) };
        if let Some(known) = self.known.get(&*json) {
            return Some(known.clone());
        }
        let UserInfo { username, uid, groups, extra } = serde_json::from_str(&json).ok()?;
        let user = username.filter(|name| !name.is_empty()).map(|name| {
            let extra = extra.into_iter().flatten().map(|(key, values)| (key, values.unwrap_or_default())).collect();
            Arc::new(User { name, uid: uid.unwrap_or_default(), groups: groups.unwrap_or_default(), extra })
        });
        self.bytes += 256 + json.len();
        if self.bytes > REMEMBERED_BYTES {
            *self = Self::default();
        }
        self.known.insert(json.into(), user.clone());
        Some(user)
    }
}

pub fn is_event(entry: &Entry) -> bool {
    entry.has(Field::Verb) && (entry.has(Field::AuditId) || entry.has(Field::Stage))
}

/// All that the recording policy goes by.
pub fn outline(entry: &Entry) -> Request {
    let target = entry.text(Field::Uri).unwrap_or_default();
    let (path, query) = uri::split(&target);
    let logged = entry.parse::<Reference>(Field::Object).and_then(|reference| {
        Some(ObjectRef {
            resource: reference.resource.filter(|resource| !resource.is_empty())?,
            group: reference.api_group.unwrap_or_default(),
            version: reference.api_version.unwrap_or_default(),
            subresource: reference.subresource.unwrap_or_default(),
            namespace: reference.namespace.unwrap_or_default(),
            name: reference.name.unwrap_or_default(),
            generate_name: String::new(),
        })
    });
    let json = entry.json(Field::Status);
    let status = json.as_deref().and_then(|json| serde_json::from_str::<Status>(json).ok());
    let is_damaged = json.is_some() && status.is_none();
    let code = status.as_ref().and_then(|status| entry::code(status.code?)).filter(|code| *code >= 100);
    let refusal = status.filter(|_| code >= Some(400)).and_then(|Status { reason, message, .. }| {
        status::refusal(&reason.unwrap_or_default().0, &message.unwrap_or_default().0).if_any()
    });
    Request {
        verb: match entry.text(Field::Verb).unwrap_or_default().as_ref().into() {
            Verb::Other(word) => word.to_lowercase().as_str().into(),
            verb => verb,
        },
        // A method that no verb stands for keeps a field selector from naming the object.
        object: logged.or_else(|| RequestInfo::parse("OPTIONS", path, "").object),
        path: path.into(),
        query: query.into(),
        status: code,
        refusal,
        truncated: is_damaged.then(|| CUT_EVENT.into()).into_iter().collect(),
        ..Request::default()
    }
}

/// Adds the rest to an [`outline`]. `None` if the event does not say who called.
pub fn fill_in(request: &mut Request, entry: &Entry, users: &mut Users) -> Option<()> {
    entry.raw(Field::User)?;
    request.user = users.read(entry.json(Field::User))?;
    request.impersonated = users.read(entry.json(Field::Impersonated))?;
    request.audit_id = entry.text(Field::AuditId).unwrap_or_default().into();
    request.client.user_agent = entry.text(Field::UserAgent).unwrap_or_default().into();
    // Only the last is the connection's. The caller can choose the others.
    let addresses = entry.json(Field::SourceIps);
    let addresses: Vec<&str> =
        addresses.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    if let Some((last, forwarded)) = addresses.split_last() {
        request.client.address = address(last);
        request.client.forwarded_for = forwarded.iter().filter_map(|text| address(text)).collect();
    }
    if entry.is_cut {
        request.mark_truncated(CUT_EVENT);
    }
    let is_telling = |json: &Cow<str>| json.contains("true") || json.contains("forbid");
    let annotations = entry.json(Field::Annotations).filter(is_telling);
    annotate(request, &annotations.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default());
    if request.verb.is_write() {
        let (asked, answer) = (entry.json(Field::RequestBody), entry.json(Field::ResponseBody));
        let is_dry_run = uri::asks_dry_run(&request.query);
        bodies::deduce(request, &Bodies { asked: asked.as_deref(), answer: answer.as_deref(), is_dry_run });
    }
    Some(())
}

pub fn address(text: &str) -> Option<IpAddr> {
    text.parse::<IpAddr>().ok().map(|address| address.to_canonical())
}

/// Takes what the server noted of authorization and admission. The notes themselves may quote objects.
pub fn annotate(request: &mut Request, annotations: &Annotations) {
    #[derive(Deserialize)]
    struct Mutation {
        webhook: String,
        mutated: bool,
    }
    let mut mutations = vec![];
    for (Text(key), Text(value)) in annotations {
        if let Some(place) = key.strip_prefix("mutation.webhook.admission.k8s.io/round_") {
            let mutation = serde_json::from_str::<Mutation>(value).ok().filter(|mutation| mutation.mutated);
            let place: Vec<u32> = place.split("_index_").filter_map(|number| number.parse().ok()).collect();
            mutations.extend(mutation.map(|mutation| (place, mutation.webhook)));
        } else if key == "authorization.k8s.io/decision" && value == "forbid" && request.status == Some(403) {
            request.refusal = Some(Refusal { by: Refusal::AUTHORIZATION.into(), ..status::refusal("Forbidden", "") });
        } else if key == "audit.k8s.io/truncated" && value == "true" {
            request.mark_truncated(CUT_EVENT);
        }
    }
    mutations.sort_unstable();
    for (_, webhook) in mutations {
        if !request.mutated_by.contains(&webhook) {
            request.mutated_by.push(webhook);
        }
    }
}
