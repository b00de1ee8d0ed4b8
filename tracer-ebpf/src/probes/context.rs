//! Walking a `context.Context` to the request that it descends from.
//!
//! The HTTP server gives each request a `cancelCtx` of its own: the root. The handler chain
//! (k8s.io/apiserver/pkg/server/config.go) adds the time of receipt before it adds any
//! `cancelCtx`, so the root is the first one above that value. It is found by shape, not by
//! looking addresses up, so a stale address cannot match.

use crate::{
    LAYOUT,
    go::{self, Iface},
    layout, scratch,
};

const MAX_LINKS: u32 = 256;
const LINKS_A_CALL: u32 = 8;
/// Links that an embedding program may add between the root and the API handler. k3s adds ten.
const MAX_OUTER_LINKS: u32 = 128;

#[repr(C)]
pub struct Chain {
    next: Iface,
    /// The address of the `time.Time` at which the request was received. Zero if the context has none.
    pub received: u64,
    /// Zero if the context belongs to no request.
    pub root: u64,
    pub info: u64,
    pub identities: u64,
    /// The outermost and the innermost identity. Zero for one of a type that cannot be read.
    pub authenticated: u64,
    pub effective: u64,
}

#[inline(always)]
pub fn of_request(request: u64) -> Option<Iface> {
    go::iface(request.wrapping_add(layout!(request.ctx)))
}

/// Whether a context of this type starts with its parent.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn has_parent(itab: u64) -> u32 {
    (itab != 0 && LAYOUT.context.link_itabs.iter().any(|known| itab == go::volatile(known))).into()
}

/// The root above a context from outside the handler chain, or zero if none can be found.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn outer_root(itab: u64, data: u64) -> u64 {
    let mut link = Iface { itab, data };
    for _ in 0..=MAX_OUTER_LINKS {
        if link.itab == layout!(context.cancel_itab) {
            return link.data;
        }
        match go::iface(link.data).filter(|_| has_parent(link.itab) != 0) {
            Some(parent) => link = parent,
            None => break,
        }
    }
    0
}

const FAILED: u32 = 0;
const DONE: u32 = 1;
const MORE: u32 = 2;

#[inline(always)]
fn step(chain: &mut Chain) -> Option<u32> {
    let link = chain.next;
    if link.itab == layout!(context.value_itab) {
        let [itab, data, key_type, _, value_type, value]: [u64; 6] = go::read(link.data)?;
        chain.next = Iface { itab, data };
        // What lies above that time was added by an embedding program, and says nothing of this request.
        if chain.received != 0 {
            return Some(MORE);
        } else if key_type == layout!(context.received_key_type) {
            chain.received = value;
        } else if value_type == layout!(info.pointer_type) {
            // Handlers add altered copies further in. The outermost is the request's own.
            chain.info = value;
        } else if key_type == layout!(context.user_key_type) && value_type != layout!(string_type) {
            chain.authenticated = if value_type == layout!(user.pointer_type) { value } else { 0 };
            if chain.identities == 0 {
                chain.effective = chain.authenticated;
            }
            chain.identities += 1;
        }
        return Some(MORE);
    }
    if chain.received != 0 && link.itab == layout!(context.cancel_itab) {
        chain.root = link.data;
        return Some(DONE);
    }
    if has_parent(link.itab) != 0 {
        chain.next = go::iface(link.data)?;
        return Some(MORE);
    }
    Some(DONE)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_links(slot: u32) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return FAILED };
    for _ in 0..LINKS_A_CALL {
        match step(&mut scratch.chain).unwrap_or(FAILED) {
            MORE => {}
            end => return end,
        }
    }
    MORE
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_chain(slot: u32, itab: u64, data: u64) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return FAILED };
    let next = Iface { itab, data };
    scratch.chain = Chain { next, received: 0, root: 0, info: 0, identities: 0, authenticated: 0, effective: 0 };
    for _ in 0..MAX_LINKS / LINKS_A_CALL {
        match walk_links(slot) {
            MORE => {}
            end => return end,
        }
    }
    // Above the time of receipt, the rest is an embedding program's. The request then has no root that can be found.
    if go::volatile(&scratch.chain.received) != 0 && layout!(on_read_path) == 0 { DONE } else { FAILED }
}

#[inline(always)]
pub fn walk(slot: u32, context: Iface) -> Option<&'static Chain> {
    if walk_chain(slot, context.itab, context.data) != DONE {
        return None;
    }
    Some(&scratch::of(slot)?.chain)
}

impl Chain {
    /// See `Header::depth`.
    #[inline(always)]
    pub fn depth(&self) -> u32 {
        1 + self.identities.min(2) as u32
    }
}
