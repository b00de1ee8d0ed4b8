//! An object may go in several steps. One caller chooses that, and the others only finish it.

use super::actor::Actor;
use crate::record::{Intent, Op, Record};

/// A collection delete answers with its objects as they were before. These may outlive it,
/// through a grace period or a finalizer that the server adds.
pub const MAY_LINGER: [&str; 4] = ["pods", "customresourcedefinitions", "replicationcontrollers", "jobs"];

/// Whether the record's caller chose the deletion that its effect at `index` is a part of.
pub fn is_chosen(record: &Record, index: usize) -> bool {
    let Some(effect) = record.effects().get(index) else { return false };
    // Where the object was not read, a kubelet is taken to remove a pod that has stopped.
    let is_kubelet = effect.uid.is_empty()
        && effect.op == Op::Deleted
        && effect.object.has_type("", "pods")
        && Actor::of(record) == Actor::Node;
    record.verdict_of(effect).action.is_deletion()
        && record.request().is_none_or(|request| matches!(request.intent(), Intent::Delete | Intent::Evict))
        && !record.was_terminating(index)
        && !is_kubelet
}
