//! What every capture makes and every sink takes. The JSON form is in docs/record.md.

mod action;
mod certificate;
mod change;
mod coverage;
pub mod field_path;
mod gap;
mod object;
mod person;
mod refusal;
mod request;
mod review;
mod time;
mod verb;

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

pub use self::{
    action::{Action, Intent, Outcome, Verdict},
    certificate::Certificate,
    change::{Change, ChangeOp, Owner},
    coverage::{End, Guarantees, Proof, Reach, Stretch},
    gap::{Gap, GapCause},
    object::{Effect, ObjectKey, ObjectRef, Op, is_same_text},
    refusal::{CredentialFlaw, Refusal},
    request::{Client, Folded, Request, User},
    review::Review,
    time::Time,
    verb::Verb,
};

/// A record keeps at most this many bytes of a name, a header or any other text but its URI.
pub const TEXT_BYTES: usize = 1024;
/// An effect lists at most this many changes.
pub const MOST_CHANGES: usize = 256;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[expect(clippy::large_enum_variant, reason = "nearly every record is a request")]
pub enum Record {
    Request(Request),
    /// A stored change with no request behind it.
    Internal(Internal),
    Gap(Gap),
    Coverage(Stretch),
}

/// The version of the JSON form.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Schema(u32);

impl Default for Schema {
    fn default() -> Self {
        Self(1)
    }
}

/// Which kind of capture made a record. It is a label: what a capture proves is in its [`Guarantees`].
#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    #[default]
    Ebpf,
    Proxy,
    Webhook,
    Audit,
}

/// Where a record was made.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Origin {
    pub source: Source,
    /// The name that the user gave the cluster, or else one made from its certificate authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Arc<str>>,
    pub node: Arc<str>,
    /// The API server's address, which stays the same when the server restarts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Arc<str>>,
    /// The API server's process, as the agent sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Internal {
    pub schema: Schema,
    pub id: Uuid,
    pub time: Time,
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<Effect>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub possible_effects: Vec<Effect>,
    /// As in a [`Request`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub truncated: Vec<String>,
}

impl Record {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Request(_) => "request",
            Self::Internal(_) => "internal",
            Self::Gap(_) => "gap",
            Self::Coverage(_) => "coverage",
        }
    }

    /// Whether it tells of something that happened in the cluster, and not of the recording.
    pub fn is_activity(&self) -> bool {
        matches!(self, Self::Request(_) | Self::Internal(_))
    }

    /// Whether metrics count it. They do not count coverage records, which come by the clock.
    pub fn is_counted(&self) -> bool {
        !matches!(self, Self::Coverage(_))
    }

    /// Gaps and coverage records have no id that a question could return.
    pub fn id(&self) -> Option<Uuid> {
        match self {
            Self::Request(request) => Some(request.id),
            Self::Internal(internal) => Some(internal.id),
            Self::Gap(_) | Self::Coverage(_) => None,
        }
    }

    pub fn cluster(&self) -> Option<&Arc<str>> {
        match self {
            Self::Request(Request { origin, .. })
            | Self::Internal(Internal { origin, .. })
            | Self::Coverage(Stretch { origin, .. }) => origin.cluster.as_ref(),
            Self::Gap(gap) => gap.cluster.as_ref(),
        }
    }

    /// When it began.
    pub fn time(&self) -> Time {
        match self {
            Self::Request(request) => request.time,
            Self::Internal(internal) => internal.time,
            Self::Gap(gap) => gap.from,
            Self::Coverage(stretch) => stretch.from,
        }
    }

    /// When it was over. A request's last write may come after its answer.
    pub fn end(&self) -> Time {
        let own = match self {
            Self::Request(request) => request.folded.map_or_else(|| request.answered(), |folded| folded.until),
            Self::Internal(internal) => internal.time,
            Self::Gap(gap) => gap.to,
            Self::Coverage(stretch) => stretch.to,
        };
        self.all_effects().filter_map(|effect| effect.time).fold(own, Time::max)
    }

    pub fn effects(&self) -> &[Effect] {
        match self {
            Self::Request(request) => request.stored(),
            Self::Internal(internal) => &internal.effects,
            Self::Gap(_) | Self::Coverage(_) => &[],
        }
    }

    pub fn possible_effects(&self) -> &[Effect] {
        match self {
            Self::Request(request) => &request.possible_effects,
            Self::Internal(internal) => &internal.possible_effects,
            Self::Gap(_) | Self::Coverage(_) => &[],
        }
    }

    /// The certain effects, and then the possible ones.
    pub fn all_effects(&self) -> impl Iterator<Item = &Effect> {
        self.effects().iter().chain(self.possible_effects())
    }

    pub fn request(&self) -> Option<&Request> {
        if let Self::Request(request) = self { Some(request) } else { None }
    }

    /// The fields that were cut at a limit or could not be read.
    pub fn truncated(&self) -> &[String] {
        match self {
            Self::Request(Request { truncated, .. }) | Self::Internal(Internal { truncated, .. }) => truncated,
            Self::Gap(_) | Self::Coverage(_) => &[],
        }
    }

    /// How many requests or internal changes it stands for.
    pub fn count(&self) -> u64 {
        match self {
            Self::Request(request) => request.folded.map_or(1, |folded| folded.count),
            Self::Internal(_) => 1,
            Self::Gap(_) | Self::Coverage(_) => 0,
        }
    }

    /// Roughly how much memory it holds, which is more than it takes on disk or on the wire.
    pub fn weight(&self) -> usize {
        let own = match self {
            Self::Request(request) => request.text_bytes(),
            Self::Gap(gap) => gap.reason.len(),
            Self::Internal(_) | Self::Coverage(_) => 0,
        };
        768 + own + self.all_effects().map(Effect::weight).sum::<usize>()
    }

    /// Writes the JSON form with `verdict` as its `outcome` and `action`.
    pub fn serialize_with<S: Serializer>(&self, verdict: Option<Verdict>, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Whole<'a, T> {
            kind: &'static str,
            #[serde(flatten)]
            fields: &'a T,
            #[serde(flatten)]
            verdict: Option<Verdict>,
        }
        let kind = self.kind();
        match self {
            Self::Request(fields) => Whole { kind, fields, verdict }.serialize(serializer),
            Self::Internal(fields) => Whole { kind, fields, verdict }.serialize(serializer),
            Self::Gap(fields) => Whole { kind, fields, verdict }.serialize(serializer),
            Self::Coverage(fields) => Whole { kind, fields, verdict }.serialize(serializer),
        }
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.serialize_with(self.is_activity().then(|| self.verdict()), serializer)
    }
}

fn is_false(flag: &bool) -> bool {
    !flag
}
