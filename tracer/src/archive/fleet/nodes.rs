//! Makes an extent for each node of the coverage rows that many stores have sent.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use crate::{
    archive::{
        Extent, Filter, NodeExtent,
        extent::{PATIENCE, merge_gaps},
    },
    clickhouse::ledger::Entry,
    record::{Effect, End, Gap, GapCause, Op, Record, Source, Stretch, Time},
};

/// A capture that has sent nothing for this long, and for so many of its intervals, no longer counts as going on.
pub const SILENCE: Duration = Duration::from_secs(15);
const SILENT_INTERVALS: u32 = 5;
const SILENT: &str = "nothing has reached ClickHouse from it, so its capture was stopped or cut off";

/// No question can hurry a webhook that it asks through the database, so it vouches only with each canary.
const CANARY_PERIOD: Duration = Duration::from_secs(5);
/// A Node whose agent goes on for longer after its deletion has not left with that.
const LONGEST_LEAVING: Duration = Duration::from_secs(3600);
/// Any cluster has something to record within this time.
const LONGEST_QUIET: Duration = Duration::from_secs(3600);

/// What shows how far back the table's records go.
#[derive(Clone, Copy, Default)]
pub struct Retention {
    /// `None` for ever.
    pub ttl: Option<Duration>,
    /// The time of its oldest record. `None` if it is empty.
    pub oldest: Option<Time>,
}

impl Retention {
    /// Coverage outlives records, and an earlier TTL may have been shorter. `begins` is where the coverage does.
    fn kept_since(self, begins: Time, now: Time) -> Time {
        let oldest = Some(self.oldest.unwrap_or(now)).filter(|oldest| oldest.since(begins) > LONGEST_QUIET);
        oldest.max(self.ttl.map(|ttl| now.minus(ttl))).unwrap_or_default()
    }
}

/// When Node objects were created and removed, by their names and in order of time.
#[derive(Default)]
pub struct NodeEvents(HashMap<String, Vec<NodeEvent>>);

struct NodeEvent {
    cluster: Arc<str>,
    op: Op,
    time: Time,
}

#[derive(Default)]
struct Node {
    stores: BTreeSet<i64>,
    /// Its cluster may have had several names.
    names: BTreeSet<Arc<str>>,
    stretches: Vec<Stretch>,
    /// Where those of them end whose capture fell silent.
    silences: Vec<Time>,
    gaps: Vec<Gap>,
}

/// A cluster, a node and a source. A cluster's logs are together, under no node.
type Key = (Arc<str>, Option<Arc<str>>, Source);

pub struct Nodes {
    nodes: BTreeMap<Key, Node>,
    now: Time,
    kept_since: Time,
    unreadable: u64,
}

pub fn is_going_on(entry: &Entry, now: Time) -> bool {
    let is_open = entry.stretch().is_some_and(|stretch| stretch.end.is_none());
    is_open && now.since(entry.received) <= SILENCE.max(entry.sender.interval.saturating_mul(SILENT_INTERVALS))
}

/// How long a question waits for the captures that go on. It does not if one of them sends too seldom for that.
pub fn patience(entries: &[Entry], now: Time) -> Duration {
    let sending = || entries.iter().filter(|entry| is_going_on(entry, now));
    let is_webhook = |entry: &Entry| entry.stretch().is_some_and(|own| own.origin.source == Source::Webhook);
    match sending().all(|entry| entry.sender.interval <= PATIENCE) {
        true if sending().any(is_webhook) => PATIENCE + CANARY_PERIOD,
        true => PATIENCE,
        false => Duration::ZERO,
    }
}

impl NodeEvents {
    /// `filter` selects some Nodes.
    pub fn add(&mut self, record: &Record, filter: &Filter) {
        for Effect { op, object, .. } in filter.selected_effects(record).filter(|effect| effect.op != Op::Updated) {
            let event =
                NodeEvent { cluster: record.cluster().cloned().unwrap_or_default(), op: *op, time: record.time() };
            self.0.entry(object.name.clone()).or_default().push(event);
        }
    }
}

impl Node {
    fn has_ended(&self) -> bool {
        self.stretches.iter().all(|stretch| stretch.end.is_some())
    }

    /// When the Node was created, if that is the first that is known of it. And when it left, if that is the last.
    /// Some node must answer for every moment, so each goes only as far as `others`, the cluster's other agents, take over.
    fn service(&self, name: &str, events: &NodeEvents, others: &[&Stretch]) -> (Option<Time>, Option<Time>) {
        let own = || events.0.get(name).into_iter().flatten().filter(|event| self.names.contains(&event.cluster));
        let (Some(first), Some(last)) = (self.stretches.first(), self.stretches.last()) else { return (None, None) };
        let joined = own().next().filter(|event| event.op == Op::Created).map(|event| event.time.min(first.from));
        let vouched = self.stretches.iter().map(|stretch| stretch.to).max().unwrap_or(last.to);
        let is_the_end = |time: Time| self.has_ended() && time > last.from && vouched.since(time) <= LONGEST_LEAVING;
        let left = own().next_back().filter(|event| event.op == Op::Deleted && is_the_end(event.time));
        let taken_over = |left: Time| {
            let later = others.iter().filter(|other| other.end.is_none() || other.to > left);
            later.map(|other| other.from.max(left)).min()
        };
        let joined = joined.filter(|joined| others.iter().any(|other| other.from < *joined));
        (joined, left.and_then(|event| taken_over(event.time.max(vouched))))
    }

    fn add_start(&mut self, node: &Arc<str>, cluster: &Arc<str>, joined: Option<Time>) {
        let period = joined.zip(self.stretches.first().map(|first| first.from)).filter(|(from, to)| from < to);
        let reason = "the node had joined, and whodid was not yet recording";
        let gap = period.map(|(from, to)| Gap::new(node, from, to, GapCause::NotRecording, reason));
        self.gaps.extend(gap.map(|gap| Gap { cluster: Some(cluster.clone()), ..gap }));
    }

    /// What the capture did after it fell silent is not known, so these gaps do not say that it was not recording.
    fn add_silences(&mut self, node: &Arc<str>, cluster: &Arc<str>, end: Time) {
        for from in std::mem::take(&mut self.silences) {
            let is_later = |stretch: &&Stretch| stretch.to > from || stretch.end.is_none();
            let resumed = self.stretches.iter().filter(is_later).map(|stretch| stretch.from).min();
            if resumed.unwrap_or(end) > from {
                let gap = Gap::new(node, from, resumed.unwrap_or(end), GapCause::NotRecording, SILENT);
                self.gaps.push(Gap { cluster: Some(cluster.clone()), ongoing: resumed.is_none(), ..gap });
            }
        }
    }
}

impl Nodes {
    /// `names` has each recorded name of a cluster, with its latest.
    pub fn new(entries: Vec<Entry>, names: &BTreeMap<Arc<str>, Arc<str>>, now: Time, retention: Retention) -> Self {
        let mut all = Self { nodes: BTreeMap::new(), now, kept_since: now, unreadable: 0 };
        let (mut stretches, mut gaps) = (vec![], vec![]);
        for entry in entries {
            let is_going_on = is_going_on(&entry, now);
            match entry.record {
                Some(Record::Coverage(stretch)) => stretches.push((entry.sender.store, stretch, is_going_on)),
                Some(Record::Gap(gap)) => gaps.push((entry.sender.store, gap)),
                _ => all.unreadable += 1,
            }
        }
        stretches.sort_by_key(|(_, stretch, _)| (stretch.from, stretch.id));
        all.kept_since = retention.kept_since(stretches.first().map_or(now, |(_, first, _)| first.from), now);
        for (store, mut stretch, is_going_on) in stretches {
            let recorded = stretch.origin.cluster.clone().unwrap_or_default();
            let cluster = names.get(&recorded).unwrap_or(&recorded).clone();
            let name = (!stretch.is_of_log()).then(|| stretch.origin.node.clone());
            let node = all.nodes.entry((cluster, name, stretch.origin.source)).or_default();
            if stretch.end.is_none() && !is_going_on {
                stretch.end = Some(End::Stopped);
                node.silences.push(stretch.to);
            }
            node.stores.insert(store);
            node.names.insert(recorded);
            node.stretches.push(stretch);
        }
        all.add_gaps(gaps);
        all
    }

    /// A gap goes to its node, or to every node of its store if it names none of them.
    fn add_gaps(&mut self, gaps: Vec<(i64, Gap)>) {
        let mut of_store = HashMap::<i64, Vec<_>>::new();
        for (key, node) in &self.nodes {
            node.stores.iter().for_each(|store| of_store.entry(*store).or_default().push(key.clone()));
        }
        for (store, gap) in gaps {
            let mut keys: Vec<_> = of_store.get(&store).into_iter().flatten().collect();
            let is_in_cluster = |node: &Node| gap.cluster.as_ref().is_none_or(|name| node.names.contains(name));
            keys.retain(|key| self.nodes.get(key).is_some_and(is_in_cluster));
            if keys.iter().any(|(_, name, _)| name.as_ref() == Some(&gap.node)) {
                keys.retain(|(_, name, _)| name.as_ref() == Some(&gap.node));
            }
            for key in keys {
                self.nodes.get_mut(key).into_iter().for_each(|node| node.gaps.push(gap.clone()));
            }
        }
    }

    /// The agents' nodes whose Node objects could explain why their records begin or end where they do.
    pub fn in_doubt(&self) -> BTreeSet<String> {
        let mut counts = HashMap::<_, usize>::new();
        self.nodes.keys().for_each(|(cluster, ..)| *counts.entry(cluster).or_default() += 1);
        let agents = self.nodes.iter().filter(|((_, _, source), _)| *source == Source::Ebpf);
        let agents = agents.filter(|((cluster, ..), _)| counts.get(cluster) > Some(&1));
        agents.filter_map(|((_, name, _), _)| name.as_deref().map(String::from)).collect()
    }

    /// For each node in order, as [`Node::service`] gives them. Only an agent's node has a Node.
    fn services(&self, events: &NodeEvents) -> Vec<(Option<Time>, Option<Time>)> {
        let service = |(key, node): (&Key, &Node)| {
            let (cluster, Some(name), Source::Ebpf) = key else { return (None, None) };
            let own =
                self.nodes.range((cluster.clone(), None, Source::Ebpf)..).take_while(|(other, _)| other.0 == *cluster);
            let others = own.filter(|(other, _)| *other != key && other.2 == Source::Ebpf);
            node.service(name, events, &others.flat_map(|(_, other)| &other.stretches).collect::<Vec<_>>())
        };
        self.nodes.iter().map(service).collect()
    }

    pub fn into_extent(self, events: &NodeEvents) -> Extent {
        let services = self.services(events);
        let Self { nodes, now, kept_since, unreadable } = self;
        let mut whole = Extent { now, kept_since, unreadable, ..Extent::default() };
        for (((cluster, name, _), mut node), (joined, left)) in nodes.into_iter().zip(services) {
            if let Some(name) = &name {
                node.add_silences(name, &cluster, left.unwrap_or(now));
                node.add_start(name, &cluster, joined);
            }
            if node.stretches.iter().all(|stretch| stretch.end.is_some() && stretch.to < kept_since) {
                continue;
            }
            // The same saved records may have come from two stores.
            node.gaps.sort_by_key(|gap| (gap.from, gap.to));
            node.gaps.dedup();
            let (stretches, gaps) = (node.stretches, merge_gaps(node.gaps));
            whole.stretches.extend(stretches.iter().cloned());
            whole.gaps.extend(gaps.iter().cloned());
            let extent = Extent { now: left.unwrap_or(now), kept_since, stretches, gaps, ..Extent::default() };
            whole.nodes.push(NodeExtent { cluster, joined, has_left: left.is_some(), extent });
        }
        whole.stretches.sort_by_key(|stretch| stretch.from);
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{clickhouse::ledger::Sender, record::Origin};

    const HOUR: i64 = 3_600_000_000;

    /// `nodes` are `NAME:FROM-TO` in hours, and `events` are `+NAME:HOUR` or `-NAME:HOUR`. Gives when each served.
    fn services(nodes: &str, events: &str) -> String {
        let time = |hours: &str| Time(hours.parse::<i64>().unwrap_or(99) * HOUR);
        let entry = |(store, text): (i64, &str)| {
            let (node, (from, to)) =
                text.split_once(':').map(|(node, rest)| (node, rest.split_once('-').unwrap())).unwrap();
            let origin = Origin { cluster: Some("c".into()), node: node.into(), ..Origin::default() };
            let stretch =
                Stretch::of_first_release(origin, "", time(from), time(to), (!to.is_empty()).then_some(End::Stopped));
            let sender = Sender { store, seq: 0, interval: Duration::ZERO };
            Entry { sender, received: time(""), record: Some(Record::Coverage(stretch)) }
        };
        let mut known = NodeEvents::default();
        for (name, hour) in events.split(' ').filter_map(|text| text.split_once(':')) {
            let op = if name.starts_with('+') { Op::Created } else { Op::Deleted };
            known.0.entry(name[1..].into()).or_default().push(NodeEvent { cluster: "c".into(), op, time: time(hour) });
        }
        let entries = (0..).zip(nodes.split(' ')).map(entry).collect();
        let all = Nodes::new(entries, &BTreeMap::new(), time(""), Retention::default()).services(&known);
        let hours = |time: Option<Time>| time.map(|time| (time.0 / HOUR).to_string()).unwrap_or_default();
        all.into_iter().map(|(joined, left)| format!("{}-{}", hours(joined), hours(left))).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_node_is_excused_only_on_evidence_and_while_another_answers() {
        for (nodes, events, expected) in [
            ("a:1-20 b:11-", "+b:10 -a:21", "-21 10-"),
            ("a:1-20 b:11-", "", "- -"),
            // It came back, or went on serving.
            ("a:1-20 b:11-", "-a:21 +a:22", "- -"),
            ("a:1-20 b:11-", "-a:12", "- -"),
            ("a:1- b:11-", "-a:98", "- -"),
            // Nothing recorded between the two, or after both.
            ("a:1-20 b:30-", "-a:20 +b:30", "-30 30-"),
            ("a:1-20 b:1-20", "+a:1 +b:1 -a:20 -b:20", "- -"),
        ] {
            assert_eq!(services(nodes, events), expected, "{nodes} {events}");
        }
    }
}
