//! A request as an `audit.k8s.io/v1` Event at Metadata level.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::record::{ObjectRef, Request, Time, User, Verb};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent<'a> {
    kind: &'static str,
    api_version: &'static str,
    level: &'static str,
    #[serde(rename = "auditID")]
    audit_id: String,
    stage: &'static str,
    #[serde(rename = "requestURI")]
    request_uri: String,
    verb: &'a Verb,
    user: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    impersonated_user: Option<Value>,
    #[serde(rename = "sourceIPs", skip_serializing_if = "Vec::is_empty")]
    source_ips: Vec<IpAddr>,
    #[serde(skip_serializing_if = "str::is_empty")]
    user_agent: &'a str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    object_ref: BTreeMap<&'static str, &'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_status: Option<Value>,
    request_received_timestamp: Time,
    stage_timestamp: Time,
    annotations: BTreeMap<&'static str, String>,
}

fn user(user: &User) -> Value {
    let mut fields = if let Value::Object(fields) = json!(user) { fields } else { Map::new() };
    let name = fields.remove("name");
    fields.extend(name.map(|name| ("username".into(), name)));
    fields.into()
}

/// The stage of the server's first event that has a status.
fn stage(request: &Request) -> &'static str {
    let is_long = matches!(request.verb, Verb::Watch | Verb::Proxy)
        || request.object.as_ref().is_some_and(ObjectRef::is_channel)
        || request.subresource() == "log"
        || request.path.starts_with("/debug/pprof/");
    let ended_before_the_audit_filter = request.user.is_none() && matches!(request.status, Some(400 | 401));
    if is_long || ended_before_the_audit_filter { "ResponseStarted" } else { "ResponseComplete" }
}

pub fn event(request: &Request) -> AuditEvent<'_> {
    let mut source_ips = request.client.forwarded_for.clone();
    source_ips.extend(request.client.address.filter(|address| source_ips.last() != Some(address)));
    let object_ref = request.object.iter().flat_map(|object| {
        // The server's log never learns a generated name. The effects have it.
        let name = if object.generate_name.is_empty() { object.name.as_str() } else { "" };
        [
            ("resource", object.resource.as_str()),
            ("namespace", &object.namespace),
            ("name", name),
            ("apiGroup", &object.group),
            ("apiVersion", &object.version),
            ("subresource", &object.subresource),
        ]
    });
    let as_json = |value: Value| Some(value).filter(|value| !value.is_null()).map(|value| value.to_string());
    let annotations = [
        ("whodid/id", Some(request.id.to_string())),
        ("whodid/node", Some(request.origin.node.to_string())),
        ("whodid/cluster", request.origin.cluster.as_deref().map(String::from)),
        ("whodid/count", request.folded.map(|folded| folded.count.to_string())),
        ("whodid/client-cert", as_json(json!(request.client_cert))),
        ("whodid/field-manager", Some(request.client.field_manager.clone()).filter(|name| !name.is_empty())),
        ("whodid/mutated-by", Some(request.mutated_by.join(",")).filter(|names| !names.is_empty())),
        ("whodid/refusal", as_json(json!(request.refusal))),
        ("whodid/review", request.review.map(|review| <&str>::from(review).into())),
        ("whodid/replaces", request.replaces.map(|id| id.to_string())),
        ("whodid/candidates", as_json(json!(request.candidates)).filter(|_| !request.candidates.is_empty())),
        ("whodid/effects", as_json(json!(request.effects))),
        (
            "whodid/possible-effects",
            as_json(json!(request.possible_effects)).filter(|_| !request.possible_effects.is_empty()),
        ),
        ("whodid/truncated", Some(request.truncated.join(",")).filter(|fields| !fields.is_empty())),
    ];
    AuditEvent {
        kind: "Event",
        api_version: "audit.k8s.io/v1",
        level: "Metadata",
        // The field is required.
        audit_id: if request.audit_id.is_empty() { request.id.to_string() } else { request.audit_id.clone() },
        stage: stage(request),
        request_uri: if request.query.is_empty() {
            request.path.clone()
        } else {
            format!("{}?{}", request.path, request.query)
        },
        verb: &request.verb,
        user: request.user.as_deref().map_or_else(|| json!({}), user),
        impersonated_user: request.impersonated.as_deref().map(user),
        source_ips,
        user_agent: &request.client.user_agent,
        object_ref: object_ref.filter(|(_, value)| !value.is_empty()).collect(),
        response_status: request.status.map(|code| json!({"metadata": {}, "code": code})),
        request_received_timestamp: request.time,
        stage_timestamp: request.answered(),
        annotations: annotations.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
    }
}
