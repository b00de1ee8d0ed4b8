//! Where records go.

pub mod stdout;

use std::{sync::Arc, time::Duration};

use crate::record::Record;

/// Runs on a thread of its own, and may block.
pub trait Sink: Send {
    /// For messages and gap reasons.
    fn name(&self) -> &'static str;

    /// How long to gather records before a write.
    fn linger(&self) -> Duration {
        Duration::from_millis(20)
    }

    /// After an error the whole batch counts as lost.
    fn write(&mut self, batch: &[Arc<Record>]) -> anyhow::Result<()>;
}
