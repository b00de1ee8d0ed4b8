//! What one object's events come to.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;

use super::{
    Event,
    life::{Deletion, Life},
};
use crate::{
    archive::{Archives, Filter},
    query::coverage::{Claim, Coverage, Limit},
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
        previous_doubt: Option<Doubt>,
        changed: Option<Event>,
        /// See [`Deletion::marked`].
        marked: Option<Event>,
        /// No later change can have been missed.
        is_surely_last: bool,
    },
    Deleted {
        /// The first matching event of the deletion. Filters may have hidden an earlier one.
        lead: Event,
        deletion: Deletion,
        doubt: Option<Doubt>,
    },
}

/// What time that was not recorded leaves open about a deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// The object may have gone and come back since the deletion, so what follows may be of another one.
    MissedLife,
    /// The request that removed the object may only have finished a deletion that was not seen.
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
            Headline::Deleted { lead, doubt: doubt_about(archives, &deletion), deletion }
        } else if let Some(last) = life.changed.as_ref().or(life.created.as_ref()) {
            let mut previous = life.created.as_ref().map(&mut in_context).transpose()?.unwrap_or_default().previous;
            if doubt_about(archives, &previous) == Some(Doubt::MissedLife) {
                previous.asked = None;
            }
            let previous_doubt = match previous.first().zip(life.created.as_ref()) {
                Some((end, created)) if may_have_missed_a_life(archives, &object, end.time, created.time) => {
                    Some(Doubt::MissedLife)
                }
                _ => doubt_about(archives, &previous),
            };
            let later = own.clone().between(Some(last.time), filter.until).doing(&Action::CHANGES);
            Headline::Written {
                is_surely_last: Coverage::of(archives, &later, Claim::Attempts).is_complete(),
                created: life.created,
                previous,
                previous_doubt,
                changed: life.changed,
                marked: life.deletion.marked,
            }
        } else {
            Headline::None
        };
        let mut attempts: Vec<_> = attempts.into_iter().collect();
        attempts.sort_by_key(|(kind, _)| *kind);
        Ok(Story { object, headline, attempts: attempts.into_iter().map(|(_, attempt)| attempt).collect() })
    }
}

fn doubt_about(archives: &Archives, deletion: &Deletion) -> Option<Doubt> {
    let removed = deletion.removed.as_ref()?;
    let object = &removed.object;
    if let Some(asked) = &deletion.asked {
        return may_have_missed_a_life(archives, object, asked.time, removed.time).then_some(Doubt::MissedLife);
    }
    // Only these types are removed by a second request to delete them, which looks just like a first.
    let goes_in_two_steps = object.has_type("", "pods") || object.has_type("", "namespaces");
    let is_all_seen = |began: Time| {
        let life = Filter::object(object).between(Some(began.min(removed.time)), Some(removed.time));
        Coverage::of(archives, &life.doing(&[Action::DeletionAsked]), Claim::Attempts).is_complete()
    };
    (goes_in_two_steps && !deletion.life_began.is_some_and(is_all_seen)).then_some(Doubt::MissedRequest)
}

/// Whether the object could have gone and come back unseen between two times.
pub fn may_have_missed_a_life(archives: &Archives, object: &ObjectKey, from: Time, to: Time) -> bool {
    let between = Filter::object(object).between(Some(from.min(to)), Some(from.max(to)));
    let coverage = Coverage::of(archives, &between.doing(&[Action::Created, Action::Deleted]), Claim::Attempts);
    !coverage.gaps.is_empty() || coverage.limits.iter().any(|limit| matches!(limit, Limit::Policy(_)))
}
