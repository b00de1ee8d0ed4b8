//! What a question makes of each identity and of each sender.

use ahash::HashMap;
use anyhow::Result;

use super::{deeds::key_bytes, numbered::Numbered};
use crate::{
    archive::{By, Filter, GroupKey, Tally},
    k8s::actor::Actor,
    record::Record,
    store::{self, Reader},
};

/// What was found of an identity, of a sender, or of both.
#[derive(Clone, Copy)]
pub enum Found<T> {
    Unreadable,
    LeftOut,
    Matches(T),
}

/// An identity and a sender that match, by the numbers of their parts of a group's key.
#[derive(Clone, Copy)]
pub struct Caller {
    pub identity: u32,
    pub sender: u32,
    pub is_node: bool,
}

#[derive(Clone, Copy)]
struct Part {
    key: u32,
    is_node: bool,
}

/// The identities or the senders that have come, by their ids.
pub struct Parts {
    filter: Filter,
    by: Vec<By>,
    known: HashMap<Option<i64>, Found<Part>>,
    keys: Numbered<GroupKey>,
}

pub struct Callers {
    identities: Parts,
    senders: Parts,
    /// Whether the question filters or groups by anything of an identity.
    goes_by_identity: bool,
}

impl Parts {
    pub fn new(filter: Filter, by: Vec<By>) -> Self {
        Self { filter, by, known: HashMap::default(), keys: Numbered::default() }
    }

    #[inline]
    fn get(&mut self, id: Option<i64>, read: impl FnOnce() -> Result<Option<Record>>) -> Result<Found<Part>> {
        match self.known.get(&id) {
            Some(known) => Ok(*known),
            None => Ok(self.judge(id, read()?)),
        }
    }

    #[cold]
    fn judge(&mut self, id: Option<i64>, record: Option<Record>) -> Found<Part> {
        let found = match record {
            None => Found::Unreadable,
            Some(record) if self.filter.matches(&record) => {
                let key = Tally::key(&self.by, &record, None);
                let is_node = Actor::of(&record) == Actor::Node;
                Found::Matches(Part { key: self.keys.number(&key, key_bytes(&key)), is_node })
            }
            Some(_) => Found::LeftOut,
        };
        self.known.insert(id, found);
        found
    }

    fn weight(&self) -> usize {
        48 * self.known.len() + self.keys.weight
    }
}

impl Callers {
    pub fn new(identities: Parts, senders: Parts) -> Self {
        let goes_by_identity = identities.filter != Filter::default() || !identities.by.is_empty();
        Self { identities, senders, goes_by_identity }
    }

    /// Each token is an identity, so there are very many, and one is read only where it matters.
    /// [`Caller::is_node`] is sure only with `needs_kind`.
    pub fn judge(&mut self, reader: &Reader, ids: store::Callers, needs_kind: bool) -> Result<Found<Caller>> {
        let id = ids.identity.filter(|_| self.goes_by_identity || needs_kind);
        let identity = self.identities.get(id, || reader.identity(id))?;
        let sender = self.senders.get(Some(ids.sender), || reader.sender(ids.sender))?;
        Ok(match (identity, sender) {
            (Found::Matches(Part { key, is_node }), Found::Matches(sender)) => {
                Found::Matches(Caller { identity: key, sender: sender.key, is_node })
            }
            (Found::Unreadable, _) | (_, Found::Unreadable) => Found::Unreadable,
            _ => Found::LeftOut,
        })
    }

    /// The values that an identity and a sender give to a group's key.
    pub fn key(&self, identity: u32, sender: u32) -> impl Iterator<Item = (&By, &String)> {
        self.identities.keys.get(identity).iter().chain(self.senders.keys.get(sender))
    }

    pub fn weight(&self) -> usize {
        self.identities.weight() + self.senders.weight()
    }
}
