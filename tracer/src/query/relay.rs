//! One request that two servers recorded. A cluster's main server knows who called, and passes the
//! request on to an aggregated server, which knows what was stored.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use uuid::Uuid;

use crate::{
    archive::{Archives, Filter, Lookup, Pattern, Type, allows},
    k8s::resources,
    record::{Record, Request, Source, Time},
};

/// The two records' times are at most this far apart, since they may come from two nodes' clocks.
const MOST_APART: Duration = Duration::from_secs(10);
/// A search for the other halves names at most this many types, and as many namespaces.
const MOST_VALUES: usize = 32;
/// More records than this with one Audit-ID are not paired off, since the work grows with their cube.
const MOST_REPEATS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Half {
    /// Its server may have passed it on.
    Front,
    /// It may have come from another server.
    Back,
}

/// The aggregator passes these on unchanged.
#[derive(Eq, Hash, PartialEq)]
struct Key {
    audit_id: String,
    method: String,
    path: String,
}

fn half(request: &Request) -> Option<Half> {
    let is_eligible = request.origin.source == Source::Ebpf
        && !request.audit_id.is_empty()
        && request.object.as_ref().is_some_and(|object| !object.is_channel());
    // An aggregator shows a certificate, and says whom it forwards for.
    let is_relayed = request.client_cert.is_some() && !request.client.forwarded_for.is_empty();
    match () {
        () if !is_eligible => None,
        () if is_relayed => Some(Half::Back),
        () => request.effects.is_none().then_some(Half::Front),
    }
}

fn key(request: &Request) -> Key {
    Key { audit_id: request.audit_id.clone(), method: request.method.clone(), path: request.path.clone() }
}

fn is_near(a: &Request, b: &Request) -> bool {
    a.time.since(b.time).max(b.time.since(a.time)) <= MOST_APART
}

/// The back began and ended while the front was open on the same node, and names the front's caller as its source.
fn encloses(front: &Request, back: &Request) -> bool {
    front.origin.node == back.origin.node
        && (front.time..=front.answered()).contains(&back.time)
        && back.answered() <= front.answered()
        && front.client.address.is_some_and(|address| back.client.forwarded_for.last() == Some(&address))
}

/// A caller can choose its Audit-ID, so that alone must never move a write to another user.
fn is_pair(front: &Request, back: &Request) -> bool {
    let acting = |request: &Request| request.users().last().map(|user| user.name.clone());
    let is_same_user = acting(front).is_some() && acting(front) == acting(back);
    front.effects.is_none()
        && front.origin != back.origin
        && front.origin.cluster == back.origin.cluster
        && half(back) == Some(Half::Back)
        // A server that takes no user from its aggregator knows only that one's name.
        && (is_same_user || encloses(front, back))
}

/// The front's caller and answer, with what the back stored.
fn join(front: &Request, back: &Request) -> Request {
    let mut joined = Request {
        effects: back.effects.clone(),
        possible_effects: back.possible_effects.clone(),
        mutated_by: back.mutated_by.clone(),
        dry_run: front.dry_run || back.dry_run,
        refusal: front.refusal.clone().or_else(|| back.refusal.clone().filter(|_| front.status == back.status)),
        // Only the back has read a create's name from the body.
        object: back.object.clone(),
        ..front.clone()
    };
    let is_of_deed = |field: &&String| field.starts_with("object") || field.starts_with("effects");
    back.truncated.iter().filter(is_of_deed).for_each(|field| joined.mark_truncated(field));
    joined
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The front and the back, if `own` and one other are all that there is.
fn sole_pair<'a>(own: &'a Request, same: &'a [Request]) -> Option<(&'a Request, &'a Request)> {
    let other = only(same.iter().filter(|other| other.id != own.id && is_near(own, other)))?;
    let (front, back) = if is_pair(own, other) { (own, other) } else { (other, own) };
    let has_third = same.iter().any(|third| third.id != own.id && third.id != other.id && is_near(other, third));
    (is_pair(front, back) && !has_third).then_some((front, back))
}

/// For an Audit-ID that was sent again: the pair of `own`, if all nearby pair off by their times or were refused.
fn one_of_several_pairs<'a>(own: &'a Request, same: &'a [Request]) -> Option<(&'a Request, &'a Request)> {
    if same.len() > MOST_REPEATS {
        return None;
    }
    let fits = |&(front, back): &(&Request, &Request)| {
        is_pair(front, back) && encloses(front, back) && is_near(front, back) && front.status == back.status
    };
    let pairs_of = |own: &'a Request| same.iter().flat_map(move |other| [(own, other), (other, own)]).filter(fits);
    let is_settled = |request: &'a Request| match pairs_of(request).count() {
        0 => half(request) != Some(Half::Back) && matches!(request.status, Some(401 | 403)),
        pairs => pairs == 1,
    };
    let (front, back) = only(pairs_of(own))?;
    same.iter().filter(|other| is_near(front, other) || is_near(back, other)).all(is_settled).then_some((front, back))
}

/// `own` and its other half as one request, with that half's id. `same` are all the records with its key.
fn with_other_half(own: &Request, same: &[Request]) -> Option<(Request, Uuid)> {
    let (front, back) = sole_pair(own, same).or_else(|| one_of_several_pairs(own, same))?;
    Some((join(front, back), if front.id == own.id { back.id } else { front.id }))
}

/// The values for one list of a search. Where there are too many it gives none, which lets everything through.
pub fn unless_many<T>(values: BTreeSet<T>) -> impl Iterator<Item = T> {
    let count = if values.len() <= MOST_VALUES { values.len() } else { 0 };
    values.into_iter().take(count)
}

/// Selects every record that may be the other half of one of these.
fn around(halves: &[&Request]) -> Filter {
    let objects = || halves.iter().filter_map(|request| request.object.as_ref());
    let types = unless_many(objects().map(|object| (&object.group, &object.resource)).collect());
    let namespaces = unless_many(objects().map(|object| &object.namespace).collect());
    let verbs = unless_many(halves.iter().map(|request| request.verb.as_str()).collect());
    let times = || halves.iter().map(|request| request.time);
    Filter {
        since: times().min().map(|first| first.minus(2 * MOST_APART)),
        until: times().max().map(|last| last.plus(2 * MOST_APART)),
        types: types.map(|(group, resource)| Type::new(group, resource)).collect(),
        namespaces: namespaces.map(|name| Pattern::Is(name.clone())).collect(),
        verbs: verbs.map(Into::into).collect(),
        ..Filter::default()
    }
}

/// Whether some archive has recorded an aggregated server, or with `false` a main one.
fn has_server(archives: &Archives, aggregated: bool) -> bool {
    archives.stretches().any(|stretch| stretch.aggregated == aggregated)
}

pub fn has_both_kinds_of_server(archives: &Archives) -> bool {
    has_server(archives, true) && has_server(archives, false)
}

/// Whether it could select a type that is not built in.
pub fn may_be_passed_on(filter: &Filter) -> bool {
    allows(&filter.types, |ty| resources::built_in(&ty.group, &ty.resource).is_none())
}

/// Joins the halves in a stream of records.
pub struct Joiner<'a> {
    asked: &'a Filter,
    /// What the stream must be read with.
    pub filter: Filter,
    has_several_servers: bool,
    /// The halves that are part of a joined record already, with their times.
    taken: HashMap<Uuid, Time>,
}

impl<'a> Joiner<'a> {
    pub fn new(archives: &Archives, asked: &'a Filter) -> Self {
        let traced = archives.stretches().map(|stretch| &stretch.origin).filter(|origin| origin.source == Source::Ebpf);
        let servers: BTreeSet<_> = traced.map(|origin| (&origin.node, &origin.server)).collect();
        let is_aggregated = has_server(archives, true);
        // Only the front has the caller's address and who impersonated, and only the back has the deed.
        let asks_of_deed = !(asked.names.is_empty() && asked.actions.is_empty() && asked.fields.is_empty());
        let filter = match is_aggregated && asks_of_deed {
            true => Filter { users: vec![], source_ips: vec![], ..asked.clone() },
            false => asked.clone(),
        };
        Self { asked, filter, has_several_servers: is_aggregated || servers.len() > 1, taken: HashMap::new() }
    }

    /// Turns the next records of the stream into those that were asked for. They stay oldest first.
    pub fn join(&mut self, records: &mut Vec<Record>, lookup: &mut Lookup) {
        let requests = records.iter().filter_map(Record::request).filter(|_| self.has_several_servers);
        let halves: Vec<_> = requests.filter(|request| half(request).is_some()).collect();
        let mut same: HashMap<Key, Vec<Request>> = halves.iter().map(|request| (key(request), vec![])).collect();
        if !halves.is_empty() {
            let found = lookup.scan(&around(&halves), |record| {
                if let Record::Request(request) = record
                    && request.origin.source == Source::Ebpf
                    && let Some(same) = same.get_mut(&key(&request))
                {
                    same.push(request);
                }
            });
            // Without every archive's word a pair may not be the only one. Two records are then still true.
            if found.is_err() {
                same.clear();
            }
        }
        let count = self.join_known(records, &same);
        if count > 0 || self.filter != *self.asked {
            records.retain(|record| self.asked.matches(record));
            records.sort_by_key(Record::time);
        }
    }

    /// Says how many it joined.
    fn join_known(&mut self, records: &mut Vec<Record>, same: &HashMap<Key, Vec<Request>>) -> usize {
        let oldest = records.first().map_or(Time::MIN, |record| record.time().minus(MOST_APART));
        self.taken.retain(|_, time| *time >= oldest);
        let mut count = 0;
        records.retain_mut(|record| {
            let Record::Request(own) = record else { return true };
            if self.taken.remove(&own.id).is_some() {
                return false;
            }
            if let Some((joined, other)) = half(own).and_then(|_| with_other_half(own, same.get(&key(own))?)) {
                self.taken.insert(other, own.time);
                *own = joined;
                count += 1;
            }
            true
        });
        count
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::record::{Client, ObjectRef, Origin, User};

    /// `text` is `front` or `back`, a node, a user, and the milliseconds of its arrival and its answer.
    fn request(text: &str) -> Request {
        let [side, node, user, from, to] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text}") };
        let [from, to] = [from, to].map(|millis| millis.parse::<u64>().unwrap() * 1000);
        let is_back = side == "back";
        let caller = "192.0.2.7".parse().ok();
        Request {
            id: Uuid::new_v4(),
            time: Time(from.cast_signed()),
            duration_micros: Some(to - from),
            origin: Origin { source: Source::Ebpf, node: node.into(), server: Some(side.into()), ..Origin::default() },
            audit_id: "chosen".into(),
            object: Some(ObjectRef::default()),
            user: Some(Arc::new(User { name: user.into(), ..User::default() })),
            client_cert: is_back.then(Arc::default),
            client: Client {
                address: caller,
                forwarded_for: caller.filter(|_| is_back).into_iter().collect(),
                ..Client::default()
            },
            effects: is_back.then(Vec::new),
            ..Request::default()
        }
    }

    #[test]
    fn a_repeated_audit_id_pairs_off_by_time_or_not_at_all() {
        // The second column has the user of each record after joining, or `-` if it stays alone.
        for (records, expected) in [
            ("front a ann 0 9; back a proxy 1 8; front a bob 10 19; back a proxy 11 18", "ann ann bob bob"),
            ("front a refused 0 30; front a bob 10 19; back a proxy 11 18", "- bob bob"),
            // Either front may have made either back.
            ("front a ann 0 19; back a proxy 2 8; front a bob 1 18; back a proxy 11 17", "- - - -"),
            // The back may be that of the request on the other node.
            ("front a eve 0 30; front b bob 10 19; back a proxy 11 18", "- - -"),
        ] {
            let answered = |text: &str| Request {
                status: Some(if text.contains("refused") { 403 } else { 200 }),
                ..request(text)
            };
            let same: Vec<_> = records.split("; ").map(answered).collect();
            let user = |own| with_other_half(own, &same).and_then(|(joined, _)| Some(joined.user?.name.clone()));
            let users: Vec<_> = same.iter().map(|own| user(own).unwrap_or("-".into())).collect();
            assert_eq!(users.join(" "), expected, "{records}");
        }
    }

    #[test]
    fn only_a_certain_pair_is_joined() {
        for (records, is_joined) in [
            ("front a ann 0 9; back a ann 1 8", true),
            ("back b ann 0 5; front a ann 3000 3009", true),
            ("front a ann 0 9; back b ann 20000 20005", false),
            // The back took its aggregator for the user.
            ("front a ann 0 9; back a aggregator 1 8", true),
            ("front a ann 0 9; back b aggregator 1 8", false),
            // Somebody sent the same Audit-ID again.
            ("front a ann 0 9; back a bob 10 18", false),
            ("front a ann 0 9; back a ann 1 8; front a ann 20 29", false),
            ("front a ann 0 9; back b ann 9000 9001; front a ann 18000 18009", false),
            ("front a ann 0 9; front b ann 1 8", false),
            ("back a ann 0 9; back b ann 1 8", false),
        ] {
            let same: Vec<_> = records.split("; ").map(request).collect();
            for own in &same {
                let caller = with_other_half(own, &same).map(|(joined, _)| (joined.user, joined.effects));
                let front = same.iter().find(|request| request.effects.is_none());
                let expected = front.filter(|_| is_joined).map(|front| (front.user.clone(), Some(vec![])));
                assert_eq!(caller, expected, "{records}");
            }
        }
    }
}
