//! What a shape adds to which groups.

use std::sync::Arc;

use super::numbered::Numbered;
use crate::{
    archive::{By, Filter, GroupKey, Grouping, Name, Pattern, Row, Tally},
    record::User,
    store::shape::{self, STAND_IN},
};

/// No shape has this namespace or name. It keeps a list from being empty, which would let everything through.
const NOTHING: &str = "nothing";

/// Whether the question lets a line's namespace and name through.
#[derive(Clone, Copy)]
pub struct Case {
    pub has_namespace: bool,
    pub has_name: bool,
}

/// What a shape adds in one case. A list is empty if the shape does not match.
pub struct Judged {
    pub usual: Box<[Deed]>,
    /// What it adds instead if a node called. A kubelet's removal of a pod may be no deletion of its own.
    pub of_node: Option<Box<[Deed]>>,
}

/// What one record adds to one group.
#[derive(Clone, PartialEq)]
pub struct Deed {
    /// The number of the part of the group's key that follows from the shape.
    pub key: u32,
    /// That part has a stand-in for the line's own.
    pub takes_namespace: bool,
    pub takes_name: bool,
    created: u64,
    deleted: u64,
    admitted_creates: u64,
    admitted_deletes: u64,
}

pub struct Deeds {
    filter: Filter,
    grouping: Grouping,
    shapes: Numbered<Vec<u8>>,
    /// For each shape and case, once it has come.
    judged: Vec<[Option<Judged>; 4]>,
    pub keys: Numbered<GroupKey>,
}

/// Roughly what a key holds beside itself.
pub fn key_bytes(key: &GroupKey) -> usize {
    key.values().map(|value| 300 + value.len()).sum()
}

impl Deed {
    #[inline]
    pub fn add_to(&self, row: &mut Row, bucket: usize, records: u64) {
        row.count += records;
        row.buckets[bucket] += records;
        row.created += self.created * records;
        row.deleted += self.deleted * records;
        row.admitted_creates += self.admitted_creates * records;
        row.admitted_deletes += self.admitted_deletes * records;
    }
}

impl Deeds {
    /// It takes from `filter` what a shape can show. `by` does not go by callers.
    pub fn new(filter: &Filter, by: Vec<By>) -> Self {
        let Filter { verbs, types, namespaces, names, statuses, actions, without_routine, .. } = filter.clone();
        let filter =
            Filter { verbs, types, namespaces, names, statuses, actions, without_routine, ..Filter::default() };
        let grouping = Grouping::untimed(by);
        Self { filter, grouping, shapes: Numbered::default(), judged: vec![], keys: Numbered::default() }
    }

    pub fn weight(&self) -> usize {
        self.shapes.weight + self.keys.weight + 256 * self.judged.len()
    }

    pub fn number(&mut self, shape: &[u8]) -> u32 {
        let number = self.shapes.number(shape, shape.len());
        self.judged.resize_with(self.judged.len().max(number as usize + 1), Default::default);
        number
    }

    /// `None` if the shape does not decode.
    #[inline]
    pub fn of(&mut self, shape: u32, case: Case) -> Option<&Judged> {
        let at = usize::from(case.has_namespace) << 1 | usize::from(case.has_name);
        if self.judged[shape as usize][at].is_none() {
            self.judged[shape as usize][at] = self.judge(shape, case);
        }
        self.judged[shape as usize][at].as_ref()
    }

    /// The filter that treats the stand-ins as the question's own treats the line's namespace and name.
    fn filter_for(&self, case: Case) -> Filter {
        let Filter { namespaces, names, .. } = &self.filter;
        let texts = |is_asked: bool, has_own: bool, has_empty: bool| {
            let all = [(NOTHING, true), (STAND_IN, has_own), ("", has_empty)].into_iter();
            all.filter(move |(_, passes)| is_asked && *passes).map(|(text, _)| text.to_owned())
        };
        let has_empty = namespaces.iter().any(|pattern| pattern.matches(""));
        let namespaces = texts(!namespaces.is_empty(), case.has_namespace, has_empty).map(Pattern::Is).collect();
        let missing = names.iter().find(|name| **name == Name::Missing).cloned();
        let names = texts(!names.is_empty(), case.has_name, names.iter().any(|name| name.matches("")));
        Filter { namespaces, names: names.map(Name::Is).chain(missing).collect(), ..self.filter.clone() }
    }

    #[cold]
    fn judge(&mut self, shape: u32, case: Case) -> Option<Judged> {
        let node = Arc::new(User { name: "system:node:any".into(), ..User::default() });
        let (usual, of_node) = (self.judge_for(None, shape, case)?, self.judge_for(Some(node), shape, case)?);
        Some(Judged { of_node: (of_node != usual).then_some(of_node), usual })
    }

    fn judge_for(&mut self, user: Option<Arc<User>>, shape: u32, case: Case) -> Option<Box<[Deed]>> {
        let record = shape::read(self.shapes.get(shape), user).ok()?;
        let (filter, mut tally) = (self.filter_for(case), Tally::default());
        if filter.matches(&record) {
            tally.count(&record, &filter, &self.grouping);
        }
        let deed = |Row { key, created, deleted, admitted_creates, admitted_deletes, .. }| {
            let takes = |by| key.get(&by).is_some_and(|value| value == STAND_IN);
            Deed {
                key: self.keys.number(&key, key_bytes(&key)),
                takes_namespace: takes(By::Namespace),
                takes_name: takes(By::Name) || takes(By::NamePrefix),
                created,
                deleted,
                admitted_creates,
                admitted_deletes,
            }
        };
        let mut deeds: Box<[Deed]> = tally.into_rows().into_iter().map(deed).collect();
        deeds.sort_unstable_by_key(|deed| deed.key);
        Some(deeds)
    }
}
