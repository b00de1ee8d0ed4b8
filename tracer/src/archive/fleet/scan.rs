//! Records in order of time. A long period is fetched in windows, so that the database never sorts more than one.

use std::{cmp::Reverse, collections::VecDeque, time::Duration};

use anyhow::Result;

use super::conditions::Conditions;
use crate::{
    archive::{Filter, Name},
    clickhouse::{
        Client, Rows,
        row::{Decoder, OF_RECORD, REPLACED},
        time_literal,
    },
    record::{Record, Time},
};

/// A window ends with the minute in which it gets this many rows. Tests reach it with few records.
const WINDOW_ROWS: i64 = if cfg!(test) { 300 } else { 300_000 };
const MINUTE_MICROS: i64 = 60_000_000;
/// A period up to this long is one window.
const BRIEF: Duration = Duration::from_secs(900);

pub struct Scan {
    conditions: Conditions,
    /// Where each of the windows begins that are yet to be fetched.
    windows: VecDeque<Time>,
    rows: Option<Rows>,
    decoder: Decoder,
    /// The rest of the rows of one instant, and the first of the next.
    instant: Vec<Stored>,
    ahead: Option<Stored>,
    /// How many rows did not decode.
    pub unreadable: u64,
}

struct Stored {
    time: Time,
    /// A hash of the rest of the table's key.
    place: i64,
    version: u8,
    seq: i64,
    /// `None` if it does not decode.
    record: Option<Record>,
}

/// Whether so few records can match that counting them first would only add a query.
fn is_small(filter: &Filter) -> bool {
    let is_brief = filter.since.is_some_and(|since| filter.until.unwrap_or_else(Time::now).since(since) <= BRIEF);
    let is_one = |name: &Name| !matches!(name, Name::Matches(_));
    let names_objects = !filter.names.is_empty() && filter.names.iter().all(is_one) && !filter.types.is_empty();
    is_brief || names_objects || !filter.families.is_empty()
}

fn plan(client: &mut Client, conditions: &Conditions) -> Result<VecDeque<Time>> {
    let minute = format!("intDiv(toUnixTimestamp64Micro(time), {MINUTE_MICROS})");
    let sql =
        format!("SELECT {minute} AS minute, count() {} GROUP BY minute ORDER BY minute", conditions.rough_source());
    let mut minutes = client.select(&sql, &conditions.parameters)?;
    let (mut windows, mut rows) = (VecDeque::new(), WINDOW_ROWS);
    while minutes.has_more()? {
        let (minute, count) = (minutes.int64()?, minutes.int64()?);
        if rows >= WINDOW_ROWS {
            windows.push_back(Time(minute.saturating_mul(MINUTE_MICROS)));
            rows = 0;
        }
        rows = rows.saturating_add(count);
    }
    Ok(windows)
}

impl Scan {
    /// `conditions` are those of `filter`, and perhaps more.
    pub fn start(client: &mut Client, filter: &Filter, conditions: Conditions) -> Result<Self> {
        let windows = if is_small(filter) { [Time::MIN].into() } else { plan(client, &conditions)? };
        Ok(Self { windows, ..Self::at_once(conditions) })
    }

    /// For conditions that are known to let few rows through.
    pub fn at_once(conditions: Conditions) -> Self {
        let (windows, decoder) = ([Time::MIN].into(), Decoder::default());
        Self { conditions, windows, rows: None, decoder, instant: vec![], ahead: None, unreadable: 0 }
    }

    fn fetch(&mut self, client: &mut Client, from: Time) -> Result<Rows> {
        let mut window = self.conditions.clone();
        if from > Time::MIN {
            window.and(format!("time >= {}", time_literal(from)));
        }
        if let Some(to) = self.windows.front() {
            window.and(format!("time < {}", time_literal(*to)));
        }
        let place = "cityHash64(id, cluster, is_simple, resource, namespace, name)";
        let sql = format!("SELECT time, {place}, version, seq, {OF_RECORD} {} ORDER BY time", window.rough_source());
        client.select(&sql, &window.parameters)
    }

    fn next_row(&mut self, client: &mut Client) -> Result<Option<Stored>> {
        loop {
            if let Some(rows) = &mut self.rows
                && rows.has_more()?
            {
                let (time, place, [version], seq) = (rows.time()?, rows.int64()?, rows.fixed()?, rows.int64()?);
                return Ok(Some(Stored { time, place, version, seq, record: self.decoder.record(rows)? }));
            }
            let Some(from) = self.windows.pop_front() else { return Ok(None) };
            self.rows = Some(self.fetch(client, from)?);
        }
    }

    /// The rows of the next instant that ClickHouse's merges will keep, last first. `FINAL` would give the same, and
    /// read from every part that could have a repeat.
    fn next_instant(&mut self, client: &mut Client) -> Result<Vec<Stored>> {
        let mut rows = Vec::from_iter(self.ahead.take());
        while let Some(row) = self.next_row(client)? {
            if rows.first().is_some_and(|first| first.time != row.time) {
                self.ahead = Some(row);
                break;
            }
            rows.push(row);
        }
        rows.sort_unstable_by_key(|row| Reverse((row.place, row.version, row.seq)));
        rows.dedup_by_key(|row| row.place);
        rows.sort_unstable_by_key(|row| Reverse((row.seq, row.place)));
        Ok(rows)
    }

    /// The next record that matches `filter`.
    pub fn next(&mut self, client: &mut Client, filter: &Filter) -> Result<Option<Record>> {
        loop {
            if self.instant.is_empty() {
                self.instant = self.next_instant(client)?;
            }
            match self.instant.pop() {
                None => return Ok(None),
                Some(Stored { version: REPLACED.., .. }) => {}
                Some(Stored { record: None, .. }) => self.unreadable += 1,
                Some(Stored { record: Some(record), .. }) if filter.matches(&record) => return Ok(Some(record)),
                Some(_) => {}
            }
        }
    }

    pub fn all(&mut self, client: &mut Client, filter: &Filter) -> Result<Vec<Record>> {
        std::iter::from_fn(|| self.next(client, filter).transpose()).collect()
    }
}
