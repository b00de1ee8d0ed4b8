//! Makes the record of each request that passes.

mod aggregation;
mod body;
pub mod decode;
mod effects;
mod kept;

use std::{mem, sync::Arc, time::Instant};

use http::{HeaderMap, HeaderValue, Response};
use hyper::body::Incoming;
use uuid::Uuid;

pub use self::{aggregation::Aggregation, body::Observed, kept::Kept};
use self::{
    decode::{Document, Encoding},
    effects::{Asked, Seen},
};
use super::{
    Proxy,
    identity::Wish,
    listen::Peer,
    refusal::Refusal,
    upstream::{Handle, Replay, Stream},
};
use crate::{
    k8s::{self, request_info::RequestInfo},
    record::{Record, Request, Time, User},
};

const MAX_TEXT: usize = 1024;
const MAX_URI_PART: usize = 4096;

/// Records its request exactly once, when it is dropped: after the answer, or on cancellation.
pub struct Exchange {
    proxy: Arc<Proxy>,
    peer: Arc<Peer>,
    record: Box<Request>,
    started: Instant,
    uri: http::Uri,
    request: (Handle, Encoding),
    /// While the answer's body is being kept.
    response: Option<(Kept, Encoding)>,
    /// The server may have it.
    sent: bool,
    /// The proxy has made sure that the caller may impersonate.
    is_reviewed: bool,
    /// The server may have added to the impersonated groups.
    has_open_groups: bool,
    /// The proxy itself answered.
    refused: bool,
    /// Whether the API server itself, not an aggregated one, stores the resource.
    is_local: bool,
}

/// Cuts `text` at `limit` bytes, and says whether that changed it.
fn cut(text: &mut String, limit: usize) -> bool {
    let is_long = text.len() > limit;
    text.truncate(text.floor_char_boundary(limit));
    is_long
}

fn header_text(record: &mut Request, headers: &HeaderMap, name: &'static str, field: &str) -> String {
    let bytes = headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    let mut text = String::from_utf8_lossy(bytes).into_owned();
    if cut(&mut text, MAX_TEXT) || text.as_bytes() != bytes {
        record.mark_truncated(field);
    }
    text
}

impl Exchange {
    pub fn begin(proxy: Arc<Proxy>, peer: Arc<Peer>, request: &http::Request<Replay>) -> Self {
        let (uri, headers) = (request.uri(), request.headers());
        let RequestInfo { verb, object } =
            RequestInfo::parse(request.method().as_str(), uri.path(), uri.query().unwrap_or_default());
        let mut record = Box::new(Request {
            time: Time::now(),
            origin: proxy.origin.clone(),
            method: request.method().as_str().into(),
            verb,
            object,
            client_cert: peer.presented.as_ref().map(|presented| presented.summary.clone()),
            ..Request::default()
        });
        (record.client.address, record.client.port) =
            (Some(peer.address.ip().to_canonical()), Some(peer.address.port()));
        record.client.user_agent = header_text(&mut record, headers, "user-agent", "client.userAgent");
        record.client.kubectl_command = header_text(&mut record, headers, "kubectl-command", "client.kubectlCommand");
        record.client.kubectl_session = header_text(&mut record, headers, "kubectl-session", "client.kubectlSession");
        record.client.traceparent = header_text(&mut record, headers, "traceparent", "client.traceparent");
        let [forwarded_for, real_ip] =
            ["x-forwarded-for", "x-real-ip"].map(|name| header_text(&mut record, headers, name, "client.forwardedFor"));
        record.client.set_forwarded(&forwarded_for, &real_ip);
        proxy.unrecorded.lock().push(record.time);
        Self {
            is_local: record.object.as_ref().is_none_or(|object| Aggregation::is_built_in(&object.group)),
            record,
            started: Instant::now(),
            uri: uri.clone(),
            request: (request.body().handle(), Encoding::of_request(headers)),
            response: None,
            sent: false,
            is_reviewed: false,
            has_open_groups: false,
            refused: false,
            proxy,
            peer,
        }
    }

    pub fn identify(&mut self, user: Option<Arc<User>>) {
        self.record.user = user;
    }

    pub async fn learn_aggregation(&mut self, client: &kube::Client) {
        if let Some(object) = self.record.object.as_ref().filter(|_| !self.is_local && k8s::is_write(&self.record.verb))
        {
            self.is_local = Box::pin(self.proxy.aggregation.is_local(client, &object.group, &object.version)).await;
        }
    }

    /// The request is about to go upstream.
    pub fn send(&mut self, wish: Option<&Wish>, is_reviewed: bool, minor_version: Option<u32>) {
        self.is_reviewed = is_reviewed;
        self.has_open_groups =
            !is_reviewed && wish.is_some_and(Wish::may_become_a_node) && minor_version.is_none_or(|minor| minor >= 35);
        self.record.impersonated = wish.map(|wish| Arc::new(wish.user()));
        self.sent = true;
    }

    fn respond<B>(&mut self, response: &Response<B>) {
        self.record.status = Some(response.status().as_u16());
        self.record.duration_micros = u64::try_from(self.started.elapsed().as_micros()).ok();
        self.record.audit_id = header_text(&mut self.record, response.headers(), "audit-id", "auditId");
    }

    pub fn refuse(mut self, refusal: &Refusal) -> Response<Observed> {
        let mut response = refusal.response();
        if let Ok(id) = HeaderValue::from_str(&Uuid::new_v4().to_string()) {
            response.headers_mut().insert("audit-id", id);
        }
        self.respond(&response);
        (self.sent, self.refused) = (refusal.was_sent, true);
        response.map(Observed::own)
    }

    /// Only a write's answer or a refused impersonation's is looked at. Any other is recorded now.
    pub fn answer(mut self, response: Response<Incoming>, stream: Stream) -> Response<Observed> {
        self.respond(&response);
        let tells = effects::answer_shape(&self.record).is_some();
        self.response = tells.then(|| (Kept::default(), Encoding::of(response.headers())));
        response.map(|body| Observed::passing(body, stream, tells.then(|| Box::new(self))))
    }

    fn keep(&mut self, data: &[u8]) {
        if let Some((kept, _)) = &mut self.response {
            kept.add(data);
        }
    }

    /// Drops the identities that the server did not accept.
    fn settle_users(&mut self, answer: Option<&Document>) {
        let record = &mut self.record;
        // Of the caller, under a name that the server escapes, or of the proxy. But a refused
        // object may quote these words too, so only a denial that names the caller is certain.
        let denial = answer.map(|status| &status.message).filter(|message| message.contains("\" cannot impersonate"));
        let names_caller = |message: &&String| {
            record
                .user
                .as_ref()
                .is_none_or(|user| message.contains(&format!("User {:?} cannot impersonate", user.name)))
        };
        let is_unknown = match record.status {
            None | Some(502 | 504) => true,
            Some(403) => answer.is_none() || denial.is_some(),
            // A bad `timeout`, and a server that shuts down, are answered before authentication.
            Some(400 | 429 | 503) => !self.is_reviewed,
            _ => false,
        };
        match record.status {
            Some(401) => (record.user, record.impersonated) = (None, None),
            Some(403) if denial.filter(names_caller).is_some() => record.impersonated = None,
            _ if is_unknown && record.impersonated.take().is_some() => record.mark_truncated("impersonated"),
            _ if self.refused => record.impersonated = None,
            _ if self.has_open_groups => record.mark_truncated("impersonated.groups"),
            _ => {}
        }
        if record.user.is_none() && record.status != Some(401) {
            record.mark_truncated("user");
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.record.status.is_none() {
            self.peer.note_cancellation();
        }
        let answer = self
            .response
            .take()
            .and_then(|(kept, encoding)| encoding.decode(kept.bytes()?, effects::answer_shape(&self.record)?));
        self.settle_users(answer.as_ref());
        let (path, query, (body, encoding)) = (self.uri.path(), self.uri.query().unwrap_or_default(), &self.request);
        let asked = effects::request_shape(&self.record).map_or(Some(Asked::Nothing), |shape| {
            body.look(|bytes| {
                if bytes.is_empty() { Some(Asked::Nothing) } else { encoding.decode(bytes, shape).map(Asked::Body) }
            })
        });
        let asked = asked.unwrap_or(Asked::Unreadable);
        let mut record = mem::take(&mut *self.record);
        effects::deduce(&mut record, &Seen { sent: self.sent, is_local: self.is_local, query, asked, answer });

        let recorder = &self.proxy.recorder;
        (record.path, record.query) = recorder.redaction.apply(path, query);
        let mut cuts =
            vec![("path", cut(&mut record.path, MAX_URI_PART)), ("query", cut(&mut record.query, MAX_URI_PART))];
        if let Some(object) = &mut record.object {
            cuts.push(("object.name", cut(&mut object.name, MAX_TEXT) | cut(&mut object.generate_name, MAX_TEXT)));
            let parts = [
                &mut object.group,
                &mut object.version,
                &mut object.resource,
                &mut object.subresource,
                &mut object.namespace,
            ];
            cuts.push(("object", parts.map(|part| cut(part, MAX_TEXT)).contains(&true)));
        }
        cuts.iter().filter(|(_, was_cut)| *was_cut).for_each(|(field, _)| record.mark_truncated(field));
        record.id = Uuid::now_v7();
        let arrived = record.time;
        recorder.pipeline.submit(Record::Request(record));
        let mut unrecorded = self.proxy.unrecorded.lock();
        if let Some(index) = unrecorded.iter().position(|time| *time == arrived) {
            unrecorded.swap_remove(index);
        }
    }
}
