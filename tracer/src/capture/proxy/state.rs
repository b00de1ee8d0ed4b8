//! The state that all connections share.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{
    aggregation::Aggregation,
    body_copy::CopyBudget,
    identity::{Tokens, Trust},
    upstream::Pool,
};
use crate::{
    capture::Recorder,
    record::{Origin, Time},
};

pub struct Proxy {
    pub recorder: Recorder,
    pub origin: Origin,
    /// The connections in this pool hold no credential of the proxy's.
    pub open: Pool,
    pub trust: RwLock<Arc<Trust>>,
    pub tokens: Tokens,
    pub aggregation: Aggregation,
    pub copy_budget: Arc<CopyBudget>,
    /// Notifying this has the kubeconfig read again.
    pub credential_refused: Notify,
    /// This holds the arrival time of each request that has no record yet.
    pub unrecorded: Mutex<Vec<Time>>,
}
