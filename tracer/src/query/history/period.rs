//! Changes that come at even steps.

use std::time::Duration;

use serde::Serialize;

use crate::{
    query::event::Event,
    record::{Action, Time},
};

/// Only the latest changes are looked at, so that an old pattern does not speak for today.
const RECENT: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Repeated {
    Creates,
    Deletes,
    Updates,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    pub of: Repeated,
    pub count: usize,
    pub seconds: u64,
    pub last: Time,
}

pub fn period(events: &[Event]) -> Option<Period> {
    let kinds = [
        (Repeated::Creates, &[Action::Created][..]),
        (Repeated::Deletes, &[Action::Deleted]),
        (Repeated::Updates, &[Action::Updated, Action::Scaled, Action::Written]),
    ];
    kinds.into_iter().find_map(|(of, actions)| {
        let action = |event: &Event| if event.creates() { Action::Created } else { event.action };
        let mut latest =
            events.iter().rev().filter(|event| actions.contains(&action(event)) && !event.is_status()).peekable();
        let user = latest.peek()?.user();
        let times: Vec<Time> =
            latest.filter(|event| event.user() == user).take(RECENT).map(|event| event.time).collect();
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::record::{Effect, ObjectKey, Op, Record, Request, User};

    fn change(time: &str, user: &str, op: Op) -> Event {
        let record = Record::Request(Request {
            time: format!("2026-04-{time}Z").parse::<jiff::Timestamp>().unwrap().into(),
            user: Some(Arc::new(User { name: user.into(), ..User::default() })),
            effects: Some(vec![Effect::new(op, ObjectKey::default())]),
            ..Request::default()
        });
        Event::new(Arc::new(record), Arc::default())
    }

    fn steps(events: &[Event]) -> Option<(Repeated, usize, u64)> {
        period(events).map(|period| (period.of, period.count, period.seconds))
    }

    #[test]
    fn two_nights_make_a_schedule() {
        let nights = |second: &str| {
            steps(&[
                change("03T19:12:02", "admin", Op::Deleted),
                change("04T04:18:33", "agent", Op::Created),
                change("04T19:12:00", "other", Op::Deleted),
                change(second, "agent", Op::Created),
            ])
        };
        assert_eq!([nights("05T04:18:35"), nights("05T07:00:00")], [Some((Repeated::Creates, 2, 86_402)), None]);
    }

    #[test]
    fn a_period_takes_three_even_steps() {
        let update = |minute: &u32| change(&format!("03T10:{minute:02}:00"), "sync", Op::Updated);
        let updates = |minutes: &[u32]| steps(&minutes.iter().map(update).collect::<Vec<_>>());
        assert_eq!([updates(&[1, 10, 15, 20, 25]), updates(&[1, 10, 15])], [Some((Repeated::Updates, 4, 300)), None]);
    }
}
