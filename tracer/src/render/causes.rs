//! A chain of causes, as sentences and as a tree.

use super::{
    fields,
    table::Column,
    words::{self, clock, person},
};
use crate::{
    query::{
        causes::{Basis, Chain, End, Link, Unseen},
        event::Event,
    },
    record::{Action, Owner},
};

pub fn owner(owner: &Owner) -> String {
    if owner.kind.is_empty() { format!("with the uid {}", owner.uid) } else { format!("{} {}", owner.kind, owner.name) }
}

/// Such as `from 3 to 0`, if the event only scaled its object and the numbers are known.
pub fn scaling(event: &Event) -> Option<String> {
    let change = event.scaling().filter(|_| event.touches_only(&["spec.replicas", "metadata.annotations"]))?;
    Some(format!("from {} to {}", change.from.as_ref()?, change.to.as_ref()?))
}

/// What its caller did, such as `scaled deployment web from 3 to 0`.
fn deed(event: &Event) -> String {
    let object = words::one_object(&event.object);
    match event.action {
        _ if event.admitted().is_some() => format!("{} {object}", words::asked(event)),
        Action::Created => format!("created {object}"),
        Action::Evicted => format!("evicted {object}"),
        action if action.is_deletion() => format!("deleted {object}"),
        _ if event.lacks_old_version() && event.subresource() == "scale" => format!("scaled {object}"),
        _ if let Some(scaling) = scaling(event) => format!("scaled {object} {scaling}"),
        _ => match event.effect().map(|effect| fields::in_a_line(effect, 2)).filter(|changes| !changes.is_empty()) {
            Some(changes) => format!("changed {object} ({changes})"),
            None => format!("changed {object}"),
        },
    }
}

/// Such as `after alice scaled deployment web from 3 to 0`. `None` if the subject followed nothing that was seen.
pub fn after(chain: &Chain) -> Option<String> {
    let first = &chain.links.last()?.event;
    let who = if let End::Autoscaler = chain.end { "an autoscaler".into() } else { person(&first.record) };
    Some(format!("after {who} {}", deed(first)))
}

fn parent(basis: Basis) -> &'static str {
    match basis {
        Basis::Namespace => "namespace",
        Basis::Definition => "definition",
        Basis::Service => "Service",
        Basis::Owner | Basis::Sibling | Basis::Object => "owner",
    }
}

/// The deletion that took the subject with it. Of several owners that went one after the other, it is the topmost.
pub fn went_with(chain: &Chain, is_pending: bool, is_in_headline: bool) -> Option<String> {
    // The headline has said as much of an owner that its caller deleted.
    let is_said = |link: &&Link| is_in_headline && link.basis == Basis::Owner && link.event.is(chain.first());
    let link = chain.taken_by().filter(|link| !is_said(link))?;
    let goes = if is_pending { "is being deleted" } else { "went" };
    let what = match link.basis {
        Basis::Owner => words::one_object(&link.event.object),
        basis => format!("its {} {}", parent(basis), link.event.object.name),
    };
    Some(format!("It {goes} with {what}, which {} deleted at {}.", person(&link.event.record), clock(link.event.time)))
}

/// Why the chain goes no further, where that is not simply that its last caller started it.
pub fn ending(chain: &Chain) -> Option<String> {
    let first = chain.first();
    let it = if chain.links.is_empty() { "it".into() } else { words::one_object(&first.object) };
    let its = if chain.links.is_empty() { "its".into() } else { format!("{it}'s") };
    let unseen = match &chain.end {
        End::Origin => return None,
        End::Autoscaler => return Some("An autoscaler did that, by its metrics and its limits.".into()),
        End::Expiry => return Some("The Job's ttlSecondsAfterFinished ran out.".into()),
        End::Schedule(None) => return Some("A CronJob's schedule did that.".into()),
        End::Schedule(Some(job)) => return Some(format!("The schedule of {} did that.", owner(job))),
        End::NotSeen(unseen) => unseen,
    };
    Some(match unseen {
        Unseen::OwnerDeletion { owners, is_elsewhere } => format!(
            "The garbage collector found no {} for {it}: {}. {} deletion was not seen{}.",
            if owners.len() == 1 { "owner" } else { "owners" },
            words::all_of(owners.iter().map(owner)),
            if owners.len() == 1 { "That owner's" } else { "Their" },
            if *is_elsewhere { "; an owner in another namespace counts as gone" } else { ", and an owner counts only in its own namespace" },
        ),
        Unseen::OwnerWasGone { owner: gone, named_by } => format!(
            "The garbage collector took {it} because {its} owner {} was already gone when {} named that as the owner at {}.",
            owner(gone),
            person(&named_by.record),
            clock(named_by.time)
        ),
        Unseen::OwnerChange(known) => format!(
            "The trail ends there: what made the controller of {} do that was not seen, or could be more than one thing.",
            owner(known)
        ),
        Unseen::Owners => {
            "The garbage collector deletes what has lost its owner. The cause was not seen, since this record names no owners.".into()
        }
        Unseen::Deletion(Basis::Object) if chain.links.is_empty() => return None,
        Unseen::Deletion(Basis::Object) => format!("The trail ends there: the request to delete {it} was not seen."),
        Unseen::Deletion(basis) => {
            format!("That happens when {its} {} is deleted, but the request for that was not seen.", parent(*basis))
        }
        Unseen::Reason if chain.links.is_empty() && !first.action.is_deletion() => return None,
        Unseen::Reason => "The trail ends there: what led Kubernetes to do that was not seen.".into(),
    })
}

/// One row for each step, from whoever started it down to the subject.
pub fn tree(chain: &Chain) -> Vec<Column> {
    let events: Vec<&Event> = chain.links.iter().rev().map(|link| &link.event).chain([&chain.subject]).collect();
    let who = events.iter().enumerate().map(|(depth, event)| {
        let branch = if depth == 0 { String::new() } else { format!("{}└ ", "  ".repeat(depth - 1)) };
        format!("{branch}{}", words::short_caller(&event.record))
    });
    let what = events.iter().map(|event| match event.effect().filter(|_| !event.action.is_deletion()) {
        Some(effect) if let Some(first) = fields::of_effect(effect, 1).into_iter().next() => first,
        _ => event.action.word().into(),
    });
    let times = events.iter().map(|event| super::zone::local(event.time).strftime("%H:%M:%S").to_string());
    vec![
        Column::new("", who),
        Column::new("", events.iter().map(|event| words::one_object(&event.object))),
        Column::new("", what),
        Column::new("", times).dropped_at(0),
    ]
}
