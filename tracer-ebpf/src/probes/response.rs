//! Reporting the status, and with it what the HTTP server knows of the client. On the read path the
//! probe for it sits in the HTTP server; [`crate::answer`] has the others.

use whodid_ebpf::{
    control,
    event::{Kind, MAX_FIELD, Tag, flag},
    layout::cookie,
};

use crate::{
    caller,
    go::{self, field, word},
    gomap::{self, purpose},
    layout,
    scratch::{self, put, put_string},
    state,
    writers::{self, Response},
};

const MAX_URI: u64 = 4096;
const CLIENT_HEADERS: u64 = Tag::UserAgent.bit()
    | Tag::ForwardedFor.bit()
    | Tag::RealIp.bit()
    | Tag::KubectlCommand.bit()
    | Tag::KubectlSession.bit()
    | Tag::Traceparent.bit();

#[inline(always)]
fn put_certificate(slot: u32, tls_field: u64) -> Option<()> {
    let tls: u64 = go::read(tls_field)?;
    if tls == 0 {
        return Some(());
    }
    let chain = go::span(tls.wrapping_add(layout!(certificate.chain)))?;
    if chain.len > 0 {
        let raw = go::read::<u64>(chain.data)?.wrapping_add(layout!(certificate.raw));
        put_string(slot, Tag::Certificate as u32, raw, MAX_FIELD as u64);
    }
    Some(())
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_http(slot: u32, site: u64, writer: u64, request: u64) -> u32 {
    let offsets = writers::layout_of(site);
    let fields = &offsets.request_fields;
    put(slot, Tag::Method, field(request, &fields.method));
    put(slot, Tag::RemoteAddr, field(request, &fields.remote_addr));
    put_string(slot, Tag::Uri as u32, field(request, &fields.uri), MAX_URI);
    if put_certificate(slot, field(request, &fields.tls)).is_none() {
        scratch::cut(slot, Tag::Certificate.bit());
    }
    gomap::scan(slot, field(request, &fields.header), purpose::REQUEST_HEADERS, CLIENT_HEADERS);
    // Without a writer this read fails, which marks the field.
    gomap::scan(slot, field(writer, &offsets.header), purpose::RESPONSE_HEADERS, Tag::AuditId.bit());
    1
}

#[inline(always)]
pub fn is_refusal(code: u64) -> bool {
    code == 401 || code == 403
}

/// A request that has timed out may yet be refused, and by then nothing is left of its response.
#[inline(always)]
pub fn is_wanted(request: &state::Request, response: &Response, code: u64) -> bool {
    is_refusal(code)
        || code == 504
        || request.has(flag::WANTED)
        || layout!(report_reads) != 0
        || (request.depth == 0 && response.method() != Some(const { word("GET") }))
}

/// Sends the `Response` event, with these `flags` beside the request's.
#[inline(always)]
pub fn report(
    slot: u32,
    root: u64,
    request: &mut state::Request,
    response: &Response,
    code: u64,
    flags: u16,
) -> Option<()> {
    if is_refusal(code) {
        caller::announce_refused(slot, root, request)?;
    }
    let header = scratch::open(slot, Kind::Response, root, Some(request))?;
    header.code = code as u16;
    header.flags |= flags;
    put_http(slot, response.server, response.state, response.request);
    scratch::send(slot).or_else(|| {
        state::count(control::LOST_REQUESTS);
        None
    })
}

/// After a timeout, or a collection delete that failed half way, the work goes on.
#[inline(always)]
pub fn may_go_on(request: &state::Request, code: u64) -> bool {
    code >= 500 || (code >= 400 && request.has(flag::WROTE))
}

#[inline(always)]
fn respond(site: u64, writer: u64, code: u64) -> Option<()> {
    let code = if site == cookie::HIJACK { 101 } else { code };
    let response = Response::of(site, writer)?;
    // An informational status is not the answer, and only the first answer counts.
    if (code < 200 && code != 101) || response.has_begun()? {
        return Some(());
    }
    let root = response.root()?;
    let Some(request) = state::find(root).filter(|request| !request.has(flag::ANSWERED)) else { return Some(()) };
    // The program may answer other requests too, such as k3s's own, at an address that an earlier one has left behind.
    if request.uri != 0 && request.uri != response.uri()? {
        return Some(());
    }
    request.set(flag::ANSWERED);

    let wanted = is_wanted(request, &response, code);
    if wanted {
        scratch::with(|slot| report(slot, root, request, &response, code, 0));
    }
    if !(wanted && may_go_on(request, code)) {
        state::forget(root);
    }
    Some(())
}

#[inline(always)]
pub fn start(site: u64, writer: u64, code: u64) {
    if respond(site, writer, code).is_none() {
        state::lose();
    }
}
