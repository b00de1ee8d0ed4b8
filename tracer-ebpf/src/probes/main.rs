//! The probes. They only read, and each holds three rules:
//!
//! - No per-CPU memory. A uprobe can be preempted, so working memory is a [`scratch`] slot that
//!   the probe owns until it returns.
//! - A tail call in every program; see [`enter`].
//! - No helper newer than Linux 5.15.
//!
//! Functions marked `no_mangle` are global BPF functions, which the verifier checks once each
//! and not once a call. They may take and return integers only.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "core has no atomic exchange for the BPF target")]
#![expect(unsafe_code, reason = "BPF helpers and map memory are reached through raw pointers")]

mod answer;
mod caller;
mod contents;
mod context;
mod go;
mod gomap;
mod notes;
mod omitted;
mod refusal;
mod registers;
mod response;
mod scratch;
mod state;
mod storage;
mod writers;

use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_get_attach_cookie,
    macros::{map, uprobe},
    maps::ProgramArray,
    programs::ProbeContext,
};
use whodid_ebpf::{
    event::flag,
    layout::{Layout, cookie::ENTRY},
};

use crate::{
    go::{Iface, Span},
    notes::Topic,
    registers::Registers,
};

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Replaced by the loader, and read-only from then on.
#[unsafe(no_mangle)]
// SAFETY: `Layout` holds only integers.
static LAYOUT: Layout = unsafe { core::mem::zeroed() };

/// One value of [`LAYOUT`].
macro_rules! layout {
    ($($field:tt)+) => {
        $crate::go::volatile(&$crate::LAYOUT.$($field)+)
    };
}
pub(crate) use layout;

/// Always empty.
#[map]
static NOWHERE: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// Starts every program, and gives `None` while the probes are idle or the hit does not count.
///
/// From Linux 6.13 a program may get a per-CPU private stack, which two preempted uprobes would
/// share. The verifier gives none to a program that holds a tail call (`check_max_stack_depth` in
/// kernel/bpf/verifier.c), so each holds one. It goes nowhere and falls through.
#[inline(always)]
fn enter(ctx: &ProbeContext) -> Option<Registers> {
    // SAFETY: the map is empty, so the call always returns.
    unsafe { NOWHERE.tail_call(ctx, 0) };
    if state::armed() { Registers::of(ctx) } else { None }
}

#[inline(always)]
fn whole_cookie(ctx: &ProbeContext) -> u64 {
    // SAFETY: `ctx` is this program's own context.
    unsafe { bpf_get_attach_cookie(ctx.as_ptr()) }
}

#[inline(always)]
fn cookie(ctx: &ProbeContext) -> u64 {
    whole_cookie(ctx) & !ENTRY
}

macro_rules! programs {
    ($($(#[$doc:meta])* fn $name:ident($ctx:ident, $regs:ident) $body:block)*) => {$(
        $(#[$doc])*
        #[uprobe]
        fn $name($ctx: ProbeContext) -> u32 {
            if let Some($regs) = enter(&$ctx) {
                $body
            }
            0
        }
    )*};
}

programs! {
    /// `(*APIServerHandler).ServeHTTP(w, req)`
    fn begin(ctx, regs) {
        state::begin(regs.arg(3));
    }

    /// `GetAuthorizerAttributes(ctx)`
    fn authorize(ctx, regs) {
        caller::observe(Iface { itab: regs.arg(0), data: regs.arg(1) });
    }

    /// Where a mutating or a validating dispatcher's method `(ctx, …)` calls a webhook.
    fn hook_called(ctx, regs) {
        caller::observe(Iface { itab: regs.arg(1), data: regs.arg(2) });
    }

    /// Where `ErrorNegotiated` calls `WriteObjectNegotiated`, which may be before authorization.
    fn refuse(ctx, regs) {
        answer::with_status(regs);
    }

    /// Where a write's handler calls `transformResponseObject(ctx, scope, req, w, code, …)`.
    fn succeed(ctx, regs) {
        answer::with_object(regs);
    }

    /// The other functions that answer, which have no request. The cookie says which.
    fn answer(ctx, regs) {
        answer::without_request(cookie(&ctx), regs);
    }

    /// The functions that have a request which is about to get such an answer. The cookie says which argument it is.
    fn fail(ctx, regs) {
        caller::observe_request(regs.pick(cookie(&ctx)), 0);
    }

    /// `(*UpgradeAwareHandler).ServeHTTP(w, req)`
    fn forward(ctx, regs) {
        caller::observe_request(regs.arg(3), flag::FORWARDED);
    }

    /// `LogRequestObject(ctx, obj, …)`, or where a create calls that.
    fn decoded(ctx, regs) {
        caller::name_object(
            Iface { itab: regs.arg(0), data: regs.arg(1) },
            Iface { itab: regs.arg(2), data: regs.arg(3) },
        );
    }

    /// klog's `errorS(err, logger, filter, depth, msg, …)`
    fn logged(ctx, regs) {
        let message = Span { data: regs.arg(7), len: regs.arg(8) };
        refusal::logged(Iface { itab: regs.arg(1), data: regs.arg(2) }, message, regs.goroutine());
    }

    /// `(*webhookAnnotator).addMutationAnnotation(mutated)`
    fn hook_returned(ctx, regs) {
        refusal::webhook_returned(regs.arg(1) as u8 != 0, regs.goroutine());
    }

    /// `(*AdmissionMetrics).ObserveWebhook(ctx, name, …)`
    fn hook_counted(ctx, regs) {
        let name = Span { data: regs.arg(3), len: regs.arg(4) };
        refusal::webhook_counted(Iface { itab: regs.arg(1), data: regs.arg(2) }, name, regs.goroutine());
    }

    /// `(*store).updateState(st, …)`, and where `conditionalDelete` has just been given its state.
    /// The cookie says which register has the state.
    fn previous(ctx, regs) {
        contents::previous(regs.pick(cookie(&ctx)), regs.goroutine());
    }

    /// `(*prefixTransformers).TransformToStorage(ctx, data, …)`
    fn encrypt(ctx, regs) {
        notes::leave(regs.goroutine(), Topic::PlainObject, [regs.arg(3), regs.arg(4)]);
    }

    /// `(*retryKVClient).Txn(ctx, request, …)`
    fn txn_start(ctx, regs) {
        storage::start(Iface { itab: regs.arg(1), data: regs.arg(2) }, regs.arg(3), regs.goroutine());
    }

    /// Where that call's `(response, error)` are still in registers.
    fn txn_end(ctx, regs) {
        storage::end(regs.arg(0), regs.arg(1), regs.goroutine());
    }

    /// `WriteHeader(code)` of each HTTP server, and `Hijack()`. The cookie says which.
    fn respond(ctx, regs) {
        response::start(cookie(&ctx), regs.arg(0), regs.arg(1));
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can get here.
    loop {}
}
