//! What the times and authors of one object's changes suggest.

use std::{collections::HashMap, time::Duration};

use serde::Serialize;

use super::{Action, Event};
use crate::record::Time;

/// Only the latest changes are looked at, so that an old pattern does not speak for today.
const RECENT: usize = 12;
/// How often the object must change hands.
const FIGHT_TURNS: usize = 6;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    /// `creates`, `deletes` or `updates`.
    pub of: &'static str,
    pub count: usize,
    pub seconds: u64,
    pub last: Time,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fight {
    pub users: [String; 2],
    pub changes: usize,
    pub from: Time,
    pub to: Time,
}

pub fn period(events: &[Event]) -> Option<Period> {
    let kinds = [
        ("creates", &[Action::Created][..]),
        ("deletes", &[Action::Deleted]),
        ("updates", &[Action::Updated, Action::Written]),
    ];
    kinds.into_iter().find_map(|(of, actions)| {
        let mut latest = events.iter().rev().filter(|event| actions.contains(&event.action)).peekable();
        let user = latest.peek()?.user();
        let times: Vec<Time> = latest.filter(|event| event.user() == user).take(RECENT).map(Event::time).collect();
        let mut steps = times.windows(2).map(|pair| pair[0].since(pair[1]));
        let step = steps.next().filter(|step| step.as_secs() >= 5)?;
        let slack = (step / 20).min(Duration::from_secs(300));
        let count = 2 + steps.take_while(|earlier| earlier.abs_diff(step) <= slack).count();
        // Two alone show a schedule only if they are whole days apart.
        let off_day = (step.as_secs() + 43_200) % 86_400;
        let is_daily = step.as_secs() > 43_200 && off_day.abs_diff(43_200) <= 120;
        (count >= 3 || is_daily).then(|| Period { of, count, seconds: step.as_secs(), last: times[0] })
    })
}

pub fn fight(events: &[Event]) -> Option<Fight> {
    // A controller that reports status after each change of the spec is doing its job.
    let changes: Vec<_> =
        events.iter().filter(|event| event.action.is_change() && event.subresource() != "status").collect();
    let mut turns = HashMap::<[&str; 2], Vec<usize>>::new();
    for (index, pair) in changes.windows(2).enumerate() {
        if let (Some(a), Some(b)) = (pair[0].user(), pair[1].user())
            && a != b
        {
            turns.entry([a.min(b), a.max(b)]).or_default().push(index);
        }
    }
    let (users, turns) = turns
        .into_iter()
        .filter(|(_, turns)| turns.len() >= FIGHT_TURNS)
        .max_by_key(|(users, turns)| (turns.len(), *users))?;
    let during = &changes[*turns.first()?..=turns.last()? + 1];
    let count = during.iter().filter(|event| event.user().is_some_and(|user| users.contains(&user))).count();
    let (from, to) = (during.first()?.time(), during.last()?.time());
    // People who take turns over weeks are not fighting.
    (to.since(from).as_secs() / turns.len() as u64 <= 3600).then(|| Fight {
        users: users.map(String::from),
        changes: count,
        from,
        to,
    })
}
