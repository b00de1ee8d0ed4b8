//! Who created, changed and deleted one object, or each of those that a wildcard matches.

mod context;
mod event;
mod life;
mod patterns;
mod story;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use anyhow::Result;

use self::story::Teller;
pub use self::{
    context::{Burst, Cause, Reason},
    event::Event,
    life::Deletion,
    patterns::{Fight, Period, Repeated},
    story::{Attempt, Doubt, Headline, Story},
};
use super::{
    coverage::{Claim, Coverage, Limit},
    hints::{self, Hint},
    log,
};
use crate::{
    archive::{Archives, Filter, Pattern},
    record::{Action, ObjectKey, Record},
};

/// The most events that are held in memory, by number and by the weight of their records.
const MOST_EVENTS: usize = 10_000;
const MOST_WEIGHT: usize = 12 << 20;
/// With a wildcard, this many objects are listed, and the latest few have their stories told.
const MOST_OBJECTS: usize = 10_000;
const MOST_STORIES: usize = 10;

/// The objects that a history is about.
pub struct Subject {
    pub group: String,
    pub resource: String,
    /// It is the empty name for a type that has no namespaces.
    pub namespace: Pattern,
    pub name: Pattern,
}

pub struct History {
    /// As it was asked for, with any wildcards.
    pub object: ObjectKey,
    /// The objects that match. `None` if there was no wildcard.
    pub matched: Option<Matched>,
    /// The one object's story, or those of the latest that match.
    pub stories: Vec<Story>,
    /// The latest events, oldest first, and how many came before them.
    pub events: Vec<Event>,
    pub earlier_events: u64,
    /// Filters beyond the period hid some records.
    pub is_narrowed: bool,
    /// Some request that matches changed an object or set out to.
    pub has_attempts: bool,
    pub inferences: Inferences,
    /// Writes to this type and namespace that may have been meant for the object.
    pub possible_attempts: Vec<Record>,
    /// These two are given if nobody tried in the period.
    pub last_write: Option<LastWrite>,
    pub nearby: Vec<Record>,
    pub hints: Vec<Hint>,
    pub coverage: Coverage,
}

pub struct Matched {
    pub objects: BTreeSet<Arc<ObjectKey>>,
    /// There were more than are listed.
    pub has_more: bool,
}

/// What the records suggest, and do not prove.
#[derive(Default)]
pub struct Inferences {
    pub period: Option<Period>,
    pub fight: Option<Fight>,
    pub burst: Option<Burst>,
    pub cause: Option<Cause>,
}

/// The last change before the period.
pub struct LastWrite {
    pub event: Event,
    /// No later one before the period can have been missed.
    pub is_surely_last: bool,
}

/// The latest events of a history that may be very long.
#[derive(Default)]
struct Window {
    /// Each event with its share of its record's weight.
    events: VecDeque<(Event, usize)>,
    weight: usize,
    earlier: u64,
    has_attempts: bool,
}

impl Window {
    fn push(&mut self, event: Event, weight: usize) {
        self.has_attempts |= event.is_attempt();
        self.weight += weight;
        self.events.push_back((event, weight));
        while self.events.len() > MOST_EVENTS || (self.weight > MOST_WEIGHT && self.events.len() > 1) {
            self.weight -= self.events.pop_front().map_or(0, |(_, weight)| weight);
            self.earlier += 1;
        }
    }
}

impl Subject {
    fn key(&self) -> ObjectKey {
        let Self { group, resource, namespace, name } = self;
        ObjectKey {
            group: group.clone(),
            resource: resource.clone(),
            namespace: namespace.to_string(),
            name: name.to_string(),
        }
    }

    fn is_one_object(&self) -> bool {
        self.namespace.exact().and(self.name.exact()).is_some()
    }
}

/// An event for each object that `filter` selects in `record`.
fn events_in(record: &Arc<Record>, filter: &Filter) -> Vec<Event> {
    let stored_form =
        |key: &ObjectKey| ObjectKey { group: ObjectKey::stored_group(&key.group, &key.resource).into(), ..key.clone() };
    let mut last_effects: BTreeMap<_, _> =
        filter.selected_effects(record).map(|effect| (stored_form(&effect.object), Some(effect))).collect();
    let possible = record.possible_effects().iter().filter(|effect| filter.selects(record, effect));
    let named =
        record.request().filter(|request| filter.names_object(request)).and_then(|request| request.object.as_ref());
    for key in possible.map(|effect| stored_form(&effect.object)).chain(named.map(|object| object.key())) {
        last_effects.entry(key).or_insert(None);
    }
    let event = |(key, effect)| match effect {
        Some(effect) => Event::of_effect(record, effect, Arc::new(key)),
        None => Event::new(record.clone(), Arc::new(key)),
    };
    let mut events: Vec<_> = last_effects.into_iter().map(event).filter(|event| event.has_action_of(filter)).collect();
    events.sort_by_key(|event| event.time);
    events
}

/// Reads one object's matching events, and hands each to `visit`.
fn tell(
    archives: &mut Archives,
    object: &Arc<ObjectKey>,
    filter: &Filter,
    mut visit: impl FnMut(Event) -> Result<()>,
) -> Result<Teller> {
    let mut teller = Teller::default();
    log::stored(archives, filter, |record| {
        let event = Event::new(Arc::new(record), object.clone());
        if !event.has_action_of(filter) {
            return Ok(());
        }
        teller.add(&event);
        visit(event)
    })?;
    Ok(teller)
}

fn last_write(archives: &mut Archives, object: &Arc<ObjectKey>, filter: &Filter) -> Result<Option<LastWrite>> {
    let Some(since) = filter.since else { return Ok(None) };
    let changes = Filter::object(object).doing(&Action::CHANGES);
    let Some(event) = tell(archives, object, &changes.clone().between(None, Some(since)), |_| Ok(()))?.last_change
    else {
        return Ok(None);
    };
    let between = Coverage::of(archives, &changes.between(Some(event.time.min(since)), Some(since)), Claim::Attempts);
    // Where writes are left out as a rule, the last one that was kept says nothing.
    let is_misleading = between.limits.iter().any(|limit| matches!(limit, Limit::Policy(_) | Limit::Dropped { .. }));
    Ok((!is_misleading).then_some(LastWrite { event, is_surely_last: between.is_complete() }))
}

/// `filter` selects the subject's records, and may narrow them. `visit` gets each record once, oldest first.
pub fn history(
    archives: &mut Archives,
    subject: &Subject,
    filter: &Filter,
    mut visit: impl FnMut(&Event) -> Result<()>,
) -> Result<History> {
    let key = Arc::new(subject.key());
    let mut window = Window::default();
    let mut inferences = Inferences::default();
    let mut stories = vec![];
    let mut matched = None;
    if subject.is_one_object() {
        let teller = tell(archives, &key, filter, |event| {
            visit(&event)?;
            let weight = event.record.weight();
            window.push(event, weight);
            Ok(())
        })?;
        inferences.burst =
            teller.last_change.as_ref().map(|last| context::burst(archives, last)).transpose()?.flatten();
        let story = teller.finish(archives, key.clone(), filter)?;
        inferences.cause = context::cause(archives, &story.headline)?;
        stories.push(story);
    } else {
        let mut objects = BTreeSet::new();
        let mut has_more = false;
        log::stored(archives, filter, |record| {
            let weight = record.weight();
            let events = events_in(&Arc::new(record), filter);
            events.last().map(&mut visit).transpose()?;
            let share = weight / events.len().max(1);
            for event in events {
                if objects.len() < MOST_OBJECTS || objects.contains(&event.object) {
                    objects.insert(event.object.clone());
                } else {
                    has_more = true;
                }
                window.push(event, share);
            }
            Ok(())
        })?;
        let mut latest: Vec<Arc<ObjectKey>> = vec![];
        for (event, _) in window.events.iter().rev() {
            if latest.len() < MOST_STORIES && !latest.contains(&event.object) {
                latest.push(event.object.clone());
            }
        }
        for object in latest.into_iter().rev() {
            let own = Filter::object(&object);
            let own = Filter { namespaces: own.namespaces, names: own.names, ..filter.clone() };
            stories.push(tell(archives, &object, &own, |_| Ok(()))?.finish(archives, object, &own)?);
        }
        matched = Some(Matched { objects, has_more });
    }

    let Window { events, earlier, has_attempts, .. } = window;
    let events: Vec<_> = events.into_iter().map(|(event, _)| event).collect();
    let is_narrowed = *filter != filter.without_callers();
    let mut last = None;
    let mut nearby = vec![];
    if subject.is_one_object() {
        inferences.period = patterns::period(&events);
        inferences.fight = patterns::fight(&events);
        if !has_attempts {
            last = last_write(archives, &key, filter)?;
            nearby = context::nearby(archives, filter)?;
        }
    }
    Ok(History {
        object: subject.key(),
        possible_attempts: context::possible_attempts(archives, filter, &subject.name)?,
        hints: hints::for_requests(archives, filter, events.is_empty() && (last.is_none() || is_narrowed))?,
        coverage: Coverage::of(archives, filter, Claim::Attempts),
        matched,
        stories,
        events,
        earlier_events: earlier,
        is_narrowed,
        has_attempts,
        inferences,
        last_write: last,
        nearby,
    })
}
