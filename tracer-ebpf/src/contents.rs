//! The format of the `CONTENTS` ring buffer, which carries copies of stored objects. It is apart
//! from the events' buffer, so that no object can take a record's place.

use bytemuck::{Pod, Zeroable};

/// The largest object that is copied. It is etcd's default limit for a request.
pub const MAX_OBJECT: u64 = 1536 * 1024;
/// The most bytes that follow one [`Piece`].
pub const PIECE_BYTES: u64 = 32 * 1024;

/// Which version of an object a copy holds.
pub mod side {
    /// The stored version that a write starts from.
    pub const PREVIOUS: u64 = 0;
    /// The version that a transaction puts, before encryption.
    pub const NEXT: u64 = 1;
}

/// Comes before a run of an object's bytes. One goroutine sends an object's pieces in order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Piece {
    pub goroutine: u64,
    /// Monotonic nanoseconds.
    pub time: u64,
    pub side: u64,
    /// The etcd revision of a previous version.
    pub revision: u64,
    pub offset: u64,
    /// The size of the whole object.
    pub total: u64,
}
