//! A log's answer to a patch looks the same whether or not the patch changed anything. If it has a version
//! that an earlier write was answered with, it changed nothing.

use std::collections::HashMap;

use crate::{
    archive::{Archives, Filter},
    record::{Record, Time},
};

/// Past this many objects, the memory starts again.
const MOST_OBJECTS: usize = 100_000;

struct Version {
    version: String,
    /// A request that arrived after this cannot have made it.
    known_by: Time,
}

/// Finds them in a stream of records, oldest first.
pub struct NoOps {
    has_logs: bool,
    /// The key is an object's uid.
    latest: HashMap<String, Version>,
}

impl NoOps {
    pub fn new(archives: &Archives) -> Self {
        let has_logs =
            archives.members.iter().any(|member| member.extent.stretches.iter().any(|stretch| stretch.is_of_log()));
        Self { has_logs, latest: HashMap::new() }
    }

    /// Marks the no-ops among the next records, and takes out those that `filter` then no longer selects.
    pub fn settle(&mut self, records: &mut Vec<Record>, filter: &Filter) {
        if self.has_logs {
            records.retain_mut(|record| !self.mark(record) || filter.matches(record));
        }
    }

    /// Says whether it found one.
    fn mark(&mut self, record: &mut Record) -> bool {
        let Record::Request(request) = record else { return false };
        let (effect, known_by) = match (request.stored(), request.accepted()) {
            ([only], _) => (only, Time::MIN),
            (_, Some(accepted)) => (accepted, request.answered()),
            _ => return false,
        };
        let known = self.latest.get(&effect.uid).filter(|known| known.version == effect.resource_version);
        if let Some(known) = known {
            let is_no_op = request.accepted().is_some() && known.known_by <= request.time;
            if is_no_op {
                request.effects = Some(vec![]);
                request.possible_effects.clear();
            }
            return is_no_op;
        }
        if self.latest.len() >= MOST_OBJECTS {
            self.latest.clear();
        }
        if !effect.uid.is_empty() && !effect.resource_version.is_empty() {
            self.latest.insert(effect.uid.clone(), Version { version: effect.resource_version.clone(), known_by });
        }
        false
    }
}
