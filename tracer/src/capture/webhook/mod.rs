//! The admission webhook: allows every write, and joins each review to what was stored. docs/webhook.md has the rules.
//!
//! It has three threads. One only answers the API server. One watches, and sends the canaries. One records.

mod api;
mod attempt;
mod canary;
mod describe;
mod discovery;
mod feed;
mod fingerprint;
mod inbox;
mod join;
mod manager;
mod narrowing;
mod openapi;
mod registration;
mod rules;
mod serve;
mod stored;
mod version;
mod voucher;
mod watch;
mod worker;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use http::Uri;
use k8s_openapi::apimachinery::pkg::version::Info;
use rustls::{ServerConfig, sign::SingleCertAndKey};
use tokio::{
    runtime::Builder,
    sync::Notify,
    time::{sleep, timeout},
};

use self::{
    api::Api,
    canary::Canary,
    inbox::{Inbox, News},
    registration::Registration,
    serve::Server,
    watch::Watcher,
    worker::Worker,
};
pub use self::{
    attempt::Attempt,
    canary::Provider,
    describe::Describer,
    rules::{Chatter, Rules},
};
use super::{Recorder, authority, listen};
use crate::{
    diff::Values,
    kubeconfig::{Access, Selected},
    record::{Guarantees, Origin, Proof, Source, Stretch},
    shutdown::Shutdown,
    tls::{PROVIDER, PairPem},
};

/// A review has the user who was acted as, and comes only for a write that nothing has refused so far.
const GUARANTEES: Guarantees = Guarantees {
    every_client: true,
    refusals_and_reads: false,
    authenticated_user: false,
    // Each stretch names the types that are not confirmed.
    stored_writes: Proof::Sometimes,
    changed_fields: true,
    every_server: true,
    request_details: false,
};

/// For each call to the server on the way out.
const LAST_CALL: Duration = Duration::from_secs(5);
const SCHEMA_RETRY: Duration = Duration::from_secs(30);

/// How the API server comes to call the webhook.
pub enum Address {
    /// The webhook registers itself at this URL.
    Own(Uri),
    /// Something else has registered it, as the chart does. With no path, any is served.
    Given { pair: PairPem, path: Option<String> },
}

pub struct Options {
    /// `None` in a pod with no kubeconfig.
    pub cluster: Option<Selected>,
    pub listen: SocketAddr,
    pub address: Address,
    pub rules: Rules,
    pub canary_namespace: String,
    /// `None` to tell it from the server's version and address.
    pub provider: Option<Provider>,
    /// `None` to record no uids, owners or changes.
    pub changes: Option<Values>,
}

/// Starts the thread that answers. It goes on until the program ends.
fn serve(address: SocketAddr, pair: &PairPem, path: Option<&str>, inbox: &Inbox, shutdown: &Shutdown) -> Result<()> {
    let tls = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair.parse()?)));
    let server = Server::new(Arc::new(tls).into(), path, inbox.clone());
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { listen::bind(address) });
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
    tracing::info!("serving reviews on {}", listener.local_addr()?);
    shutdown.spawn("reviews", move || match runtime.block_on(server.run(listener)) {})?;
    Ok(())
}

pub fn run(options: Options, recorder: Recorder, shutdown: &Shutdown) -> Result<()> {
    recorder.readiness.set(Err("the API server has not called the webhook yet"));
    super::forbid_core_dumps().context("cannot turn core dumps off")?;
    let (inbox, news) = Inbox::new();
    let mut registration = None;
    let (pair, path) = match &options.address {
        Address::Own(url) => {
            let own = Registration::new(url).with_context(|| format!("cannot make a certificate for {url}"))?;
            let own = &*registration.insert(own);
            (own.pair.clone(), Some(own.path.clone()))
        }
        Address::Given { pair, path } => (pair.clone(), path.clone()),
    };
    let path = path.as_deref();
    serve(options.listen, &pair, path, &inbox, shutdown)?;
    let access = options.cluster.as_ref().map_or_else(Access::of_pod, Selected::access)?;
    let address = access.server.address.to_string();
    let origin = Origin { source: Source::Webhook, server: Some(address.as_str().into()), ..Origin::default() };
    let guarantees = Guarantees { changed_fields: options.changes.is_some(), ..GUARANTEES };
    let describer = Describer::new(options.changes, recorder.metrics.clone());
    let stop = Arc::new(Notify::new());
    let stopper = stop.clone();
    shutdown.on_request(move || stopper.notify_one());

    let runtime = Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let api = Api::new(access.client()?);
        let prepare = async {
            let version: Info =
                api.get("/version").await.with_context(|| format!("cannot use the API server at {address}"))?;
            anyhow::Ok((version, learn_schema(&api, &describer).await))
        };
        let (version, has_schema) = tokio::select! {
            prepared = prepare => prepared?,
            () = stop.notified() => return Ok(()),
        };
        if let Some(registration) = &registration {
            registration.add(&api, &options.rules).await?;
        }

        let stretch = recorder.pipeline.new_stretch(origin, authority(options.cluster.as_ref()), guarantees);
        let stretch = Stretch { reach: Some(Arc::new(options.rules.reach())), ..stretch };
        let trigger = Arc::new(Notify::new());
        let worker = Worker::new(recorder, stretch, options.rules.clone(), describer.clone(), trigger.clone());
        let worker = shutdown.spawn("join", move || worker.run(&news))?;
        let provider = options.provider.unwrap_or_else(|| Provider::guess(&version.git_version, &address));
        let canary = Canary { api: api.clone(), namespace: options.canary_namespace.clone(), provider };
        let watcher = Watcher::new(api.clone(), inbox.clone(), describer.clone());
        let until_gone = async {
            tokio::select! {
                never = send_canaries(&canary, &trigger, &inbox) => match never {},
                never = retry_schema(&api, &describer), if !has_schema => match never {},
                () = stop.notified() => leave(&canary, registration.as_ref(), &inbox).await,
            }
        };
        let outcome = tokio::select! {
            never = discovery::watch_all(&watcher, &options.rules) => match never {},
            never = narrowing::watch(&watcher, &options.rules, path) => match never {},
            outcome = until_gone => outcome,
        };
        _ = worker.join();
        outcome
    })
}

async fn send_canaries(canary: &Canary, trigger: &Notify, inbox: &Inbox) -> Infallible {
    loop {
        trigger.notified().await;
        inbox.send(News::Canary(canary.send().await));
    }
}

/// Says whether the describer has all that it needs.
async fn learn_schema(api: &Api, describer: &Describer) -> bool {
    let warn = |failure: &api::Failure| {
        tracing::warn!("lists' items go by position and not by name until the server's OpenAPI can be read: {failure}");
    };
    !describer.is_on() || openapi::schema(api).await.inspect_err(warn).map(|schema| describer.learn(schema)).is_ok()
}

async fn retry_schema(api: &Api, describer: &Describer) -> Infallible {
    loop {
        sleep(SCHEMA_RETRY).await;
        if learn_schema(api, describer).await {
            return std::future::pending().await;
        }
    }
}

/// Proves with a last canary that the server has called until now, and removes any registration.
async fn leave(canary: &Canary, registration: Option<&Registration>, inbox: &Inbox) -> Result<()> {
    if let Ok(flight) = timeout(LAST_CALL, canary.send()).await {
        inbox.send(News::Canary(flight));
    }
    inbox.send(News::Closing);
    let mut outcome = Ok(());
    if let Some(own) = registration {
        outcome = timeout(LAST_CALL, own.remove(&canary.api)).await.unwrap_or_else(|_| Err(anyhow!(own.leftover())));
    }
    sleep(join::LAST_CHANGES).await;
    inbox.send(News::Stop);
    outcome
}
