//! The query API: a store as an [`Archive`] over HTTP, on loopback. docs/api.md describes it.

use std::{
    net::{IpAddr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use http::{Method, Request, StatusCode, header, uri::Authority};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::timeout};

use super::{
    archive::{Archive, Order},
    filter::Filter,
    local::Local,
    top::Grouping,
};
use crate::{
    plain_http::{self, Response},
    store::Cursor,
};

pub const PATH: &str = "/v1/query";
pub const JSON: &str = "application/json";
/// For a whole call, waiting included.
pub const PATIENCE: Duration = Duration::from_secs(20);
const BODY_BYTES: usize = 64 << 10;
/// In one filter, and keys to group by. Each record is tested against all of them.
const MOST_VALUES: usize = 256;
const WAITING: usize = 16;
/// An open store keeps its file and its caches, so it is not kept for longer.
const REOPEN: Duration = Duration::from_secs(10);

/// One for each method of [`Archive`].
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Call {
    Extent {},
    Resources {},
    Records { filter: Filter, order: Order },
    Tally { filter: Filter, grouping: Grouping, after: Option<Cursor>, last_seq: i64 },
}

impl Call {
    fn values(&self) -> usize {
        match self {
            Self::Extent {} | Self::Resources {} => 0,
            Self::Records { filter, .. } => filter.values(),
            Self::Tally { filter, grouping, .. } => filter.values() + grouping.by.len(),
        }
    }

    fn answer(&self, archive: &mut impl Archive) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Extent {} => serde_json::to_vec(&archive.extent()?),
            Self::Resources {} => serde_json::to_vec(&archive.resources()?),
            Self::Records { filter, order } => serde_json::to_vec(&archive.records(filter, *order)?),
            Self::Tally { filter, grouping, after, last_seq } => {
                serde_json::to_vec(&archive.tally(filter, grouping, *after, *last_seq)?)
            }
        }?)
    }
}

type Job = (Call, oneshot::Sender<Result<Vec<u8>>>);
type Refusal = (StatusCode, String);

/// Serves until the program ends. One thread answers all calls in turn, so queries take one core at most.
pub fn serve(address: SocketAddr, folder: &Path) -> Result<()> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot serve queries on {address}; change --query-listen"))?;
    tracing::info!("serving queries on http://{}{PATH}", listener.local_addr()?);
    let ((jobs, queue), folder) = (mpsc::sync_channel(WAITING), folder.to_owned());
    thread::Builder::new().name("queries".into()).spawn(move || work(folder, &queue))?;
    plain_http::serve("query-api", listener, move |request| {
        let answer = timeout(PATIENCE, answer(request, jobs.clone()));
        async {
            let late = |_| Err((StatusCode::SERVICE_UNAVAILABLE, "the call took too long; try again".into()));
            answer.await.unwrap_or_else(late).unwrap_or_else(plain_http::text)
        }
    })
}

fn work(folder: PathBuf, queue: &Receiver<Job>) {
    // On Linux this is for the calling thread: a query yields to the API server and to capture.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, 10);
    let mut open: Option<(Local, Instant)> = None;
    loop {
        let job = if open.is_some() { queue.recv_timeout(REOPEN).ok() } else { queue.recv().ok() };
        open.take_if(|(_, since)| since.elapsed() >= REOPEN);
        let Some((call, reply)) = job.filter(|(_, reply)| !reply.is_closed()) else { continue };
        let store = open.take().map_or_else(|| Ok((Local::open(&folder)?, Instant::now())), Ok);
        _ = reply.send(store.and_then(|store| call.answer(&mut open.insert(store).0)));
    }
}

async fn answer(request: Request<Incoming>, jobs: SyncSender<Job>) -> Result<Response, Refusal> {
    if (request.method(), request.uri().path()) != (&Method::POST, PATH) {
        return Err((StatusCode::NOT_FOUND, format!("there is only POST {PATH}")));
    }
    // A web page can reach a forwarded port, but neither under a loopback name nor with this type.
    let value = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if !is_loopback(value(header::HOST)) || !value(header::CONTENT_TYPE).to_lowercase().starts_with(JSON) {
        return Err((StatusCode::FORBIDDEN, format!("a call needs a loopback Host and the Content-Type {JSON}")));
    }
    let too_large = |limit: String| (StatusCode::PAYLOAD_TOO_LARGE, format!("a call may have {limit}; ask for less"));
    let body = Limited::new(request.into_body(), BODY_BYTES).collect().await;
    let body = body.map_err(|_| too_large(format!("{BODY_BYTES} bytes")))?.to_bytes();
    let call: Call = serde_json::from_slice(&body).map_err(|error| {
        let version = env!("CARGO_PKG_VERSION");
        (StatusCode::BAD_REQUEST, format!("whodid {version} does not know this call ({error}); upgrade the agents"))
    })?;
    if call.values() > MOST_VALUES {
        return Err(too_large(format!("{MOST_VALUES} values")));
    }

    let busy = || (StatusCode::SERVICE_UNAVAILABLE, "too many calls are waiting; try again".to_owned());
    let (reply, answer) = oneshot::channel();
    jobs.try_send((call, reply)).map_err(|_| busy())?;
    let answer = answer.await.map_err(|_| busy())?;
    let body = answer.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")))?;
    Ok(plain_http::response(StatusCode::OK, JSON, body))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
