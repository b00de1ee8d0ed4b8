//! Where things are in one running API server. `whodid` fills this in from the executable's own
//! tables. Fields named `*_type` and `*_itab` are run-time addresses; the rest are field offsets.

use bytemuck::{Pod, Zeroable};

macro_rules! plain {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        $item
    )*};
}

/// How many implementations of `context.Context` the probes can step through.
pub const MAX_CONTEXT_LINKS: usize = 20;

/// What a probe is told of its site when it is attached.
pub mod cookie {
    /// Set for a site at a function's entry. The other bits are for the site's program.
    pub const ENTRY: u64 = 1 << 32;

    // For the `respond` program: an index into `Layout::writers`, or `HIJACK`.
    pub const HTTP1: u64 = 0;
    pub const HTTP2: u64 = 1;
    pub const HTTP2_BUNDLED: u64 = 2;
    pub const HIJACK: u64 = 3;

    // For the `answer` program, which also takes `HIJACK`: the function that its site is in.
    pub const PLAIN_ERROR: u64 = 4;
    pub const RAW_JSON: u64 = 5;
    pub const FAILED_ENCODING: u64 = 6;
    pub const TIMEOUT: u64 = 7;
    pub const SHUTDOWN: u64 = 8;
    pub const RELAYED: u64 = 9;
    pub const REDIRECT: u64 = 10;
}

/// The ways from an `http.ResponseWriter` towards the HTTP server's own state of the response.
pub mod hop {
    /// It wraps the writer in the interface at `WriterType::offset`.
    pub const WRAPS: u32 = 0;
    /// It is that state.
    pub const IS_STATE: u32 = 1;
    /// It has a pointer to that state at `WriterType::offset`.
    pub const POINTS_TO_STATE: u32 = 2;
}

plain! {
    pub struct Layout {
        /// Not zero: reads are reported too.
        pub report_reads: u64,
        /// Not zero: every request passes probes at its start, its authorization and its response.
        pub on_read_path: u64,
        /// Not zero: a Lease's renewal and a review get no record.
        pub omits_routine: u64,
        /// Not zero: objects, and the messages that may quote them, are copied.
        pub copy_objects: u64,
        pub string_type: u64,
        pub context: Context,
        pub request: Request,
        pub certificate: Certificate,
        pub info: RequestInfo,
        pub user: User,
        pub writers: [Writer; 3],
        pub maps: Maps,
        pub txn: Txn,
        pub object: Object,
        pub stored: Stored,
        pub errors: Errors,
        pub answers: Answers,
    }

    /// A value of the `WRITER_TYPES` map, whose key is the type of a response writer.
    pub struct WriterType {
        /// A [`hop`].
        pub hop: u32,
        /// Unless it wraps another, an index into `Layout::writers`.
        pub server: u32,
        pub offset: u32,
        /// As `offset`, but it may lead past a wrapper that has a context.
        pub shortcut: u32,
        /// The offset of the request's context in it, or zero.
        pub context: u32,
    }

    /// The receivers of the functions that answer for a handler.
    pub struct Answers {
        /// `filters.baseTimeoutWriter`.
        pub timeout_writer: u64,
        /// `responsewriters.deferredResponseWriter`.
        pub deferred_writer: u64,
        pub deferred_status: u64,
    }

    pub struct Context {
        pub value_itab: u64,
        pub cancel_itab: u64,
        /// Every implementation that starts with its parent. Unused entries are zero.
        pub link_itabs: [u64; MAX_CONTEXT_LINKS],
        pub received_key_type: u64,
        /// The key type under which both the user and the namespace (a string) are stored.
        pub user_key_type: u64,
    }

    /// `net/http.Request`, or an HTTP server's own form of it.
    pub struct Request {
        pub method: u64,
        pub uri: u64,
        pub header: u64,
        pub remote_addr: u64,
        pub ctx: u64,
        pub tls: u64,
    }

    /// The way from a `tls.ConnectionState` to the bytes of the client's certificate.
    pub struct Certificate {
        pub chain: u64,
        pub raw: u64,
    }

    /// `k8s.io/apiserver/pkg/endpoints/request.RequestInfo`.
    pub struct RequestInfo {
        pub pointer_type: u64,
        pub path: u64,
        pub verb: u64,
        pub group: u64,
        pub version: u64,
        pub namespace: u64,
        pub resource: u64,
        pub subresource: u64,
        pub name: u64,
    }

    /// `k8s.io/apiserver/pkg/authentication/user.DefaultInfo`.
    pub struct User {
        pub pointer_type: u64,
        pub name: u64,
        pub uid: u64,
        pub groups: u64,
        pub extra: u64,
    }

    /// The response state of one HTTP server implementation.
    pub struct Writer {
        pub request: u64,
        /// Not zero: the request is held by value, not by a pointer.
        pub holds_request: u64,
        pub request_fields: Request,
        pub wrote_header: u64,
        pub status: u64,
        pub header: u64,
    }

    /// Go's map header: Swiss tables from Go 1.24, buckets before.
    pub struct Maps {
        pub swiss: u64,
        pub count: u64,
        /// `dirPtr`, or `buckets`.
        pub data: u64,
        /// `dirLen`, or `B`.
        pub size: u64,
        pub old_buckets: u64,
        /// A Swiss table's `groups`: a pointer, then the number of groups less one.
        pub table_groups: u64,
    }

    /// etcd's `TxnRequest` and `TxnResponse`.
    pub struct Txn {
        pub compare: u64,
        pub success: u64,
        pub compare_key: u64,
        pub compare_target: u64,
        pub mod_revision_itab: u64,
        pub op_request: u64,
        pub put_itab: u64,
        pub delete_itab: u64,
        pub response_header: u64,
        pub response_succeeded: u64,
        pub header_revision: u64,
    }

    /// Encoded API objects: in `etcd3.objState`, and in etcd's `PutRequest`.
    pub struct Stored {
        pub state_revision: u64,
        pub state_data: u64,
        pub put_value: u64,
    }

    /// The implementations of `error` that the probes read.
    pub struct Errors {
        /// `*StatusError`, and the fields of its Status.
        pub status_itab: u64,
        pub status_code: u64,
        pub status_reason: u64,
        pub status_message: u64,
        /// A slice of errors.
        pub aggregate_type: u64,
        /// What `errors.New` and `fmt.Errorf` make. Both start with their text.
        pub plain_type: u64,
        pub wrapping_type: u64,
    }

    /// Decoded API objects. The `OBJECT_TYPES` map gives each typed object's `ObjectMeta` offset.
    pub struct Object {
        pub name: u64,
        pub generate_name: u64,
        pub unstructured_itab: u64,
        pub unstructured_content: u64,
        pub any_map_type: u64,
    }
}
