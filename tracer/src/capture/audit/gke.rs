//! GKE's LogEntry as a record. It has no query and no groups, and its status is a gRPC code.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    bodies::{self, Bodies},
    entry::{self, Entry, Field, Text},
    event::{self, Annotations},
};
use crate::{
    k8s::{request_info::RequestInfo, status, uri},
    pipeline::imported::Timing,
    record::{Intent, ObjectRef, Request, Time, User, Verb},
};

const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Payload<'a> {
    service_name: String,
    method_name: String,
    resource_name: String,
    authentication_info: Authentication,
    request_metadata: Metadata,
    #[serde(borrow)]
    status: Option<RpcStatus<'a>>,
    #[serde(borrow)]
    request: Option<&'a RawValue>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Authentication {
    principal_email: Option<String>,
    principal_subject: Option<String>,
    /// Who was acted as.
    authority_selector: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    caller_ip: Option<String>,
    caller_supplied_user_agent: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RpcStatus<'a> {
    #[serde(borrow)]
    code: Option<&'a RawValue>,
    message: Option<String>,
}

impl RpcStatus<'_> {
    /// One that cannot be read must not pass for success.
    fn code(&self) -> u16 {
        self.code.map_or(0, |code| entry::code(code).unwrap_or(u16::MAX))
    }
}

/// A body that is a Status. Its numbers may have come through protobuf, which has only floats.
#[derive(Deserialize)]
struct StatusBody {
    kind: String,
    code: f64,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation {
    id: String,
    first: bool,
    last: bool,
}

#[derive(Deserialize)]
struct Resource {
    labels: Place,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    project_id: String,
    location: String,
    cluster_name: String,
}

pub struct Mapped {
    pub request: Request,
    /// `PROJECT/LOCATION/NAME`
    pub cluster: Option<String>,
    pub timing: Timing,
}

/// The object and the path, from such as `core/v1/namespaces/shop/pods/web/exec`.
fn target(resource_name: &str, verb: &Verb) -> Option<(ObjectRef, String)> {
    let (group, rest) = resource_name.split_once('/')?;
    let root = if group == "core" { "/api".into() } else { format!("/apis/{group}") };
    let mut object = RequestInfo::parse("OPTIONS", &uri::encode_path(&format!("{root}/{rest}")), "").object?;
    let is_of_collection = object.subresource.is_empty() && matches!(verb, Verb::Create | Verb::List | Verb::Watch);
    if is_of_collection && object.stored_namespace().is_empty() {
        object.namespace.clear();
    }
    let namespace = object.stored_namespace();
    let scope = if namespace.is_empty() { "" } else { "namespaces" };
    let name = if is_of_collection { "" } else { &object.name };
    let parts = [&root, &object.version, scope, namespace, &object.resource, name, &object.subresource];
    let path = uri::encode_path(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"));
    Some((object, path))
}

/// The HTTP status and the reason that a gRPC code stands for. Where it stands for several, the message tells.
fn http_status(request: &Request, rpc: &RpcStatus) -> (u16, &'static str) {
    let is_upgrade = request.intent() == Intent::Connect && request.subresource() != "proxy";
    let code = rpc.code();
    let message = rpc.message.as_deref().unwrap_or_default();
    match code {
        // GKE has no code for a switch of protocols, and has called it unknown.
        0 | 2 if is_upgrade => (101, ""),
        0 if request.verb == Verb::Create => (201, ""),
        0 => (200, ""),
        1 => (499, ""),
        3 if message.contains(" is invalid") => (422, "Invalid"),
        3 | 9 | 11 => (400, ""),
        4 => (504, "Timeout"),
        5 => (404, "NotFound"),
        6 => (409, "AlreadyExists"),
        7 => (403, "Forbidden"),
        8 => (429, "TooManyRequests"),
        10 if message.ends_with("already exists") => (409, "AlreadyExists"),
        10 => (409, if request.verb == Verb::Create { "" } else { "Conflict" }),
        12 => (501, ""),
        14 => (503, "ServiceUnavailable"),
        16 => (401, "Unauthorized"),
        100..600 => (code, ""),
        _ => (500, ""),
    }
}

fn answer(request: &mut Request, payload: &Payload) {
    let body = payload.response.and_then(|body| serde_json::from_str::<StatusBody>(body.get()).ok());
    let body = body.filter(|body| body.kind == "Status" && (100.0..600.0).contains(&body.code));
    let success = RpcStatus::default();
    let rpc = payload.status.as_ref().unwrap_or(&success);
    let (code, reason, message) = match &body {
        Some(body) => (body.code as u16, body.reason.as_str(), body.message.as_str()),
        None => {
            let (code, reason) = http_status(request, rpc);
            (code, reason, rpc.message.as_deref().unwrap_or_default())
        }
    };
    request.status = Some(code);
    request.refusal = status::refusal(reason, message).if_any().filter(|_| code >= 400);
}

/// `None` if the entry is of another Google service.
pub fn map(entry: &Entry, time: Time) -> Option<Mapped> {
    let json = entry.json(Field::GkePayload)?;
    let payload = serde_json::from_str::<Payload>(&json).ok().filter(|payload| payload.service_name == "k8s.io")?;
    let (subject, verb) = payload.method_name.rsplit_once('.')?;
    let verb = Verb::from(verb);
    let (object, path) = match target(&payload.resource_name, &verb).filter(|_| subject != "io.k8s") {
        Some((object, path)) => (Some(object), path),
        None => (None, uri::encode_path(&format!("/{}", payload.resource_name.trim_start_matches('/')))),
    };
    let operation: Operation = entry.parse(Field::GkeOperation).unwrap_or_default();
    let audit_id = Some(operation.id)
        .filter(|id| !id.is_empty())
        .or(entry.text(Field::AuditId).map(String::from))
        .unwrap_or_default();
    let mut request = Request { time, audit_id, verb, object, path, ..Request::default() };
    request.client.address = payload.request_metadata.caller_ip.as_deref().and_then(event::address);
    request.client.user_agent = payload.request_metadata.caller_supplied_user_agent.clone().unwrap_or_default();

    let labels = entry.json(Field::GkeLabels);
    let labels: Annotations = labels.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let label = |key: &'static str| labels.get(&Text(key.into())).map(|Text(value)| value.to_string());
    let user = |name: Option<&String>| {
        name.filter(|name| !name.is_empty()).map(|name| User { name: name.clone(), ..User::default() })
    };
    let Authentication { principal_email, principal_subject, authority_selector } = &payload.authentication_info;
    let extra = label(CREDENTIAL_ID).map(|id| (CREDENTIAL_ID.into(), vec![id])).into_iter().collect();
    request.user =
        user(principal_email.as_ref().or(principal_subject.as_ref())).map(|user| Arc::new(User { extra, ..user }));
    request.impersonated = user(authority_selector.as_ref()).map(Arc::new);

    let is_long = request.verb == Verb::Watch || request.intent() == Intent::Connect || request.subresource() == "log";
    // Having no code means success only once the request has been answered.
    let is_open = operation.first && !operation.last && !is_long;
    if !is_open || payload.status.as_ref().is_some_and(|status| status.code() != 0) {
        answer(&mut request, &payload);
    }
    event::annotate(&mut request, &labels);
    if request.verb.is_write() {
        let is_dry_run = label("command.gke.io/dryRun").is_some_and(|value| !matches!(&*value, "" | "false"));
        let (asked, answer) = (payload.request.map(RawValue::get), payload.response.map(RawValue::get));
        bodies::deduce(&mut request, &Bodies { asked, answer, is_dry_run });
        // The label is GKE's own word, which no body overrules.
        if is_dry_run && !request.dry_run && request.intent() != Intent::Connect {
            request = Request { dry_run: true, effects: None, possible_effects: vec![], ..request };
        }
    }

    let place = entry.parse::<Resource>(Field::GkeResource).map(|resource| resource.labels);
    let place = place.filter(|place| !place.cluster_name.is_empty());
    Some(Mapped {
        request,
        cluster: place.map(|place| [place.project_id, place.location, place.cluster_name].join("/")),
        timing: match (operation.first == operation.last, is_long) {
            (true, _) => Timing::Exact,
            (false, false) => Timing::Near,
            (false, true) => Timing::Far,
        },
    })
}
