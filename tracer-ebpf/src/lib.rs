//! What the probes and `whodid` must agree on: the layout going in, and the events coming out.
#![no_std]

pub mod contents;
pub mod credential;
pub mod event;
pub mod layout;

/// Entries of the `CONTROL` map.
pub mod control {
    /// Monotonic nanoseconds. Zero keeps every probe idle. Request state older than this is ignored.
    pub const TRUST_FROM: u32 = 0;
    /// How many events the probes failed to deliver.
    pub const LOSSES: u32 = 1;
    /// How many of those were responses, each the last event of one request.
    pub const LOST_REQUESTS: u32 = 2;
    /// Not zero once a request has come to the API handler.
    pub const HAS_SERVED: u32 = 3;
    /// How many requests came with a context that the probes cannot follow, and so went unrecorded.
    pub const UNFOLLOWED: u32 = 4;
    /// Monotonic nanoseconds of the latest loss.
    pub const LAST_LOSS: u32 = 5;
    /// The wall clock less the monotonic one, in nanoseconds.
    pub const EPOCH: u32 = 6;
    pub const ENTRIES: u32 = 7;
}

/// A transaction repeats its caller if the last mention is older than this. User space therefore
/// may forget any request that has been silent for longer.
pub const REANNOUNCE_NANOS: u64 = 1_000_000_000;

/// Capacity of the `OBJECT_TYPES` map.
pub const MAX_OBJECT_TYPES: u32 = 4096;
/// Capacity of the `WRITER_TYPES` map.
pub const MAX_WRITER_TYPES: u32 = 2048;
