//! Several archives as one.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    thread,
    time::Instant,
};

use anyhow::Result;

use super::{ApiServer, Archive, Cursor, Extent, Filter, Grouping, Order, Page, Row, extent::LOOK_AGAIN};
use crate::record::{Record, Stretch, Time};

/// One archive, as it was when the question was put.
pub struct Member {
    pub(super) archive: Box<dyn Archive>,
    /// Its `now` is when the question was put.
    pub extent: Extent,
    /// The recorded names of the clusters that are asked about. It is empty if the archive has no others.
    pub(super) clusters: Vec<String>,
    /// The most rows that any one pass over it has had to skip.
    pub unreadable: u64,
    /// How many the current pass has skipped.
    skipped: u64,
}

/// An archive that failed, and so is not part of the answer.
pub struct Silent {
    pub name: String,
    pub error: String,
    pub(super) archive: Box<dyn Archive>,
}

/// The cluster's API servers, and the nodes that have an agent, whether it answers or not.
pub struct Census {
    pub servers: Vec<ApiServer>,
    pub agents: Vec<String>,
}

/// What is known of API servers that the archives do not cover.
#[derive(Default)]
pub enum ServerCount {
    /// The user named the stores, and so chose the view.
    #[default]
    NotAskedFor,
    /// There is no cluster to ask, and this machine's store was all that there was.
    NoCluster,
    Counted(Census),
    Failed(String),
    /// The stores are not the cluster's, or cannot be shown to be.
    OtherCluster,
}

/// All that could be asked. One that fails drops out, and the answer says so.
#[derive(Default)]
pub struct Archives {
    pub members: Vec<Member>,
    pub silent: Vec<Silent>,
    pub server_count: ServerCount,
    /// The clusters that the answer is about, and the others that the archives hold.
    pub clusters: BTreeSet<Arc<str>>,
    pub other_clusters: BTreeSet<Arc<str>>,
}

/// One member's records that wait to be merged.
struct Head {
    records: VecDeque<Record>,
    next: Option<Cursor>,
}

/// The archives, for a question in the middle of a scan. None drops out, so that the scan can go on.
pub struct Lookup<'a>(&'a mut [Member]);

impl Lookup<'_> {
    /// Visits every match, in no order. It fails if any archive does.
    pub fn scan(&mut self, filter: &Filter, mut visit: impl FnMut(Record)) -> Result<()> {
        for member in self.0.iter_mut() {
            let mut after = None;
            loop {
                let order = Order::Time { after, last_seq: member.extent.last_seq };
                let page = member.archive.records(&member.own(filter), order)?;
                page.items.into_iter().for_each(&mut visit);
                after = page.next;
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Member {
    pub(super) fn new(archive: Box<dyn Archive>, extent: Extent) -> Self {
        Self { archive, extent, clusters: vec![], unreadable: 0, skipped: 0 }
    }

    pub fn name(&self) -> String {
        self.archive.name()
    }

    /// Reads the extent, and waits briefly until the captures have vouched for the present, or for `until`.
    fn catch_up(&mut self, until: Option<Time>) -> Result<()> {
        self.extent = self.archive.extent()?;
        let began = Instant::now();
        let asked_at = self.extent.now;
        while self.extent.is_worth_waiting_for(until.unwrap_or(Time::MAX).min(asked_at), began.elapsed()) {
            thread::sleep(LOOK_AGAIN);
            self.extent = self.archive.extent()?.as_of(asked_at);
        }
        Ok(())
    }

    pub(super) fn own(&self, filter: &Filter) -> Filter {
        Filter { clusters: self.clusters.clone(), ..filter.clone() }
    }

    fn by_time(&mut self, after: Option<Cursor>) -> Order {
        if after.is_none() {
            self.skipped = 0;
        }
        Order::Time { after, last_seq: self.extent.last_seq }
    }

    fn note_skipped<T>(&mut self, page: &Page<T>) {
        self.skipped += page.unreadable;
        self.unreadable = self.unreadable.max(self.skipped);
    }

    fn head(&mut self, filter: &Filter, after: Option<Cursor>) -> Result<Head> {
        let order = self.by_time(after);
        let page = self.archive.records(&self.own(filter), order)?;
        self.note_skipped(&page);
        Ok(Head { records: page.items.into(), next: page.next })
    }
}

impl Archives {
    /// `until` is the end of the period that will be asked about.
    pub(super) fn open(archives: Vec<Box<dyn Archive>>, until: Option<Time>) -> Result<Self> {
        let members = archives.into_iter().map(|archive| Member::new(archive, Extent::default())).collect();
        let mut all = Self { members, ..Self::default() };
        all.each(|member| member.catch_up(until))?;
        Ok(all)
    }

    /// Asks all at once. It fails only if none is left.
    fn each<T: Send>(&mut self, ask: impl Fn(&mut Member) -> Result<T> + Sync) -> Result<Vec<T>> {
        let answers: Vec<Result<T>> = match self.members.as_mut_slice() {
            [only] => vec![ask(only)],
            members => thread::scope(|scope| {
                let threads: Vec<_> = members.iter_mut().map(|member| scope.spawn(|| ask(member))).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                    .collect()
            }),
        };
        let mut good = vec![];
        for answer in answers {
            match answer {
                Ok(answer) => good.push(answer),
                Err(error) => self.drop_out(good.len(), &error)?,
            }
        }
        Ok(good)
    }

    fn drop_out(&mut self, index: usize, error: &anyhow::Error) -> Result<()> {
        let archive = self.members.remove(index).archive;
        self.silent.push(Silent { name: archive.name(), error: format!("{error:#}"), archive });
        let failures = self.silent.iter().map(|silent| format!("{} did not answer: {}", silent.name, silent.error));
        anyhow::ensure!(!self.members.is_empty(), "{}", failures.collect::<Vec<_>>().join("\n"));
        Ok(())
    }

    /// Every member's coverage records.
    pub fn stretches(&self) -> impl Iterator<Item = &Stretch> {
        self.members.iter().flat_map(|member| &member.extent.stretches)
    }

    /// Whether the answer is about several of a database's clusters.
    pub fn is_fleet(&self) -> bool {
        self.clusters.len() > 1 && self.members.iter().any(|member| !member.extent.nodes.is_empty())
    }

    /// The latest of the archives' clocks when the question was put.
    pub fn now(&self) -> Time {
        self.members.iter().map(|member| member.extent.now).max().unwrap_or_else(Time::now)
    }

    /// The same, unless all records are from logs. It is then the end of the last.
    pub fn present(&self) -> Time {
        self.stretches()
            .map(|stretch| if stretch.is_of_log() { stretch.to } else { self.now() })
            .max()
            .unwrap_or_else(|| self.now())
    }

    pub fn resources(&mut self) -> Result<Vec<crate::k8s::resources::Resource>> {
        Ok(self.each(|member| member.archive.resources())?.concat())
    }

    pub fn users(&mut self) -> Result<Vec<String>> {
        Ok(self.each(|member| member.archive.users())?.concat())
    }

    /// Visits every match, oldest first.
    pub fn scan(&mut self, filter: &Filter, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        self.scan_with_lookup(filter, |record, _| visit(record))
    }

    pub fn lookup(&mut self) -> Lookup<'_> {
        Lookup(&mut self.members)
    }

    /// As [`Self::scan`], for a visitor that has questions of its own.
    pub fn scan_with_lookup(
        &mut self,
        filter: &Filter,
        mut visit: impl FnMut(Record, &mut Lookup) -> Result<()>,
    ) -> Result<()> {
        let mut heads = self.each(|member| member.head(filter, None))?;
        loop {
            while let Some(index) = heads.iter().position(|head| head.records.is_empty() && head.next.is_some()) {
                match self.members[index].head(filter, heads[index].next) {
                    Ok(more) => heads[index] = more,
                    Err(error) => self.drop_out(index, &error).map(|()| drop(heads.remove(index)))?,
                }
            }
            let waiting = heads.iter_mut().filter(|head| !head.records.is_empty());
            let oldest = waiting.min_by_key(|head| head.records.front().map(Record::time));
            let Some(record) = oldest.and_then(|head| head.records.pop_front()) else { return Ok(()) };
            visit(record, &mut self.lookup())?;
        }
    }

    /// Hands over the rows of every page of every member, in no order. Several may have the same key.
    pub fn tally(&mut self, filter: &Filter, grouping: &Grouping, add: impl Fn(Vec<Row>) + Sync) -> Result<()> {
        self.each(|member| {
            let mut after = None;
            loop {
                let order = member.by_time(after);
                let page = member.archive.tally(&member.own(filter), grouping, order)?;
                member.note_skipped(&page);
                after = page.next;
                add(page.items);
                if after.is_none() {
                    return Ok(());
                }
            }
        })
        .map(drop)
    }

    /// Up to `limit` of the newest matches, oldest first. Only each member's latest records are looked at.
    pub fn newest(&mut self, filter: &Filter, limit: usize) -> Result<Vec<Record>> {
        let pages = self.each(|member| member.archive.records(&member.own(filter), Order::Newest { limit }))?;
        let mut records: Vec<_> = pages.into_iter().flat_map(|page| page.items).collect();
        records.sort_by_key(Record::time);
        Ok(records.split_off(records.len().saturating_sub(limit)))
    }

    /// The groups among each member's latest records.
    pub fn newest_groups(&mut self, filter: &Filter, grouping: &Grouping) -> Result<Vec<Row>> {
        let order = Order::Newest { limit: usize::MAX };
        let pages = self.each(|member| member.archive.tally(&member.own(filter), grouping, order))?;
        Ok(pages.into_iter().flat_map(|page| page.items).collect())
    }
}
