//! From a controller's write back to the intent that it followed. docs/causes.md has the rules.
//!
//! Every link needs evidence in the records: a uid, an owner reference, a namespace, a definition
//! or a Service's name. Where that leaves a choice between two callers, the trail ends.

mod directive;
mod ledger;
mod lookup;
mod manner;
mod owned;
mod past;
mod removal;
mod rivals;
mod workload;

use std::{cmp::Reverse, time::Duration};

use anyhow::Result;
use serde::Serialize;

use self::lookup::Lookup;
pub use self::{
    removal::{definition_of, namespace_of},
    workload::Workload,
};
use super::event::Event;
use crate::{
    archive::Archives,
    k8s::actor::Actor,
    record::{Action, Owner, Time},
};

/// Each link is earlier than the one before, so only records that lie about their order could make a chain this long.
const MOST_LINKS: usize = 64;
/// An owner's next write after the one to be explained shows whether any before it were missed.
const LOOK_AHEAD: Duration = Duration::from_secs(600);

/// What ties an event to the one that followed it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// It changed or deleted the owner.
    Owner,
    /// It took away another object of the same owner, which was then replaced.
    Sibling,
    Namespace,
    Definition,
    Service,
    /// It is an earlier write to the same object.
    Object,
}

#[derive(Clone, Debug)]
pub struct Link {
    pub event: Event,
    pub basis: Basis,
}

/// Why a chain goes no further. Its variant's name is its code in JSON.
#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum End {
    /// Its last caller is not known to have followed anything.
    Origin,
    Autoscaler,
    Schedule(Option<Owner>),
    /// A finished Job's time to live ran out.
    Expiry,
    NotSeen(Unseen),
}

/// What a controller followed, and the records do not show.
#[derive(Clone, Debug)]
pub enum Unseen {
    /// The deletion of these owners. With `is_elsewhere`, one of them is in another namespace, where it does not count.
    OwnerDeletion { owners: Vec<Owner>, is_elsewhere: bool },
    /// The owner had gone by the time that this event named it.
    OwnerWasGone { owner: Owner, named_by: Event },
    /// A change of this owner, or the loss of one of its objects, that only one caller can have made.
    OwnerChange(Owner),
    /// The object was not read, so its owners are not known.
    Owners,
    /// The deletion of its namespace, definition or Service, or the request for its own.
    Deletion(Basis),
    /// Something that no record tells of, such as a node that fell silent.
    Reason,
}

/// The causes of one event.
#[derive(Clone, Debug)]
pub struct Chain {
    pub subject: Event,
    /// Nearest first.
    pub links: Vec<Link>,
    pub end: End,
}

/// One step back from an event.
enum Step {
    Link(Link),
    End(End),
}

impl Step {
    fn link(event: &Event, basis: Basis) -> Self {
        Self::Link(Link { event: event.clone(), basis })
    }

    fn unseen(unseen: Unseen) -> Self {
        Self::End(End::NotSeen(unseen))
    }
}

impl Chain {
    /// The deletion that took the subject with it. Of several owners that went one after the other, it is the topmost.
    pub fn taken_by(&self) -> Option<&Link> {
        let is_deletion =
            |link: &&Link| link.event.action.is_deletion() && !matches!(link.basis, Basis::Sibling | Basis::Object);
        let nearest = self.links.first().filter(is_deletion)?;
        self.links.iter().take_while(|link| link.basis == Basis::Owner && is_deletion(link)).last().or(Some(nearest))
    }

    /// The earliest event that is known, which is the subject itself if it followed none.
    pub fn first(&self) -> &Event {
        self.links.last().map_or(&self.subject, |link| &link.event)
    }
}

/// How much may be looked up for an answer that somebody is waiting for.
#[derive(Clone, Copy)]
pub struct Budget {
    /// Each is a round trip to every agent.
    pub fetches: usize,
    pub records: usize,
}

pub struct Causes<'a> {
    lookup: Lookup<'a>,
}

impl<'a> Causes<'a> {
    /// No event to be explained is later than `until`.
    pub fn new(archives: &'a mut Archives, until: Option<Time>) -> Self {
        Self { lookup: Lookup::new(archives, until.map(|until| until.plus(LOOK_AHEAD))) }
    }

    pub fn archives(&mut self) -> &mut Archives {
        self.lookup.archives
    }

    /// How often the archives have been asked so far.
    pub fn fetches(&self) -> usize {
        self.lookup.fetches
    }

    /// The chains of the latest of `events` that the budget allows, in their order. If that is not all of them, it also
    /// gives the time since which it is.
    pub fn latest_chains(&mut self, events: &[Event], budget: Option<Budget>) -> Result<(Vec<Chain>, Option<Time>)> {
        let mut newest_first: Vec<_> = events.iter().enumerate().collect();
        newest_first.sort_by_key(|(_, event)| Reverse(event.record.time()));
        let mut chains = vec![];
        let mut reached = None;
        for (index, event) in newest_first {
            let is_spent =
                budget.is_some_and(|most| self.fetches() > most.fetches || self.lookup.records_read > most.records);
            if is_spent && reached != Some(event.record.time()) {
                break;
            }
            reached = Some(event.record.time());
            chains.push((index, self.chain(event)?));
        }
        chains.sort_by_key(|(index, _)| *index);
        let since = reached.filter(|_| chains.len() < events.len());
        Ok((chains.into_iter().map(|(_, chain)| chain).collect(), since))
    }

    pub fn chain(&mut self, subject: &Event) -> Result<Chain> {
        let mut chain = Chain { subject: subject.clone(), links: vec![], end: End::NotSeen(Unseen::Reason) };
        while chain.links.len() < MOST_LINKS {
            match self.step(chain.first())? {
                Step::Link(link) => chain.links.push(link),
                Step::End(end) => return Ok(Chain { end, ..chain }),
            }
        }
        Ok(Chain { links: vec![], ..chain })
    }

    fn step(&mut self, event: &Event) -> Result<Step> {
        let lookup = &mut self.lookup;
        let actor = event.actor();
        let owner = event.effect().and_then(|effect| effect.manager());
        let finishes_deletion = event.follows_deletion() || (event.action.is_deletion() && !event.chose_deletion());
        match actor {
            Actor::Server if event.is_on_custom_object() => removal::with_definition(lookup, event),
            // The server itself removes a Service's Endpoints, just after the Service.
            Actor::Server if event.is_removal && event.object.has_type("", "endpoints") => {
                removal::with_service(lookup, event)
            }
            // A webhook is not asked about those two, and cannot tell them from a caller's.
            _ if event.lacks_caller()
                && let Some(step) = removal::with_parent(lookup, event)? =>
            {
                Ok(step)
            }
            _ if finishes_deletion && actor != Actor::Person => removal::as_asked(lookup, event),
            Actor::Controller("namespace-controller") if !event.object.namespace.is_empty() => {
                removal::with_namespace(lookup, event)
            }
            Actor::Controller("generic-garbage-collector") => removal::collected(lookup, event),
            Actor::Controller("horizontal-pod-autoscaler") => Ok(Step::End(End::Autoscaler)),
            Actor::Controller("ttl-after-finished-controller") => Ok(Step::End(End::Expiry)),
            Actor::Controller("cronjob-controller") => Ok(Step::End(End::Schedule(owner.cloned()))),
            Actor::Controller("endpoint-controller") if event.action.is_deletion() => {
                removal::with_service(lookup, event)
            }
            Actor::Controller("endpoint-controller") => owned::of_service(lookup, event),
            Actor::Controller("root-ca-cert-publisher" | "service-account-controller")
                if event.action == Action::Created =>
            {
                owned::of_new_namespace(lookup, event)
            }
            _ => {
                if let Some(step) = owned::echoed(lookup, event)? {
                    return Ok(step);
                }
                let step = owner.map(|owner| owned::of_owner(lookup, event, owner)).transpose()?.flatten();
                Ok(step.unwrap_or(if actor.is_built_in() {
                    Step::unseen(Unseen::Reason)
                } else {
                    Step::End(End::Origin)
                }))
            }
        }
    }
}
