//! Whether a question could match what was never recorded, or is no longer kept.

use std::collections::BTreeSet;

use crate::{
    archive::{Filter, allows},
    k8s::{self, resources},
    pipeline::policy::{Omission, Policy, TypeName},
    record::{Action, Stretch, User, Verb},
    store::{DroppedKind, DroppedResource, Shelf},
};

/// What an answer speaks of.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// The attempts to change objects, as a history does.
    Attempts,
    /// The changes that somebody asked for, which a Lease's renewal is not.
    Intents,
    /// All requests that match, of which there are some.
    Requests,
    /// That no request matches.
    NoRequests,
}

pub struct Scope<'a> {
    pub filter: &'a Filter,
    pub claim: Claim,
}

impl Scope<'_> {
    fn allows_any(&self, actions: &[Action]) -> bool {
        allows(&self.filter.actions, |action| actions.contains(action))
    }

    /// Whether it asks in so many words for requests that change nothing.
    fn names_reads(&self) -> bool {
        self.filter.verbs.iter().any(|verb| !verb.is_write()) || self.filter.actions.contains(&Action::Read)
    }

    fn speaks_of_reads(&self) -> bool {
        !matches!(self.claim, Claim::Attempts | Claim::Intents) || self.names_reads()
    }

    /// Whether a capture that sees no refusals or reads may have missed a match.
    pub fn needs_refusals_or_reads(&self) -> bool {
        self.claim != Claim::Intents && self.allows_any(&[Action::Refused, Action::Read])
    }

    /// Whether a write that is only known to have been admitted could be missing from the answer, or be in it in vain.
    pub fn needs_stored_writes(&self) -> bool {
        !self.filter.actions.is_empty() || !self.filter.fields.is_empty() || self.claim == Claim::Intents
    }

    /// Whether requests that a policy leaves out in this way could match.
    fn could_match(&self, omission: Omission) -> bool {
        let filter = self.filter;
        let has_subresource = |wanted: &[&str]| {
            allows(&filter.types, |ty| ty.subresource.as_deref().is_none_or(|own| wanted.contains(&own)))
        };
        let may_be_read = filter.fields.is_empty()
            && self.speaks_of_reads()
            && self.allows_any(&[Action::Read, Action::Refused, Action::Unknown, Action::Used]);
        match omission {
            Omission::SomeWrites => true,
            Omission::SomeReads => may_be_read || (self.speaks_of_reads() && self.allows_any(&[Action::Connected])),
            // Every 401 and 403 is recorded, and so is every exec, attach, port-forward and proxied request.
            Omission::Reads => {
                let channels = ["exec", "attach", "portforward", "proxy"];
                may_be_read
                    && allows(&filter.statuses, |(low, high)| low != high || !matches!(low, 401 | 403))
                    && allows(&filter.types, |ty| ty.subresource.as_deref().is_none_or(|own| !channels.contains(&own)))
            }
            Omission::Reviews | Omission::LeaseRenewals if self.claim == Claim::Intents => false,
            Omission::Reviews => {
                filter.allows_status(201)
                    && filter.fields.is_empty()
                    && filter.names.is_empty()
                    && self.allows_any(&[Action::Used])
                    && has_subresource(&[])
            }
            Omission::LeaseRenewals => {
                let actions = [Action::Updated, Action::Written, Action::NoChange, Action::DryRun];
                !filter.without_routine
                    && filter.allows_status(200)
                    && self.allows_any(&actions)
                    && has_subresource(&[])
            }
        }
    }

    /// What the policy of `stretch` left out that could match.
    pub fn omissions(&self, stretch: &Stretch) -> BTreeSet<Omission> {
        let policy = Policy::of(stretch);
        let all_verbs = [Verb::WRITES.as_slice(), &Verb::READS].concat();
        let verbs = if self.filter.verbs.is_empty() { &all_verbs } else { &self.filter.verbs };
        let types = self.filter.types.iter().map(|ty| Some(TypeName { group: &ty.group, resource: &ty.resource }));
        let types: Vec<_> = if self.filter.types.is_empty() { vec![None] } else { types.collect() };
        let leases = k8s::qualified("coordination.k8s.io", "leases");
        let omission = |verb, ty| {
            policy.as_ref().map_or(Some(Omission::some_of(verb)), |policy: &Policy| policy.omission(verb, ty))
        };
        let all = verbs.iter().flat_map(|verb| types.iter().filter_map(move |ty| omission(verb, *ty)));
        // No policy leaves out what the capture never gets.
        let is_seen = |omission: &Omission| match omission {
            Omission::Reads | Omission::SomeReads | Omission::Reviews => stretch.guarantees.refusals_and_reads,
            Omission::LeaseRenewals => stretch.reach.as_ref().is_none_or(|reach| !reach.left_out.contains(&leases)),
            Omission::SomeWrites => true,
        };
        all.filter(|omission| is_seen(omission) && self.could_match(*omission)).collect()
    }

    /// Whether leaving these out makes the answer incomplete. Requests that change nothing do so only
    /// if they were asked for by name, or if the answer is that there is nothing.
    pub fn is_limited_by(&self, omission: Omission) -> bool {
        let is_named = match omission {
            Omission::Reviews => !self.filter.types.is_empty() || !self.filter.actions.is_empty(),
            _ => self.names_reads(),
        };
        omission.hides_writes() || is_named || self.claim == Claim::NoRequests
    }

    /// Whether records of this kind, which were removed for size, could have matched.
    pub fn could_have_matched(&self, kind: &DroppedKind) -> bool {
        let filter = self.filter;
        let has_type = allows(&filter.types, |ty| match &kind.resource {
            DroppedResource::Any => true,
            DroppedResource::BuiltIn(resource) => *resource == ty.resource,
            // Counts may have lost their type.
            DroppedResource::Other => {
                kind.shelf == Shelf::Counts || resources::built_in(&ty.group, &ty.resource).is_none()
            }
        });
        let is_of_any_kind = kind.resource == DroppedResource::Any || kind.shelf == Shelf::Counts;
        let has_deed = self.allows_any(&[kind.action])
            && (kind.attempts || self.speaks_of_reads())
            && (!kind.attempts || allows(&filter.verbs, Verb::is_write));
        let has_caller = kind.shelf == Shelf::Routine || allows(&filter.users, |user| user.matches(User::ANONYMOUS));
        has_type
            && has_caller
            && (has_deed || (is_of_any_kind && self.allows_any(&[Action::Refused, Action::Unknown, Action::Read])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        archive::Type,
        record::{Origin, Time},
    };

    #[test]
    fn the_default_policy_limits_only_what_it_leaves_out() {
        use Omission::{LeaseRenewals, Reads, Reviews};
        let stretch = Stretch::of_first_release(Origin::default(), r#""writes""#, Time(0), Time(0), None);
        let of_type = |group, resource| Filter { types: vec![Type::new(group, resource)], ..Filter::default() };
        let secrets = || of_type("", "secrets");
        let leases = || of_type("coordination.k8s.io", "leases");
        let exec = Type { subresource: Some("exec".into()), ..Type::new("", "pods") };
        for (filter, claim, limits, notes) in [
            (secrets(), Claim::Attempts, &[][..], &[][..]),
            (secrets(), Claim::Requests, &[], &[Reads]),
            (secrets(), Claim::NoRequests, &[Reads], &[]),
            (Filter { verbs: vec![Verb::List], ..secrets() }, Claim::Attempts, &[Reads], &[]),
            (Filter { verbs: vec![Verb::Update], ..secrets() }, Claim::NoRequests, &[], &[]),
            (leases(), Claim::Attempts, &[LeaseRenewals], &[]),
            (leases().doing(&[Action::Deleted]), Claim::NoRequests, &[], &[]),
            (Filter::default(), Claim::Requests, &[LeaseRenewals], &[Reads, Reviews]),
            (Filter { statuses: vec![(401, 401)], ..Filter::default() }, Claim::NoRequests, &[], &[]),
            (Filter { types: vec![exec], ..Filter::default() }, Claim::NoRequests, &[], &[]),
            (of_type("authentication.k8s.io", "tokenreviews"), Claim::Requests, &[Reviews], &[Reads]),
        ] {
            let scope = Scope { filter: &filter, claim };
            let found: (Vec<_>, Vec<_>) =
                scope.omissions(&stretch).into_iter().partition(|left| scope.is_limited_by(*left));
            assert_eq!(found, (limits.to_vec(), notes.to_vec()), "{filter:?}");
        }
    }
}
