//! A log does not say what a write changed, so an annotation looks like a new template. A link from a log
//! stands only where nobody else can have been the reason.

use super::{directive::Directive, manner::Manner};
use crate::{
    query::event::Event,
    record::{Action, Outcome},
};

/// The events of one family before the write that is to be explained, as `Past` has them.
pub struct Rivals<'a, 'e> {
    pub write: &'e Event,
    pub manner: Manner,
    pub events: &'a [(&'e Event, Option<Directive>)],
    /// The controller's stored writes of the owner's status. Each ends a round of its work on the version that it replaced.
    pub reports: &'a [&'e Event],
}

impl Rivals<'_, '_> {
    /// Whether the controller had dealt with `rival` before `reason` came.
    fn was_answered(&self, rival: &Event, reason: &Event) -> bool {
        let is_between = |event: &Event| rival.precedes(event) && event.precedes(reason);
        if !self.reports.is_empty() {
            return self.reports.iter().any(|report| is_between(report));
        }
        // GKE logs no status writes by default.
        self.events
            .iter()
            .any(|(event, directive)| directive.is_none() && event.has_same_actor(self.write) && is_between(event))
    }

    /// Whether the work that a directive asks for can go on after its first answer, and `write` can be a part of that.
    fn may_go_on(&self, directive: Directive) -> bool {
        match self.manner {
            Manner::Replicas => false,
            Manner::Deployment => directive == Directive::Changed && self.write.action != Action::Created,
            _ => true,
        }
    }

    /// Whether another caller than that of `reason` may be behind the write.
    pub fn has_any(&self, reason: &Event) -> bool {
        let is_another = |event: &Event| !event.has_same_actor(reason) && !event.has_same_actor(self.write);
        self.events.iter().filter(|(event, _)| is_another(event)).any(|&(event, directive)| match directive {
            None => {
                let is_routine = event.is_status() || (event.actor().is_built_in() && !event.chose_deletion());
                let is_fresh = self.write.time.since(event.time) <= self.manner.patience();
                !is_routine && is_fresh && !self.was_answered(event, reason)
            }
            Some(_) if self.write.time.since(event.time) > self.manner.patience() => false,
            Some(directive) => {
                // A StatefulSet's replacement has the name of the pod that was lost.
                let is_replacement = reason.object == self.write.object;
                !is_replacement && (self.may_go_on(directive) || !self.was_answered(event, reason))
            }
        })
    }
}

/// Whether `event` is the status write with which the controller of `write` ended a round.
pub fn is_report(event: &Event, write: &Event) -> bool {
    event.is_status() && event.outcome == Outcome::Stored && event.has_same_actor(write)
}
