//! Callers' connections, and the limits on them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_rustls::TlsAcceptor;

use super::{forward, identity::Presented, peer::Peer, state::Proxy};
use crate::capture::listen::{self, Accepted, Limits};

const HANDSHAKE: Duration = Duration::from_secs(10);
/// The first request must arrive within this time, and on HTTP/1.1 so must each later one.
const REQUEST_HEAD: Duration = Duration::from_secs(30);
const HEADER_BYTES: u32 = 128 << 10;
const HEADERS: usize = 512;
const STREAMS: u32 = 250;

pub async fn accept(
    listener: TcpListener,
    tls: TlsAcceptor,
    proxy: Arc<Proxy>,
    connections: usize,
    stopping: watch::Receiver<bool>,
) -> Infallible {
    let limits = Limits { connections, advice: "raise --max-connections", first_request: REQUEST_HEAD };
    listen::accept(listener, limits, |accepted| serve(accepted, tls.clone(), proxy.clone(), stopping.clone())).await
}

async fn serve(
    accepted: Accepted,
    tls: TlsAcceptor,
    proxy: Arc<Proxy>,
    mut stopping: watch::Receiver<bool>,
) -> Option<()> {
    let Accepted { socket, address, close, seat, silence } = accepted;
    let mut peer = Peer::new(address, close, seat);
    socket.set_nodelay(true).ok()?;
    let stream = timeout(HANDSHAKE, tls.accept(socket)).await.ok()?.ok()?;
    let (_, session) = stream.get_ref();
    peer.presented = session.peer_certificates().and_then(Presented::new);
    let peer = Arc::new(peer);

    let is_http2 = session.alpn_protocol() == Some(b"h2");
    let service = service_fn(move |request| {
        silence.end();
        forward::handle(proxy.clone(), peer.clone(), request)
    });
    // hyper_util's `auto` server has no `max_header_size` for HTTP/1.1, and with upgrades it ignores what ALPN chose.
    // So each protocol has its own builder, and the two kinds of connection share no trait for shutting down.
    macro_rules! until_stopped {
        ($connection:expr) => {{
            let mut connection = Box::pin($connection);
            tokio::select! {
                outcome = &mut connection => return outcome.ok(),
                _ = stopping.wait_for(|stop| *stop) => {}
            }
            connection.as_mut().graceful_shutdown();
            connection.await.ok()
        }};
    }
    if is_http2 {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(60)).max_send_buf_size(128 << 10);
        http.max_header_list_size(HEADER_BYTES)
            .max_concurrent_streams(STREAMS)
            .max_pending_accept_reset_streams(STREAMS as usize);
        until_stopped!(http.serve_connection(TokioIo::new(stream), service))
    } else {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(REQUEST_HEAD)
            .max_header_size(HEADER_BYTES as usize)
            .max_headers(HEADERS);
        until_stopped!(http.serve_connection(TokioIo::new(stream), service).with_upgrades())
    }
}
