//! Which of a family's earlier writes a controller's write answers.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    Basis,
    directive::{Directive, Directives, rise},
    ledger::Ledger,
    lookup::{Evidence, Lookup},
    manner::{Manner, PROMPTLY},
    rivals::{self, Rivals},
};
use crate::{
    query::event::Event,
    record::{Action, Change, ChangeOp},
};

/// What a family did before the write that is to be explained.
pub struct Past<'e> {
    write: &'e Event,
    manner: Manner,
    /// In order. An owned object's event has no directive, and the owner's other events are left out.
    events: Vec<(&'e Event, Option<Directive>)>,
    /// See [`Rivals::reports`].
    reports: Vec<&'e Event>,
    /// The owner's next write shows that none of its changes before `write` was missed.
    is_proven_whole: bool,
}

fn enters_phase(event: &Event, phase: &str) -> bool {
    event
        .changes()
        .iter()
        .any(|change| change.path == "status.phase" && change.to.as_ref().is_some_and(|to| to == phase))
}

/// Whether somebody took the object out of service: by deleting it, or as a kubelet does by calling it failed.
fn is_loss(event: &Event) -> bool {
    event.chose_deletion() || (!event.follows_deletion() && enters_phase(event, "Failed"))
}

fn last_key(change: &Change) -> &str {
    change.path.rsplit('.').next().unwrap_or_default()
}

impl<'e> Past<'e> {
    pub fn new(write: &'e Event, manner: Manner, family: &'e [Event], is_owner: impl Fn(&Event) -> bool) -> Self {
        let mut directives = Directives::default();
        let mut events = vec![];
        for event in family.iter().filter(|event| event.precedes(write)) {
            match is_owner(event) {
                true => events.extend(directives.read(event).map(|directive| (event, Some(directive)))),
                false => events.push((event, None)),
            }
        }
        let next = family.iter().find(|event| is_owner(event) && write.precedes(event));
        let is_proven_whole = match next.and_then(|next| directives.generation_before(next)).zip(directives.generation)
        {
            Some((before, seen)) if before != seen => {
                events.push((write, Some(Directive::Missed)));
                false
            }
            known => known.is_some(),
        };
        let reports = family.iter().filter(|event| is_owner(event) && rivals::is_report(event, write)).collect();
        Self { write, manner, events, reports, is_proven_whole }
    }

    fn is_by_controller(&self, event: &Event) -> bool {
        event.has_same_actor(self.write)
    }

    fn is_of_same_type(&self, event: &Event) -> bool {
        event.object.has_type(&self.write.object.group, &self.write.object.resource)
    }

    /// Whether a change of the owner, other than of its replicas, can make the controller create or delete objects.
    fn starts_rollout(&self, event: &Event) -> bool {
        let fields: &[&str] = match self.manner {
            Manner::Replicas => &[],
            Manner::Deployment => &["spec.template"],
            Manner::Stateful | Manner::Daemon => &["spec.template", "spec.updateStrategy", "spec.ordinals"],
            Manner::Job => &["spec.parallelism", "spec.completions", "spec.suspend"],
            Manner::Endpoints | Manner::Custom => return true,
        };
        let resumes = |change: &Change| change.path == "spec.paused" && change.op == ChangeOp::Removed;
        event.all_changes().is_none()
            || fields.iter().any(|field| event.touches(field))
            || event.changes().iter().any(resumes)
    }

    /// Enters what a directive asks for into the ledger of creations, or with `is_deletion` of deletions.
    fn enter(&self, ledger: &mut Ledger<'e>, event: &'e Event, directive: Directive, is_deletion: bool) {
        let is_pod = self.write.object.resource == "pods";
        let counts_replicas = is_pod && matches!(self.manner, Manner::Replicas | Manner::Stateful);
        let asks = match directive {
            Directive::Scaled(Some(rise)) if counts_replicas && (rise < 0) == is_deletion => {
                return ledger.owe(event, Basis::Owner, Some(rise.unsigned_abs()));
            }
            Directive::Scaled(Some(rise)) if counts_replicas => {
                ledger.forgive(rise.unsigned_abs());
                // A rollout goes on deleting after a rise, but after a fall nothing more is to be made.
                if !is_deletion {
                    ledger.close_uncounted();
                }
                return;
            }
            // With no numbers, a scaling cannot be told from the rollout that it came into.
            Directive::Scaled(None) if self.manner == Manner::Stateful && is_deletion && ledger.is_owed(event) => {
                return ledger.clear();
            }
            Directive::Missed | Directive::Deleted => return ledger.clear(),
            Directive::Scaled(_) => counts_replicas || matches!(self.manner, Manner::Custom | Manner::Endpoints),
            Directive::Created => !is_deletion,
            Directive::Annotated => false,
            Directive::Changed if counts_replicas && event.scaling().is_some() => true,
            // A StatefulSet's new template makes no pod but those that replace others; see `rollout_behind`.
            Directive::Changed if self.manner == Manner::Stateful && is_pod && !is_deletion => false,
            Directive::Changed => {
                self.starts_rollout(event) || (is_deletion && !is_pod && event.touches("spec.revisionHistoryLimit"))
            }
        };
        if asks {
            ledger.owe(event, Basis::Owner, None);
        }
    }

    /// If `created` takes the place of a pod that a StatefulSet's controller deleted for a rollout, the change that began that.
    fn rollout_behind(&self, created: &Event) -> Option<&'e Event> {
        if self.manner != Manner::Stateful || created.action != Action::Created {
            return None;
        }
        let mut earlier = self.events.iter().rev().map(|(event, _)| *event).filter(|event| event.precedes(created));
        let deletion = earlier.find(|event| event.object == created.object && event.chose_deletion())?;
        let events = self.events.iter().filter(|(event, _)| event.precedes(deletion)).copied().collect();
        let then = Self { write: deletion, events, reports: vec![], ..*self };
        let (reason, _) = then.reason().filter(|_| self.is_by_controller(deletion))?;
        self.starts_rollout(reason).then_some(reason)
    }

    /// The reason for a creation, or with `is_deletion` for a deletion.
    fn reason_for_count(&self, is_deletion: bool) -> Option<(&'e Event, Basis)> {
        if let Some(rollout) = self.rollout_behind(self.write) {
            return Some((rollout, Basis::Owner));
        }
        let mut ledger = Ledger::new(self.manner.patience(), self.manner.is_gradual());
        // The objects whose going asks for no replacement any more.
        let mut settled = HashSet::new();
        // The names that a StatefulSet's controller has deleted since it was last scaled, and so only makes again.
        let mut rolled = HashSet::new();
        let mut relabelled = None;
        for &(event, directive) in &self.events {
            if let Some(directive) = directive {
                if event.scaling().is_some_and(|change| rise(change).is_none_or(|rise| rise > 0)) {
                    rolled.clear();
                }
                self.enter(&mut ledger, event, directive, is_deletion);
            } else if self.is_by_controller(event) {
                let is_counted = match is_deletion {
                    true => event.chose_deletion(),
                    false => event.action == Action::Created && !rolled.remove(&event.object),
                };
                match is_counted && self.is_of_same_type(event) {
                    true => _ = ledger.pay(event),
                    false => ledger.note_work(event.time),
                }
                if self.manner == Manner::Stateful && event.chose_deletion() && !settled.contains(event.uid()) {
                    rolled.insert(&event.object);
                }
            } else if !is_deletion && self.is_of_same_type(event) {
                if is_loss(event) && settled.insert(event.uid()) {
                    ledger.owe(event, Basis::Sibling, Some(1));
                }
                if self.manner == Manner::Job && enters_phase(event, "Succeeded") {
                    settled.insert(event.uid());
                }
                ledger.note_progress_of(event);
                relabelled = relabelled.max(event.touches("metadata.labels").then_some(event.time));
            }
        }
        // A pod that no longer matches the selector is replaced too, and the records do not show whether it does.
        let may_be_released = !is_deletion && relabelled.is_some_and(|time| self.write.time.since(time) <= PROMPTLY);
        let is_unexplained_roll = !is_deletion && rolled.contains(&self.write.object);
        let debt =
            ledger.pay(self.write).filter(|debt| (debt.is_counted() || !may_be_released) && !is_unexplained_roll)?;
        Some((debt.event, debt.basis))
    }

    /// Whether the directive can have asked for the update. `done` are the controller's updates of the object since.
    fn explains_update(&self, event: &Event, directive: Directive, done: &[&Event]) -> bool {
        let write = self.write;
        let is_of_metadata = write.touches_only(&["metadata"]);
        let overlaps = |other: &&Event| {
            other.all_changes().is_none()
                || write.all_changes().is_none()
                || other.changes().iter().any(|change| write.touches(&change.path))
        };
        let is_first = !done.iter().any(overlaps);
        match (directive, self.manner) {
            (Directive::Annotated, _) => is_of_metadata && is_first,
            (Directive::Scaled(wanted), Manner::Deployment) => match write.scaling().map(rise) {
                Some(made) => {
                    let goes_its_way = |made: Option<i64>| {
                        made.zip(wanted).is_none_or(|(made, wanted)| made.signum() == wanted.signum())
                    };
                    goes_its_way(made)
                        && !done.iter().filter_map(|other| other.scaling()).any(|other| goes_its_way(rise(other)))
                }
                None => is_first,
            },
            (Directive::Changed, Manner::Deployment) if self.starts_rollout(event) => true,
            (Directive::Changed, Manner::Deployment) => {
                is_first
                    && event
                        .changes()
                        .iter()
                        .any(|own| write.changes().iter().any(|made| last_key(own) == last_key(made)))
            }
            (Directive::Scaled(_), Manner::Replicas | Manner::Stateful) => false,
            (Directive::Changed, _) => is_first && self.starts_rollout(event),
            _ => is_first,
        }
    }

    fn reason_for_update(&self) -> Option<&'e Event> {
        let write = self.write;
        let mut done = vec![];
        let mut busy_since = write.time;
        let mut candidate: Option<&Event> = None;
        for &(event, directive) in self.events.iter().rev() {
            if busy_since.since(event.time) > self.manner.patience() {
                break;
            }
            let Some(directive) = directive else {
                let is_same_object = event.object == write.object;
                if self.is_by_controller(event) {
                    done.extend((is_same_object && event.action != Action::Created).then_some(event));
                    busy_since = if self.manner.is_gradual() { event.time } else { busy_since };
                } else if is_same_object
                    && (event.all_changes().is_none()
                        || event.changes().iter().any(|change| write.touches(&change.path)))
                {
                    // The controller is undoing another's edit.
                    break;
                }
                continue;
            };
            if matches!(directive, Directive::Missed | Directive::Deleted) {
                break;
            }
            if self.explains_update(event, directive, &done) {
                // Of two quick scalings, the one to this very number is meant.
                let target = |event: &Event| event.scaling().and_then(|change| change.to.clone());
                let is_scaling = matches!(directive, Directive::Scaled(_)) && target(write).is_some();
                if is_scaling && target(event) == target(write) {
                    return Some(event);
                }
                candidate = candidate.or(Some(event));
                if !is_scaling {
                    break;
                }
            } else if directive == Directive::Created
                || (self.manner != Manner::Deployment && directive != Directive::Annotated)
            {
                break;
            }
        }
        candidate
    }

    fn reason(&self) -> Option<(&'e Event, Basis)> {
        let write = self.write;
        let last = self.events.iter().rev().find_map(|(event, directive)| Some((*event, (*directive)?)));
        match last {
            // An owner that is being deleted waits for its controller to clean up, however long that takes.
            Some((event, Directive::Deleted)) if write.action != Action::Created => Some((event, Basis::Owner)),
            _ if write.action == Action::Created => self.reason_for_count(false),
            // A controller also clears away a pod that has failed.
            _ if write.action.is_deletion() => {
                let has_failed = self.events.iter().any(|(event, _)| event.uid() == write.uid() && is_loss(event));
                self.reason_for_count(true).filter(|_| !has_failed)
            }
            _ => self.reason_for_update().map(|event| (event, Basis::Owner)),
        }
    }

    /// The reason, unless another may have gone unrecorded.
    pub fn sure_reason(&self, lookup: &mut Lookup) -> Result<Option<(&'e Event, Basis)>> {
        let Some((event, basis)) = self.reason() else { return Ok(None) };
        let Self { write, manner, events, reports, .. } = self;
        let is_sure = match lookup.evidence_between(event, write) {
            Evidence::Whole => true,
            Evidence::Holed => self.is_proven_whole && write.action != Action::Created && !event.lacks_old_version(),
            Evidence::Log => {
                !Rivals { write, manner: *manner, events, reports }.has_any(event)
                    && !lookup.has_unread_rival(event, write)?
            }
        };
        Ok(is_sure.then_some((event, basis)))
    }
}

#[cfg(test)]
mod tests;
