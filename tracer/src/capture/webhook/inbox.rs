//! The one queue from the server's calls, the watches and the canary to the thread that records.

use std::sync::mpsc::{self, Receiver, Sender};

use tokio::sync::OwnedSemaphorePermit;

use super::{
    canary::Flight,
    narrowing::Narrowing,
    stored::{Listed, Stored},
};
use crate::record::Time;

pub enum News {
    Review(Call),
    /// A review was answered, and there was no room for it.
    Dropped,
    /// The thread that answers did not run from this time on.
    HeldUp(Time),
    /// The first types that are to be watched. Recording begins once each has been listed, or has failed to be.
    Discovered(Vec<String>),
    Type(String, TypeNews),
    Listed(Vec<Listed>),
    Changed(Box<Stored>),
    Canary(Flight),
    Narrowed(Narrowing),
    /// The server will not call for much longer.
    Closing,
    Stop,
}

pub struct Call {
    pub body: Vec<u8>,
    pub traceparent: String,
    /// Its share of the memory for reviews.
    pub _room: OwnedSemaphorePermit,
}

pub enum TypeNews {
    /// With `is_new` the type has only just been defined, so no watch before this list can have missed anything.
    Listing {
        is_new: bool,
    },
    /// The list is over, and was of this version.
    Listed(u64),
    Interrupted,
    Resumed,
    /// It is served, and cannot be watched.
    Unwatched,
    /// It is not served, so nothing writes to it.
    Absent,
}

#[derive(Clone)]
pub struct Inbox(Sender<(Time, News)>);

impl Inbox {
    /// The receiver looks by itself several times a second, so that sending wakes no thread.
    pub fn new() -> (Self, Receiver<(Time, News)>) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), receiver)
    }

    /// It never blocks. News after the end is dropped.
    pub fn send(&self, news: News) {
        _ = self.0.send((Time::now(), news));
    }
}
