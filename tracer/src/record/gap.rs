//! Time for which records may be missing, and why.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Schema, Time, is_false};

/// A stretch of time for which records may be missing.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Gap {
    pub schema: Schema,
    /// `None` if the gap is for every cluster that the node recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Arc<str>>,
    pub node: Arc<str>,
    pub from: Time,
    pub to: Time,
    pub cause: GapCause,
    /// The cause in words, with its details. It is part of the record, so exports and old readers have it.
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
    /// Nothing was recording yet when the question was put.
    #[serde(skip_serializing_if = "is_false")]
    pub ongoing: bool,
}

#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GapCause {
    /// The time between two runs of a capture.
    NotRunning,
    /// Time that no coverage record accounts for.
    NotRecording,
    ServerDown,
    ServerStarting,
    NoServer,
    Untraceable,
    EventsDropped,
    /// The probes saw requests or writes that could not be made sense of.
    NotUnderstood,
    /// The API server did not call the webhook, or gave up on a call.
    NotCalled,
    /// The webhook answered reviews that it had no room to record.
    ReviewsDropped,
    OutputTooSlow,
    OutputFailed,
    /// The store removed records before they were exported.
    Pruned,
    /// The collector would not take records.
    Rejected,
    StoreReplaced,
    /// Stored rows did not decode.
    Unreadable,
    /// A cause that this release does not know.
    #[default]
    #[serde(other)]
    Other,
}

impl GapCause {
    /// The cause of a gap from before gaps had codes.
    pub fn of_reason(reason: &str) -> Self {
        let phrases = [
            ("whodid was not running", Self::NotRunning),
            ("the API server was down", Self::ServerDown),
            ("a new API server was starting", Self::ServerStarting),
            ("no API server was traced", Self::NoServer),
            ("could not be traced", Self::Untraceable),
            ("the probes dropped", Self::EventsDropped),
            (" output was too slow", Self::OutputTooSlow),
            (" output failed", Self::OutputFailed),
        ];
        phrases.into_iter().find(|(phrase, _)| reason.contains(phrase)).map_or(Self::Other, |(_, cause)| cause)
    }
}

impl Gap {
    pub fn new(node: &Arc<str>, from: Time, to: Time, cause: GapCause, reason: impl Into<String>) -> Self {
        Self {
            node: node.clone(),
            from: from.min(to),
            to: to.max(from),
            cause,
            reason: reason.into(),
            ..Self::default()
        }
    }

    /// Adds how many requests are known to be missing, unless that is none.
    pub fn losing(self, count: u64) -> Self {
        Self { lost: (count > 0).then_some(count), ..self }
    }

    /// Grows to cover `other` too.
    pub fn absorb(&mut self, other: &Self) {
        self.from = self.from.min(other.from);
        self.to = self.to.max(other.to);
        self.lost = self.lost.into_iter().chain(other.lost).reduce(u64::saturating_add);
        self.cluster.take_if(|own| Some(&*own) != other.cluster.as_ref());
    }
}
