//! Sends a store's records to ClickHouse, each at least once, and then the coverage records that vouch for them.

mod failure;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};
use uuid::Uuid;

use self::failure::Failure;
use crate::{
    clickhouse::{
        Client, Endpoint, Refusal,
        ledger::{self, Sender},
        row::{Encoder, Stamp},
        schema,
    },
    metrics::Metrics,
    record::{Gap, GapCause, Record, Stretch, Time},
    store::{Feed, Portion, Standing},
};

const SIGNAL: &str = "clickhouse";
const EXPIRED: &str = "its records were older than the database's TTL when they were sent";
const TIMEOUT: Duration = Duration::from_secs(30);
/// The most records in one insert. The store also ends a portion at 1 MiB of its rows.
const PORTION: u32 = 8192;
/// The tables may be dropped and made anew at any time. Coverage is sent only this soon after they were looked at.
const CHECK_HOLDS: Duration = Duration::from_millis(500);
const FIRST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Config {
    pub endpoint: Endpoint,
    /// How often a capture sends what is new.
    pub interval: Duration,
}

pub struct Exporter {
    client: Client,
    interval: Duration,
    folder: PathBuf,
    node: Arc<str>,
    /// The cluster of the records that name none. With `None`, they are left out.
    unnamed: Option<Arc<str>>,
    metrics: Metrics,
    encoder: Encoder,
    /// It shrinks when the server, or a proxy before it, finds an insert too large.
    portion: u32,
    target: Option<Target>,
    pub sent: Sent,
}

/// One table, and how much of the store it has.
struct Target {
    table_id: String,
    ttl: Option<Duration>,
    feed: Feed,
    /// What this run has sent of the store with this number.
    store: i64,
    stretches: HashMap<Uuid, Stretch>,
    /// How many clusters and types there were.
    resources: (usize, usize),
}

/// Counts of records.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub records: u64,
    /// Those among them that the table's TTL removes at once.
    pub expired: u64,
    /// Those that were left out, since they name no cluster.
    pub unnamed: u64,
}

fn is_too_large(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(Refusal::is_of_size)
}

impl Exporter {
    /// Fails on a bad CA or password file. It does not connect yet.
    pub fn new(config: &Config, folder: &Path, node: &Arc<str>, metrics: &Metrics) -> Result<Self> {
        let client = Client::new(&config.endpoint, TIMEOUT);
        Ok(Self {
            client: client.with_context(|| format!("cannot write to {}", config.endpoint))?,
            interval: config.interval,
            folder: folder.into(),
            node: node.clone(),
            unnamed: None,
            metrics: metrics.clone(),
            encoder: Encoder::default(),
            portion: PORTION,
            target: None,
            sent: Sent::default(),
        })
    }

    /// Sends all that the store has now. After an error, the next call goes on from where this one got.
    pub fn catch_up(&mut self) -> Result<()> {
        loop {
            let mut target = self.target.take();
            let outcome = self.check(&mut target).and_then(|checked| self.send_all(target.insert(checked)));
            self.target = target;
            if self.portion == 1 || !outcome.as_ref().is_err_and(is_too_large) {
                return outcome.with_context(|| format!("cannot write to {}", self.client.endpoint));
            }
            self.portion = self.portion.div_ceil(4);
        }
    }

    /// Looks at the schema. Each set of tables has a bookmark of its own, so a new one gets the whole store.
    fn check(&mut self, known: &mut Option<Target>) -> Result<Target> {
        let schema::Found { table_id, ttl } = schema::prepare(&mut self.client)?;
        Ok(known.take().filter(|known| known.table_id == table_id).unwrap_or_else(|| {
            let hash = digest(&SHA256, format!("{} {table_id}", self.client.endpoint).as_bytes());
            let name = format!("{SIGNAL}-{}", hex::encode(&hash.as_ref()[..8]));
            let feed = Feed::from_the_beginning(&self.folder, &name, &self.node);
            Target { table_id, ttl, feed, store: 0, stretches: HashMap::new(), resources: (0, 0) }
        }))
    }

    fn send_all(&mut self, target: &mut Target) -> Result<()> {
        let (checked, position) = (Instant::now(), self.metrics.export_position(SIGNAL));
        let standing = target.feed.standing().context("cannot read the store")?;
        loop {
            let portion = target.feed.peek(self.portion).context("cannot read the store")?;
            if portion.store().is_some_and(|store| store != standing.store) {
                // The store has just been replaced, and the next round begins with the new one.
                return Ok(());
            }
            if !portion.is_empty() {
                self.send_portion(target, &portion, standing.store)?;
                target.feed.advance(&portion, None);
            }
            position.set(target.feed.position());
            if !portion.has_more || target.feed.position() >= standing.last_seq {
                let is_same =
                    checked.elapsed() < CHECK_HOLDS || schema::check(&mut self.client)?.table_id == target.table_id;
                ensure!(is_same, "its tables were replaced while records were sent");
                return self.vouch(target, standing);
            }
        }
    }

    fn send_portion(&mut self, target: &mut Target, portion: &Portion, store: i64) -> Result<()> {
        let replaced = target.feed.replaced_by(portion).context("cannot read the store")?;
        let kept_since = target.ttl.map_or(Time::MIN, |ttl| Time::now().minus(ttl));
        let (mut gaps, mut losses) = (vec![], portion.losses.clone());
        // Records that the TTL removes at once are a gap, since it may be made longer.
        let mut expired = BTreeMap::<Arc<str>, Gap>::new();
        let mut sent = self.sent;
        for (record, &seq) in portion.records.iter().zip(&portion.numbers) {
            if !record.is_activity() {
                // Coverage goes as the store has it now.
                gaps.extend(record.is_counted().then(|| record.clone()));
                sent.records += u64::from(record.is_counted());
                continue;
            }
            let Some(cluster) = record.cluster().or(self.unnamed.as_ref()) else {
                sent.unnamed += 1;
                continue;
            };
            if let Some(earlier) = replaced.get(&seq)
                && let Some(cluster) = earlier.cluster().or(self.unnamed.as_ref())
            {
                self.encoder.withdraw(earlier, record, Stamp { cluster, store, seq });
            }
            self.encoder.add(record, Stamp { cluster, store, seq });
            sent.records += 1;
            if record.time() < kept_since {
                let gap = Gap::new(&self.node, record.time(), record.end(), GapCause::Pruned, EXPIRED);
                let gap = Gap { cluster: Some(cluster.clone()), ..gap };
                expired.entry(cluster.clone()).and_modify(|known| known.absorb(&gap)).or_insert(gap);
                sent.expired += 1;
            }
        }
        match (self.encoder.insert(&mut self.client), &portion.records[..]) {
            (Err(error), [only]) if is_too_large(&error) => {
                let gap = Gap::new(&self.node, only.time(), only.end(), GapCause::Rejected, "it was too large to send");
                losses.push(gap.losing(1));
                (self.portion, sent) = (PORTION, self.sent);
            }
            (outcome, _) => outcome?,
        }
        gaps.extend(losses.iter().cloned().chain(expired.into_values()).map(Record::Gap));
        if !gaps.is_empty() {
            let seq = portion.numbers.last().copied().unwrap_or(0);
            ledger::insert(&mut self.client, Sender { store, seq, interval: self.interval }, &gaps)?;
        }
        losses.iter().for_each(|gap| self.note_loss(gap));
        self.metrics.exported.get_or_create(&[("signal", SIGNAL)]).inc_by(sent.records - self.sent.records);
        self.sent = sent;
        Ok(())
    }

    fn note_loss(&self, gap: &Gap) {
        self.metrics.lose(SIGNAL, gap.lost.unwrap_or(0));
        tracing::warn!("{} lacks records from {:.0} on: {}", self.client.endpoint, gap.from.timestamp(), gap.reason);
    }

    /// Sends what is new of the types and the coverage records. All that they speak of has been sent.
    fn vouch(&mut self, target: &mut Target, standing: Standing) -> Result<()> {
        let Standing { store, mut stretches, resources, .. } = standing;
        if std::mem::replace(&mut target.store, store) != store {
            (target.stretches, target.resources) = Default::default();
        }
        let begins = target.feed.begins(standing.kept_since);
        stretches.retain_mut(|stretch| {
            stretch.from = stretch.from.max(begins);
            stretch.origin.cluster = stretch.origin.cluster.take().or_else(|| self.unnamed.clone());
            stretch.origin.cluster.is_some() && stretch.from <= stretch.to
        });
        let clusters: BTreeSet<_> = stretches.iter().filter_map(|stretch| stretch.origin.cluster.as_deref()).collect();
        let counts = (clusters.len(), resources.len());
        if target.resources != counts && counts.0 * counts.1 > 0 {
            ledger::insert_resources(&mut self.client, &Vec::from_iter(clusters), &resources)?;
            target.resources = counts;
        }
        // One that goes on is sent even if it has not moved, to show that its capture lives.
        stretches.retain(|stretch| stretch.end.is_none() || target.stretches.get(&stretch.id) != Some(stretch));
        if !stretches.is_empty() {
            let sender = Sender { store, seq: target.feed.position(), interval: self.interval };
            ledger::insert(&mut self.client, sender, &Vec::from_iter(stretches.iter().cloned().map(Record::Coverage)))?;
            target.stretches.extend(stretches.into_iter().map(|stretch| (stretch.id, stretch)));
        }
        Ok(())
    }

    /// For a capture: sends what is new, until `stop` is closed and once more then. A failure is logged, and tried again.
    pub fn follow(mut self, stop: &Receiver<()>) {
        // Names made from different authorities differ, and so should these.
        self.unnamed = Some(format!("unnamed-{}", self.node).into());
        self.metrics.export_position(SIGNAL);
        let mut failure: Option<Failure> = None;
        let mut is_ending = false;
        loop {
            let began = Instant::now();
            let pause = match self.catch_up() {
                Ok(()) => {
                    failure.take().inspect(|_| tracing::info!("{} takes records again", self.client.endpoint));
                    // A capture that has just begun is not kept waiting for a long interval.
                    let mut sent = self.target.iter().flat_map(|target| target.stretches.values());
                    let has_begun = sent.any(|stretch| stretch.end.is_none());
                    if has_begun { self.interval } else { self.interval.min(FIRST_INTERVAL) }
                        .saturating_sub(began.elapsed())
                }
                Err(error) => failure.insert(Failure::after(failure.clone(), &error)).pause(),
            };
            if is_ending {
                return;
            }
            is_ending = stop.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected);
        }
    }
}
