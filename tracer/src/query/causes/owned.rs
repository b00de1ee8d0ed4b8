//! Writes by which a controller keeps an object in line with its owner.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;

use super::{
    Basis, Step, Unseen,
    directive::{Directive, Directives, generation_before, rise},
    ledger::Ledger,
    lookup::Lookup,
    removal::{namespace_of, service_of},
};
use crate::{
    archive::{Filter, Type},
    k8s::actor::Actor,
    query::event::Event,
    record::{Action, Change, Owner},
};

/// How soon a write must come that would otherwise have causes outside the records too.
const PROMPTLY: Duration = Duration::from_secs(10);

/// How a controller works.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// It makes a ReplicaSet for each template, and shifts replicas between them.
    Deployment,
    /// It keeps a number of pods, and does not care for their template.
    Replicas,
    /// It goes through its pods one by one.
    Rolling,
    Job,
    /// It mostly follows pods.
    Endpoints,
    Custom,
}

/// Each built-in controller, with the group and kind that it is the only controller of.
const CONTROLLERS: &[(&str, &str, &str, Manner)] = &[
    ("deployment-controller", "apps", "Deployment", Manner::Deployment),
    ("replicaset-controller", "apps", "ReplicaSet", Manner::Replicas),
    ("replication-controller", "", "ReplicationController", Manner::Replicas),
    ("statefulset-controller", "apps", "StatefulSet", Manner::Rolling),
    ("daemon-set-controller", "apps", "DaemonSet", Manner::Rolling),
    ("job-controller", "batch", "Job", Manner::Job),
];

impl Manner {
    /// How long the controller may be idle and still be at work on an earlier change.
    fn patience(self) -> Duration {
        match self {
            // It is a Deployment's default deadline for progress.
            Self::Deployment | Self::Rolling => Duration::from_secs(600),
            Self::Job => Duration::from_secs(24 * 3600),
            Self::Replicas => Duration::from_secs(60),
            Self::Endpoints => PROMPTLY,
            Self::Custom => Duration::from_secs(120),
        }
    }

    fn is_gradual(self) -> bool {
        !matches!(self, Self::Endpoints | Self::Custom)
    }

    /// `None` unless the records show that the caller of `event` is the owner's controller.
    fn of(event: &Event, owner: &Owner, family: &[Event]) -> Option<Self> {
        let workload = CONTROLLERS.iter().find(|(_, group, kind, _)| owner.group() == *group && owner.kind == *kind);
        let mut own_writes = family.iter().filter(|other| other.has_same_actor(event));
        let reports_status = |other: &Event| other.uid() == owner.uid && other.is_status();
        let makes_objects = |other: &Event| other.uid() != owner.uid && other.action == Action::Created;
        match (event.actor(), workload) {
            (actor, Some((name, .., manner))) if actor == Actor::Controller(name) => Some(*manner),
            (Actor::Controller("endpointslice-controller" | "endpointslicemirroring-controller"), _) => {
                Some(Self::Endpoints)
            }
            (Actor::Controller("ephemeral-volume-controller" | "resource-claim-controller"), _) => Some(Self::Custom),
            (Actor::ServiceAccount, None) => {
                own_writes.any(|other| reports_status(other) || makes_objects(other)).then_some(Self::Custom)
            }
            (Actor::Person, None) => {
                let is_controller = own_writes.clone().any(reports_status) && own_writes.any(makes_objects);
                is_controller.then_some(Self::Custom)
            }
            _ => None,
        }
    }
}

/// What a family did before the write that is to be explained.
struct Past<'e> {
    write: &'e Event,
    manner: Manner,
    /// In order. An owned object's event has no directive, and the owner's other events are left out.
    events: Vec<(&'e Event, Option<Directive>)>,
    /// The owner's next write shows that none of its changes before `write` was missed.
    is_proven_whole: bool,
}

/// Whether somebody took the object out of service: by deleting it, or as a kubelet does by calling it failed.
fn is_loss(event: &Event) -> bool {
    let has_failed =
        |change: &Change| change.path == "status.phase" && change.to.as_ref().is_some_and(|to| to == "Failed");
    event.chose_deletion() || (!event.follows_deletion() && event.changes().iter().any(has_failed))
}

fn last_key(change: &Change) -> &str {
    change.path.rsplit('.').next().unwrap_or_default()
}

impl<'e> Past<'e> {
    fn new(write: &'e Event, manner: Manner, family: &'e [Event], is_owner: impl Fn(&Event) -> bool) -> Self {
        let mut directives = Directives::default();
        let mut events = vec![];
        for event in family.iter().filter(|event| event.precedes(write)) {
            match is_owner(event) {
                true => events.extend(directives.read(event).map(|directive| (event, Some(directive)))),
                false => events.push((event, None)),
            }
        }
        let next = family.iter().find(|event| is_owner(event) && write.precedes(event));
        let is_proven_whole = match next.and_then(generation_before).zip(directives.generation) {
            Some((before, seen)) if before != seen => {
                events.push((write, Some(Directive::Missed)));
                false
            }
            known => known.is_some(),
        };
        Self { write, manner, events, is_proven_whole }
    }

    fn is_by_controller(&self, event: &Event) -> bool {
        event.has_same_actor(self.write)
    }

    fn is_of_same_type(&self, event: &Event) -> bool {
        event.object.has_type(&self.write.object.group, &self.write.object.resource)
    }

    /// Whether a change of the owner, other than of its replicas, can make the controller replace objects.
    fn starts_rollout(&self, event: &Event) -> bool {
        match self.manner {
            Manner::Replicas => event.all_changes().is_none(),
            Manner::Deployment => {
                event.all_changes().is_none() || event.touches("spec.template") || event.touches("spec.paused")
            }
            _ => true,
        }
    }

    /// The reason for a creation, or with `is_deletion` for a deletion.
    fn reason_for_count(&self, is_deletion: bool) -> Option<(&'e Event, Basis)> {
        let mut ledger = Ledger::new(self.manner.patience(), self.manner.is_gradual());
        let counts_replicas =
            matches!(self.manner, Manner::Replicas | Manner::Rolling) && self.write.object.resource == "pods";
        let mut lost = HashSet::new();
        let mut relabelled = None;
        for &(event, directive) in &self.events {
            let is_counted = if is_deletion { event.chose_deletion() } else { event.action == Action::Created };
            match directive {
                Some(Directive::Scaled(Some(rise))) if counts_replicas && (rise < 0) == is_deletion => {
                    ledger.owe(event, Basis::Owner, Some(rise.unsigned_abs()));
                }
                Some(Directive::Scaled(Some(rise))) if counts_replicas => ledger.forgive(Some(rise.unsigned_abs())),
                Some(Directive::Scaled(_)) if self.manner == Manner::Deployment => {}
                Some(Directive::Scaled(_)) => ledger.owe(event, Basis::Owner, None),
                Some(Directive::Created) if !is_deletion => ledger.owe(event, Basis::Owner, None),
                Some(Directive::Changed) if self.starts_rollout(event) || event.scaling().is_some() => {
                    ledger.owe(event, Basis::Owner, None);
                }
                Some(Directive::Changed) if is_deletion && event.touches("spec.revisionHistoryLimit") => {
                    ledger.owe(event, Basis::Owner, None);
                }
                Some(Directive::Missed | Directive::Deleted) => ledger.forgive(None),
                Some(_) => {}
                None if self.is_by_controller(event) && is_counted && self.is_of_same_type(event) => {
                    _ = ledger.pay(event)
                }
                None if self.is_by_controller(event) => ledger.note_work(event.time),
                None if is_deletion || !self.is_of_same_type(event) => {}
                None if is_loss(event) && lost.insert(event.uid()) => ledger.owe(event, Basis::Sibling, Some(1)),
                None => {
                    ledger.note_progress_of(event);
                    if event.touches("status.phase") && self.manner == Manner::Job {
                        // A pod that has finished is not replaced when it goes.
                        lost.extend(
                            event
                                .changes()
                                .iter()
                                .any(|change| change.to.as_ref().is_some_and(|to| to == "Succeeded"))
                                .then(|| event.uid()),
                        );
                    }
                    relabelled = relabelled.max(event.touches("metadata.labels").then_some(event.time));
                }
            }
        }
        // A pod that no longer matches the selector is replaced too, and the records do not show whether it does.
        let may_be_released = !is_deletion && relabelled.is_some_and(|time| self.write.time.since(time) <= PROMPTLY);
        let debt = ledger.pay(self.write).filter(|debt| debt.is_counted() || !may_be_released)?;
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
            (Directive::Scaled(_) | Directive::Changed, Manner::Replicas) => false,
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
    fn sure_reason(&self, lookup: &Lookup) -> Option<(&'e Event, Basis)> {
        let is_proven = self.is_proven_whole && self.write.action != Action::Created;
        self.reason().filter(|(event, _)| is_proven || !lookup.may_have_missed(event, self.write))
    }
}

/// Whether a node came, went or changed between the two events, which a DaemonSet follows too.
fn has_node_changed(lookup: &mut Lookup, earlier: &Event, later: &Event) -> Result<bool> {
    let nodes = Filter { types: vec![Type::new("", "nodes")], ..Filter::default() };
    let mut has_changed = false;
    lookup.archives.scan(&nodes.between(Some(earlier.time), Some(later.time)).doing(&Action::CHANGES), |record| {
        has_changed |= record.request().is_none_or(|request| request.subresource() != "status");
        Ok(())
    })?;
    Ok(has_changed)
}

/// `None` if the caller of `write` is not known to be the owner's controller.
pub fn of_owner(lookup: &mut Lookup, write: &Event, owner: &Owner) -> Result<Option<Step>> {
    let family = lookup.family(&owner.uid)?;
    let Some(manner) = Manner::of(write, owner, &family) else { return Ok(None) };
    let is_owner =
        |event: &Event| event.uid() == owner.uid && [&*write.object.namespace, ""].contains(&&*event.object.namespace);
    let reason = Past::new(write, manner, &family, is_owner).sure_reason(lookup);
    Ok(Some(match reason {
        Some((event, Basis::Owner)) if owner.kind == "DaemonSet" && has_node_changed(lookup, event, write)? => {
            Step::unseen(Unseen::OwnerChange(owner.clone()))
        }
        Some((event, basis)) => Step::link(event, basis),
        None => Step::unseen(Unseen::OwnerChange(owner.clone())),
    }))
}

/// Endpoints have no owner reference, and belong to the Service of their name.
pub fn of_service(lookup: &mut Lookup, write: &Event) -> Result<Step> {
    let mut family = [lookup.named(&service_of(&write.object))?, lookup.named(&write.object)?].concat();
    family.sort_by_key(|event| event.time);
    crate::query::order::events_by_version(&mut family);
    let past = Past::new(write, Manner::Endpoints, &family, |event| event.object.resource == "services");
    Ok(match past.sure_reason(lookup) {
        Some((event, Basis::Owner)) => Step::link(event, Basis::Service),
        Some((event, basis)) => Step::link(event, basis),
        None => Step::unseen(Unseen::Reason),
    })
}

/// Every new namespace gets a service account and a ConfigMap, and gets them again if they are deleted.
pub fn of_new_namespace(lookup: &mut Lookup, write: &Event) -> Result<Step> {
    let is_recent = |event: &&Event| event.precedes(write) && write.time.since(event.time) <= PROMPTLY;
    if let Some(deletion) = lookup.named(&write.object)?.iter().rfind(is_recent).filter(|event| event.chose_deletion())
    {
        return Ok(Step::link(deletion, Basis::Object));
    }
    let namespace = lookup.named(&namespace_of(&write.object))?;
    let created = namespace.iter().filter(is_recent).rfind(|event| event.action == Action::Created);
    Ok(created.map_or(Step::unseen(Unseen::Reason), |created| Step::link(created, Basis::Namespace)))
}

/// `None` unless `write` is an [echo](Event::is_echo).
pub fn echoed(lookup: &mut Lookup, write: &Event) -> Result<Option<Step>> {
    let is_taint = write.touches("spec.taints");
    if write.actor() == Actor::Person || !(is_taint || write.is_echo(None)) {
        return Ok(None);
    }
    let family = lookup.family(write.uid())?;
    let mut earlier = family.iter().filter(|event| event.uid() == write.uid() && event.precedes(write));
    let source = match is_taint {
        true => earlier.rfind(|event| !event.is_status() && !event.has_same_actor(write)),
        false => earlier.find(|event| event.action == Action::Created),
    };
    if !write.is_echo(source) {
        return Ok(None);
    }
    let is_sure =
        |source: &&Event| !is_taint || (source.touches("spec.unschedulable") && !lookup.may_have_missed(source, write));
    Ok(Some(source.filter(is_sure).map_or(Step::unseen(Unseen::Reason), |source| Step::link(source, Basis::Object))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::sketch::events;

    /// Who is named for the script's last write, which is by the controller `c` of the object `owner`.
    fn named(manner: Manner, script: &str) -> String {
        let family = events(script, 1);
        let past = Past::new(family.last().unwrap(), manner, &family, |event| event.uid() == "owner");
        past.reason().and_then(|(event, _)| event.user()).unwrap_or("nobody").into()
    }

    #[test]
    fn a_creation_or_deletion_answers_one_reason_or_names_nobody() {
        let start = "ann create owner; c create pod1; c create pod2; wait 20;";
        for (rest, expected) in [
            ("bob delete pod1; c create pod3", "bob"),
            ("bob delete pod1; c create pod3; cy delete pod2; c create pod4", "cy"),
            ("bob delete pod1; cy delete pod2; c create pod3", "nobody"),
            ("bob delete pod1; cy delete pod2; c create pod3; c create pod4", "nobody"),
            ("bob delete pod1; cy delete pod2; c create pod2", "cy"),
            ("kubelet update pod1 status.phase=Running>Failed; c create pod3", "kubelet"),
            ("bob update owner spec.replicas=2>3; c create pod3", "bob"),
            ("bob update owner spec.replicas=2>3; c create pod3; c create pod4", "nobody"),
            ("bob update owner spec.replicas=2>3; cy delete pod1; c create pod3", "nobody"),
            ("bob update owner spec.replicas=2>3; cy update owner spec.replicas=3>4; c create pod3", "bob"),
            ("bob update owner spec.replicas=2>3; cy update owner metadata.labels.a=x>y; c create pod3", "bob"),
            ("bob update owner spec.replicas=2>3; cy update owner spec.template.a=x>y; c create pod3", "bob"),
            ("bob update owner spec.replicas=2>1; c create pod3", "nobody"),
            ("bob update owner spec.replicas=2>1; c delete pod1", "bob"),
            (
                "bob update owner spec.replicas=2>1; cy update owner spec.replicas=1>0; c delete pod1; c delete pod2",
                "cy",
            ),
            ("bob update owner spec.replicas=2>3; c delete pod1", "nobody"),
            ("bob update pod1 metadata.labels.app=a>b; c create pod3", "nobody"),
            ("wait 3600; c create pod3", "nobody"),
        ] {
            assert_eq!(named(Manner::Replicas, &format!("{start}{rest}")), expected, "{rest}");
        }
    }

    #[test]
    fn an_update_follows_the_last_change_that_can_have_asked_for_it() {
        let start = "ann create owner; c create pod; wait 3600; ci update owner spec.template.a=x>y;";
        let bob = "bob update owner spec.replicas=2>5;";
        for (manner, rest, expected) in [
            (Manner::Deployment, "c update pod spec.replicas=2>1; wait 300; c update pod spec.replicas=1>0", "ci"),
            (Manner::Deployment, "wait 3600; c update pod spec.replicas=2>1", "nobody"),
            (Manner::Deployment, &format!("{bob} c update pod spec.replicas=2>5"), "bob"),
            (Manner::Deployment, &format!("{bob} c update pod spec.replicas=2>1"), "ci"),
            (
                Manner::Deployment,
                &format!("{bob} cy update owner spec.replicas=5>7; c update pod spec.replicas=2>5"),
                "bob",
            ),
            (Manner::Deployment, "bob update pod spec.replicas=2>9; c update pod spec.replicas=9>2", "nobody"),
            (Manner::Custom, "c update pod data.a=1>2", "ci"),
            (Manner::Custom, "c update pod data.a=1>2; c update pod data.a=2>3", "nobody"),
            (Manner::Custom, "wait 600; c update pod data.a=1>2", "nobody"),
            (Manner::Custom, "bob delete owner; wait 3600; c delete pod", "bob"),
        ] {
            assert_eq!(named(manner, &format!("{start}{rest}")), expected, "{rest}");
        }
    }
}
