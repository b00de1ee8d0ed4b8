//! What goes wrong while the workload runs.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use lab::{
    capture::{Capture, whodid},
    cluster::{Base, Cluster},
    dice::Dice,
};
use rustix::process::{Pid, Signal, kill_process};

/// It leaves writes out by user, by type, by verb and by namespace.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: None, users: [ops-dave], resources: [{group: '', resources: [secrets]}]}
- {level: None, resources: [{group: '', resources: [events]}]}
- {level: None, verbs: [patch], namespaces: [team-b]}
- {level: Metadata}
";

/// Sleeps for `pause` and gives true, unless `end` would have passed by then.
fn pause_before(end: Instant, pause: Duration) -> bool {
    let fits = Instant::now() + pause < end;
    if fits {
        thread::sleep(pause);
    }
    fits
}

/// One agent after another on the same store, each with another policy than the one before.
pub struct Agent<'a> {
    cluster: &'a Cluster,
    running: Capture,
    /// The flags of each policy, with the running agent's first.
    policies: [String; 3],
    dice: Dice,
}

fn launch(cluster: &Cluster, folder: &Path, policy: &str) -> Result<Capture> {
    let flags = format!("agent -o none --pid {} {policy}", cluster.server.process.pid());
    Capture::start(&cluster.base, &mut whodid(&flags)?, folder)
}

impl<'a> Agent<'a> {
    pub fn start(cluster: &'a Cluster, folder: &Path, mut dice: Dice) -> Result<Self> {
        let file = cluster.base.fresh_path("policy.yaml");
        fs::write(&file, AUDIT_POLICY)?;
        let mut policies = ["--record writes".into(), "--record all".into(), format!("--policy {}", file.display())];
        policies.rotate_left(dice.below(3));
        Ok(Self { running: launch(cluster, folder, &policies[0])?, cluster, policies, dice })
    }

    /// The last agent is left running.
    pub fn restart_until(&mut self, end: Instant) -> Result<()> {
        while pause_before(end, self.dice.millis(4000..8000)) {
            self.running.process.check_alive()?;
            if self.dice.percent(50) {
                self.running.terminate()?;
            } else {
                self.running.process.kill();
            }
            thread::sleep(self.dice.millis(0..500));
            self.policies.rotate_left(1);
            self.running = launch(self.cluster, &self.running.data_dir, &self.policies[0])?;
        }
        Ok(())
    }
}

/// Stops etcd now and then, which holds every write open. No stall is long enough for one to time out.
pub fn stall_etcd_until(end: Instant, base: &Base, mut dice: Dice) -> Result<()> {
    let etcd = Pid::from_raw(base.etcd.pid().cast_signed()).context("etcd has no pid")?;
    while pause_before(end, dice.millis(3000..9000)) {
        kill_process(etcd, Signal::STOP)?;
        thread::sleep(dice.millis(200..1500));
        kill_process(etcd, Signal::CONT)?;
    }
    Ok(())
}
