//! What became of a write that an admission webhook was asked about.

use serde::{Deserialize, Serialize};

/// A review comes before the write, and the server's answer is never seen. This takes the place of a status.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Review {
    /// A watch showed the change.
    Confirmed,
    /// A later review or a list showed the object as this write left it.
    ConfirmedLater,
    /// A watch showed the change, and no review accounts for it.
    Missing,
    /// Nothing could show what came of it.
    Admitted,
    /// It asked for the object to stay as it was.
    NoOp,
    /// Another write took the version that it was based on.
    Outrun,
    /// The object was watched or seen again, and showed no such change.
    /// A value that this release does not know claims no more than this one.
    #[serde(other)]
    NotSeen,
}

impl Review {
    /// Whether nothing speaks against the server having accepted the request.
    pub fn is_accepted(self) -> bool {
        !matches!(self, Self::Outrun | Self::NotSeen)
    }
}
