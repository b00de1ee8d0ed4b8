//! Answers the API server. It always allows, and does nothing that could make a write wait.
//!
//! Under `failurePolicy: Ignore` every failure lets the write through, but for a 200 that lacks
//! `allowed: true`. So the only 200 here is made by [`allowed`].

use std::{cell::RefCell, convert::Infallible, fmt, sync::Arc, time::Duration};

use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::digest::{Digest, SHA256, digest};
use serde::{
    Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor},
};
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    inbox::{Call, Inbox, News},
    rules::TIMEOUT_SECONDS,
};
use crate::{
    capture::listen::{self, Accepted, Limits},
    plain_http::{self, Response},
    record::Time,
};

/// It holds both versions of the largest object that etcd takes, even if JSON escapes every byte.
const REVIEW_BYTES: usize = 20 << 20;
/// For all reviews that wait to be read. Each also counts for a little beside its body.
const WAITING_BYTES: usize = 48 << 20;
const CALL_OVERHEAD: usize = 512;
/// Of a review that is not recorded, this much is kept to find its uid in.
const HEAD_BYTES: usize = 4096;
/// A server has long given up on a handshake or a body by then.
const PATIENCE: Duration = Duration::from_secs(5);
/// The server closes an idle connection after 90 seconds. If this end did, a call could be lost in that moment.
const IDLE: Duration = Duration::from_secs(300);
const LIMITS: Limits = Limits {
    connections: 2048,
    advice: "let only the API server reach this port",
    first_request: Duration::from_secs(120),
};
const PULSE: Duration = Duration::from_millis(200);

pub struct Server {
    tls: TlsAcceptor,
    /// Of the only path that is served. Comparing digests does not tell by its time how much of a guess is right.
    path: Option<Digest>,
    room: Arc<Semaphore>,
    inbox: Inbox,
}

/// Reads a review only as far as `request.uid`, which comes first, and then stops with an error.
struct Uid<'a> {
    keys: &'a [&'a str],
    found: &'a RefCell<Option<String>>,
}

impl<'de> DeserializeSeed<'de> for Uid<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Uid<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an AdmissionReview")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<&str>()? {
            match self.keys {
                [last] if key == *last => {
                    self.found.replace(Some(map.next_value()?));
                    return Err(A::Error::custom("found"));
                }
                [first, keys @ ..] if key == *first => map.next_value_seed(Uid { keys, ..self })?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

fn uid(review: &[u8]) -> Option<String> {
    let found = RefCell::default();
    _ = Uid { keys: &["request", "uid"], found: &found }.deserialize(&mut serde_json::Deserializer::from_slice(review));
    found.take().filter(|uid| uid.len() <= HEAD_BYTES)
}

fn allowed(uid: &str) -> Response {
    let response = json!({"uid": uid, "allowed": true});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    plain_http::response(StatusCode::OK, "application/json", review.to_string())
}

/// The first `most` bytes of a body, and whether that is all. The rest is read too, or its sender would fail to write it.
async fn read(mut body: Incoming, most: usize) -> Option<(Vec<u8>, bool)> {
    let mut bytes = Vec::with_capacity(most.min(body.size_hint().lower().try_into().ok()?));
    let mut is_whole = true;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.ok()?.into_data() else { continue };
        let kept = data.len().min(most - bytes.len());
        is_whole &= kept == data.len();
        bytes.extend_from_slice(&data[..kept]);
    }
    Some((bytes, is_whole))
}

impl Server {
    /// With no `path`, any is served.
    pub fn new(tls: TlsAcceptor, path: Option<&str>, inbox: Inbox) -> Arc<Self> {
        let path = path.map(|path| digest(&SHA256, path.as_bytes()));
        Arc::new(Self { tls, path, room: Arc::new(Semaphore::new(WAITING_BYTES)), inbox })
    }

    pub async fn run(self: Arc<Self>, listener: TcpListener) -> Infallible {
        tokio::select! {
            never = listen::accept(listener, LIMITS, |accepted| self.clone().connection(accepted)) => never,
            never = self.take_pulse() => never,
        }
    }

    /// Notices when this thread has not run for as long as the server waits, as in a frozen process.
    async fn take_pulse(&self) -> Infallible {
        loop {
            let (began, since) = (Instant::now(), Time::now());
            sleep(PULSE).await;
            if began.elapsed() >= Duration::from_secs(TIMEOUT_SECONDS) {
                self.inbox.send(News::HeldUp(since));
            }
        }
    }

    /// It offers no HTTP/2, which the server does not use for a Service either.
    async fn connection(self: Arc<Self>, accepted: Accepted) -> Option<()> {
        let Accepted { socket, seat: _seat, silence, .. } = accepted;
        socket.set_nodelay(true).ok()?;
        let stream = timeout(PATIENCE, self.tls.accept(socket)).await.ok()?.ok()?;
        let service = service_fn(|request: Request<Incoming>| async {
            let path = digest(&SHA256, request.uri().path().as_bytes());
            if request.method() != Method::POST || self.path.is_some_and(|own| own.as_ref() != path.as_ref()) {
                return Ok::<_, Infallible>(plain_http::text(StatusCode::NOT_FOUND, "not found\n"));
            }
            // Only a connection that knows the path keeps its seat when there are too many.
            silence.end();
            Ok(self.answer(request).await)
        });
        let mut http = http1::Builder::new();
        // With `half_close`, a review is still read if the server has given up on it.
        http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10).half_close(true);
        http.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let length = body.size_hint().exact().map_or(Ok(REVIEW_BYTES), usize::try_from).unwrap_or(usize::MAX);
        let share = u32::try_from(length.saturating_add(CALL_OVERHEAD)).ok().filter(|_| length <= REVIEW_BYTES);
        let mut room = share.and_then(|share| self.room.clone().try_acquire_many_owned(share).ok());
        let most = if room.is_some() { length } else { HEAD_BYTES };
        let (body, is_whole) = timeout(PATIENCE, read(body, most)).await.ok().flatten().unwrap_or_default();
        let uid = uid(&body);
        // The review must be in the queue before its write can be stored. That takes no lock and wakes no thread.
        match room.as_mut().and_then(|room| room.split(body.len() + CALL_OVERHEAD)).filter(|_| is_whole) {
            Some(share) => {
                let traceparent = head.headers.get("traceparent").and_then(|value| value.to_str().ok());
                let traceparent = traceparent.filter(|text| text.len() <= CALL_OVERHEAD / 2).unwrap_or_default().into();
                self.inbox.send(News::Review(Call { body, traceparent, _room: share }));
            }
            None => self.inbox.send(News::Dropped),
        }
        match uid {
            Some(uid) => allowed(&uid),
            None => plain_http::text(StatusCode::BAD_REQUEST, "this is no AdmissionReview with a request.uid\n"),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_uid_is_found_in_the_start_of_a_review() {
        for (review, uid) in [
            (r#"{"kind":"AdmissionReview","request":{"uid":"a\"b","object":{"cut"#, Some("a\"b")),
            (r#"{"uid":"x","request":{"object":{"uid":"y"},"uid":"z"}}"#, Some("z")),
            (r#"{"request":{"uid":7}}"#, None),
            (r#"{"request":null}"#, None),
            ("[", None),
        ] {
            assert_eq!(super::uid(review.as_bytes()).as_deref(), uid, "{review}");
        }
    }
}
