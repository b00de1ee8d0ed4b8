//! Records in order of time. A long period is fetched in windows, so that the database never sorts more than one.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;

use super::conditions::Conditions;
use crate::{
    archive::{Filter, Name},
    clickhouse::{
        Client, Rows,
        row::{Decoder, OF_RECORD},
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
    /// How many rows did not decode.
    pub unreadable: u64,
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
        Ok(Self { conditions, windows, rows: None, decoder: Decoder::default(), unreadable: 0 })
    }

    /// For conditions that are known to let few rows through.
    pub fn at_once(conditions: Conditions) -> Self {
        Self { conditions, windows: [Time::MIN].into(), rows: None, decoder: Decoder::default(), unreadable: 0 }
    }

    fn fetch(&mut self, client: &mut Client, from: Time) -> Result<Rows> {
        let mut window = self.conditions.clone();
        if from > Time::MIN {
            window.and(format!("time >= {}", time_literal(from)));
        }
        if let Some(to) = self.windows.front() {
            window.and(format!("time < {}", time_literal(*to)));
        }
        client.select(&format!("SELECT {OF_RECORD} {} ORDER BY time, seq, id", window.source()), &window.parameters)
    }

    /// The next record that matches `filter`.
    pub fn next(&mut self, client: &mut Client, filter: &Filter) -> Result<Option<Record>> {
        loop {
            if let Some(rows) = &mut self.rows
                && rows.has_more()?
            {
                match self.decoder.record(rows)? {
                    Some(record) if filter.matches(&record) => return Ok(Some(record)),
                    Some(_) => {}
                    None => self.unreadable += 1,
                }
            } else if let Some(from) = self.windows.pop_front() {
                self.rows = Some(self.fetch(client, from)?);
            } else {
                return Ok(None);
            }
        }
    }

    pub fn all(&mut self, client: &mut Client, filter: &Filter) -> Result<Vec<Record>> {
        std::iter::from_fn(|| self.next(client, filter).transpose()).collect()
    }
}
