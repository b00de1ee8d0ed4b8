//! Errors that the proxy answers with itself, as the API server would word them.

use bytes::Bytes;
use http::{Response, StatusCode, header};
use serde_json::json;

#[derive(Clone, Debug)]
pub struct ProxyError {
    pub status: StatusCode,
    pub message: String,
    pub delivery: Delivery,
}

/// Says whether a request can have reached the API server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    NotSent,
    MaybeSent,
}

impl ProxyError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), delivery: Delivery::NotSent }
    }

    pub fn unauthorized(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, format!("Unauthorized: {cause}"))
    }

    /// The request went nowhere, so the caller may send it again.
    pub fn unavailable(message: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("whodid proxy: {message:#}"))
    }

    /// The request may have reached the server, and its outcome is unknown.
    pub fn broken(message: impl std::fmt::Display) -> Self {
        Self {
            status: StatusCode::BAD_GATEWAY,
            message: format!("whodid proxy: {message:#}"),
            delivery: Delivery::MaybeSent,
        }
    }

    pub fn response(&self) -> Response<Bytes> {
        let reason = self.status.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": reason, "code": self.status.as_u16(),
        });
        let mut response = Response::new(status.to_string().into());
        *response.status_mut() = self.status;
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
        response
    }
}
