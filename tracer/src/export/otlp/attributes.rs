//! A record's facts as attributes: by the semantic conventions where they exist, else `whodid.*`.

use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value::Value};
use serde_json::json;

use crate::{
    k8s::resources,
    record::{Effect, Gap, Origin, Request, Stretch, User, Verb, Verdict},
};

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];
const ROOTS: [&str; 10] =
    ["api", "apis", "healthz", "livez", "readyz", "metrics", "openapi", "version", "logs", "debug"];

/// What is empty or unknown is left out.
#[derive(Default)]
pub struct Attributes(pub Vec<KeyValue>);

pub fn string(text: impl Into<String>) -> AnyValue {
    AnyValue { value: Some(Value::StringValue(text.into())) }
}

impl Attributes {
    pub fn add(&mut self, key: impl Into<String>, value: Value) {
        self.0.push(KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() });
    }

    pub fn text(&mut self, key: impl Into<String>, text: &str) {
        if !text.is_empty() {
            self.add(key, Value::StringValue(text.into()));
        }
    }

    pub fn number(&mut self, key: &str, number: Option<impl TryInto<i64>>) {
        if let Some(Ok(number)) = number.map(TryInto::try_into) {
            self.add(key, Value::IntValue(number));
        }
    }

    /// It is left out unless it is true.
    fn flag(&mut self, key: &str, is_set: bool) {
        if is_set {
            self.add(key, Value::BoolValue(true));
        }
    }

    pub fn list(&mut self, key: impl Into<String>, items: &[impl ToString]) {
        if !items.is_empty() {
            self.add(
                key,
                Value::ArrayValue(ArrayValue { values: items.iter().map(|item| string(item.to_string())).collect() }),
            );
        }
    }

    pub fn origin(&mut self, origin: &Origin) {
        self.text("k8s.node.name", &origin.node);
        self.text("whodid.source", origin.source.into());
        self.text("whodid.cluster", origin.cluster.as_deref().unwrap_or_default());
        self.text("whodid.server", origin.server.as_deref().unwrap_or_default());
        self.number("whodid.pid", origin.pid);
    }

    pub fn gap(&mut self, gap: &Gap) {
        self.text("k8s.node.name", &gap.node);
        self.text("whodid.gap.from", &gap.from.to_string());
        self.text("whodid.gap.to", &gap.to.to_string());
        self.text("whodid.cluster", gap.cluster.as_deref().unwrap_or_default());
        self.text("whodid.gap.cause", gap.cause.into());
        self.text("whodid.gap.reason", &gap.reason);
        self.number("whodid.gap.lost", gap.lost);
    }

    pub fn effect(effect: &Effect) -> Self {
        let mut attributes = Self::default();
        attributes.text("whodid.effect.op", effect.op.into());
        attributes.text("whodid.effect.group", &effect.object.group);
        attributes.text("whodid.effect.resource", &effect.object.resource);
        attributes.text("whodid.effect.namespace", &effect.object.namespace);
        attributes.text("whodid.effect.name", &effect.object.name);
        attributes.text("whodid.effect.resource_version", &effect.resource_version);
        attributes.text("whodid.effect.time", &effect.time.map(|time| time.to_string()).unwrap_or_default());
        attributes.text("whodid.effect.uid", &effect.uid);
        attributes.number("whodid.effect.generation", effect.generation);
        attributes.text("whodid.effect.release_status", &effect.release_status);
        attributes.flag("whodid.effect.new_generation", effect.new_generation);
        attributes.flag("whodid.effect.was_terminating", effect.was_terminating);
        attributes.flag("whodid.effect.changes_cut", effect.changes_cut);
        // A span's attributes cannot be maps, so these two are JSON. The paths alone are easier to search.
        if !effect.owners.is_empty() {
            attributes.text("whodid.effect.owners", &json!(effect.owners).to_string());
        }
        if let Some(changes) = &effect.changes {
            attributes.text("whodid.effect.changes", &json!(changes).to_string());
            attributes
                .list("whodid.effect.changed_paths", &changes.iter().map(|change| &change.path).collect::<Vec<_>>());
        }
        attributes
    }

    pub fn verdict(&mut self, verdict: Verdict) {
        self.text("whodid.outcome", verdict.outcome.into());
        self.text("whodid.action", verdict.action.word());
    }

    pub fn coverage(&mut self, stretch: &Stretch) {
        self.origin(&stretch.origin);
        self.text("whodid.coverage.id", &stretch.id.to_string());
        self.text("whodid.coverage.from", &stretch.from.to_string());
        self.text("whodid.coverage.to", &stretch.to.to_string());
        self.text("whodid.coverage.end", stretch.end.map_or("", Into::into));
        self.text("whodid.coverage.policy", &stretch.policy.to_string());
        let guarantees = stretch.guarantees;
        self.add("whodid.coverage.every_client", Value::BoolValue(guarantees.every_client));
        self.add("whodid.coverage.refusals_and_reads", Value::BoolValue(guarantees.refusals_and_reads));
        self.add("whodid.coverage.authenticated_user", Value::BoolValue(guarantees.authenticated_user));
        self.text("whodid.coverage.stored_writes", guarantees.stored_writes.into());
        self.add("whodid.coverage.changed_fields", Value::BoolValue(guarantees.changed_fields));
        self.add("whodid.coverage.every_server", Value::BoolValue(guarantees.every_server));
        self.add("whodid.coverage.request_details", Value::BoolValue(guarantees.request_details));
        self.text(
            "whodid.coverage.reach",
            &stretch.reach.as_ref().map(|reach| json!(reach).to_string()).unwrap_or_default(),
        );
    }

    fn user(&mut self, user: &User, [name, uid, groups, extra]: [&str; 4]) {
        self.text(name, &user.name);
        self.text(uid, &user.uid);
        self.list(groups, &user.groups);
        user.extra.iter().for_each(|(key, values)| self.list([extra, key].concat(), values));
    }

    /// Gives the span's name.
    pub fn request(&mut self, request: &Request) -> String {
        let is_known = METHODS.contains(&request.method.as_str());
        let route = route(request);
        self.origin(&request.origin);
        self.text("http.request.method", if is_known { &request.method } else { "_OTHER" });
        self.text("http.request.method_original", if is_known { "" } else { &request.method });
        self.text("http.route", &route);
        self.number("http.response.status_code", request.status);
        self.text(
            "error.type",
            &request.status.filter(|status| *status >= 500).map(|status| status.to_string()).unwrap_or_default(),
        );
        self.text("url.scheme", "https");
        self.text("url.path", &request.path);
        self.text("url.query", &request.query);
        self.text("whodid.verb", request.verb.as_str());
        self.number("whodid.count", request.folded.map(|folded| folded.count));
        self.flag("whodid.dry_run", request.dry_run);
        self.text("whodid.audit_id", &request.audit_id);
        self.number("whodid.duration_micros", request.duration_micros);
        self.text("whodid.review", request.review.map_or("", Into::into));
        self.text("whodid.replaces", &request.replaces.map(|id| id.to_string()).unwrap_or_default());
        self.list("whodid.candidates", &request.candidates.iter().map(|user| &user.name).collect::<Vec<_>>());
        self.text("whodid.person", request.users().filter_map(User::person).last().unwrap_or_default());
        self.list("whodid.mutated_by", &request.mutated_by);
        if let Some(refusal) = &request.refusal {
            self.text("whodid.refusal.reason", &refusal.reason);
            self.text("whodid.refusal.by", &refusal.by);
            self.text("whodid.refusal.credential", refusal.credential.map_or("", Into::into));
        }

        let client = &request.client;
        self.text("client.address", &client.address.map(|address| address.to_string()).unwrap_or_default());
        self.number("client.port", client.port);
        self.text("user_agent.original", &client.user_agent);
        self.list("whodid.client.forwarded_for", &client.forwarded_for);
        self.text("whodid.client.field_manager", &client.field_manager);
        self.text("whodid.kubectl.command", &client.kubectl_command);
        self.text("whodid.kubectl.session", &client.kubectl_session);
        if let Some(object) = &request.object {
            self.text("whodid.object.group", &object.group);
            self.text("whodid.object.version", &object.version);
            self.text("whodid.object.resource", &object.resource);
            self.text("whodid.object.subresource", &object.subresource);
            self.text("whodid.object.namespace", &object.namespace);
            self.text("whodid.object.name", &object.name);
            self.text("whodid.object.generate_name", &object.generate_name);
        }
        if let Some(user) = &request.user {
            self.user(user, ["user.name", "user.id", "whodid.user.groups", "whodid.user.extra."]);
        }
        if let Some(user) = &request.impersonated {
            self.user(
                user,
                [
                    "whodid.impersonated.name",
                    "whodid.impersonated.id",
                    "whodid.impersonated.groups",
                    "whodid.impersonated.extra.",
                ],
            );
        }
        if let Some(certificate) = &request.client_cert {
            self.text("tls.client.subject", &certificate.subject);
            self.text("tls.client.issuer", &certificate.issuer);
            // The conventions ask for capitals.
            self.text("tls.client.hash.sha256", &certificate.sha256.to_uppercase());
            self.text("tls.client.not_after", &certificate.not_after.map(|end| end.to_string()).unwrap_or_default());
            self.text("whodid.client.cert_serial", &certificate.serial);
        }
        format!("{} {route}", if is_known { &request.method } else { "HTTP" })
    }
}

/// The path without names. A caller can make up any type, so only those that exist are spelled out.
fn route(request: &Request) -> String {
    let Some(object) = &request.object else {
        let mut parts = request.path.split('/').filter(|part| !part.is_empty());
        return match (parts.next().filter(|root| ROOTS.contains(root)), parts.next()) {
            (Some(root), None) => format!("/{root}"),
            (Some(root), Some(_)) => format!("/{root}/{{path}}"),
            (None, _) => "/{path}".into(),
        };
    };
    let was_served = request.succeeded() || matches!(request.status, Some(409 | 422));
    let is_built_in = || object.version == "v1" && resources::built_in(&object.group, &object.resource).is_some();
    let is_real = was_served || is_built_in();
    let [group, version, resource] = if is_real {
        [object.group.as_str(), &object.version, &object.resource]
    } else {
        ["{group}", "{version}", "{resource}"]
    };
    let is_usual = matches!(object.subresource.as_str(), "status" | "scale" | "log" | "eviction" | "binding" | "token")
        || object.is_channel();
    let is_named = !object.subresource.is_empty()
        || (!object.name.is_empty() && !matches!(request.verb, Verb::Create | Verb::List | Verb::Watch));
    let parts = [
        if object.group.is_empty() { "api" } else { "apis" },
        if object.group.is_empty() { "" } else { group },
        version,
        if object.stored_namespace().is_empty() { "" } else { "namespaces/{namespace}" },
        resource,
        if is_named { "{name}" } else { "" },
        if was_served || is_usual || object.subresource.is_empty() { &object.subresource } else { "{subresource}" },
    ];
    parts.iter().filter(|part| !part.is_empty()).fold(String::new(), |route, part| route + "/" + part)
}
