//! Puts stored changes into etcd's order, which holds where the nodes' clocks disagree.

use std::time::Duration;

use ahash::HashMap;

use super::event::Event;
use crate::{
    archive::Filter,
    record::{Effect, Record, Time},
};

/// After a restore of etcd, versions start again. Clocks are not this far apart.
pub const MOST_SKEW: Duration = Duration::from_secs(3600);

/// When a change was stored.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: Time,
    /// Its resourceVersion, if that is known.
    pub version: Option<u64>,
}

impl Moment {
    pub fn of(record: &Record, effect: &Effect) -> Self {
        Self { time: effect.time.unwrap_or(record.time()), version: effect.resource_version.parse().ok() }
    }

    /// Goes by etcd's order where both have a version, since nodes' clocks differ.
    pub fn is_before(self, other: Self) -> bool {
        let are_close = self.time.since(other.time).max(other.time.since(self.time)) < MOST_SKEW;
        self.version.zip(other.version).filter(|_| are_close).map_or(self.time < other.time, |(own, other)| own < other)
    }
}

/// A change's index among the records, and its resourceVersion.
struct Place {
    index: usize,
    version: u64,
}

/// Orders all changes that `filter` selects. Records with no resourceVersion keep their places.
pub fn by_version(records: &mut [Record], filter: &Filter) {
    within_groups(records, filter, |_| None);
}

/// Orders each object's changes among themselves, so that the whole stays in order of time.
pub fn by_version_of_each(records: &mut [Record], filter: &Filter) {
    within_groups(records, filter, |effect| Some(&effect.object));
}

/// Orders events that are in order of time by their first changes. Those with no resourceVersion keep their places.
pub fn events_by_version(events: &mut [Event]) {
    let version = |event: &Event| event.began.version;
    let is_same_run = |a: &Event, b: &Event| {
        version(a).is_some()
            && version(b).is_some()
            && b.time.since(a.time) < MOST_SKEW
            && a.record.cluster() == b.record.cluster()
    };
    events.chunk_by_mut(is_same_run).for_each(|run| run.sort_by_cached_key(version));
}

/// Versions of different clusters say nothing about each other, so no group spans two.
fn within_groups(records: &mut [Record], filter: &Filter, group: fn(&Effect) -> Option<&crate::record::ObjectKey>) {
    let mut groups = HashMap::<_, Vec<Place>>::default();
    for (index, record) in records.iter().enumerate() {
        if let Some(effect) = filter.selected_effects(record).next_back()
            && let Ok(version) = effect.resource_version.parse()
        {
            groups.entry((record.cluster(), group(effect))).or_default().push(Place { index, version });
        }
    }
    for places in groups.into_values().filter(|places| places.len() > 1).collect::<Vec<_>>() {
        sort_places(records, &places);
    }
}

fn sort_places(records: &mut [Record], places: &[Place]) {
    let runs = places.chunk_by(|a, b| records[b.index].time().since(records[a.index].end()) < MOST_SKEW);
    for run in runs.filter(|run| !run.is_sorted_by_key(|place| place.version)).collect::<Vec<_>>() {
        let placeholder = || Record::Gap(Default::default());
        let take = |place: &Place| (place.version, std::mem::replace(&mut records[place.index], placeholder()));
        let mut changes: Vec<_> = run.iter().map(take).collect();
        changes.sort_by_key(|(version, _)| *version);
        run.iter().zip(changes).for_each(|(place, (_, change))| records[place.index] = change);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Internal, ObjectKey, Op, Time};

    fn change((second, name, version): (i64, &str, u32)) -> Record {
        let object = ObjectKey { name: name.into(), ..ObjectKey::default() };
        let effects = vec![Effect { resource_version: version.to_string(), ..Effect::new(Op::Updated, object) }];
        Record::Internal(Internal { time: Time(second * 1_000_000), effects, ..Internal::default() })
    }

    #[test]
    fn a_slow_clock_reorders_only_one_objects_changes() {
        let mut records = [(1, "a", 30), (2, "b", 40), (3, "a", 9), (4, "c", 5)].map(change);
        by_version_of_each(&mut records, &Filter::default());
        assert_eq!(records, [(3, "a", 9), (2, "b", 40), (1, "a", 30), (4, "c", 5)].map(change));
    }

    #[test]
    fn versions_that_start_again_after_a_restore_do_not_reorder() {
        let restored = || [(1, "a", 10), (86_400, "a", 9)].map(change);
        let mut records = restored();
        by_version(&mut records, &Filter::default());
        assert_eq!(records, restored());
    }
}
