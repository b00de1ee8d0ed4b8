//! What the probes remember of each request, from their first sight of it until its response.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::{
    helpers::generated::bpf_ktime_get_ns,
    macros::map,
    maps::{Array, LruHashMap},
};
use whodid_ebpf::{control, event::flag};

use crate::{
    context::{self, Chain},
    go::{self, Iface, volatile},
    layout,
};

#[repr(C)]
pub struct Request {
    pub started: u64,
    /// Off the read path, the server's own time of receipt, which tells requests at one address apart.
    pub stamp: u64,
    /// When the caller was last reported, or zero.
    pub announced: u64,
    /// The context that held the most identities.
    pub context: Iface,
    /// The address of its URI's text, which all copies of a request share. It is zero if that was not seen.
    pub uri: u64,
    pub depth: u32,
    pub flags: u32,
}

/// The server's limit for a request is 60 s. A time of receipt that is further back is from before a step of the clock.
const OLDEST_NANOS: u64 = 65_000_000_000;

/// Keyed by the address of the request's own context. Every request overwrites what an earlier
/// one left at its address, and eviction removes what a panic or a timeout left behind.
#[map]
static REQUESTS: LruHashMap<u64, Request> = LruHashMap::with_max_entries(16384, 0);

#[map]
static CONTROL: Array<u64> = Array::with_max_entries(control::ENTRIES, 0);

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
fn control(entry: u32) -> u64 {
    CONTROL.get(entry).map_or(0, volatile)
}

#[inline(always)]
pub fn armed() -> bool {
    control(control::TRUST_FROM) != 0
}

#[inline(always)]
pub fn losses() -> u64 {
    control(control::LOSSES)
}

#[inline(always)]
pub fn lose() {
    set_to_now(control::LAST_LOSS);
    count(control::LOSSES);
}

#[inline(always)]
fn set_to_now(entry: u32) {
    if let Some(time) = CONTROL.get_ptr_mut(entry) {
        // SAFETY: as in `count`; an aligned store is atomic.
        unsafe { time.write_volatile(now()) };
    }
}

#[inline(always)]
pub fn count(entry: u32) {
    if let Some(counter) = CONTROL.get_ptr_mut(entry) {
        // SAFETY: an array map's values live as long as the program, and the addition is atomic.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
    }
}

#[inline(always)]
fn insert(root: u64, request: &Request) -> bool {
    REQUESTS.insert(root, request, 0).is_ok()
}

/// Counts a request whose root cannot be found, unless it is one of the server's calls to its own handler.
/// Those have no peer, and need no root.
#[inline(always)]
pub fn note_rootless(request: u64) -> Option<()> {
    let has_peer = go::span(request.wrapping_add(layout!(request.remote_addr)))?.len != 0;
    if has_peer {
        count(control::UNFOLLOWED);
    }
    (!has_peer).then_some(())
}

#[inline(always)]
fn note_start(request: u64) -> Option<()> {
    let context = context::of_request(request)?;
    let root = context::outer_root(context.itab, context.data);
    if root == 0 {
        return note_rootless(request);
    }
    let uri = go::read(request.wrapping_add(layout!(request.uri)))?;
    insert(root, &Request { uri, ..Request::new(now(), 0) }).then_some(())
}

#[inline(always)]
pub fn begin(request: u64) {
    if control(control::HAS_SERVED) == 0 {
        count(control::HAS_SERVED);
    }
    if layout!(on_read_path) == 0 || note_start(request).is_some() {
        return;
    }
    // This request could now be taken for an earlier one at the same address, so trust none.
    lose();
    set_to_now(control::TRUST_FROM);
}

#[inline(always)]
pub fn find(root: u64) -> Option<&'static mut Request> {
    // SAFETY: the map is preallocated, so the memory stays valid. An entry that is evicted under
    // a preempted probe may get another request's start time. That makes an id which matches
    // nothing, and so never another caller.
    let request = unsafe { &mut *REQUESTS.get_ptr_mut(root)? };
    (layout!(on_read_path) == 0 || request.started >= control(control::TRUST_FROM)).then_some(request)
}

/// Takes on a request whose start is not known, in place of whatever is at its address.
#[inline(always)]
pub fn adopt(root: u64, flags: u16) -> Option<&'static mut Request> {
    insert(root, &Request::new(now(), flag::ADOPTED | flags));
    find(root)
}

/// A `time.Time` on the probes' clock, from its word `wall` (src/time/time.go). `None` if it is no request's.
#[inline(always)]
fn on_own_clock(wall: u64) -> Option<u64> {
    const SECONDS_FROM_1885_TO_1970: u64 = 2_682_288_000;
    const NANOS_BITS: u32 = 30;
    let seconds = (wall << 1 >> (NANOS_BITS + 1)).wrapping_sub(SECONDS_FROM_1885_TO_1970);
    let nanos = seconds.wrapping_mul(1_000_000_000).wrapping_add(wall & ((1 << NANOS_BITS) - 1));
    Some(nanos.wrapping_sub(control(control::EPOCH))).filter(|time| now().wrapping_sub(*time) < OLDEST_NANOS)
}

/// Makes sure that the entry at `root` is that of the request whose time of receipt is at `received`. Gives 0 if it cannot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_receipt(root: u64, received: u64) -> u32 {
    let Some([wall, monotonic]) = go::read::<[u64; 2]>(received) else { return 0 };
    let stamp = wall ^ monotonic.rotate_left(32);
    if find(root).is_some_and(|request| request.stamp == stamp) {
        return 1;
    }
    let request = match on_own_clock(wall) {
        Some(started) => Request::new(started, 0),
        None => Request::new(now(), flag::ADOPTED | flag::UNSURE),
    };
    insert(root, &Request { stamp, ..request }).into()
}

/// What to do on the read path about a request whose start was not seen.
#[derive(Clone, Copy)]
pub enum IfUnseen {
    Ignore,
    /// It is taken on with these flags.
    Adopt(u16),
}

/// The request that a chain with a root belongs to. Off the read path, each is taken on at first sight.
#[inline(always)]
pub fn of_chain(chain: &Chain, if_unseen: IfUnseen) -> Option<&'static mut Request> {
    let request = if layout!(on_read_path) == 0 {
        if note_receipt(chain.root, chain.received) != 0 { find(chain.root) } else { None }
    } else {
        match (find(chain.root), if_unseen) {
            (None, IfUnseen::Ignore) => return None,
            (None, IfUnseen::Adopt(flags)) => adopt(chain.root, flags),
            (found, _) => found,
        }
    };
    if request.is_none() {
        lose();
    }
    request
}

#[inline(always)]
pub fn forget(root: u64) {
    // An entry that stays is overwritten or evicted later.
    let _ = REQUESTS.remove(root);
}

impl Request {
    #[inline(always)]
    fn new(started: u64, flags: u16) -> Self {
        Self { started, stamp: 0, announced: 0, context: Iface::NIL, uri: 0, depth: 0, flags: flags.into() }
    }

    /// The flags that its events carry.
    #[inline(always)]
    pub fn reported_flags(&self) -> u16 {
        let is_unsure = self.started <= control(control::LAST_LOSS).max(control(control::TRUST_FROM));
        self.flags as u16 | if is_unsure { flag::UNSURE } else { 0 }
    }

    #[inline(always)]
    pub fn has(&self, flag: u16) -> bool {
        self.flags & u32::from(flag) != 0
    }

    #[inline(always)]
    pub fn set(&mut self, flags: u16) {
        // SAFETY: a reference is valid. It is atomic since a timeout runs beside the handler.
        unsafe {
            core::intrinsics::atomic_or::<u32, u32, { AtomicOrdering::Relaxed }>(&raw mut self.flags, flags.into())
        };
    }
}
