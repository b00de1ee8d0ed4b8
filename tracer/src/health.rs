//! Readiness, and the server that offers it beside the metrics. It serves no record.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use anyhow::{Context, Result};
use http::{Method, StatusCode};
use parking_lot::Mutex;

use crate::{metrics::Metrics, plain_http, shutdown::Shutdown};

/// What keeps each part of the program from being ready. Clones share it.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<&'static str, String>>>);

/// One part's say in [`Readiness`].
#[derive(Clone)]
pub struct Part {
    name: &'static str,
    readiness: Readiness,
}

impl Readiness {
    /// Adds a part, which is not ready until it says so.
    pub fn register(&self, name: &'static str, obstacle: &'static str) -> Part {
        let part = Part { name, readiness: self.clone() };
        part.set(Err(obstacle));
        part
    }

    fn response(&self) -> plain_http::Response {
        let obstacles: String = self.0.lock().values().map(|obstacle| format!("{obstacle}\n")).collect();
        match obstacles.is_empty() {
            true => plain_http::text(StatusCode::OK, "ok\n"),
            false => plain_http::text(StatusCode::SERVICE_UNAVAILABLE, obstacles),
        }
    }
}

impl Part {
    pub fn set(&self, state: Result<(), &str>) {
        let mut obstacles = self.readiness.0.lock();
        match state {
            Ok(()) => obstacles.remove(self.name),
            Err(obstacle) => obstacles.insert(self.name, obstacle.into()),
        };
    }
}

/// Serves on a thread of its own until the program ends.
pub fn serve(address: SocketAddr, metrics: Metrics, readiness: Readiness, shutdown: &Shutdown) -> Result<()> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot serve metrics on {address}; change --metrics-listen"))?;
    tracing::info!("serving metrics on http://{}/metrics", listener.local_addr()?);
    let registry = metrics.registry();
    plain_http::serve("metrics", listener, shutdown, move |request| {
        let response = match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/metrics") if let Some(text) = metrics.scrape(&registry) => {
                plain_http::response(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", text)
            }
            (&Method::GET | &Method::HEAD, "/healthz") => plain_http::text(StatusCode::OK, "ok\n"),
            (&Method::GET | &Method::HEAD, "/readyz") => readiness.response(),
            _ => plain_http::text(StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz\n"),
        };
        std::future::ready(response)
    })
}
