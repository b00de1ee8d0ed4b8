//! A version of an object that a watch or a list has shown to be stored.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::{
    attempt::KEPT_BYTES,
    describe::Describer,
    version::{Fields, Version},
};
use crate::{
    k8s,
    record::{Effect, ObjectKey, Op},
};

/// A type, in the version of its API in which it is watched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatchedType {
    pub group: String,
    pub version: String,
    pub resource: String,
    /// The path to the field that its `scale` subresource sets. It is empty if it has none.
    pub replicas: Vec<String>,
    /// The uid of its CRD. It is empty for a built-in type.
    pub definition: String,
}

impl WatchedType {
    pub fn name(&self) -> String {
        k8s::qualified(&self.group, &self.resource)
    }

    /// The path of its objects in all namespaces.
    pub fn path(&self) -> String {
        match self.group.as_str() {
            "" => format!("/api/{}/{}", self.version, self.resource),
            group => format!("/apis/{group}/{}/{}", self.version, self.resource),
        }
    }
}

pub struct Stored {
    pub ty: Arc<WatchedType>,
    pub key: ObjectKey,
    pub version: Version,
    /// Its uid, owners and the like, as a record has them.
    pub effect: Effect,
    /// Only an object that is being deleted has it.
    pub json: Option<Box<str>>,
}

/// An object in a list.
pub struct Listed {
    pub key: ObjectKey,
    pub version: Version,
}

impl Listed {
    /// `None` if it is no object.
    pub fn read(ty: &WatchedType, raw: &RawValue) -> Option<Self> {
        let object = Fields::of(raw)?;
        let metadata = object.below("metadata");
        let key = ObjectKey {
            group: ty.group.clone(),
            resource: ty.resource.clone(),
            namespace: metadata.text("namespace"),
            name: metadata.text("name"),
        };
        Some(Self { version: Version::read(&key, &object, &metadata, &ty.replicas), key })
    }
}

impl Stored {
    /// `None` if it is no object.
    pub fn read(ty: &Arc<WatchedType>, op: Op, raw: &RawValue, describer: &Describer) -> Option<Self> {
        let Listed { key, version } = Listed::read(ty, raw)?;
        let json = raw.get();
        let is_kept = op == Op::Updated && version.state.is_terminating && json.len() <= KEPT_BYTES;
        Some(Self {
            ty: ty.clone(),
            effect: Effect { op, ..describer.effect(Op::Created, &key, None, Some(json)) },
            json: is_kept.then(|| json.into()),
            key,
            version,
        })
    }
}
