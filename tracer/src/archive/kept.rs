//! What one question leaves open for the next, so that a page which asks many logs in once and forwards each port once.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::cluster::{Agent, Cluster, Tunnel};
use crate::kubeconfig::Selected;

/// Clones share what they hold.
#[derive(Clone, Default)]
pub struct Kept(Arc<Open>);

#[derive(Default)]
struct Open {
    cluster: Mutex<Option<Cluster>>,
    idle_tunnels: Mutex<Vec<(Agent, Tunnel)>>,
}

impl Kept {
    /// It connects only when needed, and once, since that may run a login plugin.
    pub(super) fn cluster(&self, selected: &Selected) -> Result<Cluster> {
        let mut kept = self.0.cluster.lock();
        match &*kept {
            Some(cluster) => Ok(cluster.clone()),
            None => Ok(kept.insert(Cluster::connect(selected)?).clone()),
        }
    }

    /// A tunnel to the agent's pod, which may have closed since. Those to its predecessors are closed.
    pub(super) fn take_tunnel(&self, agent: &Agent) -> Option<Tunnel> {
        let mut idle = self.0.idle_tunnels.lock();
        idle.retain(|(own, _)| own.node != agent.node || own == agent);
        let index = idle.iter().position(|(own, _)| own == agent)?;
        Some(idle.swap_remove(index).1)
    }

    pub(super) fn leave_tunnel(&self, agent: &Agent, tunnel: Tunnel) {
        self.0.idle_tunnels.lock().push((agent.clone(), tunnel));
    }

    /// Has the next question log in again.
    pub(super) fn forget(&self) {
        self.0.idle_tunnels.lock().clear();
        *self.0.cluster.lock() = None;
    }
}
