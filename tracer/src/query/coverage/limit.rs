//! Why an answer is incomplete, and what else its reader should know.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    pipeline::policy::Omission,
    record::{Reach, Source, Time},
    store::Shelf,
};

/// A reason, other than a gap, why an answer may lack something. Its variant's name is its code in JSON.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Limit {
    /// An archive did not answer.
    Silent {
        archive: String,
        error: String,
    },
    NothingRecorded {
        archive: String,
    },
    /// The period starts before the node's data does.
    BeginsLate {
        node: Arc<str>,
        begins: Time,
    },
    /// The period starts after the present on the node's clock.
    Clock {
        node: Arc<str>,
        now: Time,
    },
    /// The capture goes on, and has vouched only up to this time.
    Behind {
        node: Arc<str>,
        until: Time,
    },
    /// The agent is of the first release, which does not say how far it has vouched.
    OldAgent {
        node: Arc<str>,
        until: Time,
    },
    SomeClients {
        source: Source,
    },
    NoRefusals {
        node: Arc<str>,
    },
    /// The capture does not always know who authenticated, and the question names a user.
    UnknownCallers {
        node: Arc<str>,
    },
    /// The capture does not always know what was stored, and the question goes by action.
    UnprovenWrites {
        node: Arc<str>,
    },
    /// The webhook could not watch these types, and the question goes by what was stored.
    Unconfirmed {
        types: BTreeSet<String>,
    },
    /// The question names a type or a namespace that the webhook's rules leave out.
    OutsideRules(Arc<Reach>),
    /// Something else has made the webhook's registration leave out more than its rules.
    Narrowed,
    /// The question chooses by an address, a user agent, a status or the kind of an update, which the capture did not know.
    NoRequestDetails {
        node: Arc<str>,
    },
    /// The capture does not know which fields changed, and the question names one.
    UnknownFields {
        node: Arc<str>,
    },
    /// The question names a field, and these many updates that could match lack some or all of their changes.
    UnreadChanges {
        writes: u64,
    },
    /// The question goes by what was stored, and an aggregated server took these many writes that could match.
    PassedOn {
        writes: u64,
    },
    Policy(LeftOut),
    /// The records are from a log, which may have left out any request.
    UnknownPolicy,
    /// Records of a lesser class were folded or removed for size.
    Dropped {
        node: Arc<str>,
        shelf: Shelf,
        until: Time,
    },
    Unreadable {
        archive: String,
        rows: u64,
    },
    /// `among` are the hosts that no agent's node is named after.
    ServersWithoutAgent {
        missing: usize,
        servers: usize,
        among: Vec<String>,
    },
    /// `error` is `None` if there was no cluster to ask.
    ServersNotCounted {
        error: Option<String>,
    },
    OtherCluster,
    /// A name in the question is longer than a record keeps.
    LongName,
}

/// Something that does not make an answer incomplete. Its variant's name is its code in JSON.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Note {
    /// The question could also match requests that change nothing and are not recorded.
    Policy(LeftOut),
    /// Some records may be from such a log, and a capture speaks for the whole period.
    UnknownPolicy,
    /// The question is broad, and takes in something that the webhook's rules leave out.
    OutsideRules(Arc<Reach>),
    CutBySize {
        node: Arc<str>,
        kept: Duration,
        wanted: Duration,
    },
    /// The archives also hold these clusters, which the answer leaves out.
    OtherClusters(BTreeSet<Arc<str>>),
    /// The answer is about all of these, as was asked.
    MixedClusters(BTreeSet<Arc<str>>),
    /// Two archives may have recorded the same requests, which then count twice.
    Overlap,
}

/// What the policies on some nodes did not record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeftOut {
    pub nodes: BTreeSet<Arc<str>>,
    pub omissions: BTreeSet<Omission>,
}
