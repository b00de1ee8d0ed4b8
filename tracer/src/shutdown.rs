//! A request to stop: from a signal, a closed stdout, or a thread that has failed.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

/// Clones share one request.
#[derive(Clone, Default)]
pub struct Shutdown(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_requested: bool,
    listeners: Vec<Box<dyn FnOnce() + Send>>,
    /// The first thread that panicked.
    failed_thread: Option<String>,
}

impl Shutdown {
    pub fn on_signals() -> io::Result<Self> {
        let shutdown = Self::default();
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let own = shutdown.clone();
        shutdown.spawn("signals", move || signals.forever().for_each(|_| own.request()))?;
        Ok(shutdown)
    }

    pub fn request(&self) {
        let mut state = self.0.lock();
        state.is_requested = true;
        let listeners = std::mem::take(&mut state.listeners);
        drop(state);
        listeners.into_iter().for_each(|listener| listener());
    }

    /// Calls `listener` once, at once if the request has been made.
    pub fn on_request(&self, listener: impl FnOnce() + Send + 'static) {
        let mut state = self.0.lock();
        if state.is_requested { listener() } else { state.listeners.push(Box::new(listener)) }
    }

    /// Starts a thread that the program cannot do without. If it panics the program stops, since a
    /// capture that lived on without it would look healthy and record nothing.
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        let shutdown = self.clone();
        let own_name = name.to_owned();
        thread::Builder::new().name(name.into()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                tracing::error!("the {own_name} thread panicked, so whodid stops");
                shutdown.0.lock().failed_thread.get_or_insert(own_name);
                shutdown.request();
            }
        })
    }

    /// Fails if a thread has panicked.
    pub fn check(&self) -> anyhow::Result<()> {
        match &self.0.lock().failed_thread {
            Some(name) => anyhow::bail!(
                "the {name} thread panicked, and the time until the next start is a gap; \
                 please report this, with the lines above"
            ),
            None => Ok(()),
        }
    }
}
