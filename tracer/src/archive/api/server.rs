//! Serves a store's query API.

use std::{
    net::{SocketAddr, TcpListener},
    path::Path,
    sync::mpsc::{self, Receiver, SyncSender},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{Call, JSON, PATH, PATIENCE, first_release::OldExtent};
use crate::{
    archive::{Archive, Order, extent::LOOK_AGAIN, local::Local},
    plain_http::{self, Response, is_loopback},
    shutdown::Shutdown,
};

const BODY_BYTES: usize = 64 << 10;
/// The most values in one filter, with the keys to group by.
const MOST_VALUES: usize = 256;
/// How many calls may wait for their turn.
const WAITING: usize = 16;
/// An open store keeps its file and its caches, so it is not kept for longer.
const REOPEN: Duration = Duration::from_secs(10);

/// Work for the thread that has the store. It is given a way to open that.
type Job = Box<dyn FnOnce(&mut OpenStore) + Send>;

struct OpenStore<'a> {
    folder: &'a Path,
    open: Option<(Local, Instant)>,
}

/// Why a call gets no answer.
struct CallError {
    status: StatusCode,
    message: String,
}

impl CallError {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl From<anyhow::Error> for CallError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

impl OpenStore<'_> {
    fn get(&mut self) -> Result<&mut Local> {
        let open = self
            .open
            .take()
            .map_or_else(|| Local::open(self.folder).map(|store| (store.with_small_pages(), Instant::now())), Ok)?;
        let (store, _) = self.open.insert(open);
        Ok(store)
    }
}

/// Serves until the program ends. One thread answers all calls in turn, so queries take one core at most.
pub fn serve(address: SocketAddr, folder: &Path, shutdown: &Shutdown) -> Result<()> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot serve queries on {address}; change --query-listen"))?;
    tracing::info!("serving queries on http://{}{PATH}", listener.local_addr()?);
    let (jobs, queue) = mpsc::sync_channel(WAITING);
    let folder = folder.to_owned();
    shutdown.spawn("queries", move || work(&folder, &queue))?;
    plain_http::serve("query-api", listener, shutdown, move |request| {
        let answer = timeout(PATIENCE, respond(request, jobs.clone()));
        async {
            let late = |_| Err(CallError::new(StatusCode::SERVICE_UNAVAILABLE, "the call took too long; try again"));
            answer.await.unwrap_or_else(late).unwrap_or_else(|error| plain_http::text(error.status, error.message))
        }
    })
}

fn work(folder: &Path, queue: &Receiver<Job>) {
    // On Linux this is for the calling thread: a query yields to the API server and to capture.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, 10);
    let mut store = OpenStore { folder, open: None };
    loop {
        let job = if store.open.is_some() { queue.recv_timeout(REOPEN).ok() } else { queue.recv().ok() };
        store.open.take_if(|(_, since)| since.elapsed() >= REOPEN);
        if let Some(job) = job {
            job(&mut store);
        }
    }
}

/// Has the store's thread run `call`, unless the caller has gone by its turn.
async fn run<T: Send + 'static>(
    jobs: &SyncSender<Job>,
    call: impl FnOnce(&mut Local) -> Result<T> + Send + 'static,
) -> Result<T, CallError> {
    let busy = || CallError::new(StatusCode::SERVICE_UNAVAILABLE, "too many calls are waiting; try again");
    let (reply, answer) = oneshot::channel();
    let job: Job = Box::new(move |store| {
        if !reply.is_closed() {
            _ = reply.send(store.get().and_then(call));
        }
    });
    jobs.try_send(job).map_err(|_| busy())?;
    Ok(answer.await.map_err(|_| busy())??)
}

async fn respond(request: Request<Incoming>, jobs: SyncSender<Job>) -> Result<Response, CallError> {
    let body = match read_call(request).await? {
        // An old reader does not wait for the capture to vouch, so the waiting is done for it.
        Call::Extent {} => {
            let mut extent = run(&jobs, Local::extent).await?;
            let asked_at = extent.now;
            let began = Instant::now();
            while extent.is_worth_waiting_for(asked_at, began.elapsed()) {
                sleep(LOOK_AGAIN).await;
                extent = run(&jobs, Local::extent).await?;
            }
            json(OldExtent::of(extent, asked_at))?
        }
        Call::Coverage {} => run(&jobs, |store| json(store.extent()?)).await?,
        Call::Resources {} => run(&jobs, |store| json(store.resources()?)).await?,
        Call::Users {} => run(&jobs, |store| json(store.users()?)).await?,
        Call::Records { filter, order } => run(&jobs, move |store| json(store.records(&filter, order)?)).await?,
        Call::Tally { filter, grouping, after, last_seq } => {
            run(&jobs, move |store| json(store.tally(&filter, &grouping, Order::Time { after, last_seq })?)).await?
        }
        Call::Groups { filter, grouping, order } => {
            run(&jobs, move |store| json(store.tally(&filter, &grouping, order)?)).await?
        }
    };
    Ok(plain_http::response(StatusCode::OK, JSON, body))
}

fn json(answer: impl serde::Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&answer)?)
}

async fn read_call(request: Request<Incoming>) -> Result<Call, CallError> {
    if request.method() != Method::POST || request.uri().path() != PATH {
        return Err(CallError::new(StatusCode::NOT_FOUND, format!("there is only POST {PATH}")));
    }
    // A web page can reach a forwarded port, but neither under a loopback name nor with this type.
    let value = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if !is_loopback(value(header::HOST)) || !value(header::CONTENT_TYPE).to_lowercase().starts_with(JSON) {
        let message = format!("a call needs a loopback Host and the Content-Type {JSON}");
        return Err(CallError::new(StatusCode::FORBIDDEN, message));
    }
    let too_large =
        |limit: String| CallError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a call may have {limit}; ask for less"));
    let body = Limited::new(request.into_body(), BODY_BYTES).collect().await;
    let body = body.map_err(|_| too_large(format!("{BODY_BYTES} bytes")))?.to_bytes();
    let call: Call = serde_json::from_slice(&body).map_err(|error| {
        let version = env!("CARGO_PKG_VERSION");
        let message = format!("whodid {version} does not know this call ({error}); upgrade the agents");
        CallError::new(StatusCode::BAD_REQUEST, message)
    })?;
    if call.values() > MOST_VALUES {
        return Err(too_large(format!("{MOST_VALUES} values")));
    }
    Ok(call)
}
