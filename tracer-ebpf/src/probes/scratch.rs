//! Working memory, and the event that is built in it.

use core::intrinsics::{AtomicOrdering, atomic_xchg};

use aya_ebpf::{
    helpers::generated::bpf_get_smp_processor_id,
    macros::map,
    maps::{Array, RingBuf},
};
use whodid_ebpf::event::{BODY_BYTES, BY_ADDRESS, Header, Kind, MAX_FIELD, RequestId, Tag};

use crate::{
    context::Chain,
    go::{self, Span, volatile},
    gomap, refusal, state, writers,
};

const SLOTS: u32 = 64;
const SLOTS_TRIED: u32 = 16;
const FIELD_HEADER: usize = 4;
/// The most items read from one list of strings.
const MAX_ITEMS: u64 = 256;
/// The limit for every field but the URI and the certificate.
pub const TEXT: u64 = 1024;

#[repr(C)]
pub struct Scratch {
    busy: u64,
    pub len: u64,
    pub chain: Chain,
    pub writer: writers::Search,
    pub scan: gomap::Scan,
    pub errors: refusal::Errors,
    pub header: Header,
    /// Follows `header`. The slack lets the verifier see that any field fits at any position.
    pub body: [u8; BODY_BYTES + FIELD_HEADER + MAX_FIELD + 4],
}

#[map]
static SCRATCH: Array<Scratch> = Array::with_max_entries(SLOTS, 0);

/// The loader sets the size.
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The memory behind a slot's number. Only the slot's owner may ask.
#[inline(always)]
pub fn of(slot: u32) -> Option<&'static mut Scratch> {
    // SAFETY: an array map's values live as long as the program, and `with` gives each slot to
    // one probe at a time.
    SCRATCH.get_ptr_mut(slot).map(|scratch| unsafe { &mut *scratch })
}

/// Gives a free slot's number, or `SLOTS`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn claim_slot(first: u32) -> u32 {
    for step in 0..SLOTS_TRIED {
        let slot = first.wrapping_add(step) % SLOTS;
        let Some(scratch) = SCRATCH.get_ptr_mut(slot) else { break };
        // SAFETY: the pointer is valid, and `busy` is only ever changed atomically.
        if unsafe { atomic_xchg::<u64, { AtomicOrdering::SeqCst }>(&raw mut (*scratch).busy, 1) } == 0 {
            return slot;
        }
    }
    SLOTS
}

/// Runs `work` with a slot of its own, if one is free.
#[inline(always)]
pub fn if_free(work: impl FnOnce(u32) -> Option<()>) -> Option<()> {
    // SAFETY: the helper takes no arguments.
    let slot = claim_slot(unsafe { bpf_get_smp_processor_id() }.wrapping_mul(3));
    let scratch = SCRATCH.get_ptr_mut(slot)?;
    let outcome = work(slot);
    // SAFETY: as in `claim_slot`.
    unsafe { atomic_xchg::<u64, { AtomicOrdering::SeqCst }>(&raw mut (*scratch).busy, 0) };
    outcome
}

/// As [`if_free`]. If `work` gives `None` or no slot is free, that is a loss.
#[inline(always)]
pub fn with(work: impl FnOnce(u32) -> Option<()>) {
    if if_free(work).is_none() {
        state::lose();
    }
}

/// Starts an event, and gives its header to fill in.
#[inline(always)]
pub fn open(slot: u32, kind: Kind, root: u64, request: Option<&state::Request>) -> Option<&'static mut Header> {
    let scratch = of(slot)?;
    scratch.len = 0;
    scratch.header = Header {
        request: RequestId { context: root, started: request.map_or(0, |r| r.started) },
        time: state::now(),
        losses: state::losses(),
        cut: 0,
        goroutine: 0,
        revision: 0,
        kind: kind as u16,
        code: 0,
        depth: request.map_or(0, |r| r.depth as u16),
        flags: request.map_or(0, |r| r.reported_flags()),
    };
    Some(&mut scratch.header)
}

/// Sends the event. `None` means that the ring buffer is full.
#[inline(always)]
pub fn send(slot: u32) -> Option<()> {
    let scratch = of(slot)?;
    let len = volatile(&scratch.len) as usize;
    if len > BODY_BYTES {
        return None;
    }
    let start = core::ptr::from_mut(scratch).cast::<u8>().wrapping_add(core::mem::offset_of!(Scratch, header));
    // SAFETY: `body` follows `header` with no padding, and `len` is within it.
    let event = unsafe { core::slice::from_raw_parts(start, size_of::<Header>() + len) };
    EVENTS.output::<[u8]>(event, 0).ok()
}

#[inline(always)]
pub fn cut(slot: u32, tags: u64) {
    if let Some(scratch) = of(slot) {
        scratch.header.cut |= tags;
    }
}

#[inline(always)]
fn bit(tag: u32) -> u64 {
    1 << (tag & 63)
}

/// Adds a field. Gives 0 once the event is full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_bytes(slot: u32, tag: u32, data: u64, len: u64, limit: u64) -> u32 {
    let Some(scratch) = of(slot) else { return 0 };
    if len > limit {
        scratch.header.cut |= bit(tag);
    }
    let mut len = volatile(&len.min(limit)) as usize;
    let at = volatile(&scratch.len) as usize;
    // From a second load: older verifiers forget the bounds of a value that has been on the stack.
    let end = volatile(&scratch.len) as usize + FIELD_HEADER + len.max(16);
    if at > BODY_BYTES || len > MAX_FIELD || end > BODY_BYTES {
        scratch.header.cut |= bit(tag);
        return 0;
    }
    let mut tag = tag as u16;
    // SAFETY: `at` and `len` were checked against the size of `body` just above.
    unsafe {
        let field = scratch.body.as_mut_ptr().add(at);
        let bytes = field.add(FIELD_HEADER);
        if !go::read_into(core::slice::from_raw_parts_mut(bytes, len), data) {
            bytes.cast::<[u64; 2]>().write_unaligned([data, len as u64]);
            (tag, len) = (tag | BY_ADDRESS, 16);
        }
        field.cast::<[u16; 2]>().write_unaligned([tag, len as u16]);
    }
    scratch.len = (at + FIELD_HEADER + len) as u64;
    1
}

/// Adds the string or byte slice whose header is at `address`. An empty one adds nothing.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_string(slot: u32, tag: u32, address: u64, limit: u64) -> u32 {
    match go::span(address) {
        Some(Span { len: 0, .. }) => 1,
        Some(text) => put_bytes(slot, tag, text.data, text.len, limit),
        None => {
            cut(slot, bit(tag));
            1
        }
    }
}

/// Adds each string of a `[]string`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_strings(slot: u32, tag: u32, data: u64, len: u64) -> u32 {
    for index in 0..MAX_ITEMS {
        if index == len {
            return 1;
        }
        let Some(text) = go::span(data.wrapping_add(index * 16)) else { break };
        if put_bytes(slot, tag, text.data, text.len, TEXT) == 0 {
            return 0;
        }
    }
    if len != MAX_ITEMS {
        cut(slot, bit(tag));
    }
    1
}

#[inline(always)]
pub fn put(slot: u32, tag: Tag, address: u64) {
    put_string(slot, tag as u32, address, TEXT);
}
