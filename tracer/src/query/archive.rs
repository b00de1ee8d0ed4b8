//! One node's records, and the merging of several.

use std::collections::VecDeque;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    census::Census,
    coverage::Extent,
    filter::Filter,
    top::{Grouping, Row},
};
use crate::{k8s::resources::Resource, record::Record, store::Cursor};

/// A bounded piece of a longer result.
#[derive(Deserialize, Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Where to go on. `None` at the end.
    pub next: Option<Cursor>,
}

/// Which order records come in, and where to start.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Order {
    /// By time, of those written up to `last_seq`.
    #[serde(rename_all = "camelCase")]
    Time { after: Option<Cursor>, last_seq: i64 },
    /// As written, gaps included. `next` is always given, and goes back if the store was replaced.
    #[serde(rename_all = "camelCase")]
    Arrival { after_seq: i64 },
}

impl Order {
    /// The records looked at for one page by arrival.
    pub const ARRIVALS: u32 = 256;
}

/// Every call does a bounded amount of work.
pub trait Archive: Send {
    /// For messages.
    fn name(&self) -> String;
    fn extent(&mut self) -> Result<Extent>;
    fn resources(&mut self) -> Result<Vec<Resource>>;
    fn records(&mut self, filter: &Filter, order: Order) -> Result<Page<Record>>;
    fn tally(
        &mut self,
        filter: &Filter,
        grouping: &Grouping,
        after: Option<Cursor>,
        last_seq: i64,
    ) -> Result<Page<Row>>;
}

/// One archive, as it was when the question was put.
pub struct Member {
    pub archive: Box<dyn Archive>,
    pub extent: Extent,
}

/// All that could be asked. One that fails drops out, and the answer says so.
#[derive(Default)]
pub struct Archives {
    pub members: Vec<Member>,
    pub dropped: Vec<Box<dyn Archive>>,
    /// Why the answer is partial.
    pub failures: Vec<String>,
    /// Known only where there is a cluster to ask.
    pub census: Option<Census>,
}

impl Archives {
    pub fn open(archives: Vec<Box<dyn Archive>>) -> Result<Self> {
        let members = archives.into_iter().map(|archive| Member { archive, extent: Extent::default() }).collect();
        let mut all = Self { members, ..Self::default() };
        all.each(|member| member.archive.extent().map(|extent| member.extent = extent))?;
        Ok(all)
    }

    /// Asks all at once. It fails only if none is left.
    pub fn each<T: Send>(&mut self, ask: impl Fn(&mut Member) -> Result<T> + Sync) -> Result<Vec<T>> {
        let answers: Vec<Result<T>> = match self.members.as_mut_slice() {
            [only] => vec![ask(only)],
            members => std::thread::scope(|scope| {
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
        anyhow::ensure!(!good.is_empty(), "{}", self.failures.join("\n"));
        Ok(good)
    }

    fn drop_out(&mut self, index: usize, error: &anyhow::Error) -> Result<()> {
        let archive = self.members.remove(index).archive;
        self.failures.push(format!("{} did not answer: {error:#}", archive.name()));
        self.dropped.push(archive);
        anyhow::ensure!(!self.members.is_empty(), "{}", self.failures.join("\n"));
        Ok(())
    }

    /// Visits every match, oldest first.
    pub fn scan(&mut self, filter: &Filter, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let page = |member: &mut Member, after| -> Result<(VecDeque<Record>, Option<Cursor>)> {
            let page = member.archive.records(filter, Order::Time { after, last_seq: member.extent.last_seq })?;
            Ok((page.items.into(), page.next))
        };
        let mut heads = self.each(|member| page(member, None))?;
        loop {
            while let Some(index) = heads.iter().position(|(records, next)| records.is_empty() && next.is_some()) {
                match page(&mut self.members[index], heads[index].1) {
                    Ok(more) => heads[index] = more,
                    Err(error) => self.drop_out(index, &error).map(|()| drop(heads.remove(index)))?,
                }
            }
            let oldest = heads
                .iter_mut()
                .filter_map(|(records, _)| Some((records.front()?.time(), records)))
                .min_by_key(|(time, _)| *time);
            let Some(record) = oldest.and_then(|(_, records)| records.pop_front()) else { return Ok(()) };
            visit(record)?;
        }
    }

    pub fn collect(&mut self, filter: &Filter) -> Result<Vec<Record>> {
        let mut records = vec![];
        self.scan(filter, |record| {
            records.push(record);
            Ok(())
        })?;
        Ok(records)
    }
}
