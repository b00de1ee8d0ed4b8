//! One life of an object: from a creation to the removal that follows it.

use std::sync::Arc;

use anyhow::Result;

use super::{
    coverage::{Claim, Coverage, Limit},
    event::Event,
    log,
};
use crate::{
    archive::{Archives, Filter},
    record::{Action, ObjectKey, Outcome, Time},
};

#[derive(Clone, Debug, Default)]
pub struct Deletion {
    /// The first request to delete the object that did not remove it.
    pub asked: Option<Event>,
    /// The last such request, if there were several.
    pub asked_again: Option<Event>,
    /// The last other caller who asked, if the first request may have been a dry run.
    pub other_asker: Option<Event>,
    pub removed: Option<Event>,
    /// The server's own update of a custom object, which it makes when the definition is deleted.
    pub marked: Option<Event>,
    /// When the object was created, if that was seen.
    pub life_began: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct Life {
    pub created: Option<Event>,
    /// The last update that somebody asked for, and that changed more than bookkeeping.
    pub changed: Option<Event>,
    /// The last of the others: status writes, echoes and bookkeeping. They are rarely what is asked about.
    pub reported: Option<Event>,
    /// The last write that changed only bookkeeping, and how many did, since `changed` or the creation.
    pub idle: Option<(Event, u64)>,
    pub deletion: Deletion,
    /// How the life before this one ended.
    pub previous: Deletion,
}

fn is_same_object(a: &Event, b: &Event) -> bool {
    !a.uid().is_empty() && a.uid() == b.uid()
}

impl Deletion {
    /// The earlier of its events.
    pub fn first(&self) -> Option<&Event> {
        self.asked.as_ref().or(self.removed.as_ref())
    }

    /// The request of whoever chose that the object should go, if that was seen.
    pub fn chosen(&self) -> Option<&Event> {
        self.first().filter(|event| event.chose_deletion())
    }
}

impl Life {
    /// Whether `event` can only belong to a later object of this name.
    fn is_ended_by(&self, event: &Event) -> bool {
        // A write whose result was not seen has no version, so its place beside the removal is only a guess.
        let is_after_removal = self.deletion.removed.as_ref().is_some_and(|removed| {
            let is_later = event.action.is_change() && event.time > removed.record.end();
            event.outcome == Outcome::Stored || (is_later && !is_same_object(event, removed))
        });
        event.creates() || is_after_removal
    }

    /// Whether `event` is a create that was only admitted, for a name that an earlier create most likely holds.
    pub fn is_second_create(&self, event: &Event) -> bool {
        event.admitted().is_some() && event.creates() && self.created.is_some() && self.deletion.first().is_none()
    }

    /// Takes the object's next event.
    pub fn add(&mut self, event: &Event) {
        if self.is_second_create(event) {
            return;
        }
        if self.is_ended_by(event) {
            *self = Self { previous: std::mem::take(&mut self.deletion), ..Self::default() };
        }
        match event.action {
            _ if event.creates() => {
                self.created = Some(event.clone());
                self.deletion.life_began = Some(event.time);
            }
            _ if event.is_removal => self.deletion.removed = Some(event.clone()),
            // A log has requests in the order of their arrival, in which a slow removal may come first.
            Action::DeletionAsked | Action::Evicted
                if self.deletion.removed.as_ref().is_none_or(|removed| is_same_object(event, removed)) =>
            {
                let Deletion { asked, asked_again, other_asker, .. } = &mut self.deletion;
                let may_have_done_nothing = |first: &Event| first.status_alone_speaks() && !first.has_same_actor(event);
                if asked.as_ref().is_some_and(may_have_done_nothing) && !event.actor().is_built_in() {
                    *other_asker = Some(event.clone());
                }
                *(if asked.is_none() { asked } else { asked_again }) = Some(event.clone());
            }
            Action::Updated | Action::Scaled | Action::Written => {
                if event.request().is_none() && event.is_on_custom_object() {
                    self.deletion.marked.get_or_insert_with(|| event.clone());
                }
                if event.is_bookkeeping() && !event.is_status() {
                    self.idle = Some((event.clone(), self.idle.as_ref().map_or(0, |(_, count)| *count) + 1));
                } else if event.is_status() || event.is_echo(self.changed.as_ref()) {
                    self.reported = Some(event.clone());
                } else {
                    self.changed = Some(event.clone());
                    self.idle = None;
                }
            }
            _ => {}
        }
    }

    /// The last life up to `until` that has an event which `is_wanted`.
    /// All callers' records are read, from the beginning.
    pub fn find(
        archives: &mut Archives,
        object: &Arc<ObjectKey>,
        until: Option<Time>,
        is_wanted: impl Fn(&Event) -> bool,
    ) -> Result<Option<Self>> {
        let mut life = Self::default();
        let mut found = None;
        let mut is_current = false;
        log::stored(archives, &Filter::object(object).between(None, until).doing(&Action::CHANGES), |record| {
            let event = Event::new(Arc::new(record), object.clone());
            is_current = (is_current && !life.is_ended_by(&event)) || is_wanted(&event);
            life.add(&event);
            if is_current {
                found = Some(life.clone());
            }
            Ok(())
        })?;
        Ok(found)
    }
}

/// Whether the object could have gone and come back unseen between two times.
pub fn may_have_missed_a_life(archives: &Archives, object: &ObjectKey, from: Time, to: Time) -> bool {
    let between = Filter::object(object).between(Some(from.min(to)), Some(from.max(to)));
    let coverage = Coverage::of(archives, &between.doing(&[Action::Created, Action::Deleted]), Claim::Attempts);
    !coverage.gaps.is_empty() || coverage.limits.iter().any(|limit| matches!(limit, Limit::Policy(_)))
}
