//! Splits a question into what it asks of each column of a summary, and remembers the answers.

use anyhow::Result;

use super::{
    callers::{Caller, Callers, Found, Parts},
    deeds::{Case, Deed, Deeds},
    numbered::Numbered,
};
use crate::{
    archive::{By, Filter, GroupKey, allows, tally::name_prefix},
    store::{Position, Reader, Summary},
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
    callers: Callers,
    deeds: Deeds,
    namespaces: Numbered<Vec<u8>>,
    names: Numbered<Vec<u8>>,
}

fn column_of(by: By) -> Column {
    match by {
        By::User | By::Person | By::Impersonated | By::Pod | By::Cert => Column::Identity,
        By::UserAgent | By::SourceIp | By::Cluster => Column::Sender,
        By::Verb | By::Resource | By::Version | By::Status | By::FieldManager | By::Refusal => Column::Shape,
        By::Action | By::Namespace | By::Name | By::NamePrefix => Column::Shape,
    }
}

impl<'a> Judge<'a> {
    /// The filter's period is the sweep's to keep, and it asks for nothing that needs an effect.
    pub fn new(filter: &'a Filter, by: &'a [By]) -> Self {
        // The pattern names every field, so that no new one is missed.
        #[rustfmt::skip]
        let Filter {
            users, excluded_users, humans, user_agents, source_ips, clusters,
            verbs: _, types: _, namespaces: _, names: _, statuses: _, actions: _, without_routine: _,
            since: _, until: _, fields: _, families: _, lacking_changes: _,
        } = filter.clone();
        let of = |column| by.iter().copied().filter(|by| column_of(*by) == column).collect();
        let identities =
            Parts::new(Filter { users, excluded_users, humans, ..Filter::default() }, of(Column::Identity));
        let senders = Parts::new(Filter { user_agents, source_ips, clusters, ..Filter::default() }, of(Column::Sender));
        Self {
            filter,
            by,
            callers: Callers::new(identities, senders),
            deeds: Deeds::new(filter, of(Column::Shape)),
            namespaces: Numbered::default(),
            names: Numbered::default(),
        }
    }

    pub fn groups_by_name(&self) -> bool {
        self.by.contains(&By::Name) || self.by.contains(&By::NamePrefix)
    }

    /// Roughly how much memory it holds.
    pub fn weight(&self) -> usize {
        self.callers.weight() + self.deeds.weight() + self.namespaces.weight + self.names.weight
    }

    /// Visits each matching line once for each of its groups. Those of which only their rows can tell go to `unsure`.
    pub fn sift(
        &mut self,
        reader: &Reader,
        summary: &Summary,
        unsure: &mut Vec<Position>,
        mut visit: impl FnMut(Position, Group, &Deed),
    ) -> Result<()> {
        let _snapshot = reader.snapshot()?;
        let mut callers = vec![None; summary.callers.len()];
        let mut shapes = vec![None; summary.shapes.count()];
        let mut namespaces = vec![None; summary.namespaces.count()];
        let mut names = vec![None; summary.names.count()];
        let has_whole_names = self.by.contains(&By::Name);
        for line in &summary.lines {
            let known = &mut callers[usize::from(line.callers)];
            if matches!(known, Some(Found::LeftOut)) {
                continue;
            }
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
            let case = Case { has_namespace: namespace.is_asked_for, has_name: name.is_asked_for };
            let (Some(judged), Some(ids)) = (self.deeds.of(shape, case), summary.callers[usize::from(line.callers)])
            else {
                unsure.push(line.position);
                continue;
            };
            if judged.usual.is_empty() && judged.of_node.is_none() {
                continue;
            }
            let found = match *known {
                _ if judged.of_node.is_some() => self.callers.judge(reader, ids, true)?,
                Some(found) => found,
                None => *known.insert(self.callers.judge(reader, ids, false)?),
            };
            let Caller { identity, sender, is_node } = match found {
                Found::Matches(caller) => caller,
                Found::LeftOut => continue,
                Found::Unreadable => {
                    unsure.push(line.position);
                    continue;
                }
            };
            for deed in judged.of_node.as_ref().filter(|_| is_node).unwrap_or(&judged.usual) {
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
        let callers = self.callers.key(group.identity, group.sender);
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
