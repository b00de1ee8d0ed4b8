//! A ClickHouse database, as an archive of some of its clusters.

mod arrivals;
mod choice;
mod conditions;
mod count;
mod names;
mod nodes;
mod scan;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::{Context, Result};

pub use self::choice::{Breadth, Wish, open};
use self::{
    arrivals::Marks,
    conditions::Conditions,
    count::Count,
    nodes::{NodeEvents, Nodes, Retention},
    scan::Scan,
};
use super::{Archive, Cursor, Extent, Filter, Grouping, LOOKED_AT_FOR_HINTS, Name, Order, Page, Row, Tally, Type};
use crate::{
    clickhouse::{
        Client, Parameters, Rows,
        ledger::{self, Entry},
        time_literal,
    },
    k8s::resources::Resource,
    record::{Action, Record, Time},
};

/// The most that one page may hold: records by their weight, or rows. Tests reach them with few records.
const PAGE_WEIGHT: usize = if cfg!(test) { 200 << 10 } else { 4 << 20 };
const PAGE_ROWS: usize = if cfg!(test) { 100 } else { 20_000 };
const MOST_USERS: usize = 10_000;
/// The server takes 128 KiB in one parameter.
const NAMES_AT_ONCE: usize = 400;

pub struct Fleet {
    client: Client,
    retention: Retention,
    /// The recorded names of the clusters that are asked about, each with its cluster's latest. It is empty for all.
    names: BTreeMap<Arc<str>, Arc<str>>,
    /// How far the stores had got when the extent was last read, and those of them that go on sending.
    marks: Marks,
    sending: Vec<i64>,
    /// How far they have been followed since.
    followed: Option<Marks>,
    node_events: Option<NodeEvents>,
    /// The answers that have further pages, by the numbers in their cursors.
    unfinished: HashMap<i64, Unfinished>,
    last_number: i64,
}

/// A tally reads the database's groups, and then the records that only their own rows can tell of.
struct Unfinished {
    count: Option<Count>,
    scan: Scan,
}

impl Fleet {
    fn new(client: Client, retention: Retention, names: BTreeMap<Arc<str>, Arc<str>>) -> Self {
        Self {
            client,
            retention,
            names,
            marks: Marks::new(&[], Time::MIN),
            sending: vec![],
            followed: None,
            node_events: None,
            unfinished: HashMap::new(),
            last_number: 0,
        }
    }

    fn of_clusters(&self, filter: &Filter) -> Conditions {
        let mut conditions = Conditions::default();
        conditions.and_among("cluster", &Vec::from_iter(self.names.keys()));
        conditions.and_among("cluster", &filter.clusters);
        conditions
    }

    /// What a store sends after the extent was read is left out, so that all parts of one answer agree.
    fn conditions(&self, filter: &Filter) -> Conditions {
        let mut conditions = self.of_clusters(filter);
        conditions.and_filter(filter);
        if !self.sending.is_empty() {
            let stores = conditions.parameters.numbers(self.sending.iter().copied());
            let seqs = conditions.parameters.numbers(self.sending.iter().map(|store| self.marks.seq(*store)));
            conditions.and(format!("seq <= transform(store, {stores}, {seqs}, toInt64({}))", i64::MAX));
        }
        conditions
    }

    /// The rows of `coverage` that meet `condition`, and the time on the database's clock.
    fn ledger(&mut self, condition: Option<String>) -> Result<(Vec<Entry>, Time)> {
        let mut parameters = Parameters::default();
        let clusters = self.names.keys().map(|name| &**name).chain([""]);
        let clusters = (!self.names.is_empty()).then(|| format!("cluster IN {}", parameters.texts(clusters)));
        let all: Vec<_> = ["true".to_owned()].into_iter().chain(clusters).chain(condition).collect();
        let sql = format!("SELECT now64(6), {} FROM coverage FINAL WHERE {}", ledger::READ, all.join(" AND "));
        let mut now = Time::now();
        let entries = self.client.select(&sql, &parameters)?.all(|row| {
            now = row.time()?;
            Entry::read(row)
        })?;
        Ok((entries, now))
    }

    fn find_node_events(&mut self, nodes: &Nodes) -> Result<NodeEvents> {
        let names: Vec<_> = nodes.in_doubt().into_iter().map(Name::Is).collect();
        let mut events = NodeEvents::default();
        for names in names.chunks(NAMES_AT_ONCE) {
            let filter = Filter { types: vec![Type::new("", "nodes")], names: names.into(), ..Filter::default() };
            let filter = filter.doing(&[Action::Created, Action::Deleted]);
            let records = Scan::at_once(self.conditions(&filter)).all(&mut self.client, &filter)?;
            records.iter().for_each(|record| events.add(record, &filter));
        }
        Ok(events)
    }

    /// The matches among the period's latest records, oldest first.
    fn latest(&mut self, filter: &Filter) -> Result<Vec<Record>> {
        let mut period = self.of_clusters(filter);
        filter.since.into_iter().for_each(|since| period.and(format!("time >= {}", time_literal(since))));
        filter.until.into_iter().for_each(|until| period.and(format!("time <= {}", time_literal(until))));
        let newest = format!("ORDER BY toDate(time) DESC, time DESC LIMIT {LOOKED_AT_FOR_HINTS}");
        let sql = format!("SELECT min(time), count() FROM (SELECT time {} {newest})", period.rough_source());
        let mut row = self.client.select(&sql, &period.parameters)?;
        let (first, 1..) = (row.time()?, row.int64()?) else { return Ok(vec![]) };
        let mut conditions = self.conditions(filter);
        conditions.and(format!("time >= {}", time_literal(first)));
        Scan::at_once(conditions).all(&mut self.client, filter)
    }

    fn resume(&mut self, cursor: Cursor) -> Result<Unfinished> {
        self.unfinished.remove(&cursor.seq).context("a page was asked for twice")
    }

    fn suspend(&mut self, answer: Unfinished) -> Option<Cursor> {
        self.last_number += 1;
        self.unfinished.insert(self.last_number, answer);
        Some(Cursor { time: 0, seq: self.last_number })
    }

    fn start_tally(&mut self, filter: &Filter, grouping: &Grouping) -> Result<Unfinished> {
        let mut conditions = self.conditions(filter);
        let mut count = None;
        if !filter.needs_effect() {
            count = Some(Count::start(&mut self.client, filter, grouping, conditions.clone())?);
            conditions.and("NOT is_simple".into());
        }
        Ok(Unfinished { count, scan: Scan::start(&mut self.client, filter, conditions)? })
    }
}

impl Archive for Fleet {
    fn name(&self) -> String {
        self.client.endpoint.to_string()
    }

    fn extent(&mut self) -> Result<Extent> {
        let (entries, now) = self.ledger(None)?;
        self.marks = Marks::new(&entries, now);
        self.sending = entries.iter().filter(|own| nodes::is_going_on(own, now)).map(|own| own.sender.store).collect();
        self.sending.sort_unstable();
        self.sending.dedup();
        let patience = Some(nodes::patience(&entries, now));
        let nodes = Nodes::new(entries, &self.names, now, self.retention);
        let events = self.node_events.take().map_or_else(|| self.find_node_events(&nodes), Ok)?;
        Ok(Extent { patience, ..nodes.into_extent(self.node_events.insert(events)) })
    }

    fn resources(&mut self) -> Result<Vec<Resource>> {
        let mut parameters = Parameters::default();
        let clusters = parameters.texts(self.names.keys());
        let sql = format!(
            "SELECT api_group, resource, argMax(is_namespaced, received) FROM resources
             WHERE empty({clusters}) OR has({clusters}, cluster) GROUP BY api_group, resource ORDER BY api_group, resource"
        );
        self.client.select(&sql, &parameters)?.all(|row| {
            Ok(Resource { group: row.text()?, plural: row.text()?, namespaced: row.flag()?, ..Resource::default() })
        })
    }

    fn users(&mut self) -> Result<Vec<String>> {
        let conditions = self.of_clusters(&Filter::default());
        let names =
            format!("SELECT DISTINCT arrayJoin(users) AS caller {} LIMIT {MOST_USERS}", conditions.rough_source());
        self.client
            .select(&format!("SELECT caller FROM ({names}) ORDER BY caller"), &conditions.parameters)?
            .all(Rows::text)
    }

    fn records(&mut self, filter: &Filter, order: Order) -> Result<Page<Record>> {
        let mut scan = match order {
            Order::Time { after: Some(cursor), .. } => self.resume(cursor)?.scan,
            Order::Time { after: None, .. } => {
                let conditions = self.conditions(filter);
                Scan::start(&mut self.client, filter, conditions)?
            }
            Order::Arrival { after_seq, coverage } => return self.arrivals(filter, after_seq, coverage),
            Order::Newest { limit } => {
                let items = self.latest(filter)?.into_iter().rev().take(limit).collect();
                return Ok(Page { items, next: None, unreadable: 0 });
            }
        };
        let (mut items, mut weight) = (vec![], 0);
        while weight < PAGE_WEIGHT
            && let Some(record) = scan.next(&mut self.client, filter)?
        {
            weight += record.weight();
            items.push(record);
        }
        let unreadable = std::mem::take(&mut scan.unreadable);
        let next = if weight < PAGE_WEIGHT { None } else { self.suspend(Unfinished { count: None, scan }) };
        Ok(Page { items, next, unreadable })
    }

    fn tally(&mut self, filter: &Filter, grouping: &Grouping, order: Order) -> Result<Page<Row>> {
        let mut tally = Tally::default();
        let Order::Time { after, .. } = order else {
            let Page { items, next, unreadable } = self.records(filter, order)?;
            items.iter().for_each(|record| tally.count(record, filter, grouping));
            return Ok(Page { items: tally.into_rows(), next, unreadable });
        };
        let Unfinished { mut count, mut scan } = match after {
            Some(cursor) => self.resume(cursor)?,
            None => self.start_tally(filter, grouping)?,
        };
        let (mut items, mut unreadable) = (vec![], 0);
        if let Some(count) = &mut count {
            while items.len() < PAGE_ROWS && count.next(filter, grouping, &mut items)? {}
            unreadable = std::mem::take(&mut count.unreadable);
        }
        while items.len() + tally.groups() < PAGE_ROWS
            && let Some(record) = scan.next(&mut self.client, filter)?
        {
            tally.count(&record, filter, grouping);
        }
        items.extend(tally.into_rows());
        unreadable += std::mem::take(&mut scan.unreadable);
        let next = if items.len() < PAGE_ROWS { None } else { self.suspend(Unfinished { count, scan }) };
        Ok(Page { items, next, unreadable })
    }
}

#[cfg(test)]
mod tests;
