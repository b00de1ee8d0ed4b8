//! Inferences that need hours or days, on given timestamps.

use std::sync::Arc;

use super::*;
use crate::{
    query::order,
    record::{Effect, Op, Request, Time, User},
    render,
};

fn object() -> ObjectKey {
    ObjectKey {
        resource: "secrets".into(),
        namespace: "default".into(),
        name: "app-secret".into(),
        ..ObjectKey::default()
    }
}

fn change(time: &str, user: &str, op: Op, version: u32) -> Record {
    Record::Request(Request {
        time: format!("2026-04-{time}Z").parse::<jiff::Timestamp>().unwrap().into(),
        user: Some(Arc::new(User { name: user.into(), ..User::default() })),
        status: Some(200),
        effects: Some(vec![Effect { op, object: object(), resource_version: version.to_string() }]),
        ..Request::default()
    })
}

fn summary(records: Vec<Record>) -> Vec<String> {
    let events: Vec<_> = records.into_iter().map(|record| Event::new(record, &object())).collect();
    let coverage = Coverage {
        complete: true,
        nodes: [].into(),
        gaps: vec![],
        from: Time(0),
        to: Time(0),
        kept_since: Time(0),
        limits: vec![],
    };
    let (period, fight) = (patterns::period(&events), patterns::fight(&events));
    let history = History {
        object: object(),
        events,
        is_narrowed: false,
        period,
        fight,
        burst: None,
        cause: None,
        possible_attempts: vec![],
        last_write: None,
        nearby: vec![],
        coverage,
    };
    render::summary::sentences(&history)
}

#[test]
fn a_nightly_job() {
    const AGENT: &str = "system:serviceaccount:fleet:agent";
    let nights = |second: &str| {
        summary(vec![
            change("03T19:12:02", "admin", Op::Deleted, 1),
            change("04T04:18:33", AGENT, Op::Created, 2),
            change("04T19:12:00", "other", Op::Deleted, 3),
            change(second, AGENT, Op::Created, 4),
        ])
    };
    assert_eq!(
        nights("05T04:18:35"),
        [
            "Recreated by service account fleet/agent, 9h06m after other deleted it.",
            "Inferred: a schedule. Both creates came at 04:18, 24h apart."
        ]
    );
    assert_eq!(nights("05T07:00:00").len(), 1);
}

#[test]
fn a_period_takes_three_even_steps() {
    let updates = |minutes: &[u32]| {
        summary(
            minutes
                .iter()
                .map(|minute| change(&format!("03T10:{minute:02}:00"), "sync", Op::Updated, *minute))
                .collect(),
        )
    };
    assert_eq!(updates(&[1, 10, 15, 20, 25])[1], "Inferred: a schedule. The last 4 updates came 5m apart.");
    assert_eq!(updates(&[1, 10, 15]).len(), 1);
}

#[test]
fn a_fight_is_quick_and_a_rota_is_not() {
    let turns = |time: &dyn Fn(u32) -> String| {
        summary((0..10).map(|n| change(&time(n), ["a", "b"][n as usize % 2], Op::Updated, n)).collect()).join(" ")
    };
    assert!(
        turns(&|n| format!("03T10:00:{:02}", n * 2))
            .contains("Inferred: a and b are fighting over it, with 10 changes in 18s (33/min).")
    );
    assert!(!turns(&|n| format!("{}T10:00:00", 10 + n)).contains("fighting"));
}

#[test]
fn versions_beat_clocks_but_not_a_restore() {
    let order = |mut records: Vec<Record>| {
        order::by_version(&mut records, &Filter::object(&object()));
        records.iter().map(|record| record.effects()[0].resource_version.clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        order(vec![change("03T10:00:00", "a", Op::Created, 10), change("03T10:02:00", "b", Op::Deleted, 9)]),
        ["9", "10"]
    );
    assert_eq!(
        order(vec![change("03T10:00:00", "a", Op::Created, 10), change("04T10:00:00", "b", Op::Deleted, 9)]),
        ["10", "9"]
    );
}
