//! A request or an internal change as a row of `records`, and back. Nothing of a record is lost on the way.

mod read;
mod write;

use std::{net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::{
    read::Decoder,
    write::{Encoder, Stamp},
};
use crate::record::{Certificate, Folded, ObjectRef, Owner, Refusal, Review, Schema, User, Verb};

/// The columns that a record is read back from, in the order in which they are written and read.
pub const OF_RECORD: &str = "time, id, kind, cluster, source, node, server, pid, identity, source_ip, source_port, \
    user_agent, field_manager, verb, api_group, api_version, resource, subresource, namespace, name, is_named, method, \
    unusual_path, query, audit_id, status, duration_micros, rest, effects.is_certain, effects.op, effects.api_group, \
    effects.resource, effects.namespace, effects.name, effects.resource_version, effects.uid, effects.after_micros, \
    effects.changes, effects.rest, owner_uids";
/// Those that follow from it, or say where it came from. They are there to filter and group by.
const DERIVED: &str = "effects.action, user, impersonated, person, users, pod, certificate, is_human, \
    overrun_micros, action, outcome, is_routine, is_simple, shape, store, seq, version";

/// The `version` of a row whose record has given way to another.
pub const REPLACED: u8 = 2;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A text that is just how a UUID is written goes into a column as that UUID, which takes less room. Any other goes
/// into JSON, and the column is nil.
pub fn as_uuid(text: &str) -> Option<Uuid> {
    let id = Uuid::try_parse(text).ok()?;
    (!id.is_nil() && id.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == text).then_some(id)
}

/// The steps of the path by which clients usually ask for an object. Such a path is not stored.
fn usual_steps<'a>(object: &'a ObjectRef, verb: &Verb) -> impl Iterator<Item = &'a str> {
    let ObjectRef { group, version, resource, subresource, name, .. } = object;
    let root = if group.is_empty() { "api" } else { "apis" };
    let namespace = object.stored_namespace();
    let scope = if namespace.is_empty() { "" } else { "namespaces" };
    let name = if *verb == Verb::Create && subresource.is_empty() { "" } else { name };
    [root, group, version, scope, namespace, resource, name, subresource].into_iter().filter(|step| !step.is_empty())
}

/// The column `identity`.
#[derive(Clone, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    #[serde(skip_serializing_if = "is_default")]
    user: Option<Arc<User>>,
    #[serde(skip_serializing_if = "is_default")]
    impersonated: Option<Arc<User>>,
    #[serde(skip_serializing_if = "is_default")]
    client_cert: Option<Arc<Certificate>>,
}

/// The column `rest`: what has no column of its own.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Rest {
    #[serde(skip_serializing_if = "is_default")]
    schema: Schema,
    #[serde(skip_serializing_if = "is_default")]
    folded: Option<Folded>,
    #[serde(skip_serializing_if = "is_default")]
    audit_id: String,
    #[serde(skip_serializing_if = "is_default")]
    dry_run: bool,
    #[serde(skip_serializing_if = "is_default")]
    review: Option<Review>,
    #[serde(skip_serializing_if = "is_default")]
    replaces: Option<Uuid>,
    /// The request named no object, and the columns for one are of its first effect.
    #[serde(skip_serializing_if = "is_default")]
    no_object: bool,
    /// It has an object, and its path is empty and not the usual one.
    #[serde(skip_serializing_if = "is_default")]
    no_path: bool,
    #[serde(skip_serializing_if = "is_default")]
    generate_name: String,
    #[serde(skip_serializing_if = "is_default")]
    candidates: Vec<Arc<User>>,
    #[serde(skip_serializing_if = "is_default")]
    forwarded_for: Vec<IpAddr>,
    #[serde(skip_serializing_if = "is_default")]
    kubectl_command: String,
    #[serde(skip_serializing_if = "is_default")]
    kubectl_session: String,
    #[serde(skip_serializing_if = "is_default")]
    traceparent: String,
    #[serde(skip_serializing_if = "is_default")]
    mutated_by: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    refusal: Option<Refusal>,
    /// Having no certain effect is then no proof that nothing was stored.
    #[serde(skip_serializing_if = "is_default")]
    effects_unknown: bool,
    #[serde(skip_serializing_if = "is_default")]
    truncated: Vec<String>,
}

/// The column `effects.rest`.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct RestOfEffect {
    #[serde(skip_serializing_if = "is_default")]
    uid: String,
    /// Those of their uids that are UUIDs are in `owner_uids` alone.
    #[serde(skip_serializing_if = "is_default")]
    owners: Vec<Owner>,
    #[serde(skip_serializing_if = "is_default")]
    generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    new_generation: bool,
    #[serde(skip_serializing_if = "is_default")]
    was_terminating: bool,
    #[serde(skip_serializing_if = "is_default")]
    release_status: String,
    #[serde(skip_serializing_if = "is_default")]
    changes_cut: bool,
}
