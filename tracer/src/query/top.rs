//! Matching requests, grouped and counted.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use parking_lot::Mutex;

use super::{
    causes::Causes,
    coverage::{Claim, Coverage},
    credit,
    hints::{self, Hint},
    log,
    minting::{self, RelatedFight},
    relay, twins,
};
use crate::{
    archive::{Archives, By, Filter, GroupKey, Grouping, Pattern, Row, Tally},
    k8s::split_service_account,
    record::Time,
};

/// Past this many groups, the smaller half is counted together.
const MOST_GROUPS: usize = 200_000;
/// The pods of this many of the largest groups have their workloads looked up.
const MOST_PODS: usize = 50;
const OTHERS: &str = "(others)";

pub struct Top {
    /// The largest first, and then the one for all other groups if there were too many.
    pub rows: Vec<Row>,
    pub related_fights: Vec<RelatedFight>,
    pub hints: Vec<Hint>,
    pub coverage: Coverage,
}

/// Sums of rows, in bounded memory.
struct Sums {
    most_groups: usize,
    groups: HashMap<GroupKey, Row>,
    others: Row,
    /// No further group is admitted, so each sum is exact.
    is_closed: bool,
}

impl Sums {
    fn new(most_groups: usize) -> Self {
        Self { most_groups, groups: HashMap::new(), others: Row::default(), is_closed: false }
    }

    fn add(&mut self, mut row: Row) {
        match self.groups.get_mut(&row.key) {
            Some(sum) => sum.add(&row),
            None if self.is_closed => self.others.add(&row),
            None => {
                if self.groups.len() >= self.most_groups {
                    self.evict_smaller_half();
                }
                self.groups.insert(std::mem::take(&mut row.key), row);
            }
        }
    }

    fn evict_smaller_half(&mut self) {
        let mut counts: Vec<u64> = self.groups.values().map(|row| row.count).collect();
        let half = counts.len() / 2;
        let (smaller, &mut median, _) = counts.select_nth_unstable(half);
        let mut ties_to_evict = 1 + smaller.iter().filter(|count| **count == median).count();
        let mut evicts_tie = || ties_to_evict.checked_sub(1).map(|left| ties_to_evict = left).is_some();
        for (_, row) in self.groups.extract_if(|_, row| row.count < median || (row.count == median && evicts_tie())) {
            self.others.add(&row);
        }
    }

    /// A group that was evicted and came back has lost a part of its sum. This prepares to count
    /// again with the groups that are left, and says whether that is needed.
    fn close_for_recount(&mut self) -> bool {
        self.is_closed = std::mem::take(&mut self.others).count > 0;
        if self.is_closed {
            self.groups.values_mut().for_each(|row| *row = Row::default());
        }
        self.is_closed
    }

    fn into_rows(self, by: &[By]) -> Vec<Row> {
        let mut rows: Vec<_> = self.groups.into_iter().map(|(key, row)| Row { key, ..row }).collect();
        rows.sort_unstable_by(|a, b| b.count.cmp(&a.count).then_with(|| a.key.cmp(&b.key)));
        let key = by.iter().map(|by| (*by, OTHERS.into())).collect();
        rows.extend((self.others.count > 0).then_some(Row { key, ..self.others }));
        rows
    }
}

/// Gives each of the first rows the workload of its pod, where only one service account has called from a pod of that name.
fn add_workloads(archives: &mut Archives, filter: &Filter, rows: &mut [Row]) -> Result<()> {
    let grouping = Grouping::untimed(vec![By::User, By::Pod]);
    let accounts = Filter { users: vec![Pattern::parse("system:serviceaccount:*")], ..filter.clone() };
    let callers: BTreeSet<_> = archives.newest_groups(&accounts, &grouping)?.into_iter().map(|row| row.key).collect();
    let mut causes = Causes::new(archives, None);
    for row in rows.iter_mut().take(MOST_PODS) {
        let Some(pod) = row.key.get(&By::Pod).filter(|pod| !pod.is_empty()) else { continue };
        let mut users =
            callers.iter().filter(|key| key.get(&By::Pod) == Some(pod)).filter_map(|key| key.get(&By::User));
        let only = users.next().filter(|_| users.next().is_none());
        let Some((namespace, _)) = row.key.get(&By::User).or(only).and_then(|user| split_service_account(user)) else {
            continue;
        };
        let top = causes.workload_of_pod(namespace, pod, None)?.and_then(|mut workload| workload.owners.pop());
        row.workload = top.map(|owner| format!("{}/{}", owner.kind, owner.name));
    }
    Ok(())
}

/// Each archive counts its own records, unless a request may be in a capture's and in a log's.
pub(super) fn tally(
    archives: &mut Archives,
    filter: &Filter,
    grouping: &Grouping,
    add: impl Fn(Vec<Row>) + Sync,
) -> Result<()> {
    if !twins::are_possible(archives) {
        return archives.tally(filter, grouping, add);
    }
    log::as_written(archives, filter, |record| {
        let mut tally = Tally::default();
        tally.count(&record, filter, grouping);
        add(tally.into_rows());
        Ok(())
    })
}

pub fn top(archives: &mut Archives, filter: &Filter, by: &[By]) -> Result<Top> {
    let period = Coverage::of(archives, filter, Claim::Requests);
    let to = filter.until.unwrap_or(Time::MAX).min(archives.present());
    let grouping = Grouping { from: period.from.max(period.kept_since), to, ..Grouping::untimed(by.to_vec()) };
    let sums = Mutex::new(Sums::new(MOST_GROUPS));
    let add = |rows: Vec<Row>| rows.into_iter().for_each(|row| sums.lock().add(row));
    // A full store keeps lesser records from before its history begins, and they would falsify the rates.
    let is_cut_short = archives.members.iter().any(|member| member.extent.retention_cut_short.is_some());
    let counted = Filter { since: filter.since.or(is_cut_short.then_some(period.from)), ..filter.clone() };
    tally(archives, &counted, &grouping, add)?;
    if sums.lock().close_for_recount() {
        tally(archives, &counted, &grouping, add)?;
    }
    let mut rows = sums.into_inner().into_rows(by);
    let minutes = grouping.to.since(grouping.from).as_secs_f64().max(1.0) / 60.0;
    rows.iter_mut().for_each(|row| row.per_minute = row.count as f64 / minutes);
    let mut hints = hints::for_requests(archives, filter, rows.is_empty())?;
    hints.extend(credit::to_askers(archives, &counted, by, &mut rows)?);
    if relay::may_be_passed_on(filter) && relay::has_both_kinds_of_server(archives) {
        hints.push(Hint::CountedByEachServer);
    }
    // Objects of different clusters may have one name.
    let is_one_cluster = !archives.is_fleet();
    if by.contains(&By::Pod) && is_one_cluster {
        add_workloads(archives, &counted, &mut rows)?;
    }
    let has_creations = rows.iter().any(|row| row.created > 0);
    let related_fights = if has_creations && is_one_cluster { minting::fights(archives, filter, to)? } else { vec![] };
    let claim = if rows.is_empty() { Claim::NoRequests } else { Claim::Requests };
    Ok(Top { rows, related_fights, hints, coverage: Coverage::with_fields(archives, filter, claim)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_group_is_exact_wherever_it_comes() {
        let names = || {
            let singles = (0..1000).map(|n| n.to_string());
            ["large".to_owned()].into_iter().chain(singles).chain(std::iter::repeat_n("large".to_owned(), 50))
        };
        let mut sums = Sums::new(16);
        let count = |sums: &mut Sums| {
            names().for_each(|name| sums.add(Row { key: [(By::Name, name)].into(), count: 1, ..Row::default() }))
        };
        count(&mut sums);
        assert!(sums.close_for_recount());
        count(&mut sums);
        let rows = sums.into_rows(&[By::Name]);
        assert_eq!((rows[0].key[&By::Name].as_str(), rows[0].count), ("large", 51));
        assert_eq!(rows[rows.len() - 1].key[&By::Name], OTHERS);
        assert_eq!(rows.iter().map(|row| row.count).sum::<u64>(), 1051);
    }
}
