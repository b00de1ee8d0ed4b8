//! Carries records from a capture, through the policy, to every sink.
//!
//! Each sink has a thread and a bounded queue of its own, so a capture never waits, and a stuck
//! sink delays no other. What a sink misses reaches it later as a gap.

mod outlet;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use self::outlet::Outlet;
use crate::{
    metrics::METRICS,
    policy::Policy,
    record::{Gap, Record, Time, Watch},
    sink::Sink,
};

/// How long a shutdown waits for the sinks.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Output {
    pub sink: Box<dyn Sink>,
    /// These get only the records that `sink` misses.
    pub fallbacks: Vec<Box<dyn Sink>>,
}

impl Output {
    pub fn new(sink: impl Sink + 'static) -> Self {
        Self { sink: Box::new(sink), fallbacks: vec![] }
    }
}

pub struct Pipeline {
    policy: Policy,
    /// Until when the last run recorded, for as long as this one has not begun to.
    last_run: Mutex<Option<Time>>,
    outlets: Vec<Arc<Outlet>>,
}

impl Pipeline {
    pub fn start(
        node: &Arc<str>,
        policy: Policy,
        outputs: Vec<Output>,
        last_run: Option<Time>,
    ) -> std::io::Result<Arc<Self>> {
        let start = |Output { sink, fallbacks }| {
            let fallbacks = fallbacks
                .into_iter()
                .map(|sink| Outlet::start(node.clone(), sink, vec![]))
                .collect::<Result<_, _>>()?;
            Outlet::start(node.clone(), sink, fallbacks)
        };
        Ok(Arc::new(Self {
            policy,
            last_run: last_run.into(),
            outlets: outputs.into_iter().map(start).collect::<Result<_, _>>()?,
        }))
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Never blocks.
    pub fn submit(&self, record: Record) {
        if self.policy.keeps(&record) {
            METRICS.records.get_or_create(&[("kind", record.kind())]).inc();
            let (weight, record) = (record.weight(), Arc::new(record));
            for outlet in &self.outlets {
                outlet.push(&record, weight);
            }
        }
    }

    /// A capture calls this when it begins, at least once a second, and when it ends.
    pub fn watched(&self, watch: &Watch) {
        if let Some(from) = self.last_run.lock().take() {
            self.submit(Record::Gap(Gap::new(&watch.origin.node, from, watch.since, "whodid was not running", None)));
        }
        for outlet in &self.outlets {
            outlet.watched(watch);
        }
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
