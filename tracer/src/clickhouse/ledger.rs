//! The rows of `coverage` and `resources`: what a store vouches for, what it lacks, and which types it has seen.

use std::time::Duration;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use uuid::Uuid;

use super::{Client, Rows, binary::Writer};
use crate::{
    k8s::resources::Resource,
    record::{Gap, Record, Stretch, Time},
};

const WRITTEN: &str = "cluster, kind, store, id, node, authority, since, until, is_open, seq, interval_millis, record";
/// The columns that [`Entry::read`] takes.
pub const READ: &str = "store, seq, interval_millis, received, record";

/// Who sends, and how far it has got.
#[derive(Clone, Copy)]
pub struct Sender {
    pub store: i64,
    /// All that store's records up to this number are in the database.
    pub seq: i64,
    pub interval: Duration,
}

/// A row of `coverage`.
pub struct Entry {
    pub sender: Sender,
    /// By the database's clock.
    pub received: Time,
    /// A coverage record or a gap. `None` if it does not decode.
    pub record: Option<Record>,
}

impl Entry {
    pub fn stretch(&self) -> Option<&Stretch> {
        if let Some(Record::Coverage(stretch)) = &self.record { Some(stretch) } else { None }
    }

    pub fn read(row: &mut Rows) -> Result<Self> {
        let (store, seq, interval) = (row.int64()?, row.int64()?, Duration::from_millis(row.int64()?.unsigned_abs()));
        let (received, record) = (row.time()?, serde_json::from_slice(&row.bytes()?).ok());
        Ok(Self { sender: Sender { store, seq, interval }, received, record })
    }
}

/// Sends coverage records and gaps, in one insert.
pub fn insert(client: &mut Client, sender: Sender, records: &[Record]) -> Result<()> {
    let mut rows = vec![];
    let mut row = Writer(&mut rows);
    for record in records {
        let json = serde_json::to_vec(record)?;
        let (id, node, authority, is_open) = match record {
            Record::Coverage(Stretch { id, origin, authority, end, .. }) => {
                (*id, &origin.node, authority.as_deref(), end.is_none())
            }
            // A gap has no id, and one that is sent again must take its own place.
            Record::Gap(Gap { node, .. }) => {
                let hash = digest(&SHA256, &json).as_ref().first_chunk().copied().unwrap_or_default();
                (Uuid::new_v8(hash), node, None, false)
            }
            Record::Request(_) | Record::Internal(_) => continue,
        };
        row.text(record.cluster().map_or("", |name| name));
        row.text(record.kind());
        row.fixed(sender.store.to_le_bytes());
        row.uuid(id);
        row.text(&**node);
        row.text(authority.unwrap_or_default());
        row.time(record.time());
        row.time(record.end());
        row.flag(is_open);
        row.fixed(sender.seq.to_le_bytes());
        row.fixed(i64::try_from(sender.interval.as_millis())?.to_le_bytes());
        row.text(json);
    }
    client.insert("coverage", WRITTEN, &rows)
}

/// A store does not know in which of its clusters it saw a type, so each gets all.
pub fn insert_resources(client: &mut Client, clusters: &[&str], resources: &[Resource]) -> Result<()> {
    let mut rows = vec![];
    let mut row = Writer(&mut rows);
    for (cluster, resource) in clusters.iter().flat_map(|cluster| resources.iter().map(move |own| (cluster, own))) {
        [*cluster, &resource.group, &resource.plural].iter().for_each(|text| row.text(text));
        row.flag(resource.namespaced);
    }
    client.insert("resources", "cluster, api_group, resource, is_namespaced", &rows)
}
