//! Callers' connections, and the limits on them.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    future::pending,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Notify, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{forward, identity::Presented, peer::Peer, state::Proxy};

/// This many connections may wait to be accepted. The kernel lowers it to its own limit, `somaxconn`.
/// A client that finds the queue full tries again only after a second or more.
const BACKLOG: u32 = 65_535;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// The first request must arrive within this time, and on HTTP/1.1 so must each later one.
const REQUEST_HEAD: Duration = Duration::from_secs(30);
const HEADER_BYTES: u32 = 128 << 10;
const HEADERS: usize = 512;
const STREAMS: u32 = 250;

/// Connections that have sent no request yet, oldest first, each with the means to close it.
type Silent = Arc<Mutex<BTreeMap<u64, Arc<Notify>>>>;

/// Listens as `TcpListener::bind` does, but with room for more than its 128 waiting connections.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restarted proxy must get its port back while the old connections are in TIME_WAIT.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn accept(
    listener: TcpListener,
    tls: TlsAcceptor,
    proxy: Arc<Proxy>,
    limit: usize,
    stopping: watch::Receiver<bool>,
) -> Infallible {
    // If the limit on open files cannot be raised, the old one stays, and the loop reports when it is reached.
    let files = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.or(Some(10_240)), maximum: files });
    let seats = Arc::new(Semaphore::new(limit));
    let silent = Silent::default();
    let mut number = 0;
    let mut warned: Option<Instant> = None;
    let mut warn = |message: String| {
        if warned.is_none_or(|when| when.elapsed() > Duration::from_secs(10)) {
            tracing::warn!("{message}");
            warned = Some(Instant::now());
        }
    };
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                warn(format!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        // At the limit, a connection that has said nothing gives way to the new one.
        if seats.available_permits() == 0 {
            let Some((_, close)) = silent.lock().pop_first() else {
                warn(format!("refusing connections: {limit} are open; raise --max-connections"));
                continue;
            };
            close.notify_one();
        }
        let Ok(Ok(seat)) = timeout(Duration::from_millis(100), seats.clone().acquire_owned()).await else { continue };
        number += 1;
        let close = Arc::new(Notify::new());
        silent.lock().insert(number, close.clone());
        let peer = Peer::new(address, close.clone(), seat);
        let on_request = {
            let silent = silent.clone();
            move || _ = silent.lock().remove(&number)
        };
        let connection = serve(socket, peer, tls.clone(), proxy.clone(), stopping.clone(), on_request);
        let silent = silent.clone();
        tokio::spawn(async move {
            let too_silent = async {
                sleep(REQUEST_HEAD).await;
                if !silent.lock().contains_key(&number) {
                    pending().await
                }
            };
            tokio::select! {
                _ = connection => {}
                () = close.notified() => {}
                () = too_silent => {}
            }
            silent.lock().remove(&number);
        });
    }
}

async fn serve(
    socket: TcpStream,
    mut peer: Peer,
    tls: TlsAcceptor,
    proxy: Arc<Proxy>,
    mut stopping: watch::Receiver<bool>,
    on_request: impl Fn(),
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let stream = timeout(HANDSHAKE, tls.accept(socket)).await.ok()?.ok()?;
    let (_, session) = stream.get_ref();
    peer.presented = session.peer_certificates().and_then(Presented::new);
    let peer = Arc::new(peer);

    let is_http2 = session.alpn_protocol() == Some(b"h2");
    let service = service_fn(move |request| {
        on_request();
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
