//! Puts stored changes into etcd's order, which holds where the nodes' clocks disagree.

use std::collections::HashMap;

use super::filter::Filter;
use crate::record::{Effect, ObjectKey, Record};

/// After a restore of etcd, versions start again. Clocks are not this far apart.
const SKEW_SECONDS: u64 = 3600;

/// Orders all changes that `filter` selects. Records with no resourceVersion keep their places.
pub fn by_version(records: &mut [Record], filter: &Filter) {
    let places = records.iter().enumerate().filter_map(|(place, record)| Some((place, change(record, filter)?.1)));
    let places: Vec<_> = places.collect();
    sort_places(records, &places);
}

/// Orders each object's changes among themselves, so that the whole stays in order of time.
pub fn by_version_of_each(records: &mut [Record], filter: &Filter) {
    let mut objects = HashMap::<&ObjectKey, Vec<_>>::new();
    for (place, record) in records.iter().enumerate() {
        if let Some((effect, version)) = change(record, filter) {
            objects.entry(&effect.object).or_default().push((place, version));
        }
    }
    for places in objects.into_values().filter(|places| places.len() > 1).collect::<Vec<_>>() {
        sort_places(records, &places);
    }
}

fn change<'a>(record: &'a Record, filter: &Filter) -> Option<(&'a Effect, u64)> {
    let effect = record.effects().iter().rfind(|effect| filter.selects(effect))?;
    Some((effect, effect.resource_version.parse().ok()?))
}

fn sort_places(records: &mut [Record], places: &[(usize, u64)]) {
    let runs = places.chunk_by(|a, b| records[b.0].time().since(records[a.0].time()).as_secs() < SKEW_SECONDS);
    for run in runs.filter(|run| !run.is_sorted_by_key(|(_, version)| *version)).collect::<Vec<_>>() {
        let mut changes: Vec<_> = run.iter().map(|(place, version)| (*version, records[*place].clone())).collect();
        changes.sort_by_key(|(version, _)| *version);
        run.iter().zip(changes).for_each(|((place, _), (_, change))| records[*place] = change);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Internal, Op, Time};

    #[test]
    fn a_slow_clock_reorders_only_one_objects_changes() {
        let change = |(second, name, version): (i64, &str, u32)| {
            let object = ObjectKey { name: name.into(), ..ObjectKey::default() };
            let effects = vec![Effect { op: Op::Updated, object, resource_version: version.to_string() }];
            Record::Internal(Internal { time: Time(second * 1_000_000), effects, ..Internal::default() })
        };
        let mut records = [(1, "a", 30), (2, "b", 40), (3, "a", 9), (4, "c", 5)].map(change);
        by_version_of_each(&mut records, &Filter::default());
        assert_eq!(records, [(3, "a", 9), (2, "b", 40), (1, "a", 30), (4, "c", 5)].map(change));
    }
}
