//! One request that a capture recorded and an audit log has too. An answer has it once, with the better evidence.

use std::{collections::HashMap, time::Duration};

use uuid::Uuid;

use super::relay::unless_many;
use crate::{
    archive::{Archives, Filter, Lookup, Name, Type},
    pipeline::imported::{CUT_TIME, Timing, ask_the_same},
    record::{Intent, ObjectRef, Record, Request, Review, Source, Stretch, Time},
};

/// A proxy's clock may be this far from its server's.
const MOST_APART: Duration = Duration::from_secs(10);
/// A review has no Audit-ID, so it must have come this close to the time in which the request was open.
const REVIEW_SKEW: Duration = Duration::from_secs(2);

/// What a request and its twin have in common.
#[derive(Eq, Hash, PartialEq)]
enum Key {
    AuditId(String),
    Review { resource: String, subresource: String, acting: String },
}

fn is_logged(request: &Request) -> bool {
    request.origin.source == Source::Audit
}

fn review_key(request: &Request) -> Option<Key> {
    let ObjectRef { resource, subresource, .. } = request.object.clone()?;
    let acting = request.users().last()?.name.clone();
    let is_reviewed = request.intent().is_change() || request.intent() == Intent::Connect;
    (is_reviewed && (is_logged(request) || request.review.is_some())).then_some(Key::Review {
        resource,
        subresource,
        acting,
    })
}

fn id_key(request: &Request) -> Option<Key> {
    (!request.audit_id.is_empty()).then(|| Key::AuditId(request.audit_id.clone()))
}

/// How far `time` is from the time in which the request was open.
fn distance(logged: &Request, time: Time) -> Duration {
    logged.time.since(time).max(time.since(logged.answered()))
}

/// A caller can send an Audit-ID again, so the two must agree in all else as well.
fn is_copy(logged: &Request, captured: &Request) -> bool {
    let reach = if logged.is_truncated(CUT_TIME) { Timing::Near.reach() } else { MOST_APART };
    !is_logged(captured) && distance(logged, captured.time) <= reach && ask_the_same(logged, captured)
}

fn may_be_reviewed_in(logged: &Request, review: &Request) -> bool {
    let is_same_object = |(a, b): (&ObjectRef, &ObjectRef)| {
        (&a.group, a.stored_namespace()) == (&b.group, b.stored_namespace())
            && (a.name == b.name || (a.name.is_empty() && !b.generate_name.is_empty()))
    };
    is_logged(logged)
        && review.review.is_some()
        && distance(logged, review.time) <= REVIEW_SKEW
        && logged.intent() == review.intent()
        && logged.object.as_ref().zip(review.object.as_ref()).is_some_and(is_same_object)
        && logged.origin.cluster.as_ref().zip(review.origin.cluster.as_ref()).is_none_or(|(a, b)| a == b)
        && (logged.succeeded() || review.stored().is_empty())
}

/// The logged request and the review that are each other's nearest, if `own` is one. `same` are in order of time.
fn reviewed_pair<'a>(own: &'a Request, same: &'a [Request]) -> Option<(&'a Request, &'a Request)> {
    let reach = Timing::Near.reach();
    let start = same.partition_point(|other| other.time < own.time.minus(reach));
    let near = &same[start..same.partition_point(|other| other.time <= own.time.plus(reach))];
    let pairs = |one: &'a Request| {
        let both_ways = near.iter().flat_map(move |other| [(one, other), (other, one)]);
        both_ways.filter(|(logged, review)| may_be_reviewed_in(logged, review))
    };
    let nearest = |one| {
        pairs(one).min_by_key(|(logged, review)| (distance(logged, review.time), logged.time.0.abs_diff(review.time.0)))
    };
    let (logged, review) = nearest(own)?;
    let is_mutual = [logged, review]
        .into_iter()
        .all(|one| nearest(one).is_some_and(|(a, b)| (a.id, b.id) == (logged.id, review.id)));
    // Clocks differ, so a change must not go to one of several people who share a name.
    let caller = |request: &'a Request| request.users().flat_map(|user| user.names()).collect::<Vec<_>>();
    (is_mutual && pairs(review).all(|(rival, _)| caller(rival) == caller(logged))).then_some((logged, review))
}

/// The log's caller and answer, with what the webhook saw stored.
fn join(logged: &Request, review: &Request) -> Request {
    let mut joined = Request { id: review.id, object: review.object.clone(), ..logged.clone() };
    joined.dry_run |= review.dry_run;
    if review.effects.is_some() && review.review.is_some_and(Review::is_accepted) {
        joined.effects.clone_from(&review.effects);
        joined.possible_effects.clear();
    }
    joined
}

/// Selects every record that may be the twin of one of these.
fn around(requests: &[&Request]) -> Filter {
    // One request that lacks a type or a name leaves that list empty.
    let objects = || requests.iter().map(|request| request.object.as_ref());
    let types: Option<_> = objects().map(|object| object.map(|object| (&object.group, &object.resource))).collect();
    let names: Option<_> =
        objects().map(|object| object.map(|object| &object.name).filter(|name| !name.is_empty())).collect();
    let times = || requests.iter().map(|request| request.time);
    Filter {
        since: times().min().map(|first| first.minus(Timing::Near.reach())),
        until: times().max().map(|last| last.plus(Timing::Near.reach())),
        types: unless_many(types.unwrap_or_default()).map(|(group, resource)| Type::new(group, resource)).collect(),
        names: unless_many(names.unwrap_or_default()).map(|name| Name::Is(name.clone())).collect(),
        ..Filter::default()
    }
}

/// The coverage records of captures that ran at a time of which there is an audit log too.
fn beside_logs(archives: &Archives) -> impl Iterator<Item = &Stretch> {
    let (logs, captures): (Vec<_>, Vec<_>) =
        archives.stretches().partition(|stretch| stretch.origin.source == Source::Audit);
    captures
        .into_iter()
        .filter(move |own| logs.iter().any(|log| log.from.max(own.from).since(log.to.min(own.to)) <= MOST_APART))
}

/// Whether the archives can have any.
pub fn are_possible(archives: &Archives) -> bool {
    beside_logs(archives).next().is_some()
}

/// Takes the twins out of a stream of records.
pub struct Twins {
    are_possible: bool,
    has_reviews: bool,
    /// The records that are part of a joined one already, with their times.
    taken: HashMap<Uuid, Time>,
}

impl Twins {
    pub fn new(archives: &Archives) -> Self {
        let has_reviews = beside_logs(archives).any(|stretch| !stretch.guarantees.request_details);
        Self { are_possible: are_possible(archives), has_reviews, taken: HashMap::new() }
    }

    fn keys(&self, request: &Request) -> impl Iterator<Item = Key> + use<> {
        id_key(request).into_iter().chain(self.has_reviews.then(|| review_key(request)).flatten())
    }

    /// Works on the next records of a stream that `filter` selects. They stay oldest first.
    pub fn join(&mut self, records: &mut Vec<Record>, filter: &Filter, lookup: &mut Lookup) {
        let requests = records.iter().filter_map(Record::request).filter(|_| self.are_possible);
        let open: Vec<_> = requests.filter(|request| is_logged(request) || request.review.is_some()).collect();
        if open.is_empty() {
            return;
        }
        let mut same: HashMap<Key, Vec<Request>> =
            open.iter().flat_map(|request| self.keys(request)).map(|key| (key, vec![])).collect();
        // If an archive fails, some requests come twice. Both records are then still true.
        _ = lookup.scan(&around(&open), |record| {
            let Record::Request(request) = record else { return };
            for key in self.keys(&request).filter(|key| !(is_logged(&request) && matches!(key, Key::AuditId(_)))) {
                same.get_mut(&key).into_iter().for_each(|same| same.push(request.clone()));
            }
        });
        same.values_mut().for_each(|same| same.sort_by_key(|request| request.time));

        let oldest = records.first().map_or(Time::MIN, |record| record.time().minus(Timing::Near.reach()));
        self.taken.retain(|_, time| *time >= oldest);
        let others = |key: Option<Key>| key.and_then(|key| same.get(&key)).map_or(&[][..], Vec::as_slice);
        records.retain_mut(|record| {
            let Record::Request(own) = record else { return true };
            let is_captured = is_logged(own) && others(id_key(own)).iter().any(|other| is_copy(own, other));
            if is_captured || self.taken.remove(&own.id).is_some() {
                return false;
            }
            let Some((logged, review)) = reviewed_pair(own, others(review_key(own))) else { return true };
            self.taken.insert(if own.id == logged.id { review.id } else { logged.id }, own.time);
            *own = join(logged, review);
            filter.matches(record)
        });
        records.sort_by_key(Record::time);
    }
}
