use proptest::prelude::*;
use serde_json::{Value, json, value::to_raw_value};

use super::*;
use crate::{
    capture::webhook::stored::{Stored, WatchedType},
    diff::Values,
    metrics::Metrics,
    record::Record,
};

/// One pod's reviews and changes, in the order in which the join gets them.
struct Script {
    join: Join,
    now: Time,
}

/// `VERSION:VALUE`, and then any of `/going`, `/now`, `/held`, `/evicted` and `/other` for another uid.
fn object(text: &str) -> Value {
    let mut parts = text.split('/');
    let (version, value) = parts.next().unwrap().split_once(':').unwrap();
    let mut object = json!({
        "apiVersion": "v1", "kind": "Pod", "spec": {"value": value},
        "metadata": {"name": "x", "namespace": "n", "uid": "u", "resourceVersion": version},
    });
    for part in parts {
        match part {
            "going" | "now" => {
                object["metadata"]["deletionTimestamp"] = json!(part);
                object["metadata"]["deletionGracePeriodSeconds"] = json!(if part == "now" { 0 } else { 30 });
            }
            "held" => object["metadata"]["finalizers"] = json!(["hold"]),
            "other" => object["metadata"]["uid"] = json!("other"),
            _ => {
                object["status"] = json!({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]})
            }
        }
    }
    object
}

impl Script {
    fn new(is_watched: bool) -> Self {
        let mut join = Join::new(Rules::default(), Describer::new(Some(Values::Safe), Metrics::default()));
        if is_watched {
            join.end_list("pods", 0, Time(0));
        }
        let mut script = Self { join, now: Time(1_000_000_000) };
        if is_watched {
            script.step("added 1:a");
        }
        script.join.set_called(true);
        script
    }

    fn review(&mut self, user: &str, operation: &str, subresource: &str, old: Option<&str>, new: Option<&str>) {
        let (name, session) = user.split_once('@').unwrap_or((user, ""));
        let review = json!({"request": {
            "operation": operation, "resource": {"version": "v1", "resource": "pods"}, "subResource": subresource,
            "name": "x", "namespace": "n", "userInfo": {"username": name, "extra": {"session": [session]}},
            "oldObject": old.map(object), "object": new.map(object),
        }});
        self.join.review(Attempt::read(review.to_string().as_bytes(), self.now, &self.join.describer).unwrap());
    }

    fn step(&mut self, step: &str) {
        self.now = self.now.plus_micros(1000);
        match step.split_whitespace().collect::<Vec<_>>()[..] {
            [user, "creates", new] => self.review(user, "CREATE", "", None, Some(new)),
            [user, "updates", old, new] => self.review(user, "UPDATE", "", Some(old), Some(new)),
            [user, "deletes", old] => self.review(user, "DELETE", "", Some(old), None),
            [user, "evicts"] => self.review(user, "CREATE", "eviction", None, Some(":")),
            ["wait", seconds] => self.now = self.now.plus(Duration::from_secs(seconds.parse().unwrap())),
            ["canary"] => self.join.note_canary(self.now),
            ["miss"] => self.join.note_miss(self.now),
            [event, version] => {
                let op = [("added", Op::Created), ("modified", Op::Updated), ("deleted", Op::Deleted)];
                let op = op.into_iter().find(|(name, _)| *name == event).unwrap().1;
                let ty = WatchedType { resource: "pods".into(), ..WatchedType::default() }.into();
                let stored = Stored::read(&ty, op, &to_raw_value(&object(version)).unwrap(), &self.join.describer);
                self.join.change(&stored.unwrap(), self.now);
            }
            _ => panic!("{step}"),
        }
        self.join.advance(self.now);
    }

    /// The records that no later one replaces, by time.
    fn records(mut self) -> Vec<Request> {
        self.step("wait 3");
        self.step("canary");
        assert_eq!(self.join.oldest_unrecorded(), None);
        let mut records = self.join.take_output().records;
        let replaced: Vec<_> = records.iter().filter_map(|record| record.replaces).collect();
        records.retain(|record| !replaced.contains(&record.id));
        records.sort_by_key(|record| record.time);
        records
    }
}

fn run(is_watched: bool, steps: &str) -> String {
    let mut script = Script::new(is_watched);
    steps.split(';').for_each(|step| script.step(step));
    let describe = |record: Request| {
        let user = record.user.as_ref().map_or("?", |user| &user.name).to_owned();
        let candidates: String = record.candidates.iter().map(|user| format!("|{}", user.name)).collect();
        let review = <&str>::from(record.review.unwrap());
        let versions: String = record.stored().iter().map(|effect| format!(" @{}", effect.resource_version)).collect();
        format!("{user}{candidates} {review} {}{versions}", Record::Request(record).verdict().action.word())
    };
    script.records().into_iter().map(describe).collect::<Vec<_>>().join("; ")
}

#[test]
fn a_watched_change_goes_only_to_whom_the_evidence_fits() {
    for (steps, expected) in [
        ("a updates 1:a 1:b; b updates 1:a 1:c; modified 2:c", "a outrun refused; b confirmed updated @2"),
        (
            "a updates 1:a 1:b; b updates 1:a 1:c; modified 2:c; a updates 2:c 2:b; modified 3:b",
            "b confirmed updated @2; a confirmed updated @3",
        ),
        ("a updates 1:a 1:b; b updates 1:a 1:b; modified 2:b", "?|a|b confirmed updated @2"),
        ("a@1 updates 1:a 1:b; a@2 updates 1:a 1:b; modified 2:b", "a|a|a confirmed updated @2"),
        ("a updates 1:a 1:b; modified 2:c", "a admitted written; ? missing updated @2"),
        ("a updates 1:a 1:b", "a not-seen unknown"),
        ("a updates 1:a 1:a", "a no-op no change"),
        ("a updates 1:a 1:a; wait 3; modified 2:a", "a confirmed updated @2"),
        ("a updates 1:a 1:b; wait 60; modified 2:b", "a confirmed updated @2"),
        ("a creates :a/other; wait 3; b creates :a", "a not-seen unknown; b not-seen unknown"),
        (
            "a deletes 1:a; modified 2:a/now; a deletes 1:a; a deletes 2:a/now; deleted 3:a/now",
            "a confirmed deleted @2 @3",
        ),
        (
            "a deletes 1:a; modified 2:a/now; b deletes 2:a/now; deleted 3:a/now",
            "a confirmed deletion asked @2; b confirmed deleted @3",
        ),
        ("a deletes 1:a; b deletes 1:a; deleted 2:a", "?|a|b confirmed deleted @2"),
        ("a deletes 1:a; wait 40; b deletes 1:a; deleted 2:a", "a not-seen unknown; b confirmed deleted @2"),
        ("a deletes 1:a; wait 5; deleted 2:a; canary", "a confirmed deleted @2"),
        ("a deletes 1:a; wait 5; deleted 2:a; miss", "?|a confirmed deleted @2"),
        ("a deletes 1:a; miss; deleted 2:a", "?|a confirmed deleted @2"),
        ("a deletes 1:a; wait 40; deleted 2:a", "?|a confirmed deleted @2"),
        (
            "a deletes 1:a; modified 2:a/now/held; b deletes 2:a/now/held; c updates 2:a/now/held 2:a/now; deleted 3:a/now/held",
            "a confirmed deletion asked @2; b no-op no change; c confirmed deleted @3",
        ),
        ("a evicts; modified 2:a/evicted; modified 3:a/evicted/going", "a confirmed evicted @2 @3"),
        ("a evicts; b deletes 1:a; modified 2:a/going", "a not-seen unknown; b confirmed deletion asked @2"),
        (
            "a evicts; modified 2:a/evicted; b deletes 2:a/evicted; modified 3:a/evicted/going",
            "a confirmed evicted @2; ?|a|b confirmed deletion asked @3",
        ),
        // An eviction goes on to remove the pod with no further review, whoever marked it.
        (
            "a evicts; modified 2:a/evicted; b deletes 2:a/evicted; modified 3:a/evicted/now; \
             b deletes 3:a/evicted/now; deleted 4:a/evicted/now",
            "a confirmed evicted @2; ?|a|b confirmed deletion asked @3; ?|a|b confirmed deleted @4",
        ),
        (
            "a evicts; modified 2:a/evicted; b deletes 2:a/evicted; modified 3:a/evicted/now; deleted 4:a/evicted/now",
            "a confirmed evicted @2; a confirmed evicted @4; ?|a|b confirmed deletion asked @3",
        ),
        (
            "modified 2:a/evicted; wait 3; a evicts; a deletes 2:a/evicted; modified 3:a/evicted/now; \
             b deletes 3:a/evicted/now; deleted 4:a/evicted/now",
            "? missing updated @2; a confirmed deletion asked @3; ?|a|b confirmed deleted @4",
        ),
        (
            "a evicts; b evicts; modified 2:a/evicted; modified 3:a/evicted/now; deleted 4:a/evicted/now",
            "?|a|b confirmed evicted @2 @3 @4",
        ),
    ] {
        assert_eq!(run(true, steps), expected, "{steps}");
    }
}

#[test]
fn an_unwatched_write_is_confirmed_by_the_next_review_alone() {
    for (steps, expected) in [
        ("a creates :a; wait 900; b deletes 5:a", "a confirmed-later created @5; b admitted deletion asked"),
        ("a deletes 5:a; b creates :a/other", "a admitted deletion asked; b admitted written"),
        (
            "a deletes 5:a; b creates :a/other; c updates 7:a/other 7:b/other",
            "a confirmed-later deleted @; b confirmed-later created @7; c admitted written",
        ),
        ("a deletes 5:a; wait 9; miss; c updates 7:a/other 7:b/other", "a admitted deletion asked; c admitted written"),
        (
            "a updates 5:a 5:b; b updates 5:a 5:c; wait 9; c deletes 6:c",
            "a outrun refused; b confirmed-later updated @6; c admitted deletion asked",
        ),
        ("a updates 5:a 5:b; wait 9; b updates 5:a 5:c", "a not-seen unknown; b admitted written"),
        ("a updates 5:a 5:b; wait 9; b deletes 8:z", "a admitted written; b admitted deletion asked"),
        ("a updates 5:a 5:b; b creates :a/other", "a admitted written; b not-seen unknown"),
        ("a updates 5:a 5:a", "a no-op no change"),
    ] {
        assert_eq!(run(false, steps), expected, "{steps}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// In each round some callers ask for a value on the same version, and one of them or nobody wins.
    /// A winner's call may be missed, and the watch may be behind.
    #[test]
    fn no_caller_is_wrong_and_no_change_is_lost(
        rounds in prop::collection::vec((prop::collection::vec((0..3u8, 0..3u8), 1..4), 0..4usize, 0..8u8, any::<bool>()), 1..12),
    ) {
        let mut script = Script::new(true);
        let (mut current, mut winners, mut unshown) = ("1:a".to_owned(), vec![], vec![]);
        for (round, (asks, winner, fate, catches_up)) in rounds.into_iter().enumerate() {
            let version = winners.len() + 1;
            for (index, (user, value)) in asks.iter().enumerate() {
                let is_missed = index == winner && fate == 0;
                let value = if is_missed { format!("missed-{round}") } else { format!("{round}-{value}") };
                if !is_missed {
                    script.step(&format!("{user} updates {current} {version}:{value}"));
                }
                if index == winner {
                    winners.push(user.to_string());
                    unshown.push(format!("{}:{value}", version + 1));
                }
            }
            current = unshown.last().cloned().unwrap_or(current);
            script.step(&format!("wait {}", fate / 6 * 3));
            unshown.drain(..if catches_up { unshown.len() } else { 0 }).for_each(|new| script.step(&format!("modified {new}")));
        }
        unshown.iter().for_each(|new| script.step(&format!("modified {new}")));
        let mut stored: Vec<_> = script.records().into_iter().filter(|record| !record.stored().is_empty()).collect();
        stored.sort_by_key(|record| record.stored()[0].resource_version.parse::<u64>().unwrap());
        prop_assert_eq!(stored.len(), winners.len());
        for (record, winner) in stored.iter().zip(&winners) {
            prop_assert!(record.user.as_ref().is_none_or(|user| user.name == *winner));
            prop_assert!(record.candidates.is_empty() || record.candidates.iter().any(|user| user.name == *winner));
        }
    }
}
