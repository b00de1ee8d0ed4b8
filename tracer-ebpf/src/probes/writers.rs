//! The HTTP server's own state of a response, and the way there from the writer that a handler has.
//!
//! Each filter may wrap the `http.ResponseWriter` in one of its own. Their types are in the executable.

use aya_ebpf::{macros::map, maps::HashMap};
use whodid_ebpf::{
    MAX_WRITER_TYPES,
    layout::{Writer, WriterType, cookie, hop},
};

use crate::{
    LAYOUT, context,
    go::{self, Iface, Word, field, volatile},
    scratch,
};

const MAX_WRAPPERS: u32 = 48;

#[map]
static WRITER_TYPES: HashMap<u64, WriterType> = HashMap::with_max_entries(MAX_WRITER_TYPES, 0);

/// The layout of one of the HTTP servers.
#[inline(always)]
pub fn layout_of(server: u64) -> &'static Writer {
    match server {
        cookie::HTTP2 => &LAYOUT.writers[1],
        cookie::HTTP2_BUNDLED => &LAYOUT.writers[2],
        _ => &LAYOUT.writers[0],
    }
}

pub struct Response {
    /// Which of the HTTP servers has it.
    pub server: u64,
    pub state: u64,
    /// The request as that server made it.
    pub request: u64,
}

impl Response {
    #[inline(always)]
    pub fn of(server: u64, state: u64) -> Option<Self> {
        let offsets = layout_of(server);
        let request = field(state, &offsets.request);
        let request = if volatile(&offsets.holds_request) == 0 { go::read(request)? } else { request };
        Some(Self { server, state, request })
    }

    /// Where the state cannot be found, a handler's copy of the request has all but the Audit-ID.
    #[inline(always)]
    pub fn without_state(inner_request: u64) -> Self {
        Self { server: cookie::HTTP1, state: 0, request: inner_request }
    }

    #[inline(always)]
    pub fn has_begun(&self) -> Option<bool> {
        Some(go::read::<u8>(field(self.state, &layout_of(self.server).wrote_header))? != 0)
    }

    #[inline(always)]
    pub fn status(&self) -> Option<u64> {
        go::read(field(self.state, &layout_of(self.server).status))
    }

    #[inline(always)]
    pub fn root(&self) -> Option<u64> {
        let context = go::iface(field(self.request, &layout_of(self.server).request_fields.ctx))?;
        Some(context::outer_root(context.itab, context.data))
    }

    /// The address of the URI's text.
    #[inline(always)]
    pub fn uri(&self) -> Option<u64> {
        go::read(field(self.request, &layout_of(self.server).request_fields.uri))
    }

    #[inline(always)]
    pub fn method(&self) -> Option<Word> {
        go::span(field(self.request, &layout_of(self.server).request_fields.method)).and_then(go::read_word)
    }
}

/// How far the way from a handler's writer has been gone.
#[repr(C)]
pub struct Search {
    next: Iface,
    /// Not zero: no wrapper is skipped.
    wants_context: u64,
    server: u64,
    /// Zero if the writer is none of an HTTP server's, or if that has taken its state back.
    state: u64,
    /// The address of the context in the outermost wrapper that has one, or zero.
    context: u64,
}

const FAILED: u32 = 0;
const DONE: u32 = 1;
const MORE: u32 = 2;

#[inline(always)]
fn step(search: &mut Search) -> Option<u32> {
    let Iface { itab, data } = search.next;
    if itab == 0 {
        return Some(DONE);
    }
    // The server makes itabs as it runs, so a writer is known by the type that its itab names.
    let Some(ty) = WRITER_TYPES.get_ptr(go::read::<u64>(itab.wrapping_add(8))?) else { return Some(DONE) };
    // SAFETY: the map is filled before the probes are attached, and never changes.
    let ty = unsafe { *ty };
    let target = data.wrapping_add(if search.wants_context != 0 { ty.offset } else { ty.shortcut }.into());
    if ty.context != 0 {
        search.context = data.wrapping_add(ty.context.into());
    }
    if ty.hop == hop::WRAPS {
        search.next = go::iface(target)?;
        return Some(MORE);
    }
    search.server = ty.server.into();
    search.state = if ty.hop == hop::IS_STATE { data } else { go::read(target)? };
    Some(DONE)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn unwrap_one(slot: u32) -> u32 {
    scratch::of(slot).and_then(|scratch| step(&mut scratch.writer)).unwrap_or(FAILED)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn unwrap_all(slot: u32, itab: u64, data: u64, wants_context: u64) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return FAILED };
    scratch.writer = Search { next: Iface { itab, data }, wants_context, server: 0, state: 0, context: 0 };
    for _ in 0..MAX_WRAPPERS {
        match unwrap_one(slot) {
            MORE => {}
            end => return end,
        }
    }
    FAILED
}

/// `None` if memory could not be read.
#[inline(always)]
pub fn unwrap(slot: u32, writer: Iface, wants_context: bool) -> Option<&'static Search> {
    if unwrap_all(slot, writer.itab, writer.data, wants_context.into()) != DONE {
        return None;
    }
    Some(&scratch::of(slot)?.writer)
}

impl Search {
    #[inline(always)]
    pub fn has_state(&self) -> bool {
        self.state != 0
    }

    #[inline(always)]
    pub fn response(&self) -> Option<Response> {
        Response::of(self.server, self.state)
    }

    /// A context of the request, which may be from before its authentication.
    #[inline(always)]
    pub fn context(&self) -> Option<Iface> {
        if self.context == 0 { Some(Iface::NIL) } else { go::iface(self.context) }
    }
}
