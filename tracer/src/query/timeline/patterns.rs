//! The fights, schedules and bursts among a timeline's events, by the rules of a history.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Lanes;
use crate::{
    query::{
        event::Event,
        fight::{Fight, fight},
        history::{
            Period,
            burst::{self, Burst},
            period,
        },
        span::Writer,
    },
    record::ObjectKey,
};

pub struct Pattern {
    /// The objects that show it. There is at least one.
    pub objects: BTreeSet<Arc<ObjectKey>>,
    pub shape: Shape,
}

pub enum Shape {
    Fight(Fight),
    Schedule(Period),
    Burst(Burst),
}

fn as_burst(run: &[&Event]) -> Option<Pattern> {
    let (first, last) = run.first().zip(run.last())?;
    let objects: BTreeSet<_> = run.iter().map(|event| event.object.clone()).collect();
    let namespaces: BTreeSet<_> =
        objects.iter().map(|object| &object.namespace).filter(|own| !own.is_empty()).collect();
    let burst = Burst {
        user: first.user()?.into(),
        resource: first.object.resource.clone(),
        objects: objects.len(),
        namespaces: namespaces.len(),
        from: first.time,
        to: last.time,
        fields: vec![],
        event: (*first).clone(),
        is_last: false,
    };
    (objects.len() >= burst::FEWEST_OBJECTS).then_some(Pattern { objects, shape: Shape::Burst(burst) })
}

/// Kubernetes' own parts only follow others, so their runs are no bursts.
fn bursts(lanes: &Lanes) -> Vec<Pattern> {
    let mut alike = BTreeMap::<_, Vec<&Event>>::new();
    let events = lanes.values().flat_map(|lane| &lane.events);
    for event in events.filter(|event| burst::is_asked_for(event) && !event.actor().is_built_in()) {
        let kind = (Writer::of(&event.record), &event.object.group, &event.object.resource, event.action.word());
        alike.entry(kind).or_default().push(event);
    }
    let mut bursts = vec![];
    for mut events in alike.into_values() {
        events.sort_by_key(|event| event.time);
        bursts.extend(events.chunk_by(|a, b| b.time.since(a.time) <= burst::PAUSE).filter_map(as_burst));
    }
    bursts
}

/// Fights first, then bursts, then schedules.
pub fn among(lanes: &Lanes) -> Vec<Pattern> {
    let (mut fights, mut schedules) = (vec![], vec![]);
    for lane in lanes.values().filter(|lane| !lane.object.name.is_empty()) {
        let of_lane = |shape| Pattern { objects: [lane.object.clone()].into(), shape };
        match fight(&lane.events) {
            Some(fight) => fights.push(of_lane(Shape::Fight(fight))),
            None => schedules.extend(period(&lane.events).map(Shape::Schedule).map(of_lane)),
        }
    }
    fights.into_iter().chain(bursts(lanes)).chain(schedules).collect()
}
