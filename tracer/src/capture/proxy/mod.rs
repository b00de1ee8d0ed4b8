//! The proxy: terminates TLS, records each request, and passes it on under the caller's own
//! identity. docs/proxy.md has the rules.

mod cache;
mod forward;
mod identity;
mod listen;
mod observe;
mod refresh;
mod refusal;
mod serving;
mod splice;
mod upstream;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::TcpListener,
    sync::{Notify, watch},
    time::{Instant, sleep},
};

pub use self::observe::decode;
use self::{
    identity::{Tokens, Trust},
    observe::Aggregation,
    refresh::Refresher,
    serving::ServingCertificate,
    upstream::Pool,
};
use super::Recorder;
use crate::{
    files,
    kubeconfig::{Selected, Selection},
    metrics::METRICS,
    record::{Origin, Source, Time, Watch},
    shutdown::Shutdown,
    tls::PairFiles,
};

/// How long a shutdown waits for requests that have no record yet.
const DRAIN: Duration = Duration::from_secs(3);

/// How often the sinks hear that the proxy goes on.
const BEAT: Duration = Duration::from_millis(500);

pub struct Options {
    pub cluster: Selection,
    pub listen: Option<SocketAddr>,
    pub serving: Option<PairFiles>,
    pub client_ca: Option<PathBuf>,
    pub front_proxy: Option<PairFiles>,
    pub write_kubeconfig: Option<PathBuf>,
    pub max_connections: usize,
    pub data_dir: PathBuf,
}

/// What all connections share.
struct Proxy {
    recorder: Recorder,
    origin: Origin,
    /// Connections that hold no credential of the proxy's.
    open: Pool,
    trust: parking_lot::RwLock<Arc<Trust>>,
    tokens: Tokens,
    aggregation: Aggregation,
    /// Asks for the kubeconfig to be read again.
    credential_refused: Notify,
    /// When each request that has no record yet arrived.
    unrecorded: parking_lot::Mutex<Vec<Time>>,
}

pub fn run(options: Options, recorder: Recorder, shutdown: &Shutdown) -> Result<()> {
    // One thread forwards more than an API server can answer, and no request crosses cores.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let pipeline = recorder.pipeline.clone();
    let outcome = runtime.block_on(serve(options, recorder, shutdown));
    // This drops what is still open, and so records it.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome.map(|watch| pipeline.watched(&Watch { until: Time::now(), goes_on: false, ..watch }))
}

async fn serve(options: Options, recorder: Recorder, shutdown: &Shutdown) -> Result<Watch> {
    let (stop, mut stopping) = watch::channel(false);
    shutdown.on_request(move || _ = stop.send(true));
    files::create_private_folder(&options.data_dir)?;
    let selected = options.cluster.load()?;
    let listener = bind(options.listen, selected.as_ref()).await?;
    let mut address = listener.local_addr()?;
    let (serving, ca_pem) = ServingCertificate::new(options.serving.as_ref(), &options.data_dir, address.ip())?;
    let mut refresher = Refresher::new(&options, serving.clone()).await?;
    let proxy = Arc::new(Proxy {
        origin: Origin { source: Source::Proxy, node: recorder.node.clone(), pid: None },
        recorder,
        open: refresher.open_pool()?,
        trust: Arc::new(refresher.refresh().await).into(),
        tokens: Tokens::default(),
        aggregation: Aggregation::default(),
        credential_refused: Notify::new(),
        unrecorded: Default::default(),
    });

    if address.ip().is_unspecified() {
        address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    let url = format!("https://{address}");
    let standard = (options.serving.is_none() && selected.is_some()).then(|| options.data_dir.join("kubeconfig"));
    let mut usage = String::new();
    if let Some(path) = options.write_kubeconfig.clone().or(standard) {
        ensure!(
            !options.cluster.reads(&path),
            "{} is the kubeconfig in use; give --write-kubeconfig another file",
            path.display()
        );
        selected.context("--write-kubeconfig needs a kubeconfig to copy")?.write_for_proxy(
            &path,
            &url,
            &ca_pem,
            &options.data_dir,
        )?;
        let quoted = std::path::absolute(path)?.to_string_lossy().replace('\'', r"'\''");
        usage = format!(". To use it:\nexport KUBECONFIG='{quoted}'");
    }
    let since = Time::now();
    let watch = Watch { origin: proxy.origin.clone(), since, until: since, goes_on: true };
    let report = async {
        loop {
            let until = proxy.unrecorded.lock().iter().copied().min().unwrap_or_else(Time::now);
            proxy.recorder.pipeline.watched(&Watch { until, ..watch.clone() });
            sleep(BEAT).await;
        }
    };
    METRICS.attached.set(1);
    tracing::info!("ready: serving {url}{usage}");

    let accept =
        listen::accept(listener, serving.acceptor()?, proxy.clone(), options.max_connections, stopping.clone());
    tokio::select! {
        never = accept => match never {},
        never = refresher.keep_fresh(&proxy) => match never {},
        never = report => never,
        _ = stopping.wait_for(|stop| *stop) => {}
    }
    let deadline = Instant::now() + DRAIN;
    // The first pause lets answers that are recorded reach their callers.
    loop {
        sleep(Duration::from_millis(20)).await;
        if proxy.unrecorded.lock().is_empty() || Instant::now() > deadline {
            return Ok(watch);
        }
    }
}

/// By default the port follows from the cluster, so that clients outlive a restart of the proxy.
async fn bind(address: Option<SocketAddr>, cluster: Option<&Selected>) -> Result<TcpListener> {
    if let Some(address) = address {
        return TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another address with --listen"));
    }
    let usual = cluster.map_or(0, |cluster| 30_000 + (u32::from_le_bytes(cluster.fingerprint()) % 2_000) as u16);
    let choices = [usual, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    TcpListener::bind(choices.as_slice()).await.context("cannot listen on loopback")
}
