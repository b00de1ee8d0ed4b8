//! Goes through a period shelf by shelf, by summaries where there are any.

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::{OptionalExtension, params};

use super::Reader;
use crate::{
    record::{Client, Internal, Record, Request, Time},
    store::{
        Entry, LONG_REQUEST, Position, Shelf, format,
        parts::{Identity, Part, Sender},
        rows,
        summary::{SUMMARY_LINES, Summary},
    },
};

/// Noise that is folded during a sweep moves to a shelf that is behind it, and so is never counted twice.
const SHELVES: [Shelf; 4] = [Shelf::Counts, Shelf::Noise, Shelf::Routine, Shelf::Changes];
/// A sweep passes over about this many rows in the time that it takes to decode one.
const PASSED_FOR_ONE_DECODED: i64 = 20;

/// Which records a sweep gives: those that may overlap the period, as they were when `last_seq` was written.
pub struct Sweep {
    /// None that reaches the period began before this time.
    pub start: Time,
    pub since: Time,
    pub until: Time,
    pub last_seq: i64,
    pub with_names: bool,
}

/// Where a sweep goes on.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub shelf: usize,
    pub seq: i64,
}

/// Some records of one shelf.
pub struct Piece {
    pub shelf: Shelf,
    /// Its lines all began within the period, have callers, and are not replaced.
    pub summary: Option<Summary>,
    /// Those of which only their rows can tell.
    pub others: Vec<Position>,
    pub next: Place,
}

impl Sweep {
    fn may_have(&self, position: Position) -> bool {
        (self.start..=self.until).contains(&position.time) && position.seq <= self.last_seq
    }
}

impl Reader {
    /// Whether a sweep is quicker than reading the period's rows. It looks at every summary's times, and passes over
    /// every row that has no summary, whatever the period.
    pub fn is_worth_sweeping(&self, start: Time, until: Time) -> Result<bool> {
        if format(&self.db)? < 3 {
            return Ok(false);
        }
        let mut older = 0;
        let mut has_summaries = false;
        for shelf in Shelf::ALL {
            let sql = format!(
                "SELECT first_seq - (SELECT min(seq) FROM records{}) FROM summaries WHERE shelf = ? ORDER BY last_seq",
                shelf.suffix()
            );
            let first = self.db.prepare_cached(&sql)?.query_row([shelf.name()], |row| row.get::<_, Option<i64>>(0));
            let before = first.optional()?.flatten();
            has_summaries |= before.is_some();
            older = older.max(before.unwrap_or(0));
        }
        let fewest = (older / PASSED_FOR_ONE_DECODED).max(2 * SUMMARY_LINES as i64);
        let sql = format!("{} LIMIT 1 OFFSET ?3", self.select("1", "time BETWEEN ?1 AND ?2")?);
        Ok(has_summaries && self.db.prepare_cached(&sql)?.exists([start.0, until.0, fewest])?)
    }

    /// The piece at `place`, which may be empty. `None` at the end.
    pub fn piece(&self, sweep: &Sweep, place: Place) -> Result<Option<Piece>> {
        let Some(&shelf) = SHELVES.get(place.shelf) else { return Ok(None) };
        let _snapshot = self.db.unchecked_transaction()?;
        let sql = "SELECT rowid, first_seq, last_seq, earliest <= ? AND latest >= ? FROM summaries
                   WHERE shelf = ? AND last_seq >= ? ORDER BY last_seq";
        let mut select = self.db.prepare_cached(sql)?;
        let mut summaries = select.query(params![sweep.until.0, sweep.start.0, shelf.name(), place.seq])?;
        let (mut first, mut last) = (place.seq, sweep.last_seq);
        while first <= last
            && let Some(row) = summaries.next()?
        {
            let (id, first_seq, last_seq, overlaps): (i64, i64, i64, bool) = row.try_into()?;
            if first < first_seq {
                last = last.min(first_seq - 1);
                break;
            } else if !overlaps {
                first = last_seq.saturating_add(1);
            } else if let Some((summary, others)) = self.summary(sweep, id, first..=last_seq)? {
                let next = Place { seq: last_seq.saturating_add(1), ..place };
                return Ok(Some(Piece { shelf, summary: Some(summary), others, next }));
            } else {
                last = last.min(last_seq);
                break;
            }
        }

        let sql = format!("SELECT time, seq FROM records{} WHERE seq BETWEEN ? AND ? ORDER BY seq", shelf.suffix());
        let mut select = self.db.prepare_cached(&sql)?;
        let rows = select.query_map([first, last], |row| Ok(Position { time: Time(row.get(0)?), seq: row.get(1)? }))?;
        let mut others = rows.take(SUMMARY_LINES).collect::<Result<Vec<_>, _>>()?;
        let reached = others.get(SUMMARY_LINES - 1).map_or(last, |position| position.seq);
        others.retain(|position| sweep.may_have(*position));
        let next = match reached < sweep.last_seq {
            true => Place { seq: reached + 1, ..place },
            false => Place { shelf: place.shelf + 1, seq: 0 },
        };
        Ok(Some(Piece { shelf, summary: None, others, next }))
    }

    /// A summary with the lines that a [`Piece`] has, and the others. `None` if it does not decode.
    fn summary(&self, sweep: &Sweep, id: i64, seqs: RangeInclusive<i64>) -> Result<Option<(Summary, Vec<Position>)>> {
        let sql = match sweep.with_names {
            true => "SELECT body, names FROM summaries WHERE rowid = ?",
            false => "SELECT body, NULL FROM summaries WHERE rowid = ?",
        };
        let decoded = self.db.prepare_cached(sql)?.query_row([id], |row| {
            Ok(Summary::decode(row.get_ref(0)?.as_bytes().unwrap_or_default(), row.get_ref(1)?.as_bytes().ok()))
        });
        let Ok(mut summary) = decoded? else { return Ok(None) };
        let sql = "SELECT seq FROM replaced WHERE seq BETWEEN ? AND ? AND by_seq <= ? ORDER BY seq";
        let mut select = self.db.prepare_cached(sql)?;
        let replaced = select.query_map([*seqs.start(), *seqs.end(), sweep.last_seq], |row| row.get(0))?;
        let replaced = replaced.collect::<Result<Vec<i64>, _>>()?;
        let shortly_before = sweep.since.minus(LONG_REQUEST);
        let mut others = vec![];
        summary.lines.retain(|line| {
            let Position { time, seq } = line.position;
            let may_reach = line.is_long || shortly_before <= time;
            if !(may_reach && sweep.may_have(line.position) && seqs.contains(&seq))
                || replaced.binary_search(&seq).is_ok()
            {
                return false;
            }
            let is_enough = summary.callers[usize::from(line.callers)].is_some() && sweep.since <= time;
            if !is_enough {
                others.push(line.position);
            }
            is_enough
        });
        Ok(Some((summary, others)))
    }

    /// Visits these rows of a shelf. One that has been pruned since is left out.
    pub fn visit_rows(&mut self, shelf: Shelf, positions: &[Position], mut visit: impl FnMut(Entry)) -> Result<()> {
        let _snapshot = self.db.unchecked_transaction()?;
        let sql = format!("SELECT time, seq, body FROM records{} WHERE seq = ?", shelf.suffix());
        let mut select = self.db.prepare_cached(&sql)?;
        for position in positions {
            if let Some(row) = select.query([position.seq])?.next()? {
                visit(self.rows.entry(&self.db, row)?);
            }
        }
        Ok(())
    }

    /// Until it is dropped, all reads see one state of the store, and take no locks of their own.
    pub fn snapshot(&self) -> Result<impl Sized> {
        Ok(self.db.unchecked_transaction()?)
    }

    /// A record that has nothing but this identity of a line's. `None` if that does not decode.
    pub fn identity(&self, id: Option<i64>) -> Result<Option<Record>> {
        let Some(id) = id else { return Ok(Some(Record::Internal(Internal::default()))) };
        let Some(Part::Identity(Identity { user, impersonated, certificate })) = self.part(id)? else {
            return Ok(None);
        };
        Ok(Some(Record::Request(Request { user, impersonated, client_cert: certificate, ..Request::default() })))
    }

    /// The same for a sender.
    pub fn sender(&self, id: i64) -> Result<Option<Record>> {
        let Some(Part::Sender(Sender { origin, address, user_agent, .. })) = self.part(id)? else { return Ok(None) };
        let client = Client { address, user_agent, ..Client::default() };
        Ok(Some(Record::Request(Request { origin, client, ..Request::default() })))
    }

    fn part(&self, id: i64) -> Result<Option<Part>> {
        match rows::part_json(&self.db, id, true).and_then(|json| Part::from_json(&json)) {
            Err(error) if error.is::<rusqlite::Error>() => Err(error),
            decoded => Ok(decoded.ok()),
        }
    }
}
