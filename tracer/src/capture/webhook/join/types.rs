//! What the join knows of each type: whether it is watched, and the last version of each of its objects.

use std::collections::HashMap;

use crate::capture::webhook::{
    fingerprint::Fingerprint,
    version::{State, Version},
};
use crate::record::{ObjectKey, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sight {
    /// Only later reviews show what was stored.
    #[default]
    Unwatched,
    /// A list is being read, or a watch taken up again. Either will show what was stored.
    Pending,
    /// Every change since then has been shown, or is about to be.
    Watched { since: Time },
}

#[derive(Default)]
pub struct TypeState {
    pub sight: Sight,
    /// The key is made from the uid.
    objects: HashMap<Fingerprint, State>,
    /// What the list that is being read shows of the objects that have reviews pending.
    pub listed: HashMap<ObjectKey, Version>,
}

impl TypeState {
    pub fn has(&self, uid: &str) -> bool {
        self.objects.contains_key(&Fingerprint::of(uid))
    }

    /// Whether a version after `version` has been shown.
    pub fn has_newer(&self, version: &Version) -> bool {
        self.objects.get(&Fingerprint::of(&version.uid)).is_some_and(|state| state.number > version.state.number)
    }

    /// Gives what was known before.
    pub fn set(&mut self, version: &Version) -> Option<State> {
        self.objects.insert(Fingerprint::of(&version.uid), version.state)
    }

    pub fn remove(&mut self, version: &Version) -> Option<State> {
        self.objects.remove(&Fingerprint::of(&version.uid))
    }
}
