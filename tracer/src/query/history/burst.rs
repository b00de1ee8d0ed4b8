//! One identity changing many objects of a type in one go.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use serde::Serialize;

use crate::{
    archive::{Archives, Filter, Pattern, Type},
    query::{causes::Causes, event::Event, log},
    record::{Action, Time},
};

/// A burst is looked for this far on each side, and a longer pause ends it.
const REACH: Duration = Duration::from_secs(120);
pub const PAUSE: Duration = Duration::from_secs(5);
pub const FEWEST_OBJECTS: usize = 10;
/// How many of an object's latest writers are looked at.
const WRITERS: usize = 4;

#[derive(Debug, Serialize)]
pub struct Burst {
    pub user: String,
    /// The type of the objects. It is not the one asked about if that only followed.
    pub resource: String,
    pub objects: usize,
    pub namespaces: usize,
    pub from: Time,
    pub to: Time,
    /// What the burst changed in this object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// The write in the burst that led to it.
    #[serde(skip)]
    pub event: Event,
    /// That write is the object's last.
    #[serde(skip)]
    pub is_last: bool,
}

/// One write in a burst. It has hashes in place of names, since there may be very many.
struct Write {
    time: Time,
    object: u64,
    namespace: Option<u64>,
}

/// Whether its caller asked for it, and did not only report on another's write or finish it.
pub fn is_asked_for(event: &Event) -> bool {
    let only_finishes = event.follows_deletion() || (event.action.is_deletion() && !event.chose_deletion());
    event.action.is_change() && !only_finishes && !event.is_status() && !event.is_echo(None)
}

/// The burst that `event` is a part of.
fn around(archives: &mut Archives, event: &Event) -> Result<Option<Burst>> {
    let Some(user) = event.user() else { return Ok(None) };
    let types = vec![Type::new(&event.object.group, &event.object.resource)];
    let filter = Filter { users: vec![Pattern::Is(user.into())], types, ..Filter::default() }
        .between(Some(event.time.minus(REACH)), Some(event.time.plus(REACH)));
    let hasher = RandomState::new();
    let mut writes = vec![];
    log::stored(archives, &filter, |record| {
        // The filter also takes those who only acted as this user.
        let own = Event::all_in(&Arc::new(record), &filter).into_iter().filter(|other| other.has_same_actor(event));
        writes.extend(own.filter(is_asked_for).map(|Event { time, object, .. }| Write {
            time,
            object: hasher.hash_one((&object.namespace, &object.name)),
            namespace: (!object.namespace.is_empty()).then(|| hasher.hash_one(&object.namespace)),
        }));
        Ok(())
    })?;
    writes.sort_unstable_by_key(|write| write.time);
    let mut runs = writes.chunk_by(|a, b| b.time.since(a.time) <= PAUSE);
    let run = runs.find(|run| run.iter().any(|write| write.time == event.time)).unwrap_or_default();
    let objects = run.iter().map(|write| write.object).collect::<HashSet<_>>().len();
    let span = run.first().zip(run.last()).filter(|_| objects >= FEWEST_OBJECTS);
    let changes = event.changes().iter().filter(|_| !event.action.is_deletion());
    Ok(span.map(|(first, last)| Burst {
        user: user.into(),
        resource: event.object.resource.clone(),
        objects,
        namespaces: run.iter().filter_map(|write| write.namespace).collect::<HashSet<_>>().len(),
        from: first.time,
        to: last.time,
        fields: changes.map(|change| change.path.clone()).collect(),
        event: event.clone(),
        is_last: false,
    }))
}

/// The latest burst behind one of the object's `events`. Whoever repaired the object does not hide it.
pub fn burst(causes: &mut Causes, events: &[Event]) -> Result<Option<Burst>> {
    let mut writers = HashSet::new();
    let asked_for = events.iter().rev().filter(|event| is_asked_for(event)).enumerate();
    // Objects are often made together, and that is news only while nothing else has happened to this one.
    let candidates =
        asked_for.filter(|(age, event)| (*age == 0 || event.action != Action::Created) && writers.insert(event.user()));
    for (age, event) in candidates.take(WRITERS) {
        let chain = causes.chain(event)?;
        if let Some(burst) = around(causes.archives(), chain.first())? {
            return Ok(Some(Burst { is_last: age == 0 && chain.links.is_empty(), ..burst }));
        }
    }
    Ok(None)
}
