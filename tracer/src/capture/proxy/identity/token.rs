//! Bearer tokens. They go upstream as they came, and only the server can say whose they are.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderValue, Request, header::*};
use http_body_util::{BodyExt, Limited};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::{
    super::{
        cache::Cache,
        upstream::{Answer, Pool, RequestBody, Sharing},
    },
    upgrade_of,
};
use crate::record::User;

pub const PROTOCOL_PREFIX: &str = "base64url.bearer.authorization.k8s.io.";
/// The server itself remembers a good token for this long.
const KNOWN_FOR: Duration = Duration::from_secs(10);
const UNKNOWN_FOR: Duration = Duration::from_secs(1);
const REVIEW: Duration = Duration::from_secs(5);

/// A caller's token. The type has no `Debug`, so that it cannot be printed.
pub struct Bearer {
    /// The headers that carried it.
    pub(super) headers: HeaderMap,
    /// The token that the server tries first, as an `Authorization` header.
    first: Option<HeaderValue>,
}

impl Bearer {
    /// Finds a token wherever the server would try one (`bearertoken` and `websocket` in
    /// k8s.io/apiserver/pkg/authentication/request).
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let header = headers.get(AUTHORIZATION).filter(|value| {
            let text = String::from_utf8_lossy(value.as_bytes());
            let mut words = text.trim().split(' ');
            words.next().is_some_and(|scheme| scheme.eq_ignore_ascii_case("bearer"))
                && words.next().is_some_and(|token| !token.is_empty())
        });
        let mut bearer = Self { headers: HeaderMap::new(), first: header.cloned() };
        bearer.headers.extend(header.map(|value| (AUTHORIZATION, value.clone())));

        if upgrade_of(headers).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            let offers = headers.get_all(SEC_WEBSOCKET_PROTOCOL);
            let protocols = offers
                .iter()
                .filter_map(|value| str::from_utf8(value.as_bytes()).ok())
                .flat_map(|value| value.split(','));
            if let Some(encoded) = { protocols }
                .find_map(|protocol| protocol.trim().strip_prefix(PROTOCOL_PREFIX).filter(|token| !token.is_empty()))
            {
                let decoded =
                    BASE64_URL_SAFE_NO_PAD.decode(encoded).ok().filter(|token| token.iter().all(u8::is_ascii_graphic));
                bearer.first =
                    bearer.first.or_else(|| HeaderValue::from_bytes(&[b"Bearer ", decoded?.as_slice()].concat()).ok());
                offers.iter().for_each(|value| _ = bearer.headers.append(SEC_WEBSOCKET_PROTOCOL, value.clone()));
            }
        }
        // A sensitive value stays out of the header compression that callers share upstream.
        bearer.headers.values_mut().chain(&mut bearer.first).for_each(|value| value.set_sensitive(true));
        (!bearer.headers.is_empty()).then_some(bearer)
    }
}

/// Tokens' users, by the token's hash.
#[derive(Default)]
pub struct Tokens(Cache<Vec<u8>, Option<Arc<User>>>);

impl Tokens {
    pub async fn user(&self, bearer: &Bearer, open: &Pool) -> Option<Arc<User>> {
        let token = bearer.first.as_ref()?;
        let review = async {
            let mut request = review_request().ok()?;
            request.headers_mut().insert(AUTHORIZATION, token.clone());
            tokio::time::timeout(REVIEW, who_am_i(open, request)).await.ok()?.ok().map(Arc::new)
        };
        let lifetime = |user: &Option<Arc<User>>| if user.is_some() { KNOWN_FOR } else { UNKNOWN_FOR };
        self.0.get(digest(&SHA256, token.as_bytes()).as_ref().to_vec(), review, lifetime).await
    }
}

pub(super) fn review_request() -> Result<Request<RequestBody>> {
    let request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, "whodid-proxy");
    Ok(request.body(RequestBody::fixed(br#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#))?)
}

/// Sends a [`review_request`], and gives the user that the server takes it for.
pub(super) async fn who_am_i(pool: &Pool, request: Request<RequestBody>) -> Result<User> {
    let Answer { response, stream: _stream } =
        pool.send(request, Sharing::Exclusive).await.map_err(|error| anyhow::anyhow!(error.message))?;
    let status = response.status();
    let body =
        Limited::new(response.into_body(), 1 << 20).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    ensure!(status.is_success(), "the server answered {status}");
    let user: User = serde_json::from_value(
        serde_json::from_slice::<Value>(&body)?.pointer("/status/userInfo").cloned().unwrap_or_default(),
    )?;
    ensure!(!user.name.is_empty(), "the server named no user");
    Ok(user)
}
