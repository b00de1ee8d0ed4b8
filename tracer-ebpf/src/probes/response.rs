//! Reporting the status, and with it what the HTTP server knows of the client.

use whodid_ebpf::{
    control,
    event::{Kind, MAX_FIELD, Tag, flag},
    layout::cookie,
};

use crate::{
    caller, context,
    go::{self, word},
    gomap::{self, purpose},
    layout,
    scratch::{self, put, put_string},
    state,
};

const MAX_URI: u64 = 4096;
const CLIENT_HEADERS: u64 = Tag::UserAgent.bit()
    | Tag::ForwardedFor.bit()
    | Tag::RealIp.bit()
    | Tag::KubectlCommand.bit()
    | Tag::KubectlSession.bit()
    | Tag::Traceparent.bit();

#[inline(always)]
fn put_certificate(slot: u32, request: u64) -> Option<()> {
    let tls: u64 = go::read(request.wrapping_add(layout!(request.tls)))?;
    if tls == 0 {
        return Some(());
    }
    let chain = go::span(tls.wrapping_add(layout!(request.tls_peer_certificates)))?;
    if chain.len > 0 {
        let raw = go::read::<u64>(chain.data)?.wrapping_add(layout!(request.certificate_raw));
        put_string(slot, Tag::Certificate as u32, raw, MAX_FIELD as u64);
    }
    Some(())
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_http(slot: u32, request: u64, response_header: u64) -> u32 {
    put(slot, Tag::Method, request.wrapping_add(layout!(request.method)));
    put(slot, Tag::RemoteAddr, request.wrapping_add(layout!(request.remote_addr)));
    put_string(slot, Tag::Uri as u32, request.wrapping_add(layout!(request.uri)), MAX_URI);
    if put_certificate(slot, request).is_none() {
        scratch::cut(slot, Tag::Certificate.bit());
    }
    gomap::scan(slot, request.wrapping_add(layout!(request.header)), purpose::REQUEST_HEADERS, CLIENT_HEADERS);
    gomap::scan(slot, response_header, purpose::RESPONSE_HEADERS, Tag::AuditId.bit());
    1
}

#[inline(always)]
fn is_get(request: u64) -> bool {
    go::span(request.wrapping_add(layout!(request.method))).and_then(go::read_word) == Some(const { word("GET") })
}

#[inline(always)]
fn respond(site: u64, writer: u64, code: u64) -> Option<()> {
    let (code, offsets) = match site {
        cookie::HIJACK => (101, layout!(writers[0])),
        cookie::HTTP2 => (code, layout!(writers[1])),
        cookie::HTTP2_BUNDLED => (code, layout!(writers[2])),
        _ => (code, layout!(writers[0])),
    };
    // An informational status is not the answer, and only the first answer counts.
    if (code < 200 && code != 101) || go::read::<u8>(writer.wrapping_add(offsets.wrote_header))? != 0 {
        return Some(());
    }
    let http = go::read(writer.wrapping_add(offsets.request))?;
    let root = context::root_of_request(http)?;
    let Some(request) = state::find(root).filter(|request| !request.has(flag::ANSWERED)) else { return Some(()) };
    request.set(flag::ANSWERED);

    let refused = code == 401 || code == 403;
    let wanted =
        refused || request.has(flag::WANTED) || layout!(report_reads) != 0 || (request.depth == 0 && !is_get(http));
    if wanted {
        scratch::with(|slot| {
            if refused {
                caller::announce_refused(slot, root, request)?;
            }
            scratch::open(slot, Kind::Response, root, Some(request))?.code = code as u16;
            put_http(slot, http, writer.wrapping_add(offsets.header));
            scratch::send(slot).or_else(|| {
                state::count(control::LOST_REQUESTS);
                None
            })
        });
    }
    // After a timeout, or a collection delete that failed half way, the work goes on.
    if !(wanted && (code >= 500 || (code >= 400 && request.has(flag::WROTE)))) {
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
