//! What the join keeps of one version of an object, from a review or a watch. None of it is the object's contents.

use std::{borrow::Cow, collections::HashMap};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::fingerprint::Fingerprint;
use crate::record::ObjectKey;

/// The entries of a JSON object, not decoded any further.
#[derive(Default, Deserialize)]
pub struct Fields<'a>(#[serde(borrow)] HashMap<Cow<'a, str>, &'a RawValue>);

impl<'a> Fields<'a> {
    /// `None` for anything but an object. The parser's error would quote it.
    pub fn of(raw: &'a RawValue) -> Option<Self> {
        serde_json::from_str(raw.get()).ok()
    }

    /// `None` if it is absent or of another type, as a custom resource's field may be.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }

    pub fn text(&self, key: &str) -> String {
        self.get(key).unwrap_or_default()
    }

    /// It is empty if there is no such object.
    pub fn below(&self, key: &str) -> Self {
        self.get(key).unwrap_or_default()
    }

    fn has_items(&self, key: &str) -> bool {
        self.get::<Vec<&RawValue>>(key).is_some_and(|items| !items.is_empty())
    }

    fn number_at(&self, path: &[impl AsRef<str>]) -> Option<i64> {
        match path {
            [] => None,
            [key] => self.get(key.as_ref()),
            [key, rest @ ..] => self.below(key.as_ref()).number_at(rest),
        }
    }

    fn fingerprint(&self, is_counted: impl Fn(&str) -> bool) -> Option<Fingerprint> {
        Fingerprint::of_fields(self.0.iter().map(|(key, raw)| (&**key, *raw)).filter(|(key, _)| is_counted(key)))
    }
}

/// What is remembered of every watched object, to tell what its next version did.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct State {
    /// The resourceVersion, which etcd counts up. An object that is not stored yet has zero.
    pub number: u64,
    pub generation: Option<i64>,
    /// Of all that a delete can change: the deadline, the grace period and the garbage collector's finalizers.
    pub deletion: Fingerprint,
    pub is_terminating: bool,
    /// It is a pod with the condition that an eviction sets.
    pub is_evicted: bool,
    /// It is a pod with a node.
    pub is_bound: bool,
    /// Of a node's spec and labels, which tell its other writes from those to its status.
    pub intent: Option<Fingerprint>,
}

#[derive(Clone, Debug, Default)]
pub struct Version {
    pub uid: String,
    pub state: State,
    /// Of the metadata, less the resourceVersion. It is the same in each version of the API.
    pub metadata: Option<Fingerprint>,
    /// Of all the rest. `None` if only the metadata was read.
    pub content: Option<Fingerprint>,
    pub api_version: Fingerprint,
    pub has_finalizers: bool,
    pub grace_seconds: Option<i64>,
    pub replicas: Option<i64>,
    /// A pod's.
    pub node: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

impl Version {
    /// `replicas` is the path to the field that the type's `scale` subresource sets.
    pub fn read(key: &ObjectKey, object: &Fields, metadata: &Fields, replicas: &[impl AsRef<str>]) -> Self {
        let is_whole = object.text("kind") != "PartialObjectMetadata";
        let finalizers: Vec<String> = metadata.get("finalizers").unwrap_or_default();
        let deadline: Option<String> = metadata.get("deletionTimestamp");
        let grace_seconds = metadata.get("deletionGracePeriodSeconds");
        let for_collector = ["orphan", "foregroundDeletion"].map(|name| finalizers.iter().any(|own| own == name));
        let is_pod = key.has_type("", "pods");
        let node = if is_pod { object.below("spec").text("nodeName") } else { String::new() };
        let is_evicted = is_pod
            && object.below("status").get::<Vec<Condition>>("conditions").iter().flatten().any(|condition| {
                condition.r#type == "DisruptionTarget"
                    && condition.status == "True"
                    && condition.reason == "EvictionByEvictionAPI"
            });
        let intent = (is_whole && key.has_type("", "nodes")).then(|| {
            Fingerprint::of([object.fingerprint(|key| key == "spec"), metadata.fingerprint(|key| key == "labels")])
        });
        Self {
            uid: metadata.text("uid"),
            state: State {
                number: metadata.text("resourceVersion").parse().unwrap_or(0),
                generation: metadata.get("generation"),
                deletion: Fingerprint::of(deadline.as_ref().map(|deadline| (deadline, grace_seconds, for_collector))),
                is_terminating: deadline.is_some(),
                is_evicted,
                is_bound: !node.is_empty(),
                intent,
            },
            metadata: metadata.fingerprint(|key| !matches!(key, "resourceVersion" | "selfLink")),
            content: object.fingerprint(|key| !matches!(key, "apiVersion" | "kind" | "metadata")).filter(|_| is_whole),
            api_version: Fingerprint::of(object.text("apiVersion")),
            has_finalizers: !finalizers.is_empty()
                || (key.has_type("", "namespaces") && object.below("spec").has_items("finalizers")),
            grace_seconds,
            replicas: object.number_at(replicas),
            node,
        }
    }

    /// Whether nothing keeps it in storage, now that its deletion has been asked for.
    pub fn is_due_for_removal(&self) -> bool {
        self.state.is_terminating && !self.has_finalizers && self.grace_seconds.unwrap_or(0) == 0
    }

    pub fn has_metadata_of(&self, other: &Self) -> bool {
        self.metadata.is_some() && self.metadata == other.metadata
    }

    pub fn has_contents_of(&self, other: &Self) -> bool {
        self.has_metadata_of(other) && self.content.is_some() && self.content == other.content
    }

    /// Whether a difference in their contents shows that they are different versions of the object.
    pub fn is_comparable_with(&self, other: &Self) -> bool {
        self.api_version == other.api_version && self.content.is_some() && other.content.is_some()
    }
}
