//! Answers from the store's summaries. Each identity, sender, shape, namespace and name is judged once, by the code
//! that judges whole records, and a line only looks up what was found.

mod callers;
pub(super) mod deeds;
mod judge;
mod numbered;

use std::time::Instant;

use ahash::HashMap;
use anyhow::Result;

use self::judge::{Group, Judge};
use super::{Cursor, Filter, Grouping, Lineage, Page, Row, Tally};
use crate::{
    record::Time,
    store::{Place, Position, Reader, Sweep},
};

/// Roughly the memory that a row takes beside its texts.
const ROW_WEIGHT: usize = 640;
/// A page or a search ends once what it remembers takes this much.
const MOST_REMEMBERED: usize = 32 << 20;

/// One question to the summaries.
pub struct Sieve<'a> {
    filter: &'a Filter,
    /// What summaries can judge of it. Where that is less than all, they only say which rows are worth reading.
    judged: Filter,
    sweep: Sweep,
}

/// A record's number is positive, so this cannot be taken for a cursor by time.
impl From<Place> for Cursor {
    fn from(place: Place) -> Self {
        Self { time: place.shelf as i64, seq: !place.seq }
    }
}

impl Cursor {
    /// `None` unless it is from [`Sieve::tally`].
    pub(super) fn place(self) -> Option<Place> {
        (self.seq < 0).then(|| Place { shelf: self.time.try_into().unwrap_or(usize::MAX), seq: !self.seq })
    }
}

impl<'a> Sieve<'a> {
    /// No match arrived before `start`. It is `None` if the filter goes by nothing but what summaries lack.
    pub fn new(filter: &'a Filter, start: Time, last_seq: i64) -> Option<Self> {
        let (since, until) = (filter.since.unwrap_or(Time::MIN), filter.until.unwrap_or(Time::MAX));
        let sweep = Sweep { start, since, until, last_seq, with_names: !filter.names.is_empty() };
        let judged = Filter { fields: vec![], lacking_changes: false, ..filter.clone() };
        let is_of_use = filter.families.is_empty() && (judged == *filter || judged.is_narrowed());
        is_of_use.then_some(Self { filter, judged, sweep })
    }

    /// Every record that may match, by time. `None` if there are more than `limit`.
    pub fn find(&self, reader: &Reader, limit: usize) -> Result<Option<Vec<Position>>> {
        let mut judge = Judge::new(&self.judged, &[]);
        let (mut found, mut place) = (vec![], Place::default());
        while let Some(mut piece) = reader.piece(&self.sweep, place)? {
            if let Some(summary) = &piece.summary {
                judge.sift(reader, summary, &mut piece.others, |position, _, _| found.push(position))?;
            }
            found.append(&mut piece.others);
            if found.len() > limit || judge.weight() > MOST_REMEMBERED {
                return Ok(None);
            }
            place = piece.next;
        }
        found.sort_unstable();
        Ok(Some(found))
    }

    /// One page of groups from `place` on. It ends once they weigh `most_weight`, or at `deadline`.
    pub fn tally(
        mut self,
        reader: &mut Reader,
        grouping: &Grouping,
        place: Place,
        most_weight: usize,
        deadline: Instant,
    ) -> Result<Page<Row>> {
        let needs_rows = self.filter.needs_effect();
        let mut judge = Judge::new(&self.judged, if needs_rows { &[] } else { &grouping.by });
        self.sweep.with_names |= judge.groups_by_name();
        let (mut groups, mut rows) = (HashMap::<Group, usize>::default(), Vec::<Row>::new());
        let mut new_groups = vec![];
        // The latest record of each row, since only a record's own row has its owners.
        let mut latest = Vec::<Position>::new();
        let (mut others, mut unreadable, mut weight) = (Tally::default(), 0, 0);
        let mut next = Some(place);
        while let Some(place) = next {
            let Some(mut piece) = reader.piece(&self.sweep, place)? else {
                next = None;
                break;
            };
            if let Some(summary) = piece.summary.as_ref().filter(|_| needs_rows) {
                let mut worth_reading = vec![];
                judge.sift(reader, summary, &mut piece.others, |position, _, _| worth_reading.push(position))?;
                piece.others.extend(worth_reading);
            } else if let Some(summary) = &piece.summary {
                let times = || summary.lines.iter().map(|line| line.position.time);
                let [first, last] = [times().min(), times().max()].map(|time| time.map(|time| grouping.bucket(time)));
                let (only_bucket, known) = (first.filter(|_| first == last), rows.len());
                judge.sift(reader, summary, &mut piece.others, |position, group, counts| {
                    let at = *groups.entry(group).or_insert_with(|| {
                        rows.push(Row::default());
                        new_groups.push(group);
                        latest.push(position);
                        rows.len() - 1
                    });
                    let bucket = only_bucket.unwrap_or_else(|| grouping.bucket(position.time));
                    counts.add_to(&mut rows[at], bucket, 1);
                    if let Some(slice) = grouping.slice(position.time) {
                        rows[at].slices.add(slice, 1);
                    }
                    if grouping.with_lineage {
                        latest[at] = latest[at].max(position);
                    }
                })?;
                for (group, row) in new_groups.drain(..).zip(&mut rows[known..]) {
                    row.key = judge.key(group);
                    weight += ROW_WEIGHT + row.key.values().map(String::len).sum::<usize>();
                }
            }
            reader.visit_rows(piece.shelf, &piece.others, |entry| match entry.record {
                _ if entry.replaced_by.is_some_and(|by| by <= self.sweep.last_seq) => {}
                None => unreadable += 1,
                Some(record) if self.filter.matches(&record) => others.count(&record, self.filter, grouping),
                Some(_) => {}
            })?;
            next = Some(piece.next);
            let is_full = weight + others.groups() * ROW_WEIGHT >= most_weight || judge.weight() > MOST_REMEMBERED;
            if is_full || Instant::now() > deadline {
                break;
            }
        }
        for (row, position) in rows.iter_mut().zip(latest).filter(|_| grouping.with_lineage) {
            let record = reader.at(&[position])?.pop().and_then(|entry| entry.record);
            row.lineage = record.and_then(|record| Lineage::in_group(&record, &row.key));
        }
        rows.extend(others.into_rows());
        Ok(Page { items: rows, next: next.map(Cursor::from), unreadable })
    }
}

#[cfg(test)]
mod tests;
