//! Which writes the webhook is asked about. The chart's registration says the same, and a test compares the two.

use serde_json::{Value, json};

use crate::{
    k8s,
    record::{ObjectKey, Reach},
};

/// A canary is a dry run of creating a ConfigMap whose name begins so.
pub const CANARY_PREFIX: &str = "whodid-canary-";
pub const WEBHOOK_NAME: &str = "record.whodid.invalid";
/// How long the server waits for each answer.
pub const TIMEOUT_SECONDS: u64 = 1;
const LEASES: &str = "leases.coordination.k8s.io";
const EVENTS: &str = "events";
const NODE_STATUS: &str = "nodes/status";

/// What is written all day and is left out unless it is asked for.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Chatter {
    Leases,
    Events,
    NodeStatus,
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub included: Vec<Chatter>,
    /// Such as `persistentvolumes` or `deployments.apps`.
    pub excluded_types: Vec<String>,
    pub excluded_namespaces: Vec<String>,
    /// The only API groups. It is empty for all.
    pub groups: Vec<String>,
}

/// A list of strings in CEL, which JSON's syntax serves for.
fn cel_list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Value::from_iter(items.into_iter().map(|item| item.as_ref().to_owned())).to_string()
}

impl Rules {
    /// The names of the types that are left out, and `nodes/status` if that is.
    fn left_out(&self) -> impl Iterator<Item = &str> {
        let chatter = [(Chatter::Leases, LEASES), (Chatter::Events, EVENTS), (Chatter::NodeStatus, NODE_STATUS)];
        let chatter = chatter.into_iter().filter(|(kind, _)| !self.included.contains(kind)).map(|(_, name)| name);
        chatter.chain(self.excluded_types.iter().map(String::as_str))
    }

    pub fn covers_type(&self, group: &str, resource: &str) -> bool {
        let name = k8s::qualified(ObjectKey::stored_group(group, resource), resource);
        !ObjectKey::is_review(group, resource)
            && (self.groups.is_empty() || self.groups.iter().any(|own| own == group))
            && !self.left_out().any(|left_out| left_out == name)
    }

    pub fn covers(&self, object: &ObjectKey) -> bool {
        self.covers_type(&object.group, &object.resource) && !self.excluded_namespaces.contains(&object.namespace)
    }

    /// Whether a write to the object's status is left out, where its others are not.
    pub fn leaves_out_status_of(&self, object: &ObjectKey) -> bool {
        object.has_type("", "nodes") && !self.included.contains(&Chatter::NodeStatus)
    }

    pub fn reach(&self) -> Reach {
        Reach {
            groups: (!self.groups.is_empty()).then(|| self.groups.clone()),
            left_out: self.left_out().map(String::from).collect(),
            left_out_namespaces: self.excluded_namespaces.clone(),
            ..Reach::default()
        }
    }

    /// One condition for all that is left out. A selector would have the server look namespaces up, and fail writes if it could not.
    pub fn condition(&self) -> String {
        const REVIEWS: &str = r#"request.resource.group in ["authentication.k8s.io","authorization.k8s.io"] && request.resource.resource.endsWith("reviews")"#;
        let mut unwanted = vec![REVIEWS.to_owned()];
        let mut types = vec![];
        for name in self.left_out() {
            match name {
                NODE_STATUS => unwanted.push(
                    r#"request.resource.group == "" && request.resource.resource == "nodes" && has(request.subResource) && request.subResource == "status""#.into(),
                ),
                EVENTS => types.extend(["events.".to_owned(), format!("events.{}", ObjectKey::EVENTS_GROUP)]),
                name if name.contains('.') => types.push(name.into()),
                name => types.push(format!("{name}.")),
            }
        }
        unwanted.push(format!(r#"request.resource.resource + "." + request.resource.group in {}"#, cel_list(types)));
        unwanted.push(format!(
            r#"has(request.namespace) && request.namespace in {} && request.resource.resource != "namespaces""#,
            cel_list(&self.excluded_namespaces)
        ));
        format!(
            r#"request.resource.resource == "configmaps" && request.dryRun && has(request.name) && request.name.startsWith("{CANARY_PREFIX}") || !({})"#,
            unwanted.join(" || ")
        )
    }

    /// The one entry of a ValidatingWebhookConfiguration.
    pub fn webhook(&self, client_config: Value) -> Value {
        let groups = if self.groups.is_empty() { json!(["*"]) } else { json!(self.groups) };
        json!({
            "name": WEBHOOK_NAME,
            "clientConfig": client_config,
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Ignore",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "sideEffects": "None",
            "rules": [{"operations": ["*"], "apiGroups": groups, "apiVersions": ["*"], "resources": ["*/*"]}],
            "matchConditions": [{"name": "wanted", "expression": self.condition()}],
        })
    }
}
