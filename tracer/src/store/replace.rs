//! Marks a record whose place a later one takes. Its row stays, so that an export which is behind misses nothing.

use anyhow::Result;
use prost::Message;
use rusqlite::{Connection, params};
use uuid::Uuid;

use super::{Shelf, disk, marks};
use crate::record::Time;

/// The record `id`, which arrived at `time`, gives way to the one with the number `by`. It may be gone already.
pub fn mark(db: &Connection, id: Uuid, time: Time, by: i64) -> Result<()> {
    let mark = disk::Row { replaced_by: Some(by), ..disk::Row::default() }.encode_to_vec();
    for shelf in Shelf::ALL {
        let table = format!("records{}", shelf.suffix());
        let mut select = db.prepare_cached(&format!("SELECT seq, body FROM {table} WHERE time = ?"))?;
        let rows = select.query_map([time.0], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, Vec<u8>>(1)?)))?;
        for (seq, body) in rows.collect::<Result<Vec<_>, _>>()? {
            if disk::Row::decode(&*body).is_ok_and(|row| row.id == id.as_bytes() && row.replaced_by.is_none()) {
                // Protobuf reads two messages in a row as one, so fields that a later release wrote are kept.
                let sql = format!("UPDATE {table} SET body = ? WHERE seq = ?");
                db.prepare_cached(&sql)?.execute(params![[&body[..], &mark].concat(), seq])?;
                db.prepare_cached("INSERT OR REPLACE INTO replaced VALUES (?, ?)")?.execute([seq, by])?;
                return marks::add(db, &marks::bytes_of(shelf), mark.len().try_into()?);
            }
        }
    }
    Ok(())
}
