//! One request and its answer, from which one record is made.

use std::{mem, sync::Arc, time::Instant};

use http::{HeaderMap, HeaderValue, Response};
use uuid::Uuid;

use super::{
    super::{
        aggregation::Backend,
        body_copy::BodyCopy,
        error::Delivery,
        identity::{Checker, Impersonation},
        peer::Peer,
        state::Proxy,
        upstream::{RequestBody, RequestBodyHandle},
    },
    decode::{Document, Encoding},
    effects::{self, DryRun, Evidence, RequestContent},
};
use crate::{
    k8s::request_info::RequestInfo,
    record::{Record, Request, Time, User},
};

/// Records its request exactly once, when it is dropped: after the answer, or on cancellation.
pub struct Exchange {
    proxy: Arc<Proxy>,
    peer: Arc<Peer>,
    record: Box<Request>,
    started: Instant,
    uri: http::Uri,
    request_body: RequestBodyHandle,
    request_encoding: Encoding,
    /// The response is copied only if the record needs what its body says.
    response: Option<ResponseCopy>,
    progress: Progress,
    impersonation: ImpersonationCheck,
    backend: Backend,
}

struct ResponseCopy {
    body: BodyCopy,
    encoding: Encoding,
}

/// Says how far a request has come.
#[derive(Clone, Copy)]
enum Progress {
    /// The proxy has the request, and has neither sent nor answered it.
    Received,
    /// The request has gone upstream, and any answer is the server's.
    Forwarded,
    /// The proxy itself answered with an error.
    Failed(Delivery),
}

impl Progress {
    fn delivery(self) -> Delivery {
        match self {
            Self::Received => Delivery::NotSent,
            Self::Forwarded => Delivery::MaybeSent,
            Self::Failed(delivery) => delivery,
        }
    }
}

/// Says how sure the proxy is of the identity that a caller acts as.
#[derive(Clone, Copy, PartialEq)]
enum ImpersonationCheck {
    /// The proxy has made sure that the caller may impersonate.
    PassedAtProxy,
    /// The server decides, so only its answer shows whether it agreed.
    LeftToServer,
    /// The server decides, and may also add groups that the proxy cannot see.
    ServerMayAddGroups,
}

fn header_text(record: &mut Request, headers: &HeaderMap, name: &'static str, field: &str) -> String {
    let bytes = headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    let text = String::from_utf8_lossy(bytes).into_owned();
    if text.as_bytes() != bytes {
        record.mark_truncated(field);
    }
    text
}

impl Exchange {
    pub fn begin(proxy: Arc<Proxy>, peer: Arc<Peer>, request: &http::Request<RequestBody>) -> Self {
        let uri = request.uri();
        let headers = request.headers();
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
        record.client.address = Some(peer.address.ip().to_canonical());
        record.client.port = Some(peer.address.port());
        record.client.user_agent = header_text(&mut record, headers, "user-agent", "client.userAgent");
        record.client.kubectl_command = header_text(&mut record, headers, "kubectl-command", "client.kubectlCommand");
        record.client.kubectl_session = header_text(&mut record, headers, "kubectl-session", "client.kubectlSession");
        record.client.traceparent = header_text(&mut record, headers, "traceparent", "client.traceparent");
        let [forwarded_for, real_ip] =
            ["x-forwarded-for", "x-real-ip"].map(|name| header_text(&mut record, headers, name, "client.forwardedFor"));
        record.client.set_forwarded(&forwarded_for, &real_ip);
        proxy.unrecorded.lock().push(record.time);
        Self {
            backend: record.object.as_ref().map_or(Backend::ApiServer, |object| Backend::presumed(&object.group)),
            record,
            started: Instant::now(),
            uri: uri.clone(),
            request_body: request.body().handle(),
            request_encoding: Encoding::of_request(headers),
            response: None,
            progress: Progress::Received,
            impersonation: ImpersonationCheck::LeftToServer,
            proxy,
            peer,
        }
    }

    pub fn identify(&mut self, user: Option<Arc<User>>) {
        self.record.user = user;
    }

    /// Asks the cluster who handles the group of a write, unless the group is built in.
    pub async fn learn_backend(&mut self, client: &kube::Client) {
        if self.backend == Backend::MaybeAggregated
            && self.record.verb.is_write()
            && let Some(object) = &self.record.object
        {
            self.backend = Box::pin(self.proxy.aggregation.backend(client, &object.group, &object.version)).await;
        }
    }

    /// Notes that the request is about to go upstream.
    pub fn send(&mut self, impersonation: Option<&Impersonation>, checker: Checker, minor_version: Option<u32>) {
        let may_gain_groups = impersonation.is_some_and(Impersonation::may_become_a_node)
            && minor_version.is_none_or(|minor| minor >= 35);
        self.impersonation = match checker {
            Checker::Proxy => ImpersonationCheck::PassedAtProxy,
            Checker::Server if may_gain_groups => ImpersonationCheck::ServerMayAddGroups,
            Checker::Server => ImpersonationCheck::LeftToServer,
        };
        self.record.impersonated = impersonation.map(|impersonation| Arc::new(impersonation.user()));
        self.progress = Progress::Forwarded;
    }

    fn respond<B>(&mut self, response: &Response<B>) {
        self.record.status = Some(response.status().as_u16());
        self.record.duration_micros = u64::try_from(self.started.elapsed().as_micros()).ok();
        self.record.audit_id = header_text(&mut self.record, response.headers(), "audit-id", "auditId");
    }

    /// Records an error of the proxy's own, and gives its response an Audit-ID as the server would.
    pub(super) fn fail<B>(mut self, response: &mut Response<B>, delivery: Delivery) {
        if let Ok(id) = HeaderValue::from_str(&Uuid::new_v4().to_string()) {
            response.headers_mut().insert("audit-id", id);
        }
        self.respond(response);
        self.progress = Progress::Failed(delivery);
    }

    /// Gives the exchange back if its record needs the response's body. Any other is recorded now.
    pub(super) fn answer<B>(mut self, response: &Response<B>) -> Option<Box<Self>> {
        self.respond(response);
        effects::answer_shape(&self.record)?;
        let body = BodyCopy::new(self.proxy.copy_budget.clone());
        self.response = Some(ResponseCopy { body, encoding: Encoding::of(response.headers()) });
        Some(Box::new(self))
    }

    pub(super) fn copy_response(&mut self, data: &[u8]) {
        if let Some(response) = &mut self.response {
            response.body.add(data);
        }
    }

    pub(super) fn discard_response(&mut self) {
        self.response = None;
    }

    fn decode_request(&self) -> RequestContent {
        let Some(shape) = effects::request_shape(&self.record) else { return RequestContent::Nothing };
        let decode = |bytes: &[u8]| match bytes {
            [] => Some(RequestContent::Nothing),
            _ => self.request_encoding.decode(bytes, shape).map(RequestContent::Decoded),
        };
        self.request_body.look(decode).unwrap_or(RequestContent::Unreadable)
    }

    fn decode_response(&mut self) -> Option<Document> {
        let ResponseCopy { body, encoding } = self.response.take()?;
        encoding.decode(body.bytes()?, effects::answer_shape(&self.record)?)
    }

    /// Drops the identities that the server did not accept.
    fn settle_users(&mut self, answer: Option<&Document>) {
        let record = &mut self.record;
        // A denial may be of the caller, under a name that the server escapes, or of the proxy. A refused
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
            Some(400 | 429 | 503) => self.impersonation != ImpersonationCheck::PassedAtProxy,
            _ => false,
        };
        match record.status {
            Some(401) => (record.user, record.impersonated) = (None, None),
            Some(403) if denial.filter(names_caller).is_some() => record.impersonated = None,
            _ if is_unknown && record.impersonated.take().is_some() => record.mark_truncated("impersonated"),
            _ if matches!(self.progress, Progress::Failed(_)) => record.impersonated = None,
            _ if self.impersonation == ImpersonationCheck::ServerMayAddGroups => {
                record.mark_truncated("impersonated.groups")
            }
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
        let answer = self.decode_response();
        self.settle_users(answer.as_ref());
        let status = answer.as_ref().filter(|answer| answer.is_status && self.record.status >= Some(400));
        self.record.refusal =
            status.and_then(|status| crate::k8s::status::refusal(&status.reason, &status.message).if_any());
        let path = self.uri.path();
        let query = self.uri.query().unwrap_or_default();
        let evidence = Evidence {
            delivery: self.progress.delivery(),
            backend: self.backend,
            query,
            content: self.decode_request(),
            answer,
        };
        let mut record = mem::take(&mut *self.record);
        let dry_run = effects::dry_run(&record, &evidence);
        effects::deduce(&mut record, &evidence, dry_run);

        record.dry_run = dry_run == DryRun::Yes;
        record.path = path.into();
        record.query = query.into();
        record.id = Uuid::now_v7();
        let arrived = record.time;
        self.proxy.recorder.pipeline.submit(Record::Request(record));
        let mut unrecorded = self.proxy.unrecorded.lock();
        if let Some(index) = unrecorded.iter().position(|time| *time == arrived) {
            unrecorded.swap_remove(index);
        }
    }
}
