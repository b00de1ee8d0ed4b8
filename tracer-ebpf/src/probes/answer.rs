//! Reporting the status from the places that no successful read passes.
//!
//! Most of them come just before the status is written. It can still change there, if the object cannot be encoded
//! or the time runs out, and each such change passes another of these places.

use whodid_ebpf::{
    event::{Kind, flag},
    layout::cookie,
};

use crate::{
    caller, context,
    go::{self, Iface, word},
    layout, omitted,
    refusal::{self, Failure},
    registers::{Place, Registers},
    response::{self, is_refusal},
    scratch,
    state::{self, IfUnseen, Request},
    writers::{self, Response},
};

/// Sends the status unless the request is not wanted, and forgets a request that is over.
#[inline(always)]
fn conclude(slot: u32, root: u64, request: &mut Request, response: &Response, code: u64, flags: u16) -> Option<()> {
    request.set(flag::ANSWERED);
    let is_wanted = response::is_wanted(request, response, code);
    let flags = flags | if request.depth == 0 { flag::UNNAMED } else { 0 };
    let outcome = if is_wanted { response::report(slot, root, request, response, code, flags) } else { Some(()) };
    // The HTTP server does not know that a connection which was taken over has had its answer.
    if !(is_wanted && (response::may_go_on(request, code) || code == 101)) {
        state::forget(root);
    }
    outcome
}

/// Reports what a handler is about to write, unless the server has answered for it.
#[inline(always)]
fn conclude_for_handler(
    slot: u32,
    root: u64,
    request: &mut Request,
    writer: Iface,
    inner: u64,
    code: u64,
) -> Option<()> {
    let search = writers::unwrap(slot, writer, false)?;
    let response = if search.has_state() { search.response()? } else { Response::without_state(inner) };
    if search.has_state() && response.has_begun()? {
        request.set(flag::ANSWERED);
        return Some(());
    }
    conclude(slot, root, request, &response, code, flag::PROVISIONAL)
}

/// At the call `transformResponseObject(ctx, scope, req, w, code, …)`.
#[inline(always)]
pub fn with_object(regs: Registers) {
    let context = Iface { itab: regs.arg(0), data: regs.arg(1) };
    let writer = Iface { itab: regs.arg(4), data: regs.arg(5) };
    let (inner, code) = (regs.arg(3), regs.arg(6));
    scratch::with(|slot| {
        let chain = context::walk(slot, context)?;
        let root = chain.root;
        if root == 0 {
            return state::note_rootless(inner);
        }
        let Some(request) = state::of_chain(chain, IfUnseen::Ignore) else { return Some(()) };
        let is_unknown = request.announced == 0 && !request.has(flag::ANSWERED);
        if is_unknown && code == 200 && omitted::may_be_renewal(chain.info) != 0 {
            let header = scratch::open(slot, Kind::Response, root, Some(request))?;
            header.code = 200;
            header.flags |= flag::RENEWAL | flag::PROVISIONAL | flag::ANSWERED;
            state::forget(root);
            return scratch::send(slot);
        }
        if is_unknown && omitted::is_review(chain.info) != 0 {
            state::forget(root);
            return Some(());
        }
        caller::learn(slot, request, context)?;
        if request.has(flag::ANSWERED) {
            Some(())
        } else {
            conclude_for_handler(slot, root, request, writer, inner, code)
        }
    });
}

/// At the call `WriteObjectNegotiated(serializer, restrictions, groupVersion, w, req, code, status, …)`.
#[inline(always)]
pub fn with_status(regs: Registers) {
    const SIZES: &[usize] = &[2, 2, 4, 2, 1, 1, 2];
    const WRITER: Place = Place::of(SIZES, 3);
    const REQUEST: Place = Place::of(SIZES, 4);
    const CODE: Place = Place::of(SIZES, 5);
    const STATUS: Place = Place::of(SIZES, 6);
    scratch::with(|slot| {
        let inner = regs.passed(REQUEST, 0)?;
        let context = context::of_request(inner)?;
        let chain = context::walk(slot, context)?;
        let root = chain.root;
        // Other servers in the same program use these functions too, and note no time of receipt.
        if root == 0 {
            return if chain.received == 0 || layout!(on_read_path) != 0 {
                Some(())
            } else {
                state::note_rootless(inner)
            };
        }
        let Some(request) = state::of_chain(chain, IfUnseen::Ignore) else { return Some(()) };
        caller::learn(slot, request, context)?;
        let code = regs.passed(CODE, 0)?;
        // A caller chooses its own timeout, so a refusal counts even after that has answered.
        if is_refusal(code) {
            caller::announce_refused(slot, root, request)?;
        } else if request.has(flag::ANSWERED) {
            return Some(());
        }
        if request.has(flag::WANTED) {
            let failure = Failure { code, status: regs.passed(STATUS, 1)?, goroutine: regs.goroutine() };
            refusal::report(slot, root, request, &failure).unwrap_or_else(state::lose);
        }
        if layout!(on_read_path) != 0 || request.has(flag::ANSWERED) {
            return Some(());
        }
        if !request.has(flag::WANTED) {
            state::forget(root);
            return Some(());
        }
        let writer = Iface { itab: regs.passed(WRITER, 0)?, data: regs.passed(WRITER, 1)? };
        conclude_for_handler(slot, root, request, writer, inner, code)
    });
}

/// The root of a response's request, with its entry in place. Zero if it has none.
#[inline(always)]
fn take_on(slot: u32, context: Iface, response: &Response, code: u64) -> Option<u64> {
    let chain = context::walk(slot, context)?;
    if chain.root != 0 {
        return state::of_chain(chain, IfUnseen::Ignore).map(|_| chain.root);
    }
    // With no time of receipt to go by, an entry may be an earlier request's at the same address. One without a URI
    // is of a write's handler, for which only the recovery from a panic answers this way.
    let (root, uri) = (response.root()?, response.uri()?);
    let is_own = |request: &mut Request| {
        !request.has(flag::ANSWERED) && (request.uri == uri || (request.uri == 0 && code == 500))
    };
    if root != 0 && !state::find(root).is_some_and(is_own) {
        state::adopt(root, 0)?;
    }
    Some(root)
}

#[inline(always)]
fn answer(slot: u32, site: u64, args: [u64; 5]) -> Option<()> {
    let iface = |at: usize| Iface { itab: args[at], data: args[at + 1] };
    let in_receiver = |offset: u64| args[0].wrapping_add(offset);
    let (writer, mut code) = match site {
        cookie::HIJACK => (Iface::NIL, 101),
        // `http.Error(w, message, code)`
        cookie::PLAIN_ERROR => (iface(0), args[4]),
        // `WriteRawJSON(code, object, w)`
        cookie::RAW_JSON => (iface(3), args[0]),
        cookie::FAILED_ENCODING => (
            go::iface(in_receiver(layout!(answers.deferred_writer)))?,
            go::read(in_receiver(layout!(answers.deferred_status)))?,
        ),
        cookie::TIMEOUT => (go::iface(in_receiver(layout!(answers.timeout_writer)))?, 504),
        // `waitGroupWriteRetryAfterToResponse(w)`
        cookie::SHUTDOWN => (iface(0), 503),
        // `(*ReverseProxy).copyResponse(w, …)`
        cookie::RELAYED => (iface(1), 0),
        // `proxyRedirectsforRootPath(path, w, req)`, which answers a GET or a HEAD for an empty path.
        cookie::REDIRECT if args[1] == 0 => (iface(2), 301),
        _ => return Some(()),
    };
    let search = writers::unwrap(slot, writer, true)?;
    let response = match site {
        cookie::HIJACK => Response::of(cookie::HTTP1, args[0])?,
        _ if search.has_state() => search.response()?,
        _ => return Some(()),
    };
    let is_redirected =
        || response.method().is_some_and(|name| name == const { word("GET") } || name == const { word("HEAD") });
    match site {
        // After an informational status the server's wrappers drop the real one, and the body then goes out as 200.
        cookie::RELAYED => code = response.status().map(|status| if status < 200 { 200 } else { status })?,
        cookie::REDIRECT if !is_redirected() => return Some(()),
        _ if response.has_begun()? => return Some(()),
        _ => {}
    }
    let root = take_on(slot, search.context()?, &response, code)?;
    // A timeout overrules what the handler was about to write.
    let is_open = |request: &&mut Request| site == cookie::TIMEOUT || !request.has(flag::ANSWERED);
    let Some(request) = state::find(root).filter(is_open) else { return Some(()) };
    let is_certain = matches!(site, cookie::HIJACK | cookie::TIMEOUT | cookie::RELAYED);
    conclude(slot, root, request, &response, code, if is_certain { 0 } else { flag::PROVISIONAL })
}

/// At a function that has only the writer. `site` says which it is.
#[inline(always)]
pub fn without_request(site: u64, regs: Registers) {
    let args = [regs.arg(0), regs.arg(1), regs.arg(2), regs.arg(3), regs.arg(4)];
    scratch::with(|slot| answer(slot, site, args));
}
