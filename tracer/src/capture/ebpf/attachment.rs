//! A process with the probes in place. It need not be a server: k3s's containerd has the same executable.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::{Check, Options, plan::Plan, probes::Probes, process::Server};
use crate::{pipeline::policy::Policy, record::Time};

/// Events wait in the ring buffer for this long at most, before the first request is noticed.
const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Attachment {
    pub server: Server,
    pub plan: Plan,
    pub probes: Probes,
    /// The probes have seen every request from this time on.
    pub since: Time,
}

impl Attachment {
    pub fn new(server: Server, mut plan: Plan, policy: &Policy, options: &Options) -> Result<Self> {
        if options.changes.is_none() {
            plan.drop_changes();
        }
        // An aggregated server may answer from handlers of its own, which no other probe would see.
        if policy.wants_reads() || (plan.is_aggregated && !options.keeps_off_reads) {
            let cause = if policy.wants_reads() { "the policy wants reads" } else { "it is an aggregated server" };
            tracing::info!("each read of process {} will pass three probes: {cause}", server.pid);
            plan.stay_on_read_path();
        } else if let Err(problem) = Check::require_all(&plan.write_path_checks) {
            tracing::warn!("each read of process {} will pass three probes: {problem:#}", server.pid);
        }
        let probes = Probes::attach(&server, &plan, policy, &options.map_sizes, options.absent_memory)?;
        Ok(Self { server, plan, probes, since: Time::now() })
    }

    /// Says whether the process's API handler got a request before it exited, or before `stop` was set.
    pub fn wait_until_it_serves(&self, stop: &AtomicBool) -> Result<bool> {
        loop {
            let is_over = stop.load(Ordering::Relaxed) || !self.server.is_unchanged();
            let has_served = self.probes.has_served()?;
            if has_served || is_over {
                return Ok(has_served);
            }
            match poll(&mut [PollFd::new(&self.server.exit, PollFlags::IN)], Some(&LOOK_EVERY)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}
