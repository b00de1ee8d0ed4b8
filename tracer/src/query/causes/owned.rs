//! Writes by which a controller keeps an object in line with its owner, Service or namespace.

use anyhow::Result;

use super::{
    Basis, Step, Unseen,
    lookup::{Evidence, Lookup},
    manner::{Manner, PROMPTLY},
    past::Past,
    removal::{namespace_of, service_of},
};
use crate::{
    archive::{Filter, Type},
    k8s::actor::Actor,
    query::event::Event,
    record::{Action, Owner},
};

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
    let reason = Past::new(write, manner, &family, is_owner).sure_reason(lookup)?;
    Ok(Some(match reason {
        Some((event, Basis::Owner)) if manner == Manner::Daemon && has_node_changed(lookup, event, write)? => {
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
    Ok(match past.sure_reason(lookup)? {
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
    let is_sure = |source: &&Event| {
        !is_taint || (source.touches("spec.unschedulable") && lookup.evidence_between(source, write) == Evidence::Whole)
    };
    Ok(Some(source.filter(is_sure).map_or(Step::unseen(Unseen::Reason), |source| Step::link(source, Basis::Object))))
}
