//! A small HTTP/1.1 server, on a thread of its own.

use std::{
    convert::Infallible,
    net::{IpAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header, uri::Authority};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{task::AbortHandle, time::sleep};

use crate::shutdown::Shutdown;

/// Past this many the oldest is closed, so that idle ones cannot lock a health check out.
const CONNECTIONS: usize = 64;
const IDLE: Duration = Duration::from_secs(60);

pub type Response = http::Response<Full<Bytes>>;

pub fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    response(status, "text/plain; charset=utf-8", body)
}

/// Whether a `Host` header names this machine in a way that no other site can.
pub fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

pub fn serve<F: Future<Output = Response> + Send + 'static>(
    name: &str,
    listener: TcpListener,
    shutdown: &Shutdown,
    handle: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let handle = Arc::new(handle);
    let accept = async move {
        let mut open = Vec::<AbortHandle>::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|connection| !connection.is_finished());
            open.drain(..open.len().saturating_sub(CONNECTIONS - 1)).for_each(|oldest| oldest.abort());
            _ = socket.set_nodelay(true);
            let handle = handle.clone();
            let service = service_fn(move |request| {
                let response = handle(request);
                async { Ok::<_, Infallible>(response.await) }
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10);
            open.push(tokio::spawn(http.serve_connection(TokioIo::new(socket), service)).abort_handle());
        }
    };
    shutdown.spawn(name, move || runtime.block_on(accept))?;
    Ok(())
}
