//! Keeps other users of this machine, and other pages in the browser, away from the answers.

use anyhow::{Result, anyhow};
use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderName, HeaderValue, Method, StatusCode, header};
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;

use crate::plain_http::is_loopback;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types answers";

/// Every response has these. The secret is in the address, so that must reach no other site and no disk cache.
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn new() -> Result<Self> {
        let mut bytes = [0; 16];
        SystemRandom::new()
            .fill(&mut bytes)
            .map_err(|_| anyhow!("the system gives no random numbers for the page's secret"))?;
        Ok(Self(hex::encode(bytes)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is(&self, text: &str) -> bool {
        self.0.as_bytes().ct_eq(text.as_bytes()).into()
    }
}

pub fn lacks_secret() -> Response {
    let advice = "This address lacks the secret, or has an old one. Open the whole address that `whodid ui` printed.\n";
    (StatusCode::FORBIDDEN, advice).into_response()
}

pub async fn needs_secret(State(secret): State<Secret>, request: Request, next: Next) -> Response {
    let has_secret = request.uri().path().split('/').nth(1).is_some_and(|first| secret.is(first));
    if has_secret { next.run(request).await } else { lacks_secret() }
}

/// A name that an attacker has pointed at 127.0.0.1 shows in `Host`, and another site's script in `Origin`.
/// Any port will do, so that the page can be forwarded with ssh.
fn refusal(request: &Request) -> Option<(StatusCode, &'static str)> {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_own = |origin: &HeaderValue| *origin == format!("http://{host}");
    if !is_loopback(host) {
        Some((StatusCode::FORBIDDEN, "The page answers only as localhost or a loopback address.\n"))
    } else if !request.headers().get_all(header::ORIGIN).iter().all(is_own) {
        Some((StatusCode::FORBIDDEN, "The page answers no other site.\n"))
    } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
        Some((StatusCode::METHOD_NOT_ALLOWED, "The page only reads.\n"))
    } else {
        None
    }
}

pub async fn only_from_here(request: Request, next: Next) -> Response {
    let mut response = match refusal(&request) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}
