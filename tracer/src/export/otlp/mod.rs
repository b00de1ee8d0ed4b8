//! OTLP export. With a store, records are exported from there, so that an outage or a restart loses
//! none. What the store does not get, or all without one, goes through a bounded queue.

mod attributes;
pub mod config;
mod encode;
mod exporter;
mod transport;

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use anyhow::Result;

pub use self::exporter::Exporter;
use crate::{
    pipeline::{Batch, Sink},
    store::Feed,
};

const GATHER: Duration = Duration::from_millis(250);
/// How often a collector that refuses everything is offered the gap.
const OFFER_GAP: Duration = Duration::from_secs(5);

impl Sink for Exporter {
    fn name(&self) -> &'static str {
        "otlp"
    }

    fn interval(&self) -> Duration {
        GATHER
    }

    fn signal(&self) -> Option<&'static str> {
        Some(self.signal)
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.export(batch.records.iter().map(|record| &**record));
        Ok(())
    }
}

/// Exports what the store has, until `stop` is closed.
pub fn follow(mut exporter: Exporter, mut feed: Feed, stop: &Receiver<()>) {
    let position = exporter.metrics.export_position(exporter.signal);
    let mut next_offer = Instant::now();
    let mut is_ending = false;
    exporter.resume(&mut feed);
    loop {
        position.set(feed.position());
        if exporter.export_from(&mut feed) {
            continue;
        }
        position.set(feed.position());
        if exporter.owes_gap() && (is_ending || Instant::now() >= next_offer) {
            exporter.offer_gap_of(&mut feed);
            next_offer = Instant::now() + OFFER_GAP;
        }
        if is_ending {
            return;
        }
        is_ending = stop.recv_timeout(GATHER) == Err(RecvTimeoutError::Disconnected);
    }
}
