//! The objects that a request names, and the ones that it changes.

use serde::{Deserialize, Serialize};

use super::{TEXT_BYTES, Time};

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

/// Names one stored object.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(default)]
pub struct ObjectKey {
    pub group: String,
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Op {
    Created,
    Updated,
    Deleted,
}

/// One write to the cluster's storage.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    pub op: Op,
    #[serde(flatten)]
    pub object: ObjectKey,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    /// When storage answered, or when the capture stopped waiting for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
}

/// Whether `recorded` is `whole`, or what a record keeps of it.
pub fn is_same_text(whole: &str, recorded: &str) -> bool {
    // A cut in the middle of a character leaves up to three bytes less, or a replacement character.
    let may_be_cut = recorded.len() + 3 >= TEXT_BYTES && whole.len() > TEXT_BYTES;
    whole == recorded || (may_be_cut && whole.starts_with(recorded.trim_end_matches(char::REPLACEMENT_CHARACTER)))
}

impl ObjectRef {
    /// The stored object that this names.
    pub fn key(&self) -> ObjectKey {
        ObjectKey {
            group: ObjectKey::stored_group(&self.group, &self.resource).into(),
            resource: self.resource.clone(),
            namespace: self.stored_namespace().into(),
            name: self.name.clone(),
        }
    }

    /// The server gives a request for a Namespace that namespace as its own, but stores it in none.
    pub fn stored_namespace(&self) -> &str {
        if self.group.is_empty() && self.resource == "namespaces" { "" } else { &self.namespace }
    }

    /// Whether this is the object that `key` names.
    pub fn names(&self, key: &ObjectKey) -> bool {
        key.has_type(&self.group, &self.resource)
            && self.stored_namespace() == key.namespace
            && is_same_text(&key.name, &self.name)
    }

    /// Whether the subresource opens a channel to a pod, service or node, by any method.
    pub fn is_channel(&self) -> bool {
        matches!(self.subresource.as_str(), "exec" | "attach" | "portforward" | "proxy")
    }

    /// Whether the resource only asks a question, and is never stored.
    pub fn is_review(&self) -> bool {
        ObjectKey::is_review(&self.group, &self.resource)
    }

    pub(super) fn text_bytes(&self) -> usize {
        let Self { group, version, resource, subresource, namespace, name, generate_name } = self;
        [group, version, resource, subresource, namespace, name, generate_name].map(String::len).iter().sum()
    }
}

impl ObjectKey {
    /// The second group under which the server offers the core group's Events.
    pub const EVENTS_GROUP: &str = "events.k8s.io";

    /// The group under which a type is stored, whichever of its groups a caller used.
    pub fn stored_group<'a>(group: &'a str, resource: &str) -> &'a str {
        if group == Self::EVENTS_GROUP && resource == "events" { "" } else { group }
    }

    /// Whether a type only asks a question, and is never stored.
    pub fn is_review(group: &str, resource: &str) -> bool {
        matches!(group, "authentication.k8s.io" | "authorization.k8s.io") && resource.ends_with("reviews")
    }

    pub fn has_type(&self, group: &str, resource: &str) -> bool {
        let own = Self::stored_group(&self.group, resource);
        let other = Self::stored_group(group, resource);
        // The core group's name is empty, and glibc takes many times longer to compare two empty strings than others.
        self.resource == resource && ((own.is_empty() && other.is_empty()) || own == other)
    }

    /// Whether `recorded`, whose name may have been cut, is this object.
    pub fn is(&self, recorded: &Self) -> bool {
        is_same_text(&self.name, &recorded.name)
            && self.namespace == recorded.namespace
            && self.has_type(&recorded.group, &recorded.resource)
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.group.len() + self.resource.len() + self.namespace.len() + self.name.len()
    }
}

impl Effect {
    /// An effect whose version and time are not known.
    pub fn new(op: Op, object: ObjectKey) -> Self {
        Self { op, object, resource_version: String::new(), time: None }
    }
}
