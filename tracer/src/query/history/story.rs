//! What one object's events come to.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;

use super::{
    Event,
    life::{Deletion, Life},
};
use crate::{
    archive::{Archives, Filter},
    query::coverage::{Claim, Coverage},
    record::{Action, Intent, ObjectKey, Time},
};

/// The answer for one object.
#[derive(Debug)]
pub struct Story {
    pub object: Arc<ObjectKey>,
    pub headline: Headline,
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
        changed: Option<Event>,
        /// No later change can have been missed.
        is_surely_last: bool,
    },
    Deleted {
        /// The first matching event of the deletion. Filters may have hidden an earlier one.
        lead: Event,
        deletion: Deletion,
        /// A gap lies between the request and the removal, so they may be of two different objects.
        has_gap: bool,
    },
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
        self.life.add(event);
        let kind = match event.action {
            _ if event.action.is_change() => {
                self.attempts.clear();
                self.last_change = Some(event.clone());
                return;
            }
            _ if event.request().is_some_and(|request| request.intent() == Intent::Connect) => Kind::Connection,
            _ if !event.is_attempt() => return,
            Action::Unknown => Kind::Unknown,
            Action::Refused => Kind::Refused,
            _ => Kind::NothingChanged,
        };
        let count = self.attempts.get(&kind).map_or(0, |earlier| earlier.count) + event.record.count();
        self.attempts.insert(kind, Attempt { last: event.clone(), count });
    }

    /// `filter` is the one that chose the events. What it hid is looked up where the story depends on it.
    pub fn finish(self, archives: &mut Archives, object: Arc<ObjectKey>, filter: &Filter) -> Result<Story> {
        let Self { life, attempts, .. } = self;
        let own = Filter::object(&object);
        let is_whole = *filter == own.clone().between(None, filter.until);
        let mut in_context = |event: &Event| match is_whole {
            true => Ok(life.clone()),
            false => Life::find(archives, &object, filter.until, |other| other.is(event))
                .map(|found| found.unwrap_or(life.clone())),
        };
        let headline = if let Some(latest) = life.deletion.removed.as_ref().or(life.deletion.asked.as_ref()) {
            let deletion = in_context(latest)?.deletion;
            let same_request = |own: &&Event| deletion.asked.as_ref().is_some_and(|asked| asked.is(own));
            let lead = life.deletion.asked.as_ref().filter(same_request).unwrap_or(latest).clone();
            let has_gap =
                deletion.asked.as_ref().zip(deletion.removed.as_ref()).is_some_and(|(asked, removed)| {
                    may_have_missed_a_life(archives, &object, asked.time, removed.time)
                });
            Headline::Deleted { lead, deletion, has_gap }
        } else if life.created.is_some() || life.changed.is_some() {
            let mut previous = life.created.as_ref().map(&mut in_context).transpose()?.unwrap_or_default().previous;
            if let (Some(asked), Some(removed)) = (&previous.asked, &previous.removed)
                && may_have_missed_a_life(archives, &object, asked.time, removed.time)
            {
                previous.asked = None;
            }
            let is_surely_last = life.changed.as_ref().is_some_and(|changed| {
                let later = own.clone().between(Some(changed.time), filter.until).doing(&Action::CHANGES);
                Coverage::of(archives, &later, Claim::Attempts).is_complete()
            });
            Headline::Written { created: life.created, previous, changed: life.changed, is_surely_last }
        } else {
            Headline::None
        };
        let mut attempts: Vec<_> = attempts.into_iter().collect();
        attempts.sort_by_key(|(kind, _)| *kind);
        Ok(Story { object, headline, attempts: attempts.into_iter().map(|(_, attempt)| attempt).collect() })
    }
}

/// Whether the object could have gone and come back unseen between two times.
pub fn may_have_missed_a_life(archives: &Archives, object: &ObjectKey, from: Time, to: Time) -> bool {
    let between = Filter::object(object).between(Some(from.min(to)), Some(from.max(to)));
    !Coverage::of(archives, &between, Claim::Attempts).gaps.is_empty()
}
