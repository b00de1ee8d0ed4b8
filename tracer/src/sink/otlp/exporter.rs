//! Delivers records to one collector: again and again until it takes them, or refuses for good.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    config::Config,
    encode::Encoder,
    transport::{Outcome, Transport},
};
use crate::{
    metrics::METRICS,
    record::{Gap, Record, Time},
    store::Feed,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A collector may ask for more, up to this.
const LONGEST_ASKED: Duration = Duration::from_secs(300);
/// By [`Record::weight`], which is more than a record takes on the wire.
const REQUEST_WEIGHT: usize = 1 << 20;

const PORTION: u32 = 512;

pub struct Exporter {
    node: Arc<str>,
    pub signal: &'static str,
    /// The host and port, for messages.
    collector: String,
    encoder: Encoder,
    transport: Transport,
    /// What was given up on. It goes out with the next records.
    unsent: Option<Gap>,
    warned: Option<Instant>,
}

impl Exporter {
    pub fn new(config: &Config, node: &Arc<str>) -> Result<Self> {
        Ok(Self {
            node: node.clone(),
            signal: config.signal.name(),
            collector: config.url.authority().map(ToString::to_string).unwrap_or_default(),
            encoder: Encoder::new(config, node),
            transport: Transport::new(config)?,
            unsent: None,
            warned: None,
        })
    }

    fn warn(&mut self, problem: &str) {
        if self.warned.is_none_or(|when| when.elapsed() > Duration::from_secs(60)) {
            tracing::warn!("exporting {} to {}: {problem}", self.signal, self.collector);
            self.warned = Some(Instant::now());
        }
    }

    fn lose(&mut self, from: Time, to: Time, count: u64, reason: &str) {
        METRICS.lose("otlp", count);
        self.warn(&format!("{count} records are lost: {reason}"));
        let mut gap = Gap::new(&self.node, from, to, reason, Some(count));
        if let Some(earlier) = self.unsent.take() {
            gap.absorb(&earlier);
        }
        self.unsent = Some(gap);
    }

    /// Whether a loss has yet to be reported to the collector.
    pub fn owes_gap(&self) -> bool {
        self.unsent.is_some()
    }

    /// Exports the feed's next records, and says whether it has more.
    pub fn export_from(&mut self, feed: &mut Feed) -> bool {
        let portion = feed
            .peek(PORTION)
            .inspect_err(|error| self.warn(&format!("cannot read the store: {error:#}")))
            .unwrap_or_default();
        let Some(((_, first), (seq, last))) = portion.records.first().zip(portion.records.last()) else { return false };
        if portion.pruned > 0 {
            self.lose(
                feed.time(),
                first.time(),
                portion.pruned,
                "the store had pruned them before the collector took them",
            );
        }
        self.export(portion.records.iter().map(|(_, record)| record));
        feed.advance(*seq, last.time());
        *seq < portion.last_seq
    }

    /// Blocks for as long as the collector is away.
    pub fn export<'a>(&mut self, records: impl IntoIterator<Item = &'a Record>) {
        let (mut request, mut weight) = (vec![], 0);
        for record in records {
            weight += record.weight();
            request.push(record);
            if weight >= REQUEST_WEIGHT {
                self.deliver(&std::mem::take(&mut request));
                weight = 0;
            }
        }
        if !request.is_empty() {
            self.deliver(&request);
        }
        if let Some(gap) = self.unsent.take()
            && self.send(&[&Record::Gap(gap.clone())]) != (Outcome::Taken { rejected: 0 })
        {
            self.unsent = Some(gap);
        }
    }

    fn deliver(&mut self, records: &[&Record]) {
        let (lost, reason) = match self.send(records) {
            Outcome::Taken { rejected } => {
                (rejected.min(records.len() as u64), "the collector rejected some of a request".into())
            }
            Outcome::TooLarge if records.len() > 1 => {
                return records.chunks(records.len().div_ceil(2)).for_each(|half| self.deliver(half));
            }
            Outcome::TooLarge => (1, "the collector found it too large".into()),
            Outcome::Refused(cause) | Outcome::TryLater { cause, .. } => {
                (records.len() as u64, format!("the collector refused them: {cause}"))
            }
        };
        METRICS.exported.get_or_create(&[("signal", self.signal)]).inc_by(records.len() as u64 - lost);
        let span =
            records.iter().map(|record| record.time()).min().zip(records.iter().map(|record| record.end()).max());
        if let Some((from, to)) = span.filter(|_| lost > 0) {
            self.lose(from, to, lost, &reason);
        }
    }

    fn send(&mut self, records: &[&Record]) -> Outcome {
        let (message, mut pause) = (self.encoder.encode(records), FIRST_PAUSE);
        loop {
            match self.transport.send(&message) {
                Outcome::TryLater { cause, after } => {
                    self.warn(&format!("{cause}; trying again"));
                    // The jitter keeps a fleet from coming back at one instant.
                    let jittered = pause.mul_f64(0.5 + (Time::now().0 % 1000) as f64 / 2000.0);
                    thread::sleep(after.map_or(jittered, |asked| asked.clamp(FIRST_PAUSE, LONGEST_ASKED)));
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }
}
