//! Copying the two versions of an object that a write has. A copy that fails is no lost event:
//! its record only goes without changes.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    macros::map,
    maps::RingBuf,
};
use whodid_ebpf::contents::{MAX_OBJECT, PIECE_BYTES, Piece, side};

use crate::{
    go::{self, Span, volatile},
    layout,
    notes::{self, Topic},
    scratch, state,
};

/// How the server's encrypted values begin.
const ENCRYPTED: u64 = u64::from_le_bytes(*b"k8s:enc:");

/// The loader sets the size.
#[map]
static CONTENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Sends the piece that the slot describes, from the object at `data`. Gives 0 if it cannot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_piece(slot: u32, data: u64, offset: u64, wakeup: u64) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return 0 };
    let start = scratch.body.as_mut_ptr();
    // SAFETY: `body` is aligned for a `Piece`, and is longer than one and `PIECE_BYTES` together.
    let piece = unsafe { &mut *start.cast::<Piece>() };
    piece.offset = offset;
    piece.time = state::now();
    scratch.len = piece.total.wrapping_sub(offset).min(PIECE_BYTES);
    // Each use has a load of its own: older verifiers forget the bounds of a value that has been on the stack.
    let len = volatile(&scratch.len);
    if len > PIECE_BYTES {
        return 0;
    }
    // SAFETY: as above.
    let room = unsafe { core::slice::from_raw_parts_mut(start.add(size_of::<Piece>()), len as usize) };
    if !go::read_into(room, data.wrapping_add(offset)) {
        return 0;
    }
    let len = volatile(&scratch.len);
    if len > PIECE_BYTES {
        return 0;
    }
    // SAFETY: as above.
    let whole = unsafe { core::slice::from_raw_parts(start, size_of::<Piece>() + len as usize) };
    CONTENTS.output::<[u8]>(whole, wakeup).is_ok().into()
}

/// Sends every piece of the object that the slot describes. Gives 0 if it cannot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_pieces(slot: u32, data: u64, total: u64) -> u32 {
    let size = CONTENTS.query(BPF_RB_RING_SIZE.into());
    let filled = CONTENTS.query(BPF_RB_AVAIL_DATA.into()).wrapping_add(total);
    // Large objects leave an eighth of the buffer to the small ones.
    if total > MAX_OBJECT || (total > PIECE_BYTES && filled > size - size / 8) {
        return 0;
    }
    // The reader comes by the clock, and is woken only if the buffer might fill before that.
    let wakeup = if filled > size / 8 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    for index in 0..MAX_OBJECT / PIECE_BYTES {
        let offset = index * PIECE_BYTES;
        if offset >= total {
            break;
        }
        if send_piece(slot, data, offset, wakeup.into()) == 0 {
            return 0;
        }
    }
    1
}

#[inline(always)]
fn send(slot: u32, goroutine: u64, side: u64, revision: u64, object: Span) -> Option<()> {
    let piece = Piece { goroutine, time: 0, side, revision, offset: 0, total: object.len };
    // SAFETY: `body` is aligned for a `Piece`, and longer than one.
    unsafe { scratch::of(slot)?.body.as_mut_ptr().cast::<Piece>().write(piece) };
    (object.len != 0 && send_pieces(slot, object.data, object.len) != 0).then_some(())
}

/// Copies the stored version in an `*objState`. It cannot wait for the transaction, since the
/// server may have let go of it by then.
#[inline(always)]
pub fn previous(object_state: u64, goroutine: u64) {
    if layout!(copy_objects) == 0 {
        return;
    }
    scratch::if_free(|slot| {
        let revision = go::read(object_state.wrapping_add(layout!(stored.state_revision)))?;
        let object = go::span(object_state.wrapping_add(layout!(stored.state_data)))?;
        send(slot, goroutine, side::PREVIOUS, revision, object)
    });
}

/// Copies what a `*RequestOp_RequestPut` stores. The server decodes the plain bytes after the
/// transaction, so they are still there.
#[inline(always)]
pub fn next(slot: u32, put: u64, goroutine: u64) -> Option<()> {
    if layout!(copy_objects) == 0 {
        return None;
    }
    let mut object = go::span(go::read::<u64>(put)?.wrapping_add(layout!(stored.put_value)))?;
    if object.len >= 8 && go::read::<u64>(object.data)? == ENCRYPTED {
        let [data, len] = notes::take(goroutine, Topic::PlainObject)?;
        object = Span { data, len };
    }
    send(slot, goroutine, side::NEXT, 0, object)
}
