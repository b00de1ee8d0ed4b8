//! What has come since a question was put. Each store sends its records in order and says how far it has got, so
//! nothing is missed or given twice, whatever the clocks say.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Fleet, scan::Scan};
use crate::{
    archive::{Cursor, Filter, Page},
    clickhouse::{ledger::Entry, time_literal},
    record::{Gap, GapCause, Origin, Record, Time},
};

/// Rows are looked for from this long before the last that was seen, since they may become visible out of order.
const OVERLAP: Duration = Duration::from_secs(60);
/// A new record is looked for among those that arrived up to this long before its store last vouched.
const LATEST_NEWS: Duration = Duration::from_secs(86_400);
const COVERAGE_EVERY: Duration = Duration::from_secs(30);

/// How far each store had got.
#[derive(Clone)]
pub struct Marks {
    seqs: HashMap<i64, Mark>,
    /// By the database's clock.
    taken: Time,
    coverage_given: Instant,
}

#[derive(Clone)]
struct Mark {
    seq: i64,
    vouched: Time,
    origin: Origin,
}

/// Only a coverage record says that all before it has been sent.
fn marks_of(entries: &[Entry]) -> HashMap<i64, Mark> {
    let mut marks = HashMap::<i64, Mark>::new();
    for entry in entries {
        if let Some(stretch) = entry.stretch() {
            let first = || Mark { seq: 0, vouched: stretch.to, origin: stretch.origin.clone() };
            let mark = marks.entry(entry.sender.store).or_insert_with(first);
            (mark.seq, mark.vouched) = (mark.seq.max(entry.sender.seq), mark.vouched.max(stretch.to));
        }
    }
    marks
}

impl Marks {
    pub fn new(entries: &[Entry], now: Time) -> Self {
        Self { seqs: marks_of(entries), taken: now, coverage_given: Instant::now() }
    }

    /// The gap before a new store of a node that had another. Neither store knows of it.
    fn gap_before(&self, store: i64, entries: &[Entry]) -> Option<Record> {
        let own = entries.iter().filter(|entry| entry.sender.store == store && !self.seqs.contains_key(&store));
        let first = own.filter_map(Entry::stretch).min_by_key(|stretch| stretch.from)?;
        let Origin { cluster, node, .. } = &first.origin;
        let earlier = self.seqs.values().filter(|mark| (&mark.origin.cluster, &mark.origin.node) == (cluster, node));
        let from = earlier.map(|mark| mark.vouched).max().filter(|vouched| *vouched < first.from)?;
        let gap = Gap::new(node, from, first.from, GapCause::StoreReplaced, "the node has a new store");
        Some(Record::Gap(Gap { cluster: cluster.clone(), ..gap }))
    }

    pub fn seq(&self, store: i64) -> i64 {
        self.seqs.get(&store).map_or(0, |mark| mark.seq)
    }
}

impl Fleet {
    /// The cursor counts the pages that had news.
    pub(super) fn arrivals(&mut self, filter: &Filter, pages: i64, with_coverage: bool) -> Result<Page<Record>> {
        let mut marks = self.followed.get_or_insert_with(|| self.marks.clone()).clone();
        let lately = format!("received >= {}", time_literal(marks.taken.minus(OVERLAP)));
        let (entries, now) = self.ledger(Some(lately))?;
        let latest = marks_of(&entries);
        let mut moved = latest.clone();
        moved.retain(|store, mark| mark.seq > marks.seq(*store));

        let mut page = Page { items: vec![], next: None, unreadable: 0 };
        if !moved.is_empty() {
            let mut conditions = self.of_clusters(filter);
            conditions.and_filter(filter);
            let stores = conditions.parameters.numbers(moved.keys().copied());
            let from = conditions.parameters.numbers(moved.keys().map(|store| marks.seq(*store)));
            let to = conditions.parameters.numbers(moved.values().map(|mark| mark.seq));
            let of_store = |seqs| format!("transform(store, {stores}, {seqs}, toInt64(0))");
            conditions.and(format!("seq > {} AND seq <= {}", of_store(from), of_store(to)));
            let vouched = moved.keys().map(|store| marks.seqs.get(store).map_or(marks.taken, |mark| mark.vouched));
            conditions
                .and(format!("time >= {}", time_literal(vouched.fold(marks.taken, Time::min).minus(LATEST_NEWS))));
            let mut scan = Scan::at_once(conditions);
            page.items = scan.all(&mut self.client, filter)?;
            page.unreadable = scan.unreadable;
        }
        page.items.extend(latest.keys().filter_map(|store| marks.gap_before(*store, &entries)));
        let is_coverage_due = marks.coverage_given.elapsed() >= COVERAGE_EVERY;
        for Entry { sender, record, .. } in entries {
            let is_new =
                moved.get(&sender.store).is_some_and(|to| (marks.seq(sender.store) + 1..=to.seq).contains(&sender.seq));
            page.items.extend(record.filter(|record| match record {
                Record::Coverage(stretch) => {
                    with_coverage && if stretch.end.is_some() { is_new } else { is_coverage_due }
                }
                _ => is_new,
            }));
        }
        if is_coverage_due {
            marks.coverage_given = Instant::now();
        }
        page.next = Some(Cursor { time: 0, seq: pages + i64::from(!moved.is_empty()) });
        marks.seqs.extend(latest);
        self.followed = Some(Marks { taken: now, ..marks });
        Ok(page)
    }
}
