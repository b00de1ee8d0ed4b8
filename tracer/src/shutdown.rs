//! A request to stop, from a signal or a closed stdout.

use std::{io, sync::Arc, thread};

use parking_lot::Mutex;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

type Listener = Box<dyn FnOnce() + Send>;

/// Holds the listeners until it is requested, and `None` from then on.
#[derive(Clone)]
pub struct Shutdown(Arc<Mutex<Option<Vec<Listener>>>>);

impl Shutdown {
    pub fn on_signals() -> io::Result<Self> {
        let shutdown = Self(Arc::new(Mutex::new(Some(vec![]))));
        let (own, mut signals) = (shutdown.clone(), Signals::new([SIGINT, SIGTERM])?);
        thread::Builder::new().name("signals".into()).spawn(move || signals.forever().for_each(|_| own.request()))?;
        Ok(shutdown)
    }

    pub fn request(&self) {
        let listeners = self.0.lock().take();
        listeners.into_iter().flatten().for_each(|listener| listener());
    }

    /// Calls `listener` once, at once if the request has been made.
    pub fn on_request(&self, listener: impl FnOnce() + Send + 'static) {
        match &mut *self.0.lock() {
            Some(listeners) => listeners.push(Box::new(listener)),
            None => listener(),
        }
    }
}
