//! The proxy: terminates TLS, records each request, and passes it on under the caller's own
//! identity. docs/proxy.md has the rules.

mod aggregation;
mod body_copy;
mod cache;
mod error;
mod forward;
mod identity;
mod listen;
mod observe;
mod options;
mod peer;
mod refresh;
mod serving;
mod splice;
mod state;
mod upstream;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::TcpListener,
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use self::{
    aggregation::Aggregation,
    body_copy::{CopyBudget, CopyLimits},
    identity::Tokens,
    refresh::Refresher,
    serving::ServingCertificate,
    state::Proxy,
};
pub use self::{observe::decode, options::Options};
use super::{Recorder, authority};
use crate::{
    files,
    kubeconfig::Selected,
    record::{End, Guarantees, Origin, Proof, Source, Stretch, Time},
    shutdown::Shutdown,
};

/// How long a shutdown waits for requests that have no record yet.
const DRAIN: Duration = Duration::from_secs(3);

/// How often the proxy vouches for its records. A question waits this long for that.
const BEAT: Duration = Duration::from_millis(200);

/// The proxy sees its own clients' requests and the answers to them, and nothing of storage.
const GUARANTEES: Guarantees = Guarantees {
    every_client: false,
    refusals_and_reads: true,
    authenticated_user: true,
    stored_writes: Proof::Sometimes,
    changed_fields: false,
    every_server: false,
    request_details: true,
};

/// The limit for each copy is above the server's own limit of 3 MiB for a request.
const COPY_LIMITS: CopyLimits = CopyLimits { each: 4 << 20, together: 64 << 20, small: 4096 };

pub fn run(options: Options, recorder: Recorder, shutdown: &Shutdown) -> Result<()> {
    // One thread forwards more than an API server can answer, and no request crosses cores.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let pipeline = recorder.pipeline.clone();
    let outcome = runtime.block_on(serve(options, recorder, shutdown));
    // Shutting the runtime down drops the requests that are still open, and so records them.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome.map(|stretch| pipeline.vouch(&Stretch { to: Time::now(), end: Some(End::Stopped), ..stretch }))
}

async fn serve(options: Options, recorder: Recorder, shutdown: &Shutdown) -> Result<Stretch> {
    let (stop, mut stopping) = watch::channel(false);
    shutdown.on_request(move || _ = stop.send(true));
    files::create_private_folder(&options.data_dir)?;
    let selected = options.cluster.load()?;
    let listener = bind(options.listen, selected.as_ref())?;
    let mut address = listener.local_addr()?;
    let (serving, ca_pem) = ServingCertificate::new(options.serving.as_ref(), &options.data_dir, address.ip())?;
    let mut refresher = Refresher::new(&options, serving.clone()).await?;
    let origin = Origin { source: Source::Proxy, server: Some(refresher.server_address().into()), ..Origin::default() };
    let stretch = recorder.pipeline.new_stretch(origin, authority(selected.as_ref()), GUARANTEES);
    let proxy = Arc::new(Proxy {
        origin: stretch.origin.clone(),
        recorder,
        open: refresher.open_pool()?,
        trust: Arc::new(refresher.refresh().await).into(),
        tokens: Tokens::default(),
        aggregation: Aggregation::default(),
        copy_budget: CopyBudget::new(COPY_LIMITS),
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
    let stretch = Stretch { from: since, to: since, ..stretch };
    proxy.recorder.pipeline.vouch(&stretch);
    let report = async {
        loop {
            sleep(BEAT).await;
            let to = proxy.unrecorded.lock().iter().copied().min().unwrap_or_else(Time::now);
            proxy.recorder.pipeline.vouch(&Stretch { to: to.max(since), ..stretch.clone() });
        }
    };
    proxy.recorder.metrics.attached.set(1);
    proxy.recorder.readiness.set(Ok(()));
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
            return Ok(stretch);
        }
    }
}

/// By default the port follows from the cluster, so that clients outlive a restart of the proxy.
fn bind(address: Option<SocketAddr>, cluster: Option<&Selected>) -> Result<TcpListener> {
    if let Some(address) = address {
        return super::listen::bind(address)
            .with_context(|| format!("cannot listen on {address}; choose another address with --listen"));
    }
    let usual = cluster.map_or(0, |cluster| 30_000 + (u32::from_le_bytes(cluster.fingerprint()) % 2_000) as u16);
    let on_loopback = |port| super::listen::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    on_loopback(usual).or_else(|_| on_loopback(0)).context("cannot listen on loopback")
}
