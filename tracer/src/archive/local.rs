//! A store on this machine, as an archive.

use std::{
    ops::{ControlFlow, RangeInclusive},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    Archive, Cursor, Extent, Filter, Grouping, LOOKED_AT_FOR_HINTS, Name, Order, Page, Row, extent::merge_gaps,
    sieve::Sieve, tally::Tally,
};
use crate::{
    k8s::resources::Resource,
    record::{Record, TEXT_BYTES, Time},
    store::{Entry, Hurry, Key, Place, Position, Reader},
};

/// How many records are read at a time, and how many of them one page may look at.
const CHUNK: u32 = 256;
const LOOKED_AT: usize = 50_000;
/// The most that one page may hold: records by their weight, or rows.
const PAGE_WEIGHT: usize = 4 << 20;
const PAGE_ROWS: usize = 2_000;
/// The weight of the rows that a page from summaries may hold, unless it is to be sent. Each further page repeats most groups.
const LARGE_PAGE_WEIGHT: usize = 64 << 20;
const PAGE_TIME: Duration = Duration::from_secs(2);
/// With more postings than this, reading by time is as quick.
const MOST_POSTINGS: usize = 200_000;
/// With more than this, counting by summaries is quicker than reading the rows.
const MOST_POSTINGS_TO_COUNT: usize = if cfg!(test) { 100 } else { 20_000 };
/// For a period up to this long, only its own part of the index is searched.
const BRIEF: Duration = Duration::from_secs(900);
const ALL_SEQS: RangeInclusive<i64> = 0..=i64::MAX;
const MOST_USERS: u32 = 10_000;

pub struct Local {
    reader: Reader,
    hurry: Option<Hurry>,
    /// The plan of the last question, for the pages that follow its first.
    plan: Option<Plan>,
    tally_weight: usize,
}

struct Plan {
    filter: Filter,
    last_seq: i64,
    /// No match arrived before this time.
    start: Time,
    /// Every record that may match, from the index or the summaries. `None` if reading by time is the better way.
    candidates: Option<Vec<Position>>,
}

/// How a page ended.
#[derive(Default)]
struct PageEnd {
    next: Option<Cursor>,
    unreadable: u64,
}

impl From<Position> for Cursor {
    fn from(position: Position) -> Self {
        Self { time: position.time.0, seq: position.seq }
    }
}

/// Index keys, one of which every match has. It is empty if there are no such keys.
fn index_keys(filter: &Filter) -> Vec<Key> {
    if !filter.families.is_empty() {
        return filter.families.iter().map(|uid| Key::family(uid)).collect();
    }
    // A text that a record may have cut has another key there, and an empty one has none.
    let whole = |text: &str| (1..=TEXT_BYTES).contains(&text.len());
    let of_object = |resource: &str, name: &Name| match name {
        Name::Is(name) if whole(name) => Some(vec![Key::object(resource, name)]),
        Name::RevisionOf(stem) => Some(vec![Key::object(resource, &format!("{stem}.v1"))]),
        Name::Missing if !filter.namespaces.is_empty() => {
            filter.namespaces.iter().map(|namespace| Some(Key::nameless(resource, namespace.exact()?))).collect()
        }
        _ => None,
    };
    let of_objects = filter.types.iter().flat_map(|ty| filter.names.iter().map(|name| of_object(&ty.resource, name)));
    let of_users = filter.users.iter().map(|name| name.exact().filter(|name| whole(name)).map(Key::user));
    let keys = of_objects.collect::<Option<Vec<_>>>().map(|keys| keys.concat()).filter(|keys| !keys.is_empty());
    keys.or_else(|| of_users.collect()).unwrap_or_default()
}

impl Local {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { reader: Reader::open(folder)?, hurry: None, plan: None, tally_weight: LARGE_PAGE_WEIGHT })
    }

    /// For an archive that sends its pages on, and has little memory.
    pub fn with_small_pages(self) -> Self {
        Self { tally_weight: 2 * PAGE_WEIGHT, ..self }
    }

    /// No match arrived before this time.
    fn start(&self, filter: &Filter) -> Result<Time> {
        filter.since.map_or(Ok(Time::MIN), |since| self.reader.earliest_open_at(since))
    }

    /// Every record that may match, if the index knows them and they are at most `limit`.
    fn find_in_index(&mut self, filter: &Filter, start: Time, limit: usize) -> Result<Option<Vec<Position>>> {
        let is_brief = filter.since.is_some_and(|since| filter.until.unwrap_or_else(Time::now).since(since) <= BRIEF);
        match index_keys(filter).as_slice() {
            [] => Ok(None),
            keys if is_brief => {
                let among = self.reader.seqs_between(start, filter.until.unwrap_or(Time::MAX))?;
                self.reader.find(keys, among, limit)
            }
            keys => self.reader.find(keys, ALL_SEQS, limit),
        }
    }

    fn is_worth_sweeping(&self, filter: &Filter, start: Time) -> Result<bool> {
        self.reader.is_worth_sweeping(start, filter.until.unwrap_or(Time::MAX))
    }

    fn make_plan(&mut self, filter: &Filter, last_seq: i64) -> Result<Plan> {
        let start = self.start(filter)?;
        let sieve = Sieve::new(filter, start, last_seq).filter(|_| filter.is_narrowed());
        let limit = if sieve.is_some() { MOST_POSTINGS_TO_COUNT } else { MOST_POSTINGS };
        let mut candidates = self.find_in_index(filter, start, limit)?;
        if let (None, Some(sieve)) = (&candidates, sieve) {
            if self.is_worth_sweeping(filter, start)? {
                candidates = sieve.find(&self.reader, MOST_POSTINGS)?;
            }
            if candidates.is_none() {
                candidates = self.find_in_index(filter, start, MOST_POSTINGS)?;
            }
        }
        Ok(Plan { filter: filter.clone(), last_seq, start, candidates })
    }

    /// `None` if reading the rows is the only way or the quicker one. The first page decides for all.
    fn tally_by_summaries(
        &mut self,
        filter: &Filter,
        grouping: &Grouping,
        after: Option<Cursor>,
        last_seq: i64,
    ) -> Result<Option<Page<Row>>> {
        let start = self.start(filter)?;
        let Some(sieve) = Sieve::new(filter, start, last_seq) else { return Ok(None) };
        let place = match after {
            Some(cursor) => cursor.place(),
            None if !self.is_worth_sweeping(filter, start)? => None,
            None => self.find_in_index(filter, start, MOST_POSTINGS_TO_COUNT)?.is_none().then(Place::default),
        };
        let deadline = Instant::now() + PAGE_TIME;
        place.map(|place| sieve.tally(&mut self.reader, grouping, place, self.tally_weight, deadline)).transpose()
    }

    /// The next records that may match. It is empty only at the end.
    fn next_chunk(&mut self, plan: &Plan, after: Position) -> Result<Vec<Entry>> {
        let until = plan.filter.until.unwrap_or(Time::MAX);
        let Some(candidates) = &plan.candidates else { return self.reader.after(after, until, CHUNK) };
        let rest = &candidates[candidates.partition_point(|position| *position <= after)..];
        for chunk in rest[..rest.partition_point(|position| position.time <= until)].chunks(CHUNK as usize) {
            // They may all have been pruned since the plan was made.
            let entries = self.reader.at(chunk)?;
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
        Ok(vec![])
    }

    /// Visits one page's matches in `order`, until `visit` has had enough.
    fn page(&mut self, filter: &Filter, order: Order, visit: impl FnMut(Record) -> ControlFlow<()>) -> Result<PageEnd> {
        match order {
            Order::Time { after, last_seq } => {
                let known = self.plan.take().filter(|plan| plan.filter == *filter && plan.last_seq == last_seq);
                let plan = known.map_or_else(|| self.make_plan(filter, last_seq), Ok)?;
                let end = self.page_by_time(&plan, after, visit);
                self.plan = Some(plan);
                end
            }
            Order::Arrival { after_seq, coverage } => self.page_by_arrival(filter, after_seq, coverage, visit),
            Order::Newest { limit } => self.newest(filter, limit, visit),
        }
    }

    fn page_by_time(
        &mut self,
        plan: &Plan,
        after: Option<Cursor>,
        mut visit: impl FnMut(Record) -> ControlFlow<()>,
    ) -> Result<PageEnd> {
        let began = Instant::now();
        let first = Position { time: plan.start, seq: 0 };
        let mut position = after.map_or(first, |cursor| Position { time: Time(cursor.time), seq: cursor.seq });
        let mut unreadable = 0;
        'page: for _ in 0..LOOKED_AT / CHUNK as usize {
            let chunk = self.next_chunk(plan, position)?;
            if chunk.is_empty() {
                return Ok(PageEnd { next: None, unreadable });
            }
            for entry in chunk {
                position = entry.position;
                match entry.record {
                    _ if position.seq > plan.last_seq || entry.replaced_by.is_some_and(|by| by <= plan.last_seq) => {}
                    None => unreadable += 1,
                    Some(record) if plan.filter.matches(&record) => {
                        if visit(record).is_break() {
                            break 'page;
                        }
                    }
                    Some(_) => {}
                }
            }
            if began.elapsed() > PAGE_TIME {
                break;
            }
        }
        Ok(PageEnd { next: Some(position.into()), unreadable })
    }

    fn page_by_arrival(
        &mut self,
        filter: &Filter,
        after_seq: i64,
        with_coverage: bool,
        mut visit: impl FnMut(Record) -> ControlFlow<()>,
    ) -> Result<PageEnd> {
        let after_seq = if after_seq > self.reader.last_seq()? { 0 } else { after_seq };
        let mut end = PageEnd { next: Some(Cursor { time: 0, seq: after_seq }), unreadable: 0 };
        for entry in self.reader.written_after(after_seq, CHUNK)? {
            end.next = Some(entry.position.into());
            end.unreadable += u64::from(entry.record.is_none());
            let is_wanted = |record: &Record| match record {
                Record::Gap(gap) => gap.cluster.is_none() || filter.has_cluster(gap.cluster.as_deref()),
                Record::Coverage(stretch) => with_coverage && filter.has_cluster(stretch.origin.cluster.as_deref()),
                _ => filter.matches(record),
            };
            if entry.record.filter(is_wanted).is_some_and(|record| visit(record).is_break()) {
                break;
            }
        }
        Ok(end)
    }

    fn newest(
        &mut self,
        filter: &Filter,
        limit: usize,
        mut visit: impl FnMut(Record) -> ControlFlow<()>,
    ) -> Result<PageEnd> {
        let mut position = Position { time: filter.until.unwrap_or(Time::MAX), seq: i64::MAX };
        let mut left = limit;
        for _ in 0..LOOKED_AT_FOR_HINTS / CHUNK as usize {
            let chunk = self.reader.before(position, filter.since.unwrap_or(Time::MIN), CHUNK)?;
            let Some(last) = chunk.last() else { break };
            position = last.position;
            let current = chunk.into_iter().filter(|entry| entry.replaced_by.is_none());
            for record in current.filter_map(|entry| entry.record).filter(|record| filter.matches(record)) {
                if left == 0 || visit(record).is_break() {
                    return Ok(PageEnd::default());
                }
                left -= 1;
            }
        }
        Ok(PageEnd::default())
    }
}

fn while_below(amount: usize, limit: usize) -> ControlFlow<()> {
    if amount < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

impl Archive for Local {
    fn name(&self) -> String {
        format!("the store in {}", self.reader.folder().display())
    }

    fn extent(&mut self) -> Result<Extent> {
        self.hurry = self.hurry.take().or_else(|| self.reader.hurry_the_writer());
        let now = Time::now();
        // Coverage is read first, since all that it vouches for was committed with it or before.
        let coverage = self.reader.coverage()?;
        let last_seq = self.reader.last_seq()?;
        let mut gaps = vec![];
        let mut unreadable = coverage.unreadable;
        for position in self.reader.find(&[Key::gaps()], ALL_SEQS, usize::MAX)?.unwrap_or_default() {
            match self.reader.at(&[position])?.pop().map(|entry| entry.record) {
                Some(Some(Record::Gap(gap))) => gaps.push(gap),
                Some(None) => unreadable += 1,
                _ => {}
            }
        }
        Ok(Extent {
            now,
            kept_since: self.reader.kept_since()?,
            stretches: coverage.stretches,
            gaps: merge_gaps(gaps),
            dropped: self.reader.dropped()?,
            retention_cut_short: self.reader.retention_cut_short()?.map(|retention| retention.as_secs()),
            unreadable,
            last_seq,
            is_written: coverage.is_written,
            ..Extent::default()
        })
    }

    fn resources(&mut self) -> Result<Vec<Resource>> {
        self.reader.resources()
    }

    fn users(&mut self) -> Result<Vec<String>> {
        let mut names = self.reader.user_names(MOST_USERS)?;
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    fn records(&mut self, filter: &Filter, order: Order) -> Result<Page<Record>> {
        let mut items = vec![];
        let mut weight = 0;
        let PageEnd { next, unreadable } = self.page(filter, order, |record| {
            weight += record.weight();
            items.push(record);
            while_below(weight, PAGE_WEIGHT)
        })?;
        Ok(Page { items, next, unreadable })
    }

    fn tally(&mut self, filter: &Filter, grouping: &Grouping, order: Order) -> Result<Page<Row>> {
        if let Order::Time { after, last_seq } = order
            && let Some(page) = self.tally_by_summaries(filter, grouping, after, last_seq)?
        {
            return Ok(page);
        }
        let mut tally = Tally::default();
        let PageEnd { next, unreadable } = self.page(filter, order, |record| {
            tally.count(&record, filter, grouping);
            while_below(tally.groups(), PAGE_ROWS)
        })?;
        Ok(Page { items: tally.into_rows(), next, unreadable })
    }
}
