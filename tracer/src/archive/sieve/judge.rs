//! Splits a question into what it asks of each column of a summary, and remembers the answers.

use ahash::HashMap;
use anyhow::Result;

use super::{
    deeds::{Case, Deed, Deeds, key_bytes},
    numbered::Numbered,
};
use crate::{
    archive::{By, Filter, GroupKey, Tally, allows, tally::name_prefix},
    k8s::actor::Actor,
    record::Record,
    store::{self, Position, Reader, Summary},
};

/// The numbers of the parts of a group's key.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Group {
    identity: u32,
    sender: u32,
    deed: u32,
    namespace: Option<u32>,
    name: Option<u32>,
}

/// One write to the hasher is several times quicker than one for each field.
impl std::hash::Hash for Group {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let parts = [
            self.identity,
            self.deed ^ self.sender.rotate_left(16),
            self.namespace.unwrap_or(0),
            self.name.unwrap_or(0),
        ];
        state.write_u128(parts.into_iter().fold(0, |all, part| all << 32 | u128::from(part)));
    }
}

#[derive(PartialEq)]
enum Column {
    Identity,
    Sender,
    Shape,
}

/// What was found of an identity or of a sender.
#[derive(Clone, Copy)]
enum Caller {
    Unreadable,
    LeftOut,
    Matches { key: u32, is_node: bool },
}

/// The identities or the senders that have come, by their ids.
struct Callers {
    filter: Filter,
    by: Vec<By>,
    known: HashMap<Option<i64>, Caller>,
    keys: Numbered<GroupKey>,
}

/// What was found of a namespace or of a name.
#[derive(Clone, Copy)]
struct Text {
    is_asked_for: bool,
    /// It gets one when it is first in a group's key.
    number: Option<u32>,
}

pub struct Judge<'a> {
    filter: &'a Filter,
    by: &'a [By],
    identities: Callers,
    senders: Callers,
    deeds: Deeds,
    namespaces: Numbered<Vec<u8>>,
    names: Numbered<Vec<u8>>,
}

fn column_of(by: By) -> Column {
    match by {
        By::User | By::Person | By::Pod | By::Cert => Column::Identity,
        By::UserAgent | By::SourceIp | By::Cluster => Column::Sender,
        By::Verb | By::Resource | By::Version | By::Status | By::FieldManager | By::Refusal => Column::Shape,
        By::Namespace | By::Name | By::NamePrefix => Column::Shape,
    }
}

impl Callers {
    fn new(filter: Filter, by: Vec<By>) -> Self {
        Self { filter, by, known: HashMap::default(), keys: Numbered::default() }
    }

    #[inline]
    fn get(&mut self, id: Option<i64>, read: impl FnOnce() -> Result<Option<Record>>) -> Result<Caller> {
        match self.known.get(&id) {
            Some(known) => Ok(*known),
            None => Ok(self.judge(id, read()?)),
        }
    }

    #[cold]
    fn judge(&mut self, id: Option<i64>, record: Option<Record>) -> Caller {
        let caller = match record {
            None => Caller::Unreadable,
            Some(record) if self.filter.matches(&record) => {
                let key = Tally::key(&self.by, &record, None);
                Caller::Matches {
                    key: self.keys.number(&key, key_bytes(&key)),
                    is_node: Actor::of(&record) == Actor::Node,
                }
            }
            Some(_) => Caller::LeftOut,
        };
        self.known.insert(id, caller);
        caller
    }

    fn weight(&self) -> usize {
        48 * self.known.len() + self.keys.weight
    }
}

impl<'a> Judge<'a> {
    /// The filter's period is the sweep's to keep, and it asks for nothing that needs an effect.
    pub fn new(filter: &'a Filter, by: &'a [By]) -> Self {
        // The pattern names every field, so that no new one is missed.
        #[rustfmt::skip]
        let Filter {
            users, excluded_users, humans, user_agents, source_ips, clusters, verbs, types, namespaces, names, statuses,
            actions, since: _, until: _, fields: _, families: _, lacking_changes: _,
        } = filter.clone();
        let of = |column| by.iter().copied().filter(|by| column_of(*by) == column).collect();
        let of_deeds = Filter { verbs, types, namespaces, names, statuses, actions, ..Filter::default() };
        Self {
            filter,
            by,
            identities: Callers::new(
                Filter { users, excluded_users, humans, ..Filter::default() },
                of(Column::Identity),
            ),
            senders: Callers::new(
                Filter { user_agents, source_ips, clusters, ..Filter::default() },
                of(Column::Sender),
            ),
            deeds: Deeds::new(of_deeds, of(Column::Shape)),
            namespaces: Numbered::default(),
            names: Numbered::default(),
        }
    }

    pub fn groups_by_name(&self) -> bool {
        self.by.contains(&By::Name) || self.by.contains(&By::NamePrefix)
    }

    /// Roughly how much memory it holds.
    pub fn weight(&self) -> usize {
        let callers = self.identities.weight() + self.senders.weight();
        callers + self.deeds.weight() + self.namespaces.weight + self.names.weight
    }

    /// What is found of each of the summary's pairs of an identity and a sender.
    fn judge_callers(&mut self, reader: &Reader, summary: &Summary) -> Result<Vec<(Caller, Caller)>> {
        let _snapshot = reader.snapshot()?;
        let judge = |ids: &Option<store::Callers>| {
            let Some(store::Callers { identity, sender }) = *ids else {
                return Ok((Caller::Unreadable, Caller::Unreadable));
            };
            let identity = self.identities.get(identity, || reader.identity(identity))?;
            Ok((identity, self.senders.get(Some(sender), || reader.sender(sender))?))
        };
        summary.callers.iter().map(judge).collect()
    }

    /// Visits each matching line once for each of its groups. Those of which only their rows can tell go to `unsure`.
    pub fn sift(
        &mut self,
        reader: &Reader,
        summary: &Summary,
        unsure: &mut Vec<Position>,
        mut visit: impl FnMut(Position, Group, &Deed),
    ) -> Result<()> {
        let callers = self.judge_callers(reader, summary)?;
        let mut shapes = vec![None; summary.shapes.count()];
        let mut namespaces = vec![None; summary.namespaces.count()];
        let mut names = vec![None; summary.names.count()];
        let has_whole_names = self.by.contains(&By::Name);
        for line in &summary.lines {
            let (identity, is_by_node, sender) = match callers[usize::from(line.callers)] {
                (Caller::Matches { key, is_node }, Caller::Matches { key: sender, .. }) => (key, is_node, sender),
                (Caller::Unreadable, _) | (_, Caller::Unreadable) => {
                    unsure.push(line.position);
                    continue;
                }
                _ => continue,
            };
            let own_namespace = || String::from_utf8_lossy(summary.namespaces.get(line.namespace));
            let own_name = || String::from_utf8_lossy(summary.names.get(line.name));
            let namespace = namespaces[line.namespace as usize].get_or_insert_with(|| Text {
                is_asked_for: allows(&self.filter.namespaces, |pattern| pattern.matches(&own_namespace())),
                number: None,
            });
            let name = names[line.name as usize].get_or_insert_with(|| Text {
                is_asked_for: allows(&self.filter.names, |name| name.matches(&own_name())),
                number: None,
            });
            let shape =
                *shapes[line.shape as usize].get_or_insert_with(|| self.deeds.number(summary.shapes.get(line.shape)));
            let case = Case { is_by_node, has_namespace: namespace.is_asked_for, has_name: name.is_asked_for };
            let Some(deeds) = self.deeds.of(shape, case) else {
                unsure.push(line.position);
                continue;
            };
            for deed in deeds {
                if deed.takes_namespace && namespace.number.is_none() {
                    let own = summary.namespaces.get(line.namespace);
                    namespace.number = Some(self.namespaces.number(own, own.len()));
                }
                if deed.takes_name && name.number.is_none() {
                    let own = own_name();
                    let kept = if has_whole_names { &own } else { name_prefix(&own) };
                    name.number = Some(self.names.number(kept.as_bytes(), kept.len()));
                }
                let (namespace, name) =
                    (namespace.number.filter(|_| deed.takes_namespace), name.number.filter(|_| deed.takes_name));
                visit(line.position, Group { identity, sender, deed: deed.key, namespace, name }, deed);
            }
        }
        Ok(())
    }

    pub fn key(&self, group: Group) -> GroupKey {
        let namespace = group.namespace.map(|number| String::from_utf8_lossy(self.namespaces.get(number)));
        let name = group.name.map(|number| String::from_utf8_lossy(self.names.get(number)));
        let callers = self.identities.keys.get(group.identity).iter().chain(self.senders.keys.get(group.sender));
        let mut key = GroupKey::new();
        for (by, value) in callers.chain(self.deeds.keys.get(group.deed)) {
            let value = match (by, namespace.as_deref(), name.as_deref()) {
                (By::Namespace, Some(namespace), _) => namespace,
                (By::NamePrefix, _, Some(name)) if self.by.contains(&By::Name) => name_prefix(name),
                (By::Name | By::NamePrefix, _, Some(name)) => name,
                _ => value,
            };
            key.insert(*by, value.into());
        }
        key
    }
}
