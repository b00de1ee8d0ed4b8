//! The effects of reviews and of watched changes, by the same rules as the agent's.

use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;

use crate::{
    diff::{Differ, Values, Versions, schema::Schema},
    metrics::Metrics,
    record::{Change, ChangeOp, Effect, ObjectKey, Op},
};

/// Clones share one schema.
#[derive(Clone)]
pub struct Describer {
    /// `None` with `--changes off`.
    values: Option<Values>,
    differ: Arc<RwLock<Differ>>,
    metrics: Metrics,
}

impl Describer {
    pub fn new(values: Option<Values>, metrics: Metrics) -> Self {
        let differ = Differ { schema: Schema::default(), values: values.unwrap_or(Values::None) };
        Self { values, differ: Arc::new(differ.into()), metrics }
    }

    pub fn is_on(&self) -> bool {
        self.values.is_some()
    }

    pub fn learn(&self, schema: Schema) {
        self.differ.write().schema = schema;
    }

    /// What `old` and `new`, which are JSON, say of a write.
    pub fn effect(&self, op: Op, object: &ObjectKey, old: Option<&str>, new: Option<&str>) -> Effect {
        let mut effect = Effect::new(op, object.clone());
        let versions = Versions { old: old.map(str::as_bytes), new: new.map(str::as_bytes) };
        if self.is_on()
            && let Err(unknown) = self.differ.read().describe(&mut effect, versions)
        {
            self.metrics.lack_changes(unknown.into(), 1);
        }
        effect
    }

    /// One change whose values are on the allow list. `None` if no changes are recorded.
    pub fn safe_change(&self, path: String, from: Option<Value>, to: Value) -> Option<Change> {
        let op = if from.is_some() { ChangeOp::Changed } else { ChangeOp::Added };
        Some(match self.values? {
            Values::Safe => Change { path, op, from, to: Some(to) },
            Values::None => Change { path, op, from: None, to: None },
        })
    }
}
