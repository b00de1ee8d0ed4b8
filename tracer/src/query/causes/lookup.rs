//! Fetches the stored changes of an object or of a family, and remembers them for the next question.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use anyhow::Result;

use super::manner::PROMPTLY;
use crate::{
    archive::{Archives, Filter, Pattern, Type},
    query::{
        coverage::{Claim, Coverage, Limit},
        event::Event,
        log, order,
        window::Window,
    },
    record::{Action, Effect, ObjectKey, Time},
};

/// Past this weight of records, the memory starts again.
const REMEMBERED_WEIGHT: usize = 48 << 20;

#[derive(Clone, Eq, Hash, PartialEq)]
enum Key {
    Family(String),
    Named(ObjectKey),
}

/// What the records can say of the time between two events.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    Whole,
    /// They are from a log, which never shows that nothing else happened, but the two came close together.
    Log,
    Holed,
}

pub struct Lookup<'a> {
    pub archives: &'a mut Archives,
    /// Nothing later than this is of interest.
    until: Option<Time>,
    remembered: HashMap<Key, Rc<[Event]>>,
    weight: usize,
    /// How often the archives have been asked.
    pub fetches: usize,
    /// How many records they have given.
    pub records_read: usize,
}

impl<'a> Lookup<'a> {
    pub fn new(archives: &'a mut Archives, until: Option<Time>) -> Self {
        Self { archives, until, remembered: HashMap::new(), weight: 0, fetches: 0, records_read: 0 }
    }

    /// The latest changes of the object with this uid and of those that it owns, in etcd's order.
    pub fn family(&mut self, uid: &str) -> Result<Rc<[Event]>> {
        if uid.is_empty() {
            return Ok(Rc::default());
        }
        self.fetch(Key::Family(uid.into()), Filter { families: vec![uid.into()], ..Filter::default() })
    }

    /// The latest changes of the objects that have had this name, in etcd's order.
    pub fn named(&mut self, object: &ObjectKey) -> Result<Rc<[Event]>> {
        self.fetch(Key::Named(object.clone()), Filter::object(object))
    }

    fn fetch(&mut self, key: Key, filter: Filter) -> Result<Rc<[Event]>> {
        if let Some(known) = self.remembered.get(&key) {
            return Ok(known.clone());
        }
        let filter = filter.between(None, self.until).doing(&Action::CHANGES);
        let mut window = Window::default();
        log::stored(self.archives, &filter, |record| {
            self.records_read += 1;
            let mut events = Event::all_in(&Arc::new(record), &filter);
            // A running pod's status may change all day, and explains nothing.
            events.retain(|event| {
                let is_owned = matches!(&key, Key::Family(uid) if event.uid() != uid);
                !(is_owned && event.is_status() && !event.touches("status.phase"))
            });
            window.extend(events);
            Ok(())
        })?;
        self.fetches += 1;
        self.weight += window.weight;
        if self.weight > REMEMBERED_WEIGHT {
            self.remembered.clear();
            self.weight = window.weight;
        }
        let mut events = window.into_events();
        order::events_by_version(&mut events);
        Ok(self.remembered.entry(key).or_insert(events.into()).clone())
    }

    /// How well the writes to the type of either event, and what they changed, were recorded between the two.
    pub fn evidence_between(&self, earlier: &Event, later: &Event) -> Evidence {
        let filter = Filter { lacking_changes: true, ..between(earlier, later) };
        let coverage = Coverage::of(self.archives, &filter, Claim::Attempts);
        let is_from_log = coverage.limits.contains(&Limit::UnknownPolicy);
        let hides_writes = |limit: &Limit| match limit {
            Limit::UnknownPolicy | Limit::UnknownFields { .. } | Limit::UnprovenWrites { .. } => !is_from_log,
            Limit::Dropped { .. }
            | Limit::BeginsLate { .. }
            | Limit::ServersNotCounted { .. }
            | Limit::OtherCluster => false,
            // A stored change that it hid is a gap.
            Limit::Narrowed => false,
            _ => true,
        };
        match () {
            () if !coverage.gaps.is_empty() || coverage.limits.iter().any(hides_writes) => Evidence::Holed,
            () if !is_from_log => Evidence::Whole,
            () if later.time.since(earlier.time) > PROMPTLY => Evidence::Holed,
            () => Evidence::Log,
        }
    }

    /// Whether somebody else made a write between the two whose owners are unknown, and which so may be in their family.
    pub fn has_unread_rival(&mut self, earlier: &Event, later: &Event) -> Result<bool> {
        let filter = between(earlier, later);
        let is_rival = |event: &Event| {
            // The answer to a scaling has no owners. One of another owner of the same type is no rival.
            let is_scaling_of_owned =
                event.subresource() == "scale" && event.object.resource != earlier.object.resource;
            let is_unread = event.effect().is_none_or(Effect::lacks_owners) || is_scaling_of_owned;
            let is_routine = event.is_status() || event.subresource() == "binding";
            is_unread && !is_routine && !event.has_same_actor(earlier) && !event.has_same_actor(later)
        };
        let mut has_rival = false;
        log::stored(self.archives, &filter, |record| {
            has_rival |= Event::all_in(&Arc::new(record), &filter).iter().any(is_rival);
            Ok(())
        })?;
        self.fetches += 1;
        Ok(has_rival)
    }
}

/// Selects the changes to the types of two events, from the one to the other.
fn between(earlier: &Event, later: &Event) -> Filter {
    let ty = |event: &Event| Type::new(&event.object.group, &event.object.resource);
    let filter = Filter {
        types: vec![ty(earlier), ty(later)],
        namespaces: [earlier, later].map(|event| Pattern::Is(event.object.namespace.clone())).into(),
        ..Filter::default()
    };
    let from = earlier.began.time.min(later.began.time);
    filter.between(Some(from), Some(earlier.time.max(later.time))).doing(&Action::CHANGES)
}
