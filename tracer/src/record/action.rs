//! What a record did: to the object that it named, or to any one object.

use serde::{Deserialize, Serialize};

use super::{Effect, ObjectKey, Op, Record, Refusal, Request, Review, Verb};

/// What the evidence proves about storage.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Outcome {
    Stored,
    NothingStored,
    /// The server accepted the request, and the capture could not see what it stored.
    Unproven,
    Refused,
    /// The request timed out, or failed in a way that can follow a write.
    Unknown,
}

/// What happened, as one word for tables, JSON and `--action`.
#[derive(
    Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Created,
    Updated,
    /// An update through the `scale` subresource.
    Scaled,
    Deleted,
    /// A delete that a finalizer or a grace period holds up, or whose result was not seen.
    #[serde(rename = "deletion asked")]
    #[strum(serialize = "deletion asked")]
    DeletionAsked,
    Evicted,
    /// A create, update or patch whose result was not seen.
    Written,
    #[serde(rename = "no change")]
    #[strum(serialize = "no change")]
    NoChange,
    #[serde(rename = "dry run")]
    #[strum(serialize = "dry run")]
    DryRun,
    Refused,
    Unknown,
    /// An exec, attach, port-forward or proxied request.
    Connected,
    Read,
    /// A request that stores nothing by design, such as for a token or a review.
    Used,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub action: Action,
}

/// What a request set out to do, whatever came of it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Intent {
    Write,
    Delete,
    Evict,
    Connect,
    Read,
    Use,
}

impl Action {
    /// The actions that change an object, or may have.
    pub const CHANGES: [Self; 7] =
        [Self::Created, Self::Updated, Self::Scaled, Self::Deleted, Self::DeletionAsked, Self::Evicted, Self::Written];

    /// As it stands in JSON and in tables.
    pub fn word(self) -> &'static str {
        self.into()
    }

    pub fn is_change(self) -> bool {
        Self::CHANGES.contains(&self)
    }

    pub fn is_deletion(self) -> bool {
        matches!(self, Self::Deleted | Self::DeletionAsked | Self::Evicted)
    }
}

impl Intent {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Write | Self::Delete | Self::Evict)
    }
}

impl Request {
    pub fn intent(&self) -> Intent {
        match (&self.verb, &self.object) {
            (Verb::Proxy, _) => Intent::Connect,
            (_, Some(object)) if object.is_channel() => Intent::Connect,
            (verb, _) if verb.is_delete() => Intent::Delete,
            (Verb::Create, Some(object)) if object.subresource == "eviction" => Intent::Evict,
            (Verb::Create, Some(object)) if object.subresource == "token" || object.is_review() => Intent::Use,
            (verb, _) if verb.is_write() => Intent::Write,
            (Verb::Other(_), _) => Intent::Use,
            _ => Intent::Read,
        }
    }

    /// Whether the status alone shows that the server turned the request down before any write.
    fn is_refused_by_status(&self) -> bool {
        match self.status {
            Some(401) => true,
            Some(403) if self.refusal.as_ref().is_some_and(|refusal| refusal.by == Refusal::AUTHORIZATION) => true,
            // A collection delete stops at the first object that fails, and may have removed others by then.
            _ if self.verb == Verb::DeleteCollection => false,
            // The server answers 400 and 406 also when it cannot format an object that it has stored.
            Some(400 | 406) => false,
            status => matches!(status, Some(300..500)),
        }
    }

    /// The verdict for an object that is not among the effects.
    fn verdict_without_effect(&self, may_have_effect: bool) -> Verdict {
        let is_proven = self.effects.is_some() && !may_have_effect && !self.is_truncated("effects");
        let intent = self.intent();
        if !self.succeeded() {
            let is_over = self.status.is_some() || self.review.is_some();
            let is_refused = (is_proven && is_over) || (!may_have_effect && self.is_refused_by_status());
            return match is_refused {
                true => Verdict { outcome: Outcome::Refused, action: Action::Refused },
                false => Verdict { outcome: Outcome::Unknown, action: Action::Unknown },
            };
        }
        let action = match intent {
            Intent::Connect => Action::Connected,
            Intent::Read => Action::Read,
            Intent::Use => Action::Used,
            _ if self.dry_run && !may_have_effect => Action::DryRun,
            _ if is_proven || self.review == Some(Review::NoOp) => Action::NoChange,
            Intent::Delete => Action::DeletionAsked,
            Intent::Evict => Action::Evicted,
            Intent::Write => Action::Written,
        };
        Verdict { outcome: if is_proven { Outcome::NothingStored } else { Outcome::Unproven }, action }
    }
}

impl Record {
    /// What it did to the object that it named, or else to the objects of that type.
    pub fn verdict(&self) -> Verdict {
        let asked = self.request().and_then(|request| request.object.as_ref());
        let is_asked_type =
            |effect: &&Effect| asked.is_none_or(|asked| effect.object.has_type(&asked.group, &asked.resource));
        match self.effects().iter().rfind(is_asked_type) {
            Some(effect) => self.verdict_of(effect),
            // A request can change another type alone, as a Binding changes its Pod.
            None => match self.effects().last().filter(|_| self.request().is_some_and(Request::succeeded)) {
                Some(effect) => self.verdict_of(effect),
                None => self.verdict_without_effect(!self.possible_effects().is_empty()),
            },
        }
    }

    /// What it did to one object that it named or changed.
    pub fn verdict_on(&self, object: &ObjectKey) -> Verdict {
        match self.effect_on(object) {
            Some(effect) => self.verdict_of(effect),
            None => self.verdict_without_effect(self.possible_effects().iter().any(|effect| object.is(&effect.object))),
        }
    }

    /// Its last write to `object`.
    pub fn effect_on(&self, object: &ObjectKey) -> Option<&Effect> {
        self.effects().iter().rfind(|effect| object.is(&effect.object))
    }

    /// Whether the deletion of the object of the effect at `index` is known to have been asked for before this
    /// request. One request may both mark a pod and remove it, so its first write to the object decides.
    pub fn was_terminating(&self, index: usize) -> bool {
        self.first_effect_beside(index).is_some_and(|effect| effect.was_terminating)
    }

    /// The record's first write to the object of the effect at `index`. A pod's deletion marks it and then removes it.
    pub fn first_effect_beside(&self, index: usize) -> Option<&Effect> {
        /// A collection delete works on a few objects at a time, so one object's effects are close together.
        const NEARBY: usize = 64;
        let effects = self.effects().get(index.saturating_sub(NEARBY)..=index).unwrap_or_default();
        effects.iter().find(|effect| effects.last().is_some_and(|own| own.object == effect.object))
    }

    /// What one of its own effects amounts to.
    pub fn verdict_of(&self, effect: &Effect) -> Verdict {
        // An eviction also updates a disruption budget, which is not what it evicts.
        let aimed_at_it = self.request().filter(|request| {
            request.object.as_ref().is_some_and(|asked| effect.object.has_type(&asked.group, &asked.resource))
        });
        let action = match (effect.op, aimed_at_it.map(Request::intent)) {
            (Op::Created, _) => Action::Created,
            (Op::Deleted, Some(Intent::Evict)) => Action::Evicted,
            (Op::Deleted, _) => Action::Deleted,
            (Op::Updated, Some(Intent::Evict)) if aimed_at_it.is_some_and(Request::succeeded) => Action::Evicted,
            (Op::Updated, Some(Intent::Delete)) => Action::DeletionAsked,
            (Op::Updated, _) if aimed_at_it.is_some_and(|request| request.subresource() == "scale") => Action::Scaled,
            (Op::Updated, _) => Action::Updated,
        };
        Verdict { outcome: Outcome::Stored, action }
    }

    fn verdict_without_effect(&self, may_have_effect: bool) -> Verdict {
        match self.request() {
            Some(request) => request.verdict_without_effect(may_have_effect),
            None => Verdict { outcome: Outcome::Unknown, action: Action::Unknown },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::ObjectRef, *};

    /// `effects` is `?` for unknown, or a list such as `updated pods,perhaps deleted pods`.
    fn record(line: &str, status: Option<u16>, effects: &str) -> Record {
        let mut words = line.split(' ');
        let verb = words.next().unwrap().into();
        let (resource, subresource) = words.next().map(|ty| ty.split_once('/').unwrap_or((ty, ""))).unwrap();
        let object = ObjectRef {
            resource: resource.into(),
            subresource: subresource.into(),
            name: "x".into(),
            ..ObjectRef::default()
        };
        let effect = |text: &str| {
            let (op, resource) = text.split_once(' ').unwrap();
            Effect::new(
                serde_json::from_value(op.into()).unwrap(),
                ObjectKey { resource: resource.into(), ..object.key() },
            )
        };
        let listed = || effects.split(',').filter(|text| text.contains(' '));
        let possible_effects: Vec<_> = listed().filter_map(|text| text.strip_prefix("perhaps ")).map(effect).collect();
        let stored = listed().filter(|text| !text.starts_with("perhaps ")).map(effect).collect();
        Record::Request(Request {
            verb,
            status,
            dry_run: words.next() == Some("dry"),
            effects: (effects != "?" && possible_effects.is_empty()).then_some(stored),
            possible_effects,
            object: Some(object),
            ..Request::default()
        })
    }

    #[test]
    fn a_verdict_claims_only_what_is_proven() {
        use {Action as A, Outcome as O};
        for (line, status, effects, outcome, action) in [
            ("patch pods", Some(200), "updated pods", O::Stored, A::Updated),
            ("patch pods/scale", Some(200), "updated pods", O::Stored, A::Scaled),
            ("patch pods", Some(406), "updated pods", O::Stored, A::Updated),
            ("patch pods", Some(200), "deleted pods", O::Stored, A::Deleted),
            ("patch pods", Some(200), "", O::NothingStored, A::NoChange),
            ("patch pods", Some(200), "?", O::Unproven, A::Written),
            ("patch pods", Some(406), "?", O::Unknown, A::Unknown),
            ("patch pods", Some(409), "?", O::Refused, A::Refused),
            ("patch pods", Some(500), "", O::Refused, A::Refused),
            ("patch pods", Some(504), "perhaps updated pods", O::Unknown, A::Unknown),
            ("patch pods", None, "?", O::Unknown, A::Unknown),
            ("delete pods", Some(200), "updated pods", O::Stored, A::DeletionAsked),
            ("delete pods", Some(200), "?", O::Unproven, A::DeletionAsked),
            ("delete pods dry", Some(200), "?", O::Unproven, A::DryRun),
            ("delete pods dry", Some(200), "deleted pods", O::Stored, A::Deleted),
            ("deletecollection pods", Some(403), "?", O::Unknown, A::Unknown),
            ("deletecollection pods", Some(403), "", O::Refused, A::Refused),
            ("create pods/eviction", Some(201), "updated poddisruptionbudgets,updated pods", O::Stored, A::Evicted),
            ("create pods/eviction", Some(409), "updated pods", O::Stored, A::Updated),
            ("create services", Some(422), "created ipaddresses,deleted ipaddresses", O::Refused, A::Refused),
            ("get pods/exec", Some(101), "?", O::Unproven, A::Connected),
            ("create serviceaccounts/token", Some(201), "", O::NothingStored, A::Used),
            ("get pods", Some(200), "", O::NothingStored, A::Read),
            ("get pods", Some(304), "", O::NothingStored, A::Read),
        ] {
            let record = record(line, status, effects);
            let own = record.request().unwrap().object.as_ref().unwrap().key();
            let expected = Verdict { outcome, action };
            assert_eq!([record.verdict(), record.verdict_on(&own)], [expected; 2], "{line} {status:?} {effects}");
        }
    }
}
