//! The objects that a request names, and the ones that it changes.

use serde::{Deserialize, Serialize};

use super::{Change, Owner, TEXT_BYTES, Time, is_false};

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
    /// It is empty if the capture did not read the object, and then none of the next fields is known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// After the write, or before a deletion.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<Owner>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    /// This update raised the generation.
    #[serde(default, skip_serializing_if = "is_false")]
    pub new_generation: bool,
    /// The object's deletion had been asked for before this write.
    #[serde(default, skip_serializing_if = "is_false")]
    pub was_terminating: bool,
    /// The status in the labels of an object that holds a Helm revision.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub release_status: String,
    /// Only an update has them. An empty list is a proof that only bookkeeping changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    /// More fields changed than are listed.
    #[serde(default, skip_serializing_if = "is_false")]
    pub changes_cut: bool,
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
    /// An effect of which nothing else is known.
    pub fn new(op: Op, object: ObjectKey) -> Self {
        Self {
            op,
            object,
            resource_version: String::new(),
            time: None,
            uid: String::new(),
            owners: vec![],
            generation: None,
            new_generation: false,
            was_terminating: false,
            release_status: String::new(),
            changes: None,
            changes_cut: false,
        }
    }

    /// The changes that are known, which may be none or only some.
    pub fn listed_changes(&self) -> &[Change] {
        self.changes.as_deref().unwrap_or_default()
    }

    /// `None` unless every change is known.
    pub fn all_changes(&self) -> Option<&[Change]> {
        self.changes.as_deref().filter(|_| !self.changes_cut)
    }

    /// Whether it is an update that may have changed more than it lists.
    pub fn lacks_changes(&self) -> bool {
        self.op == Op::Updated && self.all_changes().is_none()
    }

    /// Whether the object's owners are not known. The answer to a delete may have its uid and no more.
    pub fn lacks_owners(&self) -> bool {
        self.uid.is_empty() || (self.owners.is_empty() && self.resource_version.is_empty() && self.time.is_none())
    }

    /// The uids of the object and of its owners, as far as they are known.
    pub fn family(&self) -> impl Iterator<Item = &str> {
        let uids = [&self.uid].into_iter().chain(self.owners.iter().map(|owner| &owner.uid));
        uids.map(String::as_str).filter(|uid| !uid.is_empty())
    }

    /// The owner whose controller manages the object, or else its only owner.
    pub fn manager(&self) -> Option<&Owner> {
        let only = self.owners.first().filter(|_| self.owners.len() == 1);
        self.owners.iter().find(|owner| owner.controller).or(only)
    }

    /// Roughly how much memory it holds.
    pub fn weight(&self) -> usize {
        let texts = self.object.text_bytes() + self.uid.len() + self.release_status.len();
        let owners = self.owners.iter().map(Owner::weight).sum::<usize>();
        320 + texts + owners + self.listed_changes().iter().map(Change::weight).sum::<usize>()
    }
}
