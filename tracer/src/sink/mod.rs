//! Where records go.

pub mod otlp;
pub mod stdout;

use std::{sync::Arc, time::Duration};

use crate::record::{Record, Watch};

#[derive(Default)]
pub struct Batch {
    pub records: Vec<Arc<Record>>,
    /// They hold once `records` are written.
    pub watches: Vec<Watch>,
}

/// Runs on a thread of its own, and may block.
pub trait Sink: Send {
    /// For messages, gap reasons and the `cause` label.
    fn name(&self) -> &'static str;

    /// For an exporter, the label of its lag.
    fn signal(&self) -> Option<&'static str> {
        None
    }

    /// The least time from one write to the next, unless the queue fills.
    fn interval(&self) -> Duration {
        Duration::from_millis(200)
    }

    /// The most that one batch may weigh, by [`Record::weight`]. A heavier record comes alone.
    fn batch_weight(&self) -> usize {
        usize::MAX
    }

    fn wants_watches(&self) -> bool {
        false
    }

    /// After an error the whole batch counts as lost.
    fn write(&mut self, batch: &Batch) -> anyhow::Result<()>;
}
