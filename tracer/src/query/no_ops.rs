//! A log's answer to a write may look the same whether or not the write did anything. Earlier answers for
//! the same object can tell: one that has the same version, or one that says that it was removed.

use std::collections::{HashMap, HashSet};

use crate::{
    archive::{Archives, Filter},
    record::{Op, Record, Request, Source, Time},
};

/// Past this many objects, the memory starts again.
const MOST_OBJECTS: usize = 100_000;

struct Version {
    version: String,
    /// A request that arrived after this cannot have made it.
    known_by: Time,
}

/// Finds such writes in a stream of records, oldest first. The keys are objects' uids.
pub struct NoOps {
    has_logs: bool,
    latest: HashMap<String, Version>,
    removed: HashSet<String>,
}

impl NoOps {
    pub fn new(archives: &Archives) -> Self {
        let has_logs = archives.stretches().any(|stretch| stretch.origin.source == Source::Audit);
        Self { has_logs, latest: HashMap::new(), removed: HashSet::new() }
    }

    /// Corrects the next records, and takes out those that `filter` then no longer selects.
    pub fn settle(&mut self, records: &mut Vec<Record>, filter: &Filter) {
        if !self.has_logs {
            return;
        }
        if self.latest.len() + self.removed.len() >= MOST_OBJECTS {
            self.latest.clear();
            self.removed.clear();
        }
        records.retain_mut(|record| {
            let Record::Request(request) = record else { return true };
            let is_changed = self.mark_no_op(request) || self.doubt_second_removal(request);
            !is_changed || filter.matches(record)
        });
    }

    /// Says whether it is one.
    fn mark_no_op(&mut self, request: &mut Request) -> bool {
        let (effect, known_by) = match (request.stored(), request.accepted()) {
            ([only], _) => (only, Time::MIN),
            (_, Some(accepted)) => (accepted, request.answered()),
            _ => return false,
        };
        let Some(known) = self.latest.get(&effect.uid).filter(|known| known.version == effect.resource_version) else {
            if !effect.uid.is_empty() && !effect.resource_version.is_empty() {
                self.latest.insert(effect.uid.clone(), Version { version: effect.resource_version.clone(), known_by });
            }
            return false;
        };
        let is_no_op = request.accepted().is_some() && known.known_by <= request.time;
        if is_no_op {
            request.effects = Some(vec![]);
            request.possible_effects.clear();
        }
        is_no_op
    }

    /// The server also answers as if it had removed an object when another request has just done so.
    fn doubt_second_removal(&mut self, request: &mut Request) -> bool {
        let [only] = request.stored() else { return false };
        let is_logged_removal = only.op == Op::Deleted && only.resource_version.is_empty() && !only.uid.is_empty();
        let is_second = is_logged_removal && !self.removed.insert(only.uid.clone());
        if is_second {
            request.possible_effects.extend(request.effects.take().into_iter().flatten());
        }
        is_second
    }
}
