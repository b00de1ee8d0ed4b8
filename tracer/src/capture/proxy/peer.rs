//! One caller's connection, as its requests see it.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::identity::Presented;

/// A connection that abandons this many requests in one window is closed, to shield the server.
const CANCELLATIONS: u32 = 500;
const CANCELLATION_WINDOW: Duration = Duration::from_secs(10);

pub struct Peer {
    pub address: SocketAddr,
    /// The caller's certificate chain is known once the TLS handshake is done.
    pub presented: Option<Presented>,
    close: Arc<Notify>,
    cancellations: Mutex<Cancellations>,
    _seat: OwnedSemaphorePermit,
}

struct Cancellations {
    since: Instant,
    count: u32,
}

impl Cancellations {
    fn none() -> Self {
        Self { since: Instant::now(), count: 0 }
    }
}

impl Peer {
    /// Notifying `close` must end the connection. `seat` counts it against the limit until the peer is dropped.
    pub fn new(address: SocketAddr, close: Arc<Notify>, seat: OwnedSemaphorePermit) -> Self {
        Self { address, presented: None, close, cancellations: Mutex::new(Cancellations::none()), _seat: seat }
    }

    pub fn note_cancellation(&self) {
        let mut cancellations = self.cancellations.lock();
        if cancellations.since.elapsed() > CANCELLATION_WINDOW {
            *cancellations = Cancellations::none();
        }
        cancellations.count += 1;
        if cancellations.count == CANCELLATIONS {
            tracing::warn!(
                "closing the connection from {}: it abandoned {CANCELLATIONS} requests within {CANCELLATION_WINDOW:?}",
                self.address
            );
            self.close.notify_one();
        }
    }
}
