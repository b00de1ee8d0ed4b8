//! Reporting etcd transactions. Every write of k8s.io/apiserver/pkg/storage/etcd3 compares one
//! key's revision, and then puts or deletes that key. The key is taken from the comparison, so the
//! stored value is never touched.

use whodid_ebpf::{
    REANNOUNCE_NANOS,
    event::{Kind, Tag, TxnOp, TxnOutcome, flag},
};

use crate::{
    caller, context,
    go::{self, Iface},
    layout, scratch, state,
};

const MAX_KEY: u64 = 2048;

/// The only element of a slice of pointers.
#[inline(always)]
fn only(slice: u64) -> Option<u64> {
    go::read(go::span(slice).filter(|items| items.len == 1)?.data)
}

#[inline(always)]
fn describe(slot: u32, txn: u64) -> Option<TxnOp> {
    let compare = only(txn.wrapping_add(layout!(txn.compare)))?;
    scratch::put_string(slot, Tag::Key as u32, compare.wrapping_add(layout!(txn.compare_key)), MAX_KEY);
    let op: u64 = go::read(only(txn.wrapping_add(layout!(txn.success)))?.wrapping_add(layout!(txn.op_request)))?;
    if op == layout!(txn.delete_itab) {
        return Some(TxnOp::Delete);
    }
    let target = go::iface(compare.wrapping_add(layout!(txn.compare_target)))?;
    if op != layout!(txn.put_itab) || target.itab != layout!(txn.mod_revision_itab) {
        return None;
    }
    // Revision zero means that the key must not exist.
    Some(if go::read::<u64>(target.data)? == 0 { TxnOp::Create } else { TxnOp::Update })
}

#[inline(always)]
pub fn start(context: Iface, txn: u64, goroutine: u64) {
    scratch::with(|slot| {
        let chain = context::walk(slot, context)?;
        let mut request = None;
        if chain.root != 0 {
            let found = state::adopt(chain.root)?;
            found.set(flag::WROTE);
            if found.announced == 0 || state::now().wrapping_sub(found.announced) > REANNOUNCE_NANOS {
                caller::announce(slot, found)?;
            }
            request = Some(&*found);
        }
        let header = scratch::open(slot, Kind::TxnStart, chain.root, request)?;
        header.goroutine = goroutine;
        header.code = describe(slot, txn).unwrap_or(TxnOp::Other) as u16;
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
