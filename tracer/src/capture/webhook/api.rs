//! The webhook's own calls to the API server.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use kube::client::Body;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

use crate::kubeconfig::cause_of;

pub const JSON: &str = "application/json";
/// The server itself ends a request by then.
const PATIENCE: Duration = Duration::from_secs(65);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// `None` if the server gave no answer.
    pub status: Option<StatusCode>,
    pub message: String,
}

impl Failure {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { status: None, message: message.into() }
    }

    pub fn is(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub message: String,
}

#[derive(Clone)]
pub struct Api(kube::Client);

async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    let answer = timeout(PATIENCE, call).await.map_err(|_| Failure::unanswered("no answer came in a minute"))?;
    answer.map_err(|error| Failure::unanswered(format!("{:#}", cause_of(error))))
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        Self(client)
    }

    /// The start of a successful answer.
    pub async fn open(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<&Value>,
    ) -> Result<Response<Body>, Failure> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, JSON)
            .header(header::USER_AGENT, concat!("whodid/", env!("CARGO_PKG_VERSION")))
            .body(body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into()));
        let request = request.map_err(|_| Failure::unanswered(format!("`{path}` is no path")))?;
        let response = in_time(self.0.send(request)).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = in_time(response.into_body().collect_bytes()).await?;
        let said = serde_json::from_slice::<Status>(&body).ok().filter(|said| !said.message.is_empty());
        Err(Failure { status: Some(status), message: said.map_or_else(|| status.to_string(), |said| said.message) })
    }

    pub async fn bytes(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<&Value>,
    ) -> Result<Bytes, Failure> {
        in_time(self.open(method, path, accept, body).await?.into_body().collect_bytes()).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        serde_json::from_slice(&self.bytes(method, path, JSON, body).await?).map_err(|_| not_kubernetes())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        self.send(Method::GET, path, None).await
    }
}

/// The parser's own error may quote an object.
pub fn not_kubernetes() -> Failure {
    Failure::unanswered("its answer is not that of Kubernetes; check the server's address")
}
