//! The types that are written to disk. They are the format, so they share nothing with the record's
//! own types: a change there cannot change a store by accident.
//!
//! A field can be added with no migration, since old rows lack it and readers ignore what they do
//! not know. No tag or name may be used again for something else.

use std::{collections::BTreeMap, net::IpAddr};

use prost::Message;
use serde::{Deserialize, Serialize};

/// The `body` of a row of a shelf. Tags from 30 on are free.
#[derive(Message)]
pub struct Row {
    #[prost(bytes = "vec", tag = "1")]
    pub id: Vec<u8>,
    /// The id of a [`Part::Identity`]. An internal record has none.
    #[prost(int64, optional, tag = "2")]
    pub identity: Option<i64>,
    /// The id of a [`Part::Sender`].
    #[prost(int64, tag = "3")]
    pub sender: i64,
    #[prost(uint64, optional, tag = "4")]
    pub duration: Option<u64>,
    #[prost(bytes = "vec", tag = "5")]
    pub audit_id: Vec<u8>,
    #[prost(string, tag = "6")]
    pub method: String,
    /// Absent if it follows from the object.
    #[prost(string, optional, tag = "7")]
    pub path: Option<String>,
    #[prost(string, tag = "8")]
    pub query: String,
    #[prost(string, tag = "9")]
    pub verb: String,
    #[prost(uint32, optional, tag = "10")]
    pub status: Option<u32>,
    /// Group, version, resource, subresource, namespace, name and prefix.
    #[prost(string, repeated, tag = "11")]
    pub object: Vec<String>,
    #[prost(uint32, optional, tag = "12")]
    pub port: Option<u32>,
    #[prost(bool, tag = "13")]
    pub has_effects: bool,
    #[prost(message, repeated, tag = "14")]
    pub effects: Vec<Effect>,
    #[prost(bytes = "vec", tag = "15")]
    pub session: Vec<u8>,
    /// A [`Gap`] as JSON. Nothing else is set then.
    #[prost(string, tag = "16")]
    pub gap: String,
    #[prost(string, tag = "17")]
    pub traceparent: String,
    #[prost(message, repeated, tag = "18")]
    pub possible_effects: Vec<Effect>,
    #[prost(string, repeated, tag = "19")]
    pub truncated: Vec<String>,
    /// Absent if it follows from the query.
    #[prost(bool, optional, tag = "20")]
    pub dry_run: Option<bool>,
    #[prost(message, optional, tag = "21")]
    pub folded: Option<Folded>,
    /// Only `id` is set beside it.
    #[prost(message, optional, tag = "22")]
    pub coverage: Option<Coverage>,
    /// It is empty if it follows from the query and the user agent.
    #[prost(string, optional, tag = "23")]
    pub field_manager: Option<String>,
    #[prost(string, repeated, tag = "24")]
    pub mutated_by: Vec<String>,
    #[prost(message, optional, tag = "25")]
    pub refusal: Option<Refusal>,
    #[prost(string, optional, tag = "26")]
    pub review: Option<String>,
    /// The ids of [`Part::Identity`]s.
    #[prost(int64, repeated, tag = "27")]
    pub candidates: Vec<i64>,
    #[prost(bytes = "vec", optional, tag = "28")]
    pub replaces: Option<Vec<u8>>,
    /// The number of a later record that takes this one's place. It is added to a row that is already there.
    #[prost(int64, optional, tag = "29")]
    pub replaced_by: Option<i64>,
}

/// The parts of a [`Row`] that say which record it is. They are much quicker to read than the whole.
#[derive(Message)]
pub struct RowHead {
    #[prost(bytes = "vec", tag = "1")]
    pub id: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    pub audit_id: Vec<u8>,
    #[prost(string, tag = "16")]
    pub gap: String,
}

#[derive(Message)]
pub struct Refusal {
    #[prost(string, tag = "1")]
    pub reason: String,
    #[prost(string, tag = "2")]
    pub by: String,
    #[prost(string, optional, tag = "3")]
    pub credential: Option<String>,
}

/// Tags from 14 on are free.
#[derive(Message)]
pub struct Effect {
    /// 0 for created, 1 for updated and 2 for deleted.
    #[prost(uint32, tag = "1")]
    pub op: u32,
    /// Group, resource, namespace and name. Empty if it is the request's own object.
    #[prost(string, repeated, tag = "2")]
    pub object: Vec<String>,
    #[prost(string, tag = "3")]
    pub resource_version: String,
    /// Microseconds after the row's time.
    #[prost(sint64, optional, tag = "4")]
    pub after: Option<i64>,
    #[prost(bytes = "vec", tag = "5")]
    pub uid: Vec<u8>,
    #[prost(message, repeated, tag = "6")]
    pub owners: Vec<Owner>,
    #[prost(int64, optional, tag = "7")]
    pub generation: Option<i64>,
    #[prost(bool, tag = "8")]
    pub new_generation: bool,
    #[prost(bool, tag = "9")]
    pub was_terminating: bool,
    #[prost(string, tag = "10")]
    pub release_status: String,
    #[prost(bool, tag = "11")]
    pub has_changes: bool,
    #[prost(message, repeated, tag = "12")]
    pub changes: Vec<Change>,
    #[prost(bool, tag = "13")]
    pub changes_cut: bool,
}

#[derive(Message)]
pub struct Owner {
    #[prost(string, tag = "1")]
    pub api_version: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(bytes = "vec", tag = "4")]
    pub uid: Vec<u8>,
    #[prost(bool, tag = "5")]
    pub controller: bool,
}

#[derive(Message)]
pub struct Change {
    /// How many bytes its path shares with that of the change before it.
    #[prost(uint32, tag = "1")]
    pub shared: u32,
    #[prost(string, tag = "2")]
    pub rest_of_path: String,
    /// 0 for changed, 1 for added and 2 for removed.
    #[prost(uint32, tag = "3")]
    pub op: u32,
    /// These two are JSON, or empty.
    #[prost(string, tag = "4")]
    pub from: String,
    #[prost(string, tag = "5")]
    pub to: String,
}

#[derive(Message)]
pub struct Folded {
    #[prost(uint64, tag = "1")]
    pub count: u64,
    #[prost(int64, tag = "2")]
    pub until: i64,
}

/// A copy of a coverage record among the others, for export. The row's time is its end.
#[derive(Message)]
pub struct Coverage {
    /// The id of a [`Part::Declaration`].
    #[prost(int64, tag = "1")]
    pub declaration: i64,
    #[prost(int64, tag = "2")]
    pub since: i64,
    #[prost(string, optional, tag = "3")]
    pub ended: Option<String>,
}

/// The `body` of a row of `summaries`.
#[derive(Message)]
pub struct Summary {
    /// Two varints for each line: how far its number and its time are from the line's before, or from zero. The
    /// second is a `sint64`.
    #[prost(bytes = "vec", tag = "1")]
    pub positions: Vec<u8>,
    /// The lines whose records are in `long_requests`.
    #[prost(uint32, repeated, tag = "2")]
    pub long_lines: Vec<u32>,
    /// Each text is the id of a sender and, unless the record is internal, of an identity, as varints. It is empty if
    /// only the record's row can tell of it.
    #[prost(message, optional, tag = "3")]
    pub callers: Option<Column>,
    /// Each text is a [`Row`]; see summary/shape.rs.
    #[prost(message, optional, tag = "4")]
    pub shapes: Option<Column>,
    #[prost(message, optional, tag = "5")]
    pub namespaces: Option<Column>,
}

/// A text for each line of a [`Summary`].
#[derive(Message)]
pub struct Column {
    /// Which text each line has, in two bytes with the low one first.
    #[prost(bytes = "vec", tag = "1")]
    pub numbers: Vec<u8>,
    /// A varint for each text.
    #[prost(bytes = "vec", tag = "2")]
    pub lengths: Vec<u8>,
    /// One after the other.
    #[prost(bytes = "vec", tag = "3")]
    pub texts: Vec<u8>,
}

/// What many records have in common, and so is kept once.
#[derive(Deserialize, Serialize)]
pub enum Part {
    Identity {
        user: Option<User>,
        impersonated: Option<User>,
        certificate: Option<Certificate>,
    },
    Sender {
        origin: Origin,
        address: Option<IpAddr>,
        user_agent: String,
        forwarded_for: Vec<IpAddr>,
        kubectl_command: String,
    },
    /// The JSON of a [`Declaration`].
    Declaration(String),
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct User {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    pub sha256: String,
    pub not_after: Option<jiff::Timestamp>,
}

#[derive(Deserialize, Serialize)]
pub struct Origin {
    pub source: String,
    pub cluster: Option<String>,
    pub node: String,
    pub server: Option<String>,
    pub pid: Option<u32>,
}

#[derive(Deserialize, Serialize)]
pub struct Gap {
    pub cluster: Option<String>,
    pub node: String,
    pub from: jiff::Timestamp,
    pub to: jiff::Timestamp,
    /// Format 1 has none.
    pub cause: Option<String>,
    pub reason: String,
    pub lost: Option<u64>,
}

/// What stays the same in a coverage record for as long as it goes on.
#[derive(Deserialize, Serialize)]
pub struct Declaration {
    pub origin: Origin,
    pub authority: Option<String>,
    pub searching_since: Option<i64>,
    #[serde(default)]
    pub aggregated: bool,
    /// The names of the guarantees that hold. One that is not listed does not.
    pub guarantees: Vec<String>,
    /// The names of those that every capture once had, and that this one does not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    pub policy: serde_json::Value,
}

#[derive(Deserialize, Serialize)]
pub struct Reach {
    pub groups: Option<Vec<String>>,
    pub left_out: Vec<String>,
    pub left_out_namespaces: Vec<String>,
    pub unconfirmed: Vec<String>,
    pub narrowed: bool,
}
