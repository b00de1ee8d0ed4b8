//! What one object's events come to.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;

use crate::{
    archive::{Archives, Filter},
    query::{
        causes::{Causes, Chain},
        coverage::{Claim, Coverage},
        event::Event,
        life::{Deletion, Life, may_have_missed_a_life},
    },
    record::{Action, Intent, ObjectKey, Time},
};

/// The answer for one object.
#[derive(Debug)]
pub struct Story {
    pub object: Arc<ObjectKey>,
    pub headline: Headline,
    /// What led to the event that the headline names.
    pub chain: Option<Chain>,
    /// What led to the deletion that the story tells of, or that is under way.
    pub deletion_chain: Option<Chain>,
    /// What has been tried since the last change, with one entry for each kind.
    pub attempts: Vec<Attempt>,
}

#[derive(Debug)]
pub enum Headline {
    /// No change matches.
    None,
    Written {
        created: Option<Event>,
        /// How the object of this name before it ended. It is empty if that was not seen.
        previous: Deletion,
        previous_doubt: Option<Doubt>,
        /// It is a status write or an echo only if nothing else is known of the object.
        changed: Option<Event>,
        /// See [`Life::idle`].
        idle: Option<Box<(Event, u64)>>,
        /// See [`Deletion::marked`].
        marked: Option<Event>,
        /// No later change can have been missed.
        is_surely_last: bool,
        /// Nothing at all was written after the creation.
        is_untouched: bool,
    },
    Deleted {
        /// The first matching event of the deletion. Filters may have hidden an earlier one.
        lead: Event,
        deletion: Deletion,
        doubt: Option<Doubt>,
        /// A later write to the object, where the request to delete it may have done nothing.
        outlived: Option<Event>,
    },
}

/// What time that was not recorded leaves open about a deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// The object may have gone and come back since the deletion, so what follows may be of another one.
    MissedLife,
    /// The request may only have followed another for the same deletion.
    MissedRequest,
}

/// The last request of one kind that changed nothing, or may not have.
#[derive(Debug)]
pub struct Attempt {
    pub last: Event,
    pub count: u64,
}

/// The kinds of [`Attempt`], in the order in which they matter.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
enum Kind {
    Unknown,
    Refused,
    NothingChanged,
    Connection,
}

/// Takes one object's matching events in order, and keeps only the few that its story needs.
#[derive(Default)]
pub struct Teller {
    life: Life,
    attempts: HashMap<Kind, Attempt>,
    pub last_change: Option<Event>,
}

impl Teller {
    pub fn add(&mut self, event: &Event) {
        let is_second_create = self.life.is_second_create(event);
        self.life.add(event);
        let kind = match event.action {
            _ if is_second_create && self.last_change.is_some() => Kind::Unknown,
            _ if event.action.is_change() => {
                if !event.is_status() {
                    self.attempts.clear();
                }
                self.last_change = Some(event.clone());
                return;
            }
            _ if event.request().is_some_and(|request| request.intent() == Intent::Connect) => Kind::Connection,
            _ if !event.is_attempt() => return,
            _ if event.is_routine_attempt() => return,
            Action::Unknown => Kind::Unknown,
            Action::Refused => Kind::Refused,
            _ => Kind::NothingChanged,
        };
        let count = self.attempts.get(&kind).map_or(0, |earlier| earlier.count) + event.record.count();
        self.attempts.insert(kind, Attempt { last: event.clone(), count });
    }

    /// `filter` is the one that chose the events. What it hid is looked up where the story depends on it.
    pub fn finish(self, causes: &mut Causes, object: Arc<ObjectKey>, filter: &Filter) -> Result<Story> {
        let Self { life, attempts, last_change } = self;
        let headline =
            last_change.map_or(Ok(Headline::None), |last| headline(causes.archives(), life, &last, filter))?;
        let mut attempts: Vec<_> = attempts.into_iter().collect();
        attempts.sort_by_key(|(kind, _)| *kind);
        Ok(Story {
            object,
            chain: headline.event().map(|event| causes.chain(event)).transpose()?,
            deletion_chain: headline.deletion().map(|event| causes.chain(event)).transpose()?,
            headline,
            attempts: attempts.into_iter().map(|(_, attempt)| attempt).collect(),
        })
    }
}

impl Headline {
    /// The event that it names first.
    pub fn event(&self) -> Option<&Event> {
        match self {
            Self::None => None,
            Self::Written { changed, created, .. } => changed.as_ref().or(created.as_ref()),
            Self::Deleted { deletion, doubt: Some(Doubt::MissedLife), .. } => deletion.removed.as_ref(),
            Self::Deleted { lead, .. } => Some(lead),
        }
    }

    /// The event that began the deletion which it tells of.
    fn deletion(&self) -> Option<&Event> {
        match self {
            Self::Written { marked: Some(marked), .. } => Some(marked),
            Self::Deleted { deletion, doubt, .. } | Self::Written { previous: deletion, previous_doubt: doubt, .. }
                if *doubt != Some(Doubt::MissedLife) =>
            {
                deletion.chosen().or(deletion.marked.as_ref())
            }
            _ => None,
        }
    }
}

/// `matching` is made of the events that `filter` chose, of which `last` is the latest change. It may
/// run several lives together, since a filter can hide where one ended.
fn headline(archives: &mut Archives, matching: Life, last: &Event, filter: &Filter) -> Result<Headline> {
    let object = &last.object;
    let own = Filter::object(object);
    let is_whole = *filter == own.clone().between(None, filter.until);
    let is_whole_until_now = *filter == own.clone().between(filter.since, None);
    let has_only_updates = matching.created.is_none() && matching.deletion.first().is_none();
    let found = match is_whole || has_only_updates {
        true => None,
        false => Life::find(archives, object, filter.until, |other| other.is(last))?,
    };
    let Life { created, mut deletion, mut previous, .. } = found.unwrap_or_else(|| matching.clone());
    let is_matching = |event: &&Event| filter.matches(&event.record) && event.has_action_of(filter);

    let doubt = settle(archives, &mut deletion);
    let steps = deletion.asked.iter().chain(&deletion.removed).chain(&deletion.asked_again);
    let lead = steps.chain([last]).filter(|event| event.action.is_deletion()).find(is_matching).cloned();
    if let Some(lead) = lead {
        let last_asked = deletion.asked_again.as_ref().unwrap_or(&lead);
        let may_remain = last_asked.status_alone_speaks() && deletion.removed.is_none();
        let outlived = matching.changed.filter(|later| may_remain && later.time > last_asked.record.end());
        return Ok(Headline::Deleted { lead, deletion, doubt, outlived });
    }

    let created = created.filter(|created| is_matching(&created));
    let mut previous_doubt = settle(archives, &mut previous);
    if previous_doubt == Some(Doubt::MissedLife) {
        previous.asked = None;
        previous_doubt = settle(archives, &mut previous);
    }
    match previous.first().zip(created.as_ref()) {
        Some((end, created)) if may_have_missed_a_life(archives, object, end.time, created.time) => {
            previous_doubt = Some(Doubt::MissedLife);
        }
        Some(_) => {}
        None => previous = Deletion::default(),
    }
    let is_known_otherwise = created.is_some() || matching.idle.is_some();
    let changed = matching.changed.or(matching.reported.filter(|_| !is_known_otherwise || filter.asks_for_routine()));
    let latest = changed.as_ref().or(created.as_ref()).unwrap_or(last);
    let later = own.between(Some(latest.time), filter.until).doing(&Action::CHANGES);
    Ok(Headline::Written {
        is_surely_last: Coverage::of(archives, &later, Claim::Attempts).is_complete(),
        is_untouched: is_whole_until_now && created.as_ref().is_some_and(|created| created.is(last)),
        created,
        previous,
        previous_doubt,
        changed,
        idle: matching.idle.map(Box::new),
        marked: deletion.marked,
    })
}

/// Goes by the later of two requests to delete if they may have been for different objects, and says what stays open.
fn settle(archives: &Archives, deletion: &mut Deletion) -> Option<Doubt> {
    let are_apart = |a: &Event, b: &Event| match (a.uid(), b.uid()) {
        ("", _) | (_, "") => may_have_missed_a_life(archives, &a.object, a.time, b.time),
        (a, b) => a != b,
    };
    let first = deletion.asked.as_ref();
    let later = deletion.asked_again.take_if(|again| first.is_some_and(|first| are_apart(first, again)));
    let doubt = later.is_some().then_some(Doubt::MissedRequest);
    deletion.asked = later.or(deletion.asked.take());
    match (&deletion.asked, &deletion.removed) {
        (Some(asked), Some(removed)) if are_apart(asked, removed) => Some(Doubt::MissedLife),
        (None, Some(removed)) if may_be_second(archives, removed, deletion.life_began) => Some(Doubt::MissedRequest),
        _ => doubt,
    }
}

/// Whether a request that removed an object may have followed one that was not seen.
fn may_be_second(archives: &Archives, removed: &Event, life_began: Option<Time>) -> bool {
    let object = &removed.object;
    // Only these types are removed by a second request to delete them, which looks just like a first.
    let goes_in_two_steps = object.has_type("", "pods") || object.has_type("", "namespaces");
    let is_all_seen = |began: Time| {
        let life = Filter::object(object).between(Some(began.min(removed.time)), Some(removed.time));
        Coverage::of(archives, &life.doing(&[Action::DeletionAsked]), Claim::Attempts).is_complete()
    };
    // Where the object was read, it says for itself whether its deletion had begun.
    goes_in_two_steps && removed.uid().is_empty() && !life_began.is_some_and(is_all_seen)
}
