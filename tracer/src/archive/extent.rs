//! What one archive holds, apart from its records.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    record::{Gap, Stretch, Time},
    store::Dropped,
};

/// Past this many, neighbouring gaps of one archive are joined.
const MOST_GAPS: usize = 1000;
/// How long a question waits for a capture to vouch for the moment at which it was put.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// How long it waits for a capture that runs and has no stretch going on, as just after its start.
const START_PATIENCE: Duration = Duration::from_millis(500);
/// How often it looks meanwhile.
pub const LOOK_AGAIN: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Extent {
    /// The time on the archive's own clock.
    pub now: Time,
    /// Nothing from before this time is sure to be there.
    pub kept_since: Time,
    /// The coverage records of every origin, oldest first.
    pub stretches: Vec<Stretch>,
    pub gaps: Vec<Gap>,
    /// What has been removed for size although it is newer than `kept_since`.
    pub dropped: Vec<Dropped>,
    /// The retention that was wanted, in seconds, if size has cut it short.
    pub retention_cut_short: Option<u64>,
    /// How many gaps and coverage records did not decode.
    pub unreadable: u64,
    /// The number of the newest record. All pages of one answer stop there.
    pub last_seq: i64,
    /// Whether a capture is writing to it.
    pub is_written: bool,
    /// Its agent does not say how far it has vouched, so the stretches that go on end at a safe guess.
    #[serde(skip)]
    pub is_first_release: bool,
    /// How long a question waits for its captures, if not as long as for a store's.
    #[serde(skip)]
    pub patience: Option<Duration>,
    /// A database has the records of many stores, and none of them vouches for another. The fields above are their sum.
    #[serde(skip)]
    pub nodes: Vec<NodeExtent>,
}

/// What a database holds of one capture's node, or of one cluster's logs.
#[derive(Clone, Debug)]
pub struct NodeExtent {
    pub cluster: Arc<str>,
    /// The records show that the node became a part of the cluster then.
    pub joined: Option<Time>,
    /// They show that it was removed, at the extent's `now`.
    pub has_left: bool,
    pub extent: Extent,
}

impl Extent {
    /// The same, for a question that was put at `now` and has waited since.
    pub fn as_of(mut self, now: Time) -> Self {
        self.nodes.iter_mut().filter(|node| !node.has_left).for_each(|node| node.extent.now = now);
        Self { now, ..self }
    }

    /// The node that wrote to it last.
    pub fn node(&self) -> Option<&Arc<str>> {
        Some(&self.stretches.last()?.origin.node)
    }

    pub fn ongoing(&self) -> impl Iterator<Item = &Stretch> {
        self.stretches.iter().filter(|stretch| stretch.end.is_none())
    }

    /// Whether a question that needs coverage up to `goal`, and has `waited` for it, should look again.
    pub fn is_worth_waiting_for(&self, goal: Time, waited: Duration) -> bool {
        let may_be_starting =
            self.is_written && self.stretches.iter().all(|stretch| stretch.end.is_some() && stretch.to < goal);
        let is_behind = !self.is_first_release && self.ongoing().any(|stretch| stretch.to < goal);
        (is_behind && waited < self.patience.unwrap_or(PATIENCE)) || (may_be_starting && waited < START_PATIENCE)
    }
}

/// Bounds their number. A joined gap covers more time, never less.
pub fn merge_gaps(mut gaps: Vec<Gap>) -> Vec<Gap> {
    gaps.sort_by_key(|gap| gap.from);
    // A capture may tell of a gap's start at once, and of the rest when it is over.
    gaps.dedup_by(|later, earlier| {
        let goes_on = later.from == earlier.to && later.reason == earlier.reason && later.cluster == earlier.cluster;
        if goes_on {
            earlier.absorb(later);
        }
        goes_on
    });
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::GapCause;

    #[test]
    fn joined_gaps_cover_every_one() {
        let gap = |n: i64| Gap::new(&"n".into(), Time(n * n * 1000), Time(n * n * 1000 + 5), GapCause::Other, "r");
        let gaps: Vec<_> = (0..5000).map(|n| gap(n).losing(2)).collect();
        let merged = merge_gaps(gaps.clone());
        assert!(merged.len() <= MOST_GAPS && merged.iter().filter_map(|gap| gap.lost).sum::<u64>() == 10_000);
        assert!(gaps.iter().all(|gap| merged.iter().any(|joined| joined.from <= gap.from && gap.to <= joined.to)));
    }
}
