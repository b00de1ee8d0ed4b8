//! What changed: one entry for each intent, with what followed from it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use uuid::Uuid;

use super::{
    causes::{Budget, Causes, End},
    coverage::{Claim, Coverage},
    event::Event,
    helm,
    hints::{self, Hint},
    history::burst,
    log,
    span::Writer,
    window::Window,
};
use crate::{
    archive::{Archives, Filter, allows},
    k8s::actor::Actor,
    record::{Action, ObjectKey, Op, Record, Time, User},
};

/// A Helm operation may wait this long for its objects between two writes.
const HELM_PAUSE: Duration = Duration::from_secs(1800);

/// One kubectl command, one Helm operation, or else one request or one burst of like requests.
pub struct Entry {
    /// Its own writes, oldest first. There is at least one.
    pub writes: Vec<Event>,
    /// The other objects that controllers then changed, each with what they did, in order and without repeats.
    pub followed: BTreeMap<Arc<ObjectKey>, Vec<Action>>,
    /// Why nothing is known to have led to it.
    pub end: End,
    /// Some of its own or its followers' writes match the question.
    is_asked_about: bool,
}

pub struct Changes {
    /// Oldest first.
    pub entries: Vec<Entry>,
    pub folded: Folded,
    pub is_of_one_namespace: bool,
    /// How many writes came before those that were looked at.
    pub earlier_writes: u64,
    /// Where those end, if it was a budget that left them out.
    pub cut_at: Option<Time>,
    pub hints: Vec<Hint>,
    pub coverage: Coverage,
}

/// The writes that have no entry unless all are asked for.
#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Folded {
    /// Status writes, Events, Leases, Services' addresses, and writes that changed only bookkeeping.
    pub routine: u64,
    /// Kubernetes' own creations and updates whose cause was not seen.
    pub unexplained: u64,
}

/// What the writes of one entry have in common.
#[derive(Eq, Hash, PartialEq)]
enum Together {
    Session {
        writer: Writer,
        session: String,
    },
    /// A gateway may use one connection for all whom it acts as.
    Connection {
        writer: Writer,
        address: Option<IpAddr>,
        port: Option<u16>,
    },
    /// A log knows no connection. Nor does a webhook, which knows Helm only by its field manager and its revisions.
    Manager {
        user: Option<Arc<User>>,
        writer: Writer,
        namespace: String,
    },
    Record(Option<Uuid>),
}

impl Entry {
    /// The write that says most about it: the one that made or ended a Helm revision, or else its first.
    pub fn lead(&self) -> &Event {
        let mut of_release = self.writes.iter().filter(|write| helm::revision_in(&write.object).is_some());
        let made = of_release.clone().find(|write| helm::makes_revision(write));
        made.or(of_release.next()).unwrap_or(&self.writes[0])
    }

    /// The objects that it wrote itself.
    pub fn objects(&self) -> BTreeSet<&Arc<ObjectKey>> {
        self.writes.iter().map(|write| &write.object).collect()
    }

    fn add_follower(&mut self, object: &Arc<ObjectKey>, action: Action) {
        let actions = self.followed.entry(object.clone()).or_default();
        actions.extend((!actions.contains(&action)).then_some(action));
    }

    fn has(&self, write: &Event) -> bool {
        self.writes.iter().rev().any(|own| own.is(write) && own.object == write.object)
    }

    /// Whether a write from the same session or connection is still a part of it.
    fn goes_on_with(&self, write: &Event, together: &Together) -> bool {
        // On one connection, an uninstall only undoes an install that has failed.
        let uninstalls = |write: &Event| matches!(together, Together::Manager { .. }) && helm::is_uninstall(write);
        let is_next_operation = || match self.writes.iter().find(|own| helm::makes_revision(own) || uninstalls(own)) {
            Some(first) => helm::makes_revision(write) || (uninstalls(write) && !uninstalls(first)),
            None => false,
        };
        !matches!(together, Together::Connection { .. } | Together::Manager { .. })
            || !(is_next_operation() || self.writes.last().is_some_and(|last| write.time.since(last.time) > HELM_PAUSE))
    }
}

impl Together {
    fn of(write: &Event) -> Self {
        let writer = Writer::of(&write.record);
        let is_of_revision = write.request().is_some_and(|request| request.review.is_some())
            && helm::revision_in(&write.object).is_some();
        match write.request().map(|request| &request.client) {
            Some(client) if !client.kubectl_session.is_empty() => {
                Self::Session { writer, session: client.kubectl_session.clone() }
            }
            // Helm sends no session, and one run of it keeps to one connection.
            Some(client) if client.user_agent.to_lowercase().starts_with("helm") && client.port.is_some() => {
                Self::Connection { writer, address: client.address, port: client.port }
            }
            Some(client)
                if client.user_agent.to_lowercase().starts_with("helm")
                    || (client.user_agent.is_empty()
                        && (client.field_manager.eq_ignore_ascii_case("helm") || is_of_revision)) =>
            {
                let user = write.request().and_then(|request| request.user.clone());
                Self::Manager { user, writer, namespace: write.object.namespace.clone() }
            }
            _ => Self::Record(write.record.id()),
        }
    }
}

fn is_routine(event: &Event) -> bool {
    let key = &event.object;
    let is_report = key.has_type("", "events") || key.has_type("coordination.k8s.io", "leases");
    // The server keeps one of these for each Service.
    let is_allocation = key.has_type("networking.k8s.io", "ipaddresses");
    event.is_status() || event.is_bookkeeping() || is_allocation || (is_report && event.actor() != Actor::Person)
}

/// Whether all that a new record did is what answers fold: it reported, or lost a race as Kubernetes' own parts do.
pub fn is_only_routine(record: &Record) -> bool {
    let events = Event::all_in(&Arc::new(record.clone()), &Filter::default());
    let is_folded = |event: &Event| is_routine(event) || event.is_routine_attempt();
    !events.is_empty() && events.iter().all(is_folded)
}

/// Whether a new record is worth a line after the answer. Its causes are not looked up, so of
/// Kubernetes' own writes only an autoscaler's and a schedule's count.
pub fn is_news(record: &Record, shows_all: bool) -> bool {
    let actor = Actor::of(record);
    let is_origin =
        !actor.is_built_in() || matches!(actor, Actor::Controller("horizontal-pod-autoscaler" | "cronjob-controller"));
    record.verdict().action.is_change() && (shows_all || (is_origin && !is_only_routine(record)))
}

/// Joins each long run of one caller's requests that do the same to objects of one type.
fn join_bursts(entries: Vec<Entry>) -> Vec<Entry> {
    let mut runs: Vec<Vec<Entry>> = vec![];
    let mut open = HashMap::new();
    for entry in entries {
        let lead = entry.lead();
        let is_one_request = matches!(Together::of(lead), Together::Record(_));
        let kind = (Writer::of(&lead.record), lead.action, lead.object.group.clone(), lead.object.resource.clone());
        let is_running = |index: &usize| {
            runs[*index].last().is_some_and(|last: &Entry| lead.time.since(last.lead().time) <= burst::PAUSE)
        };
        match open.get(&kind).copied().filter(|index| is_one_request && is_running(index)) {
            Some(index) => runs[index].push(entry),
            None => {
                open.extend(is_one_request.then_some((kind, runs.len())));
                runs.push(vec![entry]);
            }
        }
    }
    let join = |mut all: Entry, next: Entry| {
        all.writes.extend(next.writes);
        for (object, actions) in next.followed {
            actions.into_iter().for_each(|action| all.add_follower(&object, action));
        }
        all
    };
    let joined = runs.into_iter().flat_map(|run| match run.len() >= burst::FEWEST_OBJECTS {
        true => run.into_iter().reduce(join).into_iter().collect(),
        false => run,
    });
    let mut entries: Vec<_> = joined.collect();
    entries.sort_by_key(|entry| entry.writes[0].time);
    entries
}

/// Sorts writes into the entries of whoever asked for them.
#[derive(Default)]
struct Entries {
    entries: Vec<Entry>,
    open: HashMap<Together, usize>,
}

impl Entries {
    fn of(&mut self, write: &Event, end: End) -> &mut Entry {
        let together = Together::of(write);
        let known = self.open.get(&together).copied();
        let index = known
            .filter(|index| self.entries[*index].has(write) || self.entries[*index].goes_on_with(write, &together));
        // What follows a Helm operation may come after the next one has begun.
        let earlier = || known.and_then(|_| self.entries.iter().rposition(|entry| entry.has(write)));
        let index = index
            .filter(|index| self.entries[*index].has(write))
            .or_else(earlier)
            .or(index)
            .unwrap_or(self.entries.len());
        if index == self.entries.len() {
            self.open.insert(together, index);
            self.entries.push(Entry { writes: vec![], followed: BTreeMap::new(), end, is_asked_about: false });
        }
        let entry = &mut self.entries[index];
        if !entry.has(write) {
            entry.writes.push(write.clone());
        }
        entry
    }
}

/// The filters on callers choose by who asked, and the others by any write of an entry or of its followers.
/// `objects` narrows that further to what any one of them selects, if there are any.
pub fn changes(archives: &mut Archives, asked: &Filter, objects: &[Filter], shows_all: bool) -> Result<Changes> {
    among(archives, &looked_at(asked), asked, objects, shows_all, None)
}

/// Selects the writes that may have followed from a matching one, or led to it.
pub(super) fn looked_at(asked: &Filter) -> Filter {
    Filter { without_routine: asked.without_routine, ..asked.without_callers() }.doing(&Action::CHANGES)
}

/// As [`changes`], for only the writes that `read` selects, and only the latest that a budget allows.
pub(super) fn among(
    archives: &mut Archives,
    read: &Filter,
    asked: &Filter,
    objects: &[Filter],
    shows_all: bool,
    budget: Option<Budget>,
) -> Result<Changes> {
    let is_by_object = !asked.types.is_empty() || !asked.names.is_empty();
    let of_writes = Filter {
        actions: asked.actions.clone(),
        fields: asked.fields.clone(),
        types: asked.types.clone(),
        ..asked.without_callers()
    };
    let shows_routine = shows_all || asked.asks_for_routine();
    let mut folded = Folded::default();
    let mut window = Window::default();
    let by_callers = |event: &Event| asked.has_caller(&event.record);
    log::stored(archives, read, |record| {
        let mut events = Event::all_in(&Arc::new(record), read);
        let is_named = |own: &Filter, event: &Event| {
            own.types.iter().any(|ty| ty.is(&event.object.group, &event.object.resource))
                && own.names.iter().any(|name| name.matches(&event.object.name))
        };
        events.retain(|event| allows(objects, |own| is_named(own, event)));
        let routine = events.extract_if(.., |event| !shows_routine && is_routine(event));
        folded.routine += routine.filter(|event| by_callers(event)).count() as u64;
        window.extend(events);
        Ok(())
    })?;

    let mut earlier_writes = window.earlier;
    let mut entries = Entries::default();
    let events = window.into_events();
    let (chains, cut_at) = Causes::new(archives, asked.until).latest_chains(&events, budget)?;
    earlier_writes += (events.len() - chains.len()) as u64;
    for chain in chains {
        let event = &chain.subject;
        let first = chain.first();
        if !by_callers(first) {
            continue;
        }
        // A Namespace is in itself only by the request that names it.
        let is_named = event.request().is_some_and(|request| of_writes.names_object(request));
        let is_selected =
            |effect| (is_named && event.object.has_type("", "namespaces")) || of_writes.selects(&event.record, effect);
        let is_match = event.has_action_of(&of_writes) && event.effect().map_or(asked.fields.is_empty(), is_selected);
        let is_unexplained = matches!(chain.end, End::NotSeen(_)) && first.actor().is_built_in();
        let is_removal = first.effect().is_some_and(|effect| effect.op == Op::Deleted) || first.action.is_deletion();
        if is_unexplained && !is_removal && !shows_routine && !is_by_object && asked.fields.is_empty() {
            folded.unexplained += u64::from(is_match);
            continue;
        }
        let entry = entries.of(first, chain.end.clone());
        entry.is_asked_about |= is_match;
        if !chain.links.is_empty() {
            entry.add_follower(&event.object, event.plain_action());
        }
    }

    let mut entries = entries.entries;
    entries.retain(|entry| entry.is_asked_about);
    for entry in &mut entries {
        entry.writes.sort_by_key(|write| write.time);
        let own: BTreeSet<_> = entry.writes.iter().map(|write| &write.object).collect();
        entry.followed.retain(|object, _| !own.contains(object));
    }
    entries.sort_by_key(|entry| entry.writes[0].time);
    let entries = join_bursts(entries);
    let hints = hints::for_requests(archives, asked, entries.is_empty())?;
    // Lease renewals are no changes, unless they are asked for.
    let claim = if is_by_object { Claim::Attempts } else { Claim::Intents };
    let coverage = Coverage::with_fields(archives, asked, claim)?;
    let is_of_one_namespace = matches!(&asked.namespaces[..], [only] if only.exact().is_some());
    Ok(Changes { entries, folded, is_of_one_namespace, earlier_writes, cut_at, hints, coverage })
}
