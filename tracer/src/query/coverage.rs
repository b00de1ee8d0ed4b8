//! How much of the asked period an answer can speak for.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{archive::Archives, filter::Filter};
use crate::{
    policy::Policy,
    record::{Gap, Source, Time},
    store::Watched,
};

/// Past this many, neighbouring gaps of one archive are joined.
const MOST_GAPS: usize = 1000;
/// Agents that are installed together, or prune by one retention, begin within this of each other.
const TOGETHER: Duration = Duration::from_secs(600);

/// What one archive holds.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Extent {
    pub kept_since: Time,
    /// Oldest first.
    pub watches: Vec<Watched>,
    pub gaps: Vec<Gap>,
    pub last_seq: i64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    pub complete: bool,
    pub nodes: BTreeSet<Arc<str>>,
    #[serde(serialize_with = "as_records")]
    pub gaps: Vec<Gap>,
    pub from: Time,
    pub to: Time,
    /// When the oldest kept data begins.
    pub kept_since: Time,
    /// Why it is not complete, apart from gaps.
    pub limits: Vec<String>,
}

fn as_records<S: serde::Serializer>(gaps: &[Gap], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(gaps.iter().cloned().map(crate::record::Record::Gap))
}

/// Bounds their number. A joined gap covers more time, never less.
pub fn merge_gaps(mut gaps: Vec<Gap>) -> Vec<Gap> {
    gaps.sort_by_key(|gap| gap.from);
    let mut slack = 0;
    while gaps.len() > MOST_GAPS {
        gaps.dedup_by(|later, earlier| {
            let joins = later.from <= earlier.to.plus_micros(slack);
            if joins {
                earlier.absorb(later);
            }
            joins
        });
        slack = slack.saturating_mul(4).saturating_add(1_000_000);
    }
    gaps
}

impl Extent {
    pub fn node(&self) -> Option<&Arc<str>> {
        Some(&self.watches.last()?.origin.node)
    }

    fn begins(&self) -> Option<Time> {
        Some(self.watches.first()?.since.max(self.kept_since))
    }

    fn latest(&self) -> Option<Time> {
        let watches = self.watches.iter().map(|watch| watch.until.unwrap_or(watch.since));
        watches.chain(self.gaps.iter().map(|gap| gap.to)).max()
    }

    /// The recorded gaps, and the time that no watch accounts for, as after a kill.
    fn all_gaps(&self, now: Time) -> Vec<Gap> {
        let mut gaps = self.gaps.clone();
        let Some(first) = self.watches.first() else { return gaps };
        let (mut covered, node) = (first.since, &first.origin.node);
        for (since, until) in
            self.watches.iter().map(|watch| (watch.since, watch.until.unwrap_or(now))).chain([(now, now)])
        {
            if covered < since && !gaps.iter().any(|gap| gap.from <= covered && since <= gap.to) {
                gaps.push(Gap::new(node, covered, since, "whodid was not recording", None));
            }
            covered = covered.max(until);
        }
        gaps
    }
}

impl Coverage {
    pub fn of(archives: &Archives, filter: &Filter) -> Self {
        let extents: Vec<_> = archives.members.iter().map(|member| (member.archive.name(), &member.extent)).collect();
        let mut coverage = Self::at(Time::now(), &extents, archives.failures.clone(), filter);
        let watches = extents.iter().flat_map(|(_, extent)| &extent.watches);
        let tracing: Vec<_> = watches.filter(|watch| watch.until.is_none()).map(|watch| &*watch.origin.node).collect();
        coverage.limits.extend(archives.census.as_ref().and_then(|census| census.shortfall(coverage.from, &tracing)));
        Self { complete: coverage.complete && coverage.limits.is_empty(), ..coverage }
    }

    fn at(now: Time, extents: &[(String, &Extent)], mut limits: Vec<String>, filter: &Filter) -> Self {
        // A node's clock may be ahead of the asker's, and that must hide none of its gaps.
        let now = extents.iter().filter_map(|(_, extent)| extent.latest()).fold(now, Time::max);
        let beginnings = extents.iter().filter_map(|(_, extent)| extent.begins());
        let oldest = beginnings.clone().min().unwrap_or(now);
        let kept_since = beginnings.filter(|begins| begins.since(oldest) <= TOGETHER).max().unwrap_or(now);
        let to = filter.until.map_or(now, |until| until.min(now));
        let from = filter.since.unwrap_or(kept_since).min(to);
        let (mut nodes, mut gaps) = (BTreeSet::new(), vec![]);
        let types: Vec<_> = filter.types.iter().map(|ty| (ty.group.as_str(), ty.resource.as_str())).collect();
        for (name, extent) in extents {
            let (Some(begins), Some(last)) = (extent.begins(), extent.watches.last()) else {
                limits.push(format!("{name} has recorded nothing yet"));
                continue;
            };
            nodes.insert(last.origin.node.clone());
            if from < begins {
                limits.push(format!("the data of {} begins only at {:.0}", last.origin.node, begins.timestamp()));
            }
            gaps.extend(extent.all_gaps(now).into_iter().filter(|gap| gap.to > from.max(begins) && gap.from <= to));
            for watch in
                extent.watches.iter().filter(|watch| watch.since <= to && watch.until.is_none_or(|until| until >= from))
            {
                let node = &watch.origin.node;
                nodes.insert(node.clone());
                if watch.origin.source == Source::Proxy {
                    limits.push("a proxy sees only the clients that are pointed at it".into());
                }
                if serde_json::from_str(&watch.policy)
                    .ok()
                    .is_none_or(|policy: Policy| policy.may_exclude(&filter.verbs, &types))
                {
                    limits.push(format!("the policy on {node} left out some of what was asked for; use --record all"));
                }
            }
        }
        let mut said = BTreeSet::new();
        limits.retain(|limit| said.insert(limit.clone()));
        gaps.sort_by_key(|gap| gap.from);
        Self { complete: gaps.is_empty() && limits.is_empty(), nodes, gaps, from, to, kept_since, limits }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{query::filter::Type, record::Origin};

    fn watch(since: i64, until: Option<i64>) -> Watched {
        Watched {
            origin: Origin { node: "n".into(), ..Origin::default() },
            policy: r#""writes""#.into(),
            since: Time(since),
            until: until.map(Time),
        }
    }

    fn cover(watches: Vec<Watched>, filter: Filter) -> (bool, Vec<(i64, i64)>, usize) {
        let extent = Extent { kept_since: Time(15), watches, ..Extent::default() };
        let coverage = Coverage::at(Time(100), &[("a".into(), &extent)], vec![], &filter);
        (coverage.complete, coverage.gaps.iter().map(|gap| (gap.from.0, gap.to.0)).collect(), coverage.limits.len())
    }

    #[test]
    fn time_without_a_watch_is_a_gap() {
        let killed_twice = || vec![watch(10, Some(30)), watch(20, Some(25)), watch(40, Some(90))];
        let period = |since, until| Filter::default().between(Some(Time(since)), Some(Time(until)));
        assert_eq!(cover(killed_twice(), Filter::default()), (false, vec![(30, 40), (90, 100)], 0));
        assert_eq!(cover(killed_twice(), period(45, 80)), (true, vec![], 0));
        assert_eq!(cover(vec![watch(10, None)], Filter::default()), (true, vec![], 0));
        assert_eq!(cover(vec![watch(10, None)], period(12, 500)), (false, vec![], 1));
    }

    #[test]
    fn a_gap_shows_when_the_askers_clock_is_behind() {
        let restarted = vec![watch(10, Some(130)), watch(140, None)];
        assert_eq!(cover(restarted, Filter::default()), (false, vec![(130, 140)], 0));
    }

    #[test]
    fn nodes_that_began_together_are_complete_from_the_last_one_on() {
        let minute = 60_000_000;
        let cover = |second| {
            let [a, b] = [0, second].map(|since| Extent { watches: vec![watch(since, None)], ..Extent::default() });
            let coverage =
                Coverage::at(Time(60 * minute), &[("a".into(), &a), ("b".into(), &b)], vec![], &Filter::default());
            (coverage.complete, coverage.from.0)
        };
        assert_eq!([cover(minute), cover(30 * minute)], [(true, minute), (false, 0)]);
    }

    #[test]
    fn the_policy_limits_only_what_it_leaves_out() {
        let asks = |verb: &str, group, resource| Filter {
            verbs: vec![verb.into()],
            types: vec![Type::new(group, resource)],
            ..Filter::default()
        };
        assert!(cover(vec![watch(10, None)], asks("update", "", "secrets")).0);
        assert!(!cover(vec![watch(10, None)], asks("list", "", "secrets")).0);
        assert!(!cover(vec![watch(10, None)], asks("update", "coordination.k8s.io", "leases")).0);
    }

    #[test]
    fn joined_gaps_cover_every_one() {
        let gaps: Vec<_> = (0..5000)
            .map(|n| Gap::new(&"n".into(), Time(n * n * 1000), Time(n * n * 1000 + 5), "r", Some(2)))
            .collect();
        let merged = merge_gaps(gaps.clone());
        assert!(merged.len() <= MOST_GAPS && merged.iter().filter_map(|gap| gap.lost).sum::<u64>() == 10_000);
        assert!(gaps.iter().all(|gap| merged.iter().any(|joined| joined.from <= gap.from && gap.to <= joined.to)));
    }
}
