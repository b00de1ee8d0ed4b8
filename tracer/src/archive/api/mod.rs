//! The query API: a store as an archive over HTTP, on loopback. docs/api.md describes it.

pub(super) mod first_release;
mod server;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::server::serve;
use super::{Cursor, Filter, Grouping, Order};

pub(super) const PATH: &str = "/v1/query";
pub(super) const JSON: &str = "application/json";
/// The limit for a whole call, waiting included.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Call {
    /// The archive's extent.
    Coverage {},
    /// The same, in the first release's form.
    Extent {},
    Resources {},
    Users {},
    Records {
        filter: Filter,
        order: Order,
    },
    /// A tally by time.
    Tally {
        filter: Filter,
        grouping: Grouping,
        after: Option<Cursor>,
        last_seq: i64,
    },
    /// A tally in any order.
    Groups {
        filter: Filter,
        grouping: Grouping,
        order: Order,
    },
}

impl Call {
    /// How many values each record is tested against.
    fn values(&self) -> usize {
        match self {
            Self::Coverage {} | Self::Extent {} | Self::Resources {} | Self::Users {} => 0,
            Self::Records { filter, .. } => filter.values(),
            Self::Tally { filter, grouping, .. } | Self::Groups { filter, grouping, .. } => {
                filter.values() + grouping.by.len()
            }
        }
    }
}
