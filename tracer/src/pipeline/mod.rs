//! Carries records from a capture, through the policy, to every sink.
//!
//! Each sink has a thread and a bounded queue of its own, so a capture never waits, and a stuck
//! sink delays no other. What a sink misses reaches it later as a gap.

mod outlet;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use self::outlet::Outlet;
use crate::{policy::Policy, record::Record, sink::Sink};

/// How long a shutdown waits for the sinks.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Pipeline {
    policy: Policy,
    outlets: Vec<Arc<Outlet>>,
}

impl Pipeline {
    pub fn start(node: &Arc<str>, policy: Policy, sinks: Vec<Box<dyn Sink>>) -> std::io::Result<Arc<Self>> {
        let outlets = sinks.into_iter().map(|sink| Outlet::start(node.clone(), sink)).collect::<Result<_, _>>()?;
        Ok(Arc::new(Self { policy, outlets }))
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Never blocks.
    pub fn submit(&self, record: Record) {
        if self.policy.keeps(&record) {
            let (weight, record) = (record.weight(), Arc::new(record));
            for outlet in &self.outlets {
                outlet.push(&record, weight);
            }
        }
    }

    /// Gives the sinks a few seconds to write what they hold.
    pub fn close(&self) {
        let deadline = Instant::now() + DRAIN;
        for outlet in &self.outlets {
            outlet.close();
        }
        for outlet in &self.outlets {
            outlet.wait(deadline);
        }
    }
}
