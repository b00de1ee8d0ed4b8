//! A store on this machine, as an archive.

use std::{
    ops::RangeInclusive,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    archive::{Archive, Order, Page},
    coverage::{Extent, merge_gaps},
    filter::Filter,
    top::{Grouping, Row, Tally},
};
use crate::{
    k8s::resources::Resource,
    record::{Record, Time},
    store::{Cursor, Key, Reader},
};

/// For one page: records read at a time, records looked at, and the weight of those returned.
const CHUNK: u32 = 256;
const LOOKED_AT: usize = 50_000;
const PAGE_WEIGHT: usize = 4 << 20;
const PAGE_ROWS: usize = 2_000;
const PAGE_TIME: Duration = Duration::from_secs(2);
/// With more postings than this, reading by time is as quick.
const MOST_POSTINGS: usize = 200_000;
/// For a period up to this long, only its own part of the index is searched.
const BRIEF: Duration = Duration::from_secs(900);
const ALL: RangeInclusive<i64> = 0..=i64::MAX;

pub struct Local {
    reader: Reader,
    /// The last look-up, for the pages that follow it.
    found: Option<(Filter, i64, Option<Vec<Cursor>>)>,
}

impl Local {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { reader: Reader::open(folder)?, found: None })
    }

    /// `None` if reading by time is the better way.
    fn look_up(&self, filter: &Filter) -> Result<Option<Vec<Cursor>>> {
        let keys = filter.keys();
        if keys.is_empty() {
            return Ok(None);
        }
        let among = match filter.since.filter(|since| filter.until.unwrap_or_else(Time::now).since(*since) <= BRIEF) {
            Some(since) => self.reader.seqs_between(since, filter.until.unwrap_or(Time(i64::MAX)))?,
            None => ALL,
        };
        self.reader.find(&keys, among, MOST_POSTINGS)
    }

    fn next_chunk(&mut self, after: Cursor, until: Time) -> Result<Vec<(Cursor, Option<Record>)>> {
        let Some((_, _, Some(found))) = &self.found else {
            return Ok(self
                .reader
                .after(after, until, CHUNK)?
                .into_iter()
                .map(|(cursor, record)| (cursor, Some(record)))
                .collect());
        };
        let rest = found[found.partition_point(|cursor| *cursor <= after)..]
            .iter()
            .take_while(|cursor| cursor.time <= until.0);
        rest.take(CHUNK as usize).map(|cursor| Ok((*cursor, self.reader.at(*cursor)?))).collect()
    }

    /// Visits matches by time until `visit` has had enough, and says where to go on.
    fn scan(
        &mut self,
        filter: &Filter,
        after: Option<Cursor>,
        last_seq: i64,
        mut visit: impl FnMut(Record) -> bool,
    ) -> Result<Option<Cursor>> {
        let start = Instant::now();
        if self.found.as_ref().is_none_or(|(known, seq, _)| (known, *seq) != (filter, last_seq)) {
            self.found = Some((filter.clone(), last_seq, self.look_up(filter)?));
        }
        let mut position = after.unwrap_or(Cursor { time: filter.since.map_or(i64::MIN, |since| since.0), seq: 0 });
        for _ in 0..LOOKED_AT / CHUNK as usize {
            let chunk = self.next_chunk(position, filter.until.unwrap_or(Time(i64::MAX)))?;
            if chunk.is_empty() {
                return Ok(None);
            }
            for (cursor, record) in chunk {
                position = cursor;
                if record
                    .filter(|record| cursor.seq <= last_seq && filter.matches(record))
                    .is_some_and(|record| !visit(record))
                {
                    return Ok(Some(position));
                }
            }
            if start.elapsed() > PAGE_TIME {
                break;
            }
        }
        Ok(Some(position))
    }
}

impl Archive for Local {
    fn name(&self) -> String {
        format!("the store in {}", self.reader.folder().display())
    }

    fn extent(&mut self) -> Result<Extent> {
        // Watches first: what they vouch for was committed with them.
        let (watches, last_seq) = (self.reader.watches()?, self.reader.last_seq()?);
        let mut gaps = vec![];
        for cursor in self.reader.find(&[Key::gaps()], ALL, usize::MAX)?.unwrap_or_default() {
            if let Some(Record::Gap(gap)) = self.reader.at(cursor)? {
                gaps.push(gap);
            }
        }
        Ok(Extent { kept_since: self.reader.kept_since()?, watches, gaps: merge_gaps(gaps), last_seq })
    }

    fn resources(&mut self) -> Result<Vec<Resource>> {
        self.reader.resources()
    }

    fn records(&mut self, filter: &Filter, order: Order) -> Result<Page<Record>> {
        let (mut items, mut weight) = (vec![], 0);
        let next = match order {
            Order::Time { after, last_seq } => self.scan(filter, after, last_seq, |record| {
                weight += record.weight();
                items.push(record);
                weight < PAGE_WEIGHT
            })?,
            Order::Arrival { after_seq } => {
                let after_seq = if after_seq > self.reader.last_seq()? { 0 } else { after_seq };
                let chunk = self.reader.written_after(after_seq, Order::ARRIVALS)?;
                let next = chunk.last().map_or(Cursor { time: 0, seq: after_seq }, |(cursor, _)| *cursor);
                items.extend(
                    chunk
                        .into_iter()
                        .map(|(_, record)| record)
                        .filter(|record| matches!(record, Record::Gap(_)) || filter.matches(record)),
                );
                Some(next)
            }
        };
        Ok(Page { items, next })
    }

    fn tally(
        &mut self,
        filter: &Filter,
        grouping: &Grouping,
        after: Option<Cursor>,
        last_seq: i64,
    ) -> Result<Page<Row>> {
        let mut tally = Tally::default();
        let next = self.scan(filter, after, last_seq, |record| {
            tally.count(&record, filter, grouping);
            tally.groups() < PAGE_ROWS
        })?;
        Ok(Page { items: tally.into_rows(), next })
    }
}
