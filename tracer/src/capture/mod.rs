//! The two ways of seeing requests. Both feed a [`crate::pipeline::Pipeline`].

#[cfg(all(feature = "ebpf", target_os = "linux"))]
pub mod ebpf;
pub mod proxy;

use std::sync::Arc;

use crate::{k8s::uri::Redaction, pipeline::Pipeline};

/// What every capture is given.
#[derive(Clone)]
pub struct Recorder {
    pub node: Arc<str>,
    pub redaction: Redaction,
    pub pipeline: Arc<Pipeline>,
}
