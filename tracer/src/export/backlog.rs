//! A thread that exports what the store has.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    time::Instant,
};

use anyhow::Result;

use crate::shutdown::Shutdown;

pub struct Backlog {
    /// Dropping it asks the thread to catch up and end.
    running: Sender<()>,
    ended: Receiver<()>,
}

impl Backlog {
    /// `follow` is to end soon after its channel is closed.
    pub fn start(
        name: &'static str,
        shutdown: &Shutdown,
        follow: impl FnOnce(&Receiver<()>) + Send + 'static,
    ) -> Result<Self> {
        let (running, stop) = mpsc::channel();
        let (end, ended) = mpsc::channel();
        shutdown.spawn(name, move || {
            follow(&stop);
            _ = end.send(());
        })?;
        Ok(Self { running, ended })
    }

    /// All are asked first, so that a stuck one takes no time from the others. What is not exported by `deadline`
    /// goes out after the next start.
    pub fn finish(all: Vec<Self>, deadline: Instant) {
        let ends: Vec<_> = all.into_iter().map(|Self { running, ended }| (drop(running), ended)).collect();
        ends.iter().for_each(|((), ended)| _ = ended.recv_timeout(deadline.saturating_duration_since(Instant::now())));
    }
}
