//! Writes that follow from a deletion: the object's own, or that of its owner, namespace, definition or Service.

use anyhow::Result;

use super::{Basis, Step, Unseen, lookup::Lookup};
use crate::{
    query::{
        event::Event,
        life::{Life, may_have_missed_a_life},
    },
    record::{Action, ChangeOp, ObjectKey, Owner, field_path},
};

/// The request that chose the deletion of `parent`, in the life of it that `event` came in or after.
/// With `is_still_there`, the parent's removal waits for `event`, and so cannot have come before it.
fn deletion_of(
    lookup: &mut Lookup,
    parent: &ObjectKey,
    event: &Event,
    basis: Basis,
    is_still_there: bool,
) -> Result<Step> {
    let mut life = Life::default();
    lookup.named(parent)?.iter().filter(|earlier| earlier.precedes(event)).for_each(|earlier| life.add(earlier));
    let is_earlier_life = is_still_there && life.deletion.removed.is_some();
    let chosen = life
        .deletion
        .chosen()
        .filter(|chosen| !is_earlier_life && !may_have_missed_a_life(lookup.archives, parent, chosen.time, event.time));
    Ok(chosen.map_or(Step::unseen(Unseen::Deletion(basis)), |chosen| Step::link(chosen, basis)))
}

pub fn namespace_of(object: &ObjectKey) -> ObjectKey {
    ObjectKey { resource: "namespaces".into(), name: object.namespace.clone(), ..ObjectKey::default() }
}

pub fn service_of(endpoints: &ObjectKey) -> ObjectKey {
    ObjectKey { resource: "services".into(), ..endpoints.clone() }
}

pub fn with_namespace(lookup: &mut Lookup, event: &Event) -> Result<Step> {
    deletion_of(lookup, &namespace_of(&event.object), event, Basis::Namespace, true)
}

pub fn definition_of(object: &ObjectKey) -> ObjectKey {
    ObjectKey {
        group: "apiextensions.k8s.io".into(),
        resource: "customresourcedefinitions".into(),
        namespace: String::new(),
        name: format!("{}.{}", object.resource, object.group),
    }
}

pub fn with_definition(lookup: &mut Lookup, event: &Event) -> Result<Step> {
    deletion_of(lookup, &definition_of(&event.object), event, Basis::Definition, true)
}

pub fn with_service(lookup: &mut Lookup, event: &Event) -> Result<Step> {
    deletion_of(lookup, &service_of(&event.object), event, Basis::Service, false)
}

/// The link from a custom object's deletion to its definition's, or from Endpoints' to their Service's, if that was seen.
pub fn with_parent(lookup: &mut Lookup, event: &Event) -> Result<Option<Step>> {
    let step = match event.action.is_deletion() {
        true if event.is_on_custom_object() => Some(with_definition(lookup, event)?),
        true if event.object.has_type("", "endpoints") => Some(with_service(lookup, event)?),
        _ => None,
    };
    Ok(step.filter(|step| matches!(step, Step::Link(_))))
}

/// `event` finishes a deletion that was asked for earlier.
pub fn as_asked(lookup: &mut Lookup, event: &Event) -> Result<Step> {
    if event.uid().is_empty() {
        return deletion_of(lookup, &event.object, event, Basis::Object, true);
    }
    // With a uid, no gap can have hidden another object of this name.
    let family = lookup.family(event.uid())?;
    let mut earlier = family.iter().filter(|other| other.uid() == event.uid() && other.precedes(event));
    let asked = earlier.find(|other| other.chose_deletion() || other.touches("metadata.deletionTimestamp"));
    Ok(asked.map_or(Step::unseen(Unseen::Deletion(Basis::Object)), |asked| Step::link(asked, Basis::Object)))
}

/// The uids in the owner references that `event` added or removed.
fn references(event: &Event, op: ChangeOp) -> impl Iterator<Item = String> {
    let changes = event.changes().iter().filter(move |change| change.op == op);
    changes.filter_map(|change| match &change.steps()[..] {
        [_, list, field_path::Step::Item { value, .. }, last]
            if list.key() == Some("ownerReferences") && last.key() == Some("uid") =>
        {
            Some(value.to_string())
        }
        _ => None,
    })
}

/// The garbage collector deletes an object whose owners have all gone, and takes a gone owner off any other.
pub fn collected(lookup: &mut Lookup, event: &Event) -> Result<Step> {
    let Some(effect) = event.stored_or_admitted().filter(|effect| !effect.uid.is_empty()) else {
        return Ok(Step::unseen(Unseen::Owners));
    };
    let own = lookup.family(&effect.uid)?;
    let own = || own.iter().filter(|other| other.uid() == effect.uid && other.precedes(event));
    let owners: Vec<Owner> = match event.action {
        Action::Updated => {
            let known = |uid: String| {
                own()
                    .flat_map(Event::effect)
                    .flat_map(|effect| &effect.owners)
                    .find(|owner| owner.uid == uid)
                    .cloned()
                    .unwrap_or(Owner { uid, ..Owner::default() })
            };
            references(event, ChangeOp::Removed).map(known).collect()
        }
        _ if effect.lacks_owners() => match own().flat_map(Event::effect).rfind(|known| !known.lacks_owners()) {
            Some(known) => known.owners.clone(),
            None => return Ok(Step::unseen(Unseen::Owners)),
        },
        _ => effect.owners.clone(),
    };

    let mut last: Option<Event> = None;
    let mut unseen = vec![];
    let mut is_elsewhere = false;
    for owner in owners {
        let family = lookup.family(&owner.uid)?;
        let life = || family.iter().filter(|other| other.uid() == owner.uid && other.precedes(event));
        let is_foreign = life().any(|other| ![&*effect.object.namespace, ""].contains(&&*other.object.namespace));
        is_elsewhere |= is_foreign;
        let asked = life().find(|other| other.chose_deletion() || other.touches("metadata.deletionTimestamp"));
        let Some(asked) = asked.filter(|_| !is_foreign) else {
            unseen.push(owner);
            continue;
        };
        let names_it = |other: &&Event| {
            other.action == Action::Created || references(other, ChangeOp::Added).any(|uid| uid == owner.uid)
        };
        // A controller may not yet know that the owner is gone. Anyone else has restored an old manifest.
        let named_by = own().rfind(names_it).filter(|naming| !naming.actor().is_built_in());
        if let Some(named_by) = named_by.filter(|naming| life().any(|end| end.removed_before(naming))) {
            return Ok(Step::unseen(Unseen::OwnerWasGone { owner, named_by: named_by.clone() }));
        }
        if own().next().is_none() && may_have_missed_a_life(lookup.archives, &event.object, asked.time, event.time) {
            unseen.push(owner);
        } else if last.as_ref().is_none_or(|last| last.precedes(asked)) {
            last = Some(asked.clone());
        }
    }
    Ok(match last {
        _ if !unseen.is_empty() => Step::unseen(Unseen::OwnerDeletion { owners: unseen, is_elsewhere }),
        Some(last) => Step::link(&last, Basis::Owner),
        None => Step::unseen(Unseen::Reason),
    })
}
