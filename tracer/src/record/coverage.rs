//! Coverage records: what a capture vouches for, and what its records prove.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Origin, Schema, Source, Time};

/// What a capture's records prove. There is no default: each capture must say.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Guarantees {
    /// It saw the requests of every client of its server.
    pub every_client: bool,
    /// It saw refused requests and reads, as far as its policy wanted them.
    pub refusals_and_reads: bool,
    /// It knew who authenticated, and not only who was acted as.
    pub authenticated_user: bool,
    /// Whether it knew that a write was stored.
    pub stored_writes: Proof,
    /// It knew which fields a write changed.
    pub changed_fields: bool,
    /// It saw the writes to every API server of its cluster, and not to one alone. No earlier capture did.
    #[serde(default)]
    pub every_server: bool,
    /// It knew each request's address, user agent, exact verb and status. Every earlier capture did.
    #[serde(default = "yes")]
    pub request_details: bool,
}

fn yes() -> bool {
    true
}

/// How far the rules of a capture go that is asked only about some writes. A type is named as in `deployments.apps`.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reach {
    /// The only API groups that it saw. `None` for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<String>>,
    /// The types that it did not see, and those whose status it did not, as in `nodes/status`.
    pub left_out: Vec<String>,
    pub left_out_namespaces: Vec<String>,
    /// The types that it could not watch. For all others it knew what was stored.
    pub unconfirmed: Vec<String>,
    /// Its registration left out more than all this, and it cannot say what.
    #[serde(skip_serializing_if = "super::is_false")]
    pub narrowed: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Proof {
    Always,
    Sometimes,
}

/// Why a stretch is over.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum End {
    /// The capture stopped or was killed, and the server may have gone on.
    Stopped,
    ServerExited,
    /// The stretch was imported, and its log has no later event, or none for a long time.
    EndOfLog,
}

/// A coverage record: a capture's word that it has handed over every record of one server for a
/// stretch of time, gaps included. A later one with the same `id` takes its place.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stretch {
    pub schema: Schema,
    pub id: Uuid,
    #[serde(flatten)]
    pub origin: Origin,
    /// Names the cluster by its certificate authority, whatever name the user gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<Arc<str>>,
    pub from: Time,
    /// It is before the arrival of the oldest request that has no record yet.
    pub to: Time,
    /// `None` while the capture goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
    /// Since when the capture has been looking for every server on its node, if it does that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub searching_since: Option<Time>,
    /// The server has no aggregator. It serves some groups behind a cluster's main server, or stands alone.
    #[serde(default, skip_serializing_if = "super::is_false")]
    pub aggregated: bool,
    pub guarantees: Guarantees,
    /// `None` if the guarantees hold for every type and namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach: Option<Arc<Reach>>,
    /// Which requests were recorded. A reader that does not know this policy assumes that it left some out.
    pub policy: Arc<serde_json::Value>,
    /// How many records and gaps `log` printed with it, so that an import notices if some are missing. It is not stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub printed_with: Option<u64>,
}

impl Stretch {
    /// Whether the two are of different clusters, as it shows when one node has both at once.
    pub fn ran_beside(&self, other: &Self) -> bool {
        let differ = self.authority != other.authority && self.origin.cluster != other.origin.cluster;
        differ && self.origin.node == other.origin.node && self.from < other.to && other.from < self.to
    }

    /// Whether it only says from when to when a log has events, with no capture's word behind it.
    pub fn is_of_log(&self) -> bool {
        self.end == Some(End::EndOfLog)
    }

    pub fn is_named(&self, cluster: &str) -> bool {
        self.origin.cluster.as_deref() == Some(cluster)
    }

    /// One that the first release noted, in a format 1 store or over its query API. It had two
    /// captures and declared no guarantees, so this holds what they proved.
    pub fn of_first_release(origin: Origin, policy: &str, from: Time, to: Time, end: Option<End>) -> Self {
        let is_agent = origin.source == Source::Ebpf;
        Self {
            schema: Schema::default(),
            id: Uuid::from_u64_pair(from.0.cast_unsigned(), origin.pid.unwrap_or(0).into()),
            origin,
            authority: None,
            from,
            to,
            end,
            searching_since: None,
            aggregated: false,
            guarantees: Guarantees {
                every_client: is_agent,
                refusals_and_reads: true,
                authenticated_user: true,
                stored_writes: if is_agent { Proof::Always } else { Proof::Sometimes },
                changed_fields: false,
                every_server: false,
                request_details: true,
            },
            reach: None,
            printed_with: None,
            policy: Arc::new(serde_json::from_str(policy).unwrap_or_default()),
        }
    }
}
