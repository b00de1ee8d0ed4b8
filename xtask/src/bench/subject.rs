//! A server that is ready for each of the loads that the agent is measured under.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use lab::{capture::Capture, cluster::Cluster};

use super::{
    load::Mix,
    prepared,
    shaped::{self, Fleet},
};

pub const REQUESTS: usize = 2400;
/// Requests a second in the cluster-shaped load. It leaves the server half idle, so that the agent's fixed costs show.
pub const RATE: f64 = 300.0;
/// For an agent to write what it holds.
pub const SETTLE: Duration = Duration::from_millis(800);

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Gets,
    Creates,
    Renewals,
    Shaped,
}

impl Load {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gets => "GET",
            Self::Creates => "create",
            Self::Renewals => "Lease renewal",
            Self::Shaped => "cluster-shaped",
        }
    }

    /// Ends an agent with the default policy, which must have a record of each write of `runs` runs.
    pub fn check(self, agent: &mut Capture, runs: usize) -> Result<()> {
        let in_a_hundred = match self {
            Self::Gets | Self::Renewals => 0,
            Self::Creates => 100,
            Self::Shaped => shaped::MIX.iter().map(|(step, count)| step.records() * count).sum(),
        };
        agent.terminate()?;
        let text = agent.text()?;
        let found = [r#""userAgent":"h2load"#, r#""userAgent":"fleet""#].map(|mark| text.matches(mark).count());
        let (found, expected) = (found.iter().sum::<usize>(), runs * REQUESTS / 100 * in_a_hundred);
        ensure!(found == expected, "an agent made {found} records, not {expected}, so its figures mean nothing");
        Ok(())
    }
}

pub struct Subject {
    pub cluster: Cluster,
    fleet: Fleet,
}

impl Subject {
    pub fn new(cluster: Result<Cluster>) -> Result<Self> {
        let cluster = prepared(cluster)?;
        Ok(Self { fleet: Fleet::join(&cluster)?, cluster })
    }

    /// Sends [`REQUESTS`] requests.
    pub fn bear(&mut self, load: Load) -> Result<()> {
        let port = [self.cluster.server.endpoint.port];
        match load {
            Load::Gets => Mix::of(REQUESTS, 0).together(&port).map(drop),
            Load::Creates => Mix::of(REQUESTS, 3).together(&port).map(drop),
            Load::Renewals => self.fleet.run(shaped::RENEWALS, REQUESTS, f64::INFINITY),
            Load::Shaped => self.fleet.run(shaped::MIX, REQUESTS, RATE),
        }
    }
}

/// Loads all at the same time, so that they meet the same noise.
pub fn bear_together(subjects: &mut [Subject], load: Load) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = subjects.iter_mut().map(|subject| scope.spawn(move || subject.bear(load))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no load panics"))
    })
}
