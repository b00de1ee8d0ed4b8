//! Places that hold records, near or far, behind one trait; and finding and merging them.

pub mod api;
mod cluster;
mod clusters;
mod extent;
mod field;
mod filter;
mod find;
mod fleet;
mod follow;
mod kept;
mod local;
mod merge;
mod pattern;
mod remote;
mod sieve;
mod slices;
mod tally;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::{
    cluster::{ApiServer, LiveMetadata, Manager},
    extent::{Extent, NodeExtent},
    field::FieldPattern,
    filter::{Filter, Name, Type, allows},
    find::{Context, Location},
    fleet::Breadth,
    follow::{News, Notice},
    kept::Kept,
    merge::{Archives, Census, Lookup, Member, ServerCount, Silent},
    pattern::Pattern,
    slices::Slices,
    tally::{BUCKETS, By, GroupKey, Grouping, Lineage, Row, Tally},
};
use crate::{k8s::resources::Resource, record::Record};

/// How many records [`Order::Newest`] looks at.
const LOOKED_AT_FOR_HINTS: usize = 10_000;

/// Where to go on in a longer result. Only the archive that gave it knows what it means.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Cursor {
    time: i64,
    seq: i64,
}

/// A bounded piece of a longer result.
#[derive(Deserialize, Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// `None` at the end.
    pub next: Option<Cursor>,
    /// How many rows were skipped because they do not decode. Any of them may have matched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unreadable: u64,
}

/// Which order records come in, and where to start.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Order {
    /// By time, of those written up to `last_seq`.
    Time { after: Option<Cursor>, last_seq: i64 },
    /// As written, with gaps and, if asked for, coverage records. `next` is always given, and goes
    /// back if the store was replaced.
    Arrival {
        after_seq: i64,
        #[serde(default, skip_serializing_if = "is_default")]
        coverage: bool,
    },
    /// Newest first, at most `limit`, and only from among the latest records of the period. It is
    /// quick on any store, and so serves for hints. There is no next page.
    Newest { limit: usize },
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One place that holds records. Every call does a bounded amount of work, and changes nothing.
pub trait Archive: Send {
    /// Names it in messages, such as "the agent on cp-1".
    fn name(&self) -> String;
    fn extent(&mut self) -> Result<Extent>;
    /// The types that it has seen to exist.
    fn resources(&mut self) -> Result<Vec<Resource>>;
    /// Names of users that it has seen, for hints. It need not have all.
    fn users(&mut self) -> Result<Vec<String>>;
    fn records(&mut self, filter: &Filter, order: Order) -> Result<Page<Record>>;
    /// The matching records, grouped and counted. Several pages may have rows with the same key.
    fn tally(&mut self, filter: &Filter, grouping: &Grouping, order: Order) -> Result<Page<Row>>;
}

#[cfg(test)]
mod dice;
