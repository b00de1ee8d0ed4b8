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
    transport::{Receipt, Transport},
};
use crate::{
    export::retry::{FIRST_PAUSE, jittered, next_pause},
    metrics::Metrics,
    record::{Gap, GapCause, Record},
    store::{Feed, Portion},
};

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
    pub(super) metrics: Metrics,
    /// The gap for what was given up on. It goes out with the next records.
    owed: Option<Gap>,
    warned: Option<Instant>,
}

impl Exporter {
    pub fn new(config: &Config, node: &Arc<str>, metrics: &Metrics) -> Result<Self> {
        Ok(Self {
            node: node.clone(),
            signal: config.signal.name(),
            collector: config.url.authority().map(ToString::to_string).unwrap_or_default(),
            encoder: Encoder::new(config, node),
            transport: Transport::new(config)?,
            metrics: metrics.clone(),
            owed: None,
            warned: None,
        })
    }

    fn warn(&mut self, problem: &str) {
        if self.warned.is_none_or(|when| when.elapsed() > Duration::from_secs(60)) {
            tracing::warn!("exporting {} to {}: {problem}", self.signal, self.collector);
            self.warned = Some(Instant::now());
        }
    }

    fn lose(&mut self, mut gap: Gap) {
        let count = gap.lost.unwrap_or(0);
        self.metrics.lose("otlp", count);
        let extent = if count > 0 { format!("{count} records are lost") } else { "records may be lost".into() };
        self.warn(&format!("{extent}: {}", gap.reason));
        if let Some(earlier) = self.owed.take() {
            gap.absorb(&earlier);
        }
        self.owed = Some(gap);
    }

    /// Whether a loss has yet to be reported to the collector.
    pub fn owes_gap(&self) -> bool {
        self.owed.is_some()
    }

    /// Takes over the loss that an earlier run could not report.
    pub fn resume(&mut self, feed: &mut Feed) {
        self.owed = feed.take_owed();
    }

    /// Exports the feed's next records, and says whether it has more.
    pub fn export_from(&mut self, feed: &mut Feed) -> bool {
        let mut portion = feed
            .peek(PORTION)
            .inspect_err(|error| self.warn(&format!("cannot read the store: {error:#}")))
            .unwrap_or_default();
        if !portion.is_empty() {
            portion.losses.drain(..).for_each(|gap| self.lose(gap));
            self.export(&portion.records);
            feed.advance(&portion, self.owed.as_ref());
        }
        portion.has_more
    }

    /// Offers the collector the gap that it is owed, and saves what comes of that.
    pub fn offer_gap_of(&mut self, feed: &mut Feed) {
        self.offer_gap();
        feed.advance(&Portion::default(), self.owed.as_ref());
    }

    fn offer_gap(&mut self) {
        if let Some(gap) = self.owed.take()
            && self.send(&[&Record::Gap(gap.clone())]) != (Receipt::Taken { rejected: 0 })
        {
            self.owed = Some(gap);
        }
    }

    /// Blocks for as long as the collector is away.
    pub fn export<'a>(&mut self, records: impl IntoIterator<Item = &'a Record>) {
        let mut request = vec![];
        let mut weight = 0;
        for record in records {
            // A coverage record vouches for all before it, so it goes only after them and after any gap that they leave.
            if weight >= REQUEST_WEIGHT || !record.is_counted() {
                self.deliver(&std::mem::take(&mut request));
                weight = 0;
            }
            if record.is_counted() {
                weight += record.weight();
                request.push(record);
            } else {
                self.offer_gap();
                // If it is refused or held back, the next one says all that it did.
                _ = (!self.owes_gap()).then(|| self.send(&[record]));
            }
        }
        self.deliver(&request);
        self.offer_gap();
    }

    fn deliver(&mut self, records: &[&Record]) {
        let from = records.iter().map(|record| record.time()).min();
        let Some((from, to)) = from.zip(records.iter().map(|record| record.end()).max()) else { return };
        let (lost, reason) = match self.send(records) {
            Receipt::Taken { rejected } => {
                (rejected.min(records.len() as u64), "the collector rejected some of a request".into())
            }
            Receipt::TooLarge if records.len() > 1 => {
                return records.chunks(records.len().div_ceil(2)).for_each(|half| self.deliver(half));
            }
            Receipt::TooLarge => (1, "the collector found it too large".into()),
            Receipt::Refused(cause) | Receipt::TryLater { cause, .. } => {
                (records.len() as u64, format!("the collector refused them: {cause}"))
            }
        };
        self.metrics.exported.get_or_create(&[("signal", self.signal)]).inc_by(records.len() as u64 - lost);
        if lost > 0 {
            self.lose(Gap::new(&self.node, from, to, GapCause::Rejected, reason).losing(lost));
        }
    }

    fn send(&mut self, records: &[&Record]) -> Receipt {
        let message = self.encoder.encode(records);
        let mut pause = FIRST_PAUSE;
        loop {
            match self.transport.send(&message) {
                Receipt::TryLater { cause, after } => {
                    self.warn(&format!("{cause}; trying again"));
                    thread::sleep(after.map_or(jittered(pause), |asked| asked.clamp(FIRST_PAUSE, LONGEST_ASKED)));
                    pause = next_pause(pause);
                }
                outcome => return outcome,
            }
        }
    }
}
