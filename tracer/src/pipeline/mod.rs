//! Carries records from a capture, through the policy and redaction, to every sink.
//!
//! Each sink has a thread and a bounded queue of its own, so a capture never waits, and a stuck
//! sink delays no other. What a sink misses reaches it later as a gap.

pub mod imported;
mod outlet;
pub mod policy;
mod sanitize;
mod sink;

use std::{
    collections::HashMap,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use uuid::Uuid;

use self::{outlet::Outlet, policy::Policy};
pub use self::{
    sanitize::{sanitize, sanitize_internal},
    sink::{Batch, Sink},
};
use crate::{
    k8s::uri::Redaction,
    metrics::Metrics,
    record::{Gap, GapCause, Guarantees, Origin, Record, Schema, Stretch, Time},
    shutdown::Shutdown,
};

/// How long a shutdown waits for the sinks.
const DRAIN: Duration = Duration::from_secs(5);
/// A capture that finds its server at once has begun to record within this time.
const STARTUP: Duration = Duration::from_secs(5);
/// How often a stretch that goes on is sent along with the other records, for exports.
const COVERAGE_RECORD_EVERY: Duration = Duration::from_secs(30);

/// A sink, and the sinks that get only the records that it misses.
pub struct Destination {
    pub sink: Box<dyn Sink>,
    pub fallbacks: Vec<Box<dyn Sink>>,
}

impl Destination {
    pub fn new(sink: impl Sink + 'static) -> Self {
        Self { sink: Box::new(sink), fallbacks: vec![] }
    }
}

#[derive(Clone, Default)]
pub struct Settings {
    pub node: Arc<str>,
    /// The name that the user gave the cluster.
    pub cluster: Option<Arc<str>>,
    pub policy: Policy,
    pub redaction: Redaction,
    /// The thread that is to panic at a request with the user agent `panic`, for tests.
    pub test_panic: Option<String>,
}

pub struct Pipeline {
    settings: Settings,
    metrics: Metrics,
    started: Time,
    /// Until when the last run recorded, for as long as this one has not begun to.
    last_run: Mutex<Option<Time>>,
    /// When each stretch that goes on was begun or last sent as a record.
    coverage_sent: Mutex<HashMap<Uuid, Instant>>,
    outlets: Vec<Arc<Outlet>>,
}

impl Settings {
    fn panic_if_asked(&self, thread: &str, record: &Record) {
        let is_asked = || record.request().is_some_and(|request| request.client.user_agent == "panic");
        assert!(self.test_panic.as_deref() != Some(thread) || !is_asked(), "--test-panic asked for this");
    }
}

impl Pipeline {
    pub fn start(
        settings: Settings,
        destinations: Vec<Destination>,
        last_run: Option<Time>,
        metrics: &Metrics,
        shutdown: &Shutdown,
    ) -> io::Result<Arc<Self>> {
        let start = |sink, fallbacks| Outlet::start(settings.clone(), sink, fallbacks, metrics, shutdown);
        let mut outlets = vec![];
        for Destination { sink, fallbacks } in destinations {
            let fallbacks = fallbacks.into_iter().map(|sink| start(sink, vec![])).collect::<Result<_, _>>()?;
            outlets.push(start(sink, fallbacks)?);
        }
        let metrics = metrics.clone();
        Ok(Arc::new(Self {
            settings,
            metrics,
            started: Time::now(),
            last_run: last_run.into(),
            coverage_sent: Mutex::default(),
            outlets,
        }))
    }

    pub fn node(&self) -> &Arc<str> {
        &self.settings.node
    }

    pub fn cluster_name(&self) -> Option<&str> {
        self.settings.cluster.as_deref()
    }

    pub fn policy(&self) -> &Policy {
        &self.settings.policy
    }

    /// Hands a record to every sink, if the policy wants it. It never blocks.
    pub fn submit(&self, mut record: Record) {
        if !self.settings.policy.keeps(&record) {
            return;
        }
        self.settings.panic_if_asked("trace", &record);
        match &mut record {
            Record::Request(request) => sanitize(request, self.settings.redaction),
            Record::Gap(gap) => gap.cluster = gap.cluster.take().or_else(|| self.settings.cluster.clone()),
            Record::Internal(internal) => sanitize_internal(internal),
            Record::Coverage(_) => {}
        }
        self.metrics.records.get_or_create(&[("kind", record.kind())]).inc();
        self.distribute(record);
    }

    fn distribute(&self, record: Record) {
        let weight = record.weight();
        let record = Arc::new(record);
        self.outlets.iter().for_each(|outlet| outlet.push(&record, weight));
    }

    /// A stretch that begins now. `origin` gains the node and the cluster, and is then the one for
    /// the capture's records. `authority` names the cluster by its certificates, where they are known.
    pub fn new_stretch(&self, origin: Origin, authority: Option<Arc<str>>, guarantees: Guarantees) -> Stretch {
        let now = Time::now();
        let cluster = self.settings.cluster.clone().or_else(|| authority.clone());
        Stretch {
            schema: Schema::default(),
            id: Uuid::now_v7(),
            origin: Origin { cluster, node: self.node().clone(), ..origin },
            authority,
            from: now,
            to: now,
            end: None,
            searching_since: None,
            aggregated: false,
            guarantees,
            reach: None,
            printed_with: None,
            policy: self.policy().to_json(),
        }
    }

    /// Takes a capture's word that it has submitted every record of `stretch`. A capture calls this
    /// when it begins, several times a second, and when it ends.
    pub fn vouch(&self, stretch: &Stretch) {
        let last_run = self.last_run.lock().take();
        if let Some(from) = last_run {
            let reason = match stretch.from.since(self.started) > STARTUP {
                true => "whodid was not running, or had no server to record",
                false => "whodid was not running",
            };
            let gap = Gap::new(self.node(), from, stretch.from, GapCause::NotRunning, reason);
            self.submit(Record::Gap(gap));
        }
        if self.is_coverage_record_due(stretch) {
            self.distribute(Record::Coverage(stretch.clone()));
        }
        self.outlets.iter().for_each(|outlet| outlet.vouch(stretch));
    }

    /// Whether a question waited for coverage when a capture last vouched.
    pub fn is_awaited(&self) -> bool {
        self.outlets.iter().any(|outlet| outlet.is_awaited())
    }

    fn is_coverage_record_due(&self, stretch: &Stretch) -> bool {
        let mut sent = self.coverage_sent.lock();
        let last = *sent.entry(stretch.id).or_insert_with(Instant::now);
        let is_due = stretch.end.is_some() || last.elapsed() >= COVERAGE_RECORD_EVERY;
        if is_due {
            sent.remove(&stretch.id);
        }
        is_due
    }

    /// Gives the sinks a few seconds to write what they hold.
    pub fn close(&self) {
        let deadline = Instant::now() + DRAIN;
        let fallbacks: Vec<_> = self.outlets.iter().flat_map(|outlet| outlet.fallbacks.clone()).collect();
        for outlets in [&self.outlets, &fallbacks] {
            outlets.iter().for_each(|outlet| outlet.close());
            outlets.iter().for_each(|outlet| outlet.wait(deadline));
        }
    }
}
