//! Accepts connections from anyone who can reach a port, within a limit that silent ones cannot use up.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    future::pending,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

/// This many connections may wait to be accepted. The kernel lowers it to its own limit, `somaxconn`.
/// A client that finds the queue full tries again only after a second or more.
const BACKLOG: u32 = 65_535;

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// What to do about it if that many are open.
    pub advice: &'static str,
    /// A connection that has sent no request by then is closed.
    pub first_request: Duration,
}

pub struct Accepted {
    pub socket: TcpStream,
    pub address: SocketAddr,
    /// Notifying it ends the connection.
    pub close: Arc<Notify>,
    /// It counts the connection against the limit until it is dropped.
    pub seat: OwnedSemaphorePermit,
    pub silence: Silence,
}

/// A connection's place among those that have sent no request yet.
#[derive(Clone)]
pub struct Silence {
    all: Silent,
    number: u64,
}

impl Silence {
    pub fn end(&self) {
        self.all.lock().remove(&self.number);
    }

    fn goes_on(&self) -> bool {
        self.all.lock().contains_key(&self.number)
    }
}

/// Connections that have sent no request yet, oldest first, each with the means to close it.
type Silent = Arc<Mutex<BTreeMap<u64, Arc<Notify>>>>;

/// Listens as `TcpListener::bind` does, but with room for more than its 128 waiting connections.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restarted capture must get its port back while the old connections are in TIME_WAIT.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Runs `serve` for each connection, as a task of its own.
pub async fn accept<F: Future + Send + 'static>(
    listener: TcpListener,
    limits: Limits,
    serve: impl Fn(Accepted) -> F,
) -> Infallible {
    // If the limit on open files cannot be raised, the old one stays, and the loop reports when it is reached.
    let files = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.or(Some(10_240)), maximum: files });
    let seats = Arc::new(Semaphore::new(limits.connections));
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
                warn(format!("refusing connections: {} are open; {}", limits.connections, limits.advice));
                continue;
            };
            close.notify_one();
        }
        let Ok(Ok(seat)) = timeout(Duration::from_millis(100), seats.clone().acquire_owned()).await else { continue };
        number += 1;
        let close = Arc::new(Notify::new());
        silent.lock().insert(number, close.clone());
        let silence = Silence { all: silent.clone(), number };
        let connection = serve(Accepted { socket, address, close: close.clone(), seat, silence: silence.clone() });
        tokio::spawn(async move {
            let too_silent = async {
                sleep(limits.first_request).await;
                if !silence.goes_on() {
                    pending().await
                }
            };
            tokio::select! {
                _ = connection => {}
                () = close.notified() => {}
                () = too_silent => {}
            }
            silence.end();
        });
    }
}
