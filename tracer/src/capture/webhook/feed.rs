//! Lists one type and then watches it, for as long as it is polled.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::api::{Api, Failure, JSON, Status, not_kubernetes};
use crate::record::Op;

const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const METADATA_PAGE: usize = 500;
const WHOLE_PAGE: usize = 25;
/// The server sends a bookmark each minute, so a watch that is silent for longer may have lost its connection.
const SILENCE: Duration = Duration::from_secs(100);
/// A server asks for patience while it fills its cache of a type.
const BUSY_TRIES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Rights do not come often, and each refusal is a line in an audit log.
const FIRST_PAUSE_IF_FORBIDDEN: Duration = Duration::from_secs(5);
const LONGEST_PAUSE_IF_FORBIDDEN: Duration = Duration::from_secs(300);

pub enum Item<'a> {
    /// All that came before is out of date.
    Listing,
    Page(Vec<&'a RawValue>),
    /// The list is over, and was of this version.
    Listed(u64),
    Event(Op, &'a RawValue),
    /// The watch has broken off. [`Self::Resumed`] follows if it can go on with nothing missed.
    Interrupted,
    Resumed,
    /// A new list follows after a pause.
    Failed(&'a Failure),
}

pub struct Feed {
    pub api: Api,
    /// Lists weigh on the server, so only a few run at once.
    pub lists: Arc<Semaphore>,
    pub path: String,
    /// Until then a list has whole objects, and afterwards only their metadata. `None` for always whole.
    pub whole_until: Option<Instant>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct List<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(json).map_err(|_| not_kubernetes())
}

fn number(metadata: &Metadata) -> Result<u64, Failure> {
    metadata.resource_version.parse().map_err(|_| Failure::unanswered("its resourceVersions are not numbers"))
}

impl Feed {
    pub async fn run(&self, mut take: impl FnMut(Item)) -> Infallible {
        let mut pause = Duration::ZERO;
        loop {
            let began = Instant::now();
            let Err(failure) = self.list_and_watch(&mut take).await;
            if began.elapsed() > LONGEST_PAUSE {
                pause = Duration::ZERO;
            }
            pause = match failure.is(StatusCode::FORBIDDEN) {
                true => (pause * 2).clamp(FIRST_PAUSE_IF_FORBIDDEN, LONGEST_PAUSE_IF_FORBIDDEN),
                false => (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
            };
            // A version that is too old for the server is no fault.
            take(if failure.is(StatusCode::GONE) { Item::Listing } else { Item::Failed(&failure) });
            sleep(pause).await;
        }
    }

    async fn list_and_watch(&self, take: &mut impl FnMut(Item)) -> Result<Infallible, Failure> {
        let mut version = self.list(take).await?;
        let mut is_interrupted = false;
        let mut busy_tries = 0;
        loop {
            let began = Instant::now();
            let query = format!("watch=true&allowWatchBookmarks=true&resourceVersion={version}");
            let opened = self.api.open(Method::GET, &format!("{}?{query}", self.path), JSON, None).await;
            let is_cut = match opened {
                Err(failure) if failure.is(StatusCode::TOO_MANY_REQUESTS) && busy_tries < BUSY_TRIES => {
                    busy_tries += 1;
                    true
                }
                // A server that was away may come back with a restored etcd, whose versions start again.
                Err(failure) => return Err(failure),
                Ok(response) => {
                    busy_tries = 0;
                    if std::mem::take(&mut is_interrupted) {
                        take(Item::Resumed);
                    }
                    read_events(response.into_body(), &mut version, take).await?
                }
            };
            if is_cut && !std::mem::replace(&mut is_interrupted, true) {
                take(Item::Interrupted);
            }
            sleep_until(began + FIRST_PAUSE * (1 << busy_tries.min(4))).await;
        }
    }

    async fn list(&self, take: &mut impl FnMut(Item)) -> Result<u64, Failure> {
        take(Item::Listing);
        let _turn = self.lists.acquire().await;
        let is_whole = self.whole_until.is_none_or(|until| Instant::now() < until);
        let (accept, limit) = if is_whole { (JSON, WHOLE_PAGE) } else { (METADATA, METADATA_PAGE) };
        let mut token = String::new();
        loop {
            let rest: String = form_urlencoded::byte_serialize(token.as_bytes()).collect();
            let path = format!("{}?limit={limit}&continue={rest}", self.path);
            let page = self.api.bytes(Method::GET, &path, accept, None).await?;
            let List { metadata, items } = parse(&page)?;
            take(Item::Page(items.unwrap_or_default()));
            if metadata.r#continue.is_empty() {
                return number(&metadata).inspect(|version| take(Item::Listed(*version)));
            }
            token = metadata.r#continue;
        }
    }
}

/// Reads a watch to its end, and says whether it was cut off.
async fn read_events(
    mut body: kube::client::Body,
    version: &mut u64,
    take: &mut impl FnMut(Item),
) -> Result<bool, Failure> {
    let mut line = vec![];
    loop {
        let frame = match timeout(SILENCE, body.frame()).await {
            Ok(None) => return Ok(!line.is_empty()),
            Ok(Some(Ok(frame))) => frame,
            Ok(Some(Err(_))) | Err(_) => return Ok(true),
        };
        let Ok(data) = frame.into_data() else { continue };
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                *version = read_event(&std::mem::take(&mut line), take)?;
            }
        }
    }
}

/// Gives the version from which the watch can go on.
fn read_event(line: &[u8], take: &mut impl FnMut(Item)) -> Result<u64, Failure> {
    let Event { r#type, object } = parse(line)?;
    if r#type == "ERROR" {
        let code = parse::<Status>(object.get().as_bytes())?.code;
        // Its message may quote an object that could not be converted.
        return Err(Failure {
            status: StatusCode::from_u16(code).ok(),
            message: format!("its watch ended with {code}"),
        });
    }
    let version = number(&parse::<Object>(object.get().as_bytes())?.metadata)?;
    match r#type {
        "ADDED" => take(Item::Event(Op::Created, object)),
        "MODIFIED" => take(Item::Event(Op::Updated, object)),
        "DELETED" => take(Item::Event(Op::Deleted, object)),
        _ => {}
    }
    Ok(version)
}
