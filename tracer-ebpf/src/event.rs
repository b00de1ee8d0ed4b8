//! The ring buffer's format: a [`Header`], then fields. A field is a little-endian `u16` tag, a
//! `u16` length and that many bytes.

use bytemuck::{Pod, Zeroable};

/// Room for fields in one event.
pub const BODY_BYTES: usize = 32 * 1024;
/// The longest field of any kind.
pub const MAX_FIELD: usize = 8 * 1024;
/// Set in a tag when the bytes were not resident. The field then holds their address and length,
/// as two `u64`, since string constants can still be read from the executable.
pub const BY_ADDRESS: u16 = 0x8000;

/// Names one request. Go reuses addresses, so the address alone would not.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
pub struct RequestId {
    /// The request's own context. Zero for a transaction that has no request.
    pub context: u64,
    /// Monotonic nanoseconds.
    pub started: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Header {
    pub request: RequestId,
    /// Monotonic nanoseconds.
    pub time: u64,
    /// The loss counter when this event was made. Two events with the same count have nothing
    /// missing between them.
    pub losses: u64,
    /// One bit for each [`Tag`] that was cut at a limit or could not be read.
    pub cut: u64,
    /// Pairs `TxnStart` with `TxnEnd`.
    pub goroutine: u64,
    /// `TxnStart`: the revision that the key must have. `TxnEnd`: etcd's revision. `Refusal`: the HTTP status.
    pub revision: u64,
    /// A [`Kind`].
    pub kind: u16,
    /// `Response`: the HTTP status. `TxnStart`: a [`TxnOp`]. `TxnEnd`: a [`TxnOutcome`].
    /// `Refusal`: the bits of each [`crate::credential::Flaw`].
    pub code: u16,
    /// How far the server had got with the caller: 0 before any verdict, then one more than the
    /// number of identities.
    pub depth: u16,
    pub flags: u16,
}

pub mod flag {
    /// The request's start was not seen.
    pub const ADOPTED: u16 = 1;
    /// Another server handles the request.
    pub const FORWARDED: u16 = 2;
    /// The request is to be reported.
    pub const WANTED: u16 = 4;
    /// The request has begun a transaction before this event.
    pub const WROTE: u16 = 8;
    /// The response has started.
    pub const ANSWERED: u16 = 16;
    /// Only on a `TxnStart`: a copy of what it puts has been sent.
    pub const COPIED: u16 = 32;
    /// The request is older than the probes or than a loss, so a transaction of it may have been missed.
    pub const UNSURE: u16 = 64;
    /// Only on a `Response`: the status is not written yet, and a later `Response` may correct it.
    pub const PROVISIONAL: u16 = 128;
    /// The event is of a Lease's renewal. Its caller and client are sent only if it turns out to be something else.
    pub const RENEWAL: u16 = 256;
    /// Only on a `Response`: no probe has seen who asked, though the server may know.
    pub const UNNAMED: u16 = 512;
}

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident { $($(#[$vdoc:meta])* $variant:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[repr(u16)]
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        pub enum $name { $($(#[$vdoc])* $variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn from_code(code: u16) -> Option<Self> {
                Self::ALL.get(usize::from(code)).copied()
            }
        }
    )*};
}

codes! {
    Kind {
        /// The server's verdict on who is asking, and for what.
        Caller,
        /// The name in the body of a create.
        Object,
        TxnStart,
        TxnEnd,
        /// The status, with the request's HTTP details.
        Response,
        /// The Status that a request is about to be answered with.
        Refusal,
        /// A webhook altered the object.
        Mutation,
    }

    TxnOp { Create, Update, Delete, Other }

    TxnOutcome {
        Committed,
        /// The comparison failed, and nothing was written.
        Rejected,
        /// The call failed. etcd may have committed all the same.
        Unknown,
    }

    Tag {
        Verb, Group, Version, Namespace, Resource, Subresource, Name, GenerateName, Path,
        UserName, UserUid, UserGroup, UserExtraKey, UserExtraValue,
        AsName, AsUid, AsGroup, AsExtraKey, AsExtraValue,
        Method, Uri, RemoteAddr, Certificate, AuditId,
        UserAgent, ForwardedFor, RealIp, KubectlCommand, KubectlSession, Traceparent,
        Key, Reason, Message, Webhook,
    }
}

impl Tag {
    pub const fn bit(self) -> u64 {
        1 << self as u16
    }
}
