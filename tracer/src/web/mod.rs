//! The page's server. It only reads, and answers only a browser on this machine that knows the secret.

mod answers;
mod assets;
mod guard;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{Path, RawQuery, State},
    middleware,
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use self::answers::{Asker, Reading};
use self::guard::Secret;
use crate::render::html::{self, Address, View};

/// An agent answers one call at a time, so more questions at once would only wait there.
const QUESTIONS_AT_ONCE: usize = 2;

pub struct Server {
    listener: TcpListener,
    shared: Arc<Shared>,
    /// Where the ready line and the ticket lead, without and with a way past the secret.
    pub address: String,
    pub ticket_address: String,
}

struct Shared {
    asker: Asker,
    secret: Secret,
    /// It can be exchanged for the secret once. The browser is started with it, since other users can read a program's arguments.
    ticket: Mutex<Option<Secret>>,
    /// The first view, with the secret before it.
    start: String,
    turns: Arc<Semaphore>,
}

impl Server {
    pub fn bind(listen: SocketAddr, asker: Asker, start: &Address) -> Result<Self> {
        let listener =
            TcpListener::bind(listen).with_context(|| format!("cannot serve the page on {listen}; change --listen"))?;
        let origin = format!("http://{}", listener.local_addr()?);
        let (secret, ticket) = (Secret::new()?, Secret::new()?);
        let start = format!("/{}/{}", secret.as_str(), start.href());
        let (address, ticket_address) = (format!("{origin}{start}"), format!("{origin}/open/{}", ticket.as_str()));
        let turns = Arc::new(Semaphore::new(QUESTIONS_AT_ONCE));
        let shared = Arc::new(Shared { asker, secret, ticket: Mutex::new(Some(ticket)), start, turns });
        Ok(Self { listener, shared, address, ticket_address })
    }

    /// Serves until the program ends.
    pub fn serve(self) -> Result<()> {
        let with_secret = Router::new()
            .route("/{secret}", get(first_view))
            .route("/{secret}/", get(first_view))
            .route("/{secret}/{view}", get(view))
            .route("/{secret}/answers/{view}", get(answer))
            .route("/{secret}/suggestions/{filter}", get(suggestions))
            .route("/{secret}/assets/{file}", get(assets::serve))
            .fallback(async || {
                (StatusCode::NOT_FOUND, "There is no such view. Go back, or to the address that `whodid ui` printed.")
            })
            .layer(middleware::from_fn_with_state(self.shared.secret.clone(), guard::needs_secret));
        let routes = Router::new().route("/open/{ticket}", get(exchange_ticket)).merge(with_secret);
        let routes = routes.layer(middleware::from_fn(guard::only_from_here)).with_state(self.shared);
        self.listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { Ok(axum::serve(tokio::net::TcpListener::from_std(self.listener)?, routes).await?) })
    }
}

async fn exchange_ticket(State(shared): State<Arc<Shared>>, Path(ticket): Path<String>) -> Response {
    match shared.ticket.lock().take_if(|own| own.is(&ticket)) {
        Some(_) => Redirect::to(&shared.start).into_response(),
        None => guard::lacks_secret(),
    }
}

async fn first_view(State(shared): State<Arc<Shared>>) -> Redirect {
    Redirect::to(&shared.start)
}

fn address(view: &str, query: Option<String>) -> Result<Address, (StatusCode, Html<String>)> {
    let refuse = |status, cause: String| (status, Html(html::refusal(&cause)));
    let view = view.parse().map_err(|_| refuse(StatusCode::NOT_FOUND, format!("there is no view `{view}`")))?;
    Address::parse(view, &query.unwrap_or_default()).map_err(|cause| refuse(StatusCode::BAD_REQUEST, cause))
}

async fn view(
    State(shared): State<Arc<Shared>>,
    Path((_, view)): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Response {
    address(&view, query).map(|address| Html(html::shell(&address, &shared.asker.place))).into_response()
}

/// Asks on a thread of its own. A question whose browser has gone before its turn is never put.
async fn in_turn(shared: Arc<Shared>, ask: impl FnOnce(&Asker) -> String + Send + 'static) -> Response {
    let turn = shared.turns.clone().acquire_owned().await;
    let answer = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        ask(&shared.asker)
    });
    answer.await.map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

/// It is in a header, since all that is in an address goes on into the answer's links.
fn browser_zone(headers: &HeaderMap) -> String {
    headers.get("browser-zone").and_then(|zone| zone.to_str().ok()).unwrap_or_default().into()
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    Path((_, view)): Path<(String, String)>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Response {
    match address(&view, query) {
        Ok(address) => in_turn(shared, move |asker| asker.answer(&address, &browser_zone(&headers))).await,
        Err(refusal) => refusal.into_response(),
    }
}

async fn suggestions(
    State(shared): State<Arc<Shared>>,
    Path((_, filter)): Path<(String, String)>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Response {
    match (filter.parse(), address(View::Requests.into(), query)) {
        (Ok(filter), Ok(address)) => {
            in_turn(shared, move |asker| asker.suggestions(&address, &browser_zone(&headers), filter)).await
        }
        _ => StatusCode::BAD_REQUEST.into_response(),
    }
}
