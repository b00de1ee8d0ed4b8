//! The writes that the API server makes by itself, and asks no webhook about.

use std::collections::HashMap;

use super::{evidence::LONGEST_WRITE, type_name};
use crate::{
    capture::webhook::attempt::{Attempt, Deed},
    k8s::resources,
    record::{ObjectKey, Op, Time, Verb},
};

fn is_custom(key: &ObjectKey) -> bool {
    resources::built_in(&key.group, &key.resource).is_none()
}

fn is_definition(key: &ObjectKey) -> bool {
    key.has_type("apiextensions.k8s.io", "customresourcedefinitions")
}

/// Whether a change with no review is no sign of a missed call.
pub fn needs_no_review(key: &ObjectKey, verb: &Verb) -> bool {
    // Custom objects go with their definition, Endpoints with their Service, and Events expire.
    let goes_by_itself = is_custom(key) || key.has_type("", "endpoints") || key.has_type("", "events");
    key.group == "admissionregistration.k8s.io" || (verb.is_delete() && goes_by_itself)
}

/// The Services and definitions that are going, each with the time until which the server may delete what is theirs.
#[derive(Default)]
pub struct GoingParents(HashMap<ObjectKey, Time>);

impl GoingParents {
    pub fn note_review(&mut self, attempt: &Attempt) {
        let key = &attempt.key;
        let may_remove = matches!(attempt.deed, Deed::Delete) || attempt.removes_any_version();
        if may_remove && (is_definition(key) || key.has_type("", "services")) {
            let until = self.0.entry(key.clone()).or_insert(Time::MIN);
            *until = attempt.request.time.plus(LONGEST_WRITE).max(*until);
        }
    }

    /// A definition stays until its last object has gone, however long that takes.
    pub fn note_change(&mut self, key: &ObjectKey, op: Op, is_terminating: bool, now: Time) {
        if is_definition(key) && is_terminating {
            self.0.insert(key.clone(), if op == Op::Deleted { now.plus(LONGEST_WRITE) } else { Time::MAX });
        }
    }

    pub fn forget_before(&mut self, now: Time) {
        self.0.retain(|_, until| *until >= now);
    }

    /// Whether the server may be deleting the object too, as a rival that no review tells of.
    pub fn may_take(&self, key: &ObjectKey) -> bool {
        let parent = match key {
            _ if self.0.is_empty() => return false,
            _ if key.has_type("", "endpoints") => ObjectKey { resource: "services".into(), ..key.clone() },
            _ => ObjectKey {
                group: "apiextensions.k8s.io".into(),
                resource: "customresourcedefinitions".into(),
                namespace: String::new(),
                name: type_name(key),
            },
        };
        self.0.contains_key(&parent)
    }
}
