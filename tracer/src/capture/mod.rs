//! The ways of seeing requests. Each declares what its records prove, and all but `audit` feed a [`Pipeline`].

pub mod audit;
#[cfg(feature = "ebpf")]
pub mod ebpf;
mod listen;
pub mod proxy;
pub mod webhook;

use std::sync::Arc;

use crate::{health, k8s, kubeconfig::Selected, metrics::Metrics, pipeline::Pipeline, record::Stretch};

/// What every capture is given.
#[derive(Clone)]
pub struct Recorder {
    pub pipeline: Arc<Pipeline>,
    pub metrics: Metrics,
    /// The capture's say in whether the program is ready.
    pub readiness: health::Part,
    /// What earlier runs recorded in the same store.
    pub earlier: Arc<[Stretch]>,
}

/// Names the cluster by the kubeconfig's certificate authority, or in a pod with no kubeconfig by the pod's.
fn authority(selected: Option<&Selected>) -> Option<Arc<str>> {
    const POD_CA: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";
    let of_pod = || k8s::authority::names(&std::fs::read(POD_CA).unwrap_or_default());
    selected.map_or_else(of_pod, Selected::authorities).into_iter().next()
}

/// Objects pass through a capture's memory, and must not reach a disk by way of a crash.
pub fn forbid_core_dumps() -> rustix::io::Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // That limit does not hold where the kernel pipes cores to a program.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}
