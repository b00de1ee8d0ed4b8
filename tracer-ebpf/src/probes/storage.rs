//! Reporting etcd transactions. Every write of k8s.io/apiserver/pkg/storage/etcd3 compares one
//! key's revision, and then puts or deletes that key. The key is taken from the comparison.

use whodid_ebpf::{
    REANNOUNCE_NANOS,
    event::{Kind, Tag, TxnOp, TxnOutcome, flag},
};

use crate::{
    caller, contents, context,
    go::{self, Iface},
    layout, omitted, scratch,
    state::{self, IfUnseen},
};

const MAX_KEY: u64 = 2048;

/// The only element of a slice of pointers.
#[inline(always)]
fn only(slice: u64) -> Option<u64> {
    go::read(go::span(slice).filter(|items| items.len == 1)?.data)
}

/// The one thing that a transaction does if its comparison holds.
#[inline(always)]
fn operation(txn: u64) -> Option<Iface> {
    go::iface(only(txn.wrapping_add(layout!(txn.success)))?.wrapping_add(layout!(txn.op_request)))
}

/// What is done to the key of a comparison, and the revision that it must have.
#[inline(always)]
fn describe(txn: u64, compare: u64) -> Option<(TxnOp, u64)> {
    let op = operation(txn)?.itab;
    let target = go::iface(compare.wrapping_add(layout!(txn.compare_target)))?;
    if target.itab != layout!(txn.mod_revision_itab) {
        return (op == layout!(txn.delete_itab)).then_some((TxnOp::Delete, 0));
    }
    let revision = go::read::<u64>(target.data)?;
    if op == layout!(txn.delete_itab) {
        return Some((TxnOp::Delete, revision));
    }
    // Revision zero means that the key must not exist.
    (op == layout!(txn.put_itab)).then_some((if revision == 0 { TxnOp::Create } else { TxnOp::Update }, revision))
}

/// Copies what the transaction puts, and gives the flag that says so.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_put(slot: u32, txn: u64, goroutine: u64) -> u32 {
    let put = operation(txn).filter(|op| op.itab == layout!(txn.put_itab));
    put.and_then(|put| contents::next(slot, put.data, goroutine)).map_or(0, |()| flag::COPIED.into())
}

#[inline(always)]
pub fn start(context: Iface, txn: u64, goroutine: u64) {
    scratch::with(|slot| {
        let chain = context::walk(slot, context)?;
        let compare = only(txn.wrapping_add(layout!(txn.compare)));
        let (op, revision) = compare.and_then(|compare| describe(txn, compare)).unwrap_or((TxnOp::Other, 0));
        let mut flags = 0;
        let mut request = None;
        if chain.root != 0 {
            let Some(found) = state::of_chain(chain, IfUnseen::Adopt(flag::UNSURE)) else { return Some(()) };
            if found.announced == 0 && op == TxnOp::Update && omitted::may_be_renewal(chain.info) != 0 {
                flags = flag::RENEWAL;
            } else if found.announced == 0 || state::now().wrapping_sub(found.announced) > REANNOUNCE_NANOS {
                if chain.depth() > found.depth {
                    (found.depth, found.context) = (chain.depth(), context);
                }
                caller::announce(slot, found)?;
            }
            request = Some(found);
        }
        // The copy comes first, so that the reader has it by the event's time.
        flags |= copy_put(slot, txn, goroutine) as u16;
        let header = scratch::open(slot, Kind::TxnStart, chain.root, request.as_deref())?;
        header.flags |= flags;
        header.goroutine = goroutine;
        header.code = op as u16;
        header.revision = revision;
        if let Some(request) = request {
            request.set(flag::WROTE);
        }
        if let Some(compare) = compare {
            scratch::put_string(slot, Tag::Key as u32, compare.wrapping_add(layout!(txn.compare_key)), MAX_KEY);
        }
        scratch::send(slot)
    });
}

#[inline(always)]
fn outcome(response: u64) -> Option<(TxnOutcome, u64)> {
    if go::read::<u8>(response.wrapping_add(layout!(txn.response_succeeded)))? == 0 {
        return Some((TxnOutcome::Rejected, 0));
    }
    let header: u64 = go::read(response.wrapping_add(layout!(txn.response_header)))?;
    Some((TxnOutcome::Committed, go::read(header.wrapping_add(layout!(txn.header_revision)))?))
}

#[inline(always)]
pub fn end(response: u64, error: u64, goroutine: u64) {
    scratch::with(|slot| {
        let known = if error == 0 { outcome(response) } else { None };
        let (outcome, revision) = known.unwrap_or((TxnOutcome::Unknown, 0));
        let header = scratch::open(slot, Kind::TxnEnd, 0, None)?;
        (header.goroutine, header.code, header.revision) = (goroutine, outcome as u16, revision);
        scratch::send(slot)
    });
}
