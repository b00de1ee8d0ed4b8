//! The contract between the pipeline and the places where records go.

use std::{sync::Arc, time::Duration};

use crate::record::{Record, Stretch};

#[derive(Default)]
pub struct Batch {
    pub records: Vec<Arc<Record>>,
    /// The newest state of each stretch. It is true only once `records` are written.
    pub coverage: Vec<Stretch>,
}

/// A place where records go.
///
/// The pipeline calls each sink from one thread of that sink's own, so a sink may block. It hands
/// over records in the order in which they were submitted, already cut and redacted, and never the
/// same one twice. What a sink misses, because it was slow or a write failed, reaches it later as a
/// gap, and no coverage reaches it before that gap does.
pub trait Sink: Send {
    /// Names the sink in messages, in the reasons of gaps and in the `cause` label of lost records.
    fn name(&self) -> &'static str;

    /// The `signal` label under which the length of its queue is reported, if it is an exporter.
    fn signal(&self) -> Option<&'static str> {
        None
    }

    /// The least time from one write to the next, unless the queue fills or the sink is awaited.
    fn interval(&self) -> Duration {
        Duration::from_millis(200)
    }

    /// The most that one batch may weigh, by [`Record::weight`]. A heavier record comes alone.
    fn batch_weight(&self) -> usize {
        usize::MAX
    }

    /// Whether it wants [`Batch::coverage`]. Every sink gets coverage records among the others now and then.
    fn tracks_coverage(&self) -> bool {
        false
    }

    /// Whether someone waits for what it has not got yet, so that it should be written to at once.
    /// It is asked whenever a capture vouches, if it tracks coverage.
    fn is_awaited(&self) -> bool {
        false
    }

    /// Whether it has work of its own that it does in `write`, and so wants a batch even if that is empty.
    fn has_chores(&self) -> bool {
        false
    }

    /// After an error the whole batch counts as lost, so a sink must not keep a part of it unsaid.
    fn write(&mut self, batch: &Batch) -> anyhow::Result<()>;
}
