//! Events for tests, from a few words each.

use std::sync::Arc;

use serde_json::json;
use uuid::Uuid;

use super::event::Event;
use crate::record::{Change, ChangeOp, Effect, ObjectRef, Op, Record, Request, Time, User};

/// Each event is `USER VERB NAME [PATH=FROM>TO]…`, and `;` ends it. A name is also the object's uid, and one
/// that starts with `pod` is a pod's. Any other object has a generation. `wait SECONDS` lets time pass.
pub fn events(script: &str, step_seconds: i64) -> Vec<Event> {
    let mut seconds = 0;
    let mut generation = 0;
    let mut events = vec![];
    for line in script.split(';').map(str::trim).filter(|line| !line.is_empty()) {
        let words: Vec<_> = line.split(' ').collect();
        let [user, verb, name, changes @ ..] = &words[..] else {
            seconds += words[1].parse::<i64>().unwrap();
            continue;
        };
        seconds += step_seconds;
        let change = |text: &&str| {
            let (path, values) = text.split_once('=').unwrap();
            let value = |text: &str| Some(text.parse::<i64>().map_or(json!(text), Into::into));
            let (from, to) = values.split_once('>').unwrap();
            Change { path: path.into(), op: ChangeOp::Changed, from: value(from), to: value(to) }
        };
        let op = match *verb {
            "create" => Op::Created,
            "delete" => Op::Deleted,
            _ => Op::Updated,
        };
        let is_pod = name.starts_with("pod");
        let new_generation = !is_pod && changes.iter().any(|change| change.starts_with("spec"));
        generation += i64::from(new_generation);
        let object = ObjectRef {
            resource: if is_pod { "pods" } else { "owners" }.into(),
            name: (*name).into(),
            ..ObjectRef::default()
        };
        let effect = Effect {
            uid: (*name).into(),
            resource_version: events.len().to_string(),
            generation: (!is_pod).then_some(generation),
            new_generation,
            changes: (op == Op::Updated).then(|| changes.iter().map(change).collect()),
            ..Effect::new(op, object.key())
        };
        let key = Arc::new(object.key());
        let record = Record::Request(Request {
            id: Uuid::new_v4(),
            time: Time(seconds * 1_000_000),
            verb: (*verb).into(),
            status: Some(200),
            user: Some(Arc::new(User { name: (*user).into(), ..User::default() })),
            object: Some(object),
            effects: Some(vec![effect]),
            ..Request::default()
        });
        events.push(Event::new(Arc::new(record), key));
    }
    events
}
