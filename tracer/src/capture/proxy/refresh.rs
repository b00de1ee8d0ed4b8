//! Keeps certificates, the proxy's credential and what it knows of the cluster up to date.

use std::{
    collections::HashMap,
    convert::Infallible,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, config::AuthInfo};
use tokio::time::{sleep, timeout};

use super::{
    identity::{HeaderNames, Roots, Trust, Voucher},
    options::Options,
    serving::ServingCertificate,
    state::Proxy,
    upstream::Pool,
};
use crate::{
    kubeconfig::Selection,
    tls::{self, PairFiles, PairPem},
};

const FILES: Duration = Duration::from_secs(1);
const CLUSTER: Duration = Duration::from_secs(60);
const CALL: Duration = Duration::from_secs(10);
/// The kubeconfig is read again, and its exec plugin run, at most this often.
const CREDENTIAL: Duration = Duration::from_secs(10);
const AUTHENTICATION: &str = "extension-apiserver-authentication";

/// The kubeconfig's way into the cluster.
struct Connection {
    config: kube::Config,
    client: kube::Client,
    made: Instant,
}

#[derive(Clone, Default, PartialEq)]
struct Files {
    serving: Option<PairPem>,
    front_proxy: Option<PairPem>,
    client_ca: Option<String>,
}

pub struct Refresher {
    selection: Selection,
    serving_files: Option<PairFiles>,
    front_proxy_files: Option<PairFiles>,
    client_ca_file: Option<PathBuf>,
    files: Files,
    serving: Arc<ServingCertificate>,
    connection: Connection,
    trust: Trust,
    /// The voucher was made from an older credential or other header names.
    voucher_is_stale: bool,
    /// The last message about each thing that is wrong, so that none is repeated.
    problems: HashMap<&'static str, String>,
}

impl Connection {
    async fn new(selection: &Selection) -> Result<Self> {
        let (mut config, origin) = match selection.load()? {
            Some(selected) => (selected.connection().await?, format!("the kubeconfig {}", selected.origin)),
            None => (
                kube::Config::incluster().context("cannot use the pod's service account")?,
                "the pod's service account".into(),
            ),
        };
        ensure!(
            config.cluster_url.scheme_str() == Some("https"),
            "cannot use {origin}: its server is not an https:// address"
        );
        if config.proxy_url.take().is_some() {
            tracing::warn!("whodid connects to the API server directly, and ignores proxy-url and HTTPS_PROXY");
        }
        // A kubeconfig's `as` is the caller's own impersonation, and comes back with each request.
        let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } =
            &mut config.auth_info;
        (*impersonate, *impersonate_uid, *impersonate_groups, *impersonate_user_extra) = Default::default();
        config.default_retry = false;
        let client = kube::Client::try_from(config.clone())
            .with_context(|| format!("cannot use the certificates or the credential of {origin}"))?;
        Ok(Self { config, client, made: Instant::now() })
    }

    fn with_credential(&self, auth_info: AuthInfo) -> kube::Config {
        let mut config = self.config.clone();
        config.auth_info = auth_info;
        config
    }
}

impl Refresher {
    /// Fails on a bad file. A cluster that does not answer is no failure.
    pub async fn new(options: &Options, serving: Arc<ServingCertificate>) -> Result<Self> {
        let connection = Connection::new(&options.cluster).await?;
        let mut refresher = Self {
            selection: options.cluster.clone(),
            serving_files: options.serving.clone(),
            front_proxy_files: options.front_proxy.clone(),
            client_ca_file: options.client_ca.clone(),
            files: Files::default(),
            serving,
            trust: Trust::unknown(connection.client.clone()),
            connection,
            voucher_is_stale: true,
            problems: HashMap::new(),
        };
        refresher.read_files()?;
        Ok(refresher)
    }

    /// The API server's host and port.
    pub fn server_address(&self) -> String {
        let url = &self.connection.config.cluster_url;
        format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443))
    }

    pub fn open_pool(&self) -> Result<Pool> {
        Pool::new(&self.connection.with_credential(AuthInfo::default()))
    }

    /// Says whether any file changed. After an error the old ones all stay in use.
    fn read_files(&mut self) -> Result<bool> {
        let files = Files {
            serving: self.serving_files.as_ref().map(PairFiles::read).transpose()?,
            front_proxy: self.front_proxy_files.as_ref().map(PairFiles::read).transpose()?,
            client_ca: self.client_ca_file.as_deref().map(tls::read_pem).transpose()?,
        };
        if files == self.files {
            return Ok(false);
        }
        if let Some((pem, path)) = files.client_ca.as_ref().zip(self.client_ca_file.as_ref()) {
            self.trust.roots = Ok(Arc::new(
                Roots::parse(pem).with_context(|| format!("cannot use the client CA {}", path.display()))?,
            ));
        }
        if let Some(pair) = &files.serving {
            self.serving.replace(pair)?;
        }
        self.voucher_is_stale |= files.front_proxy != self.files.front_proxy;
        self.files = files;
        Ok(true)
    }

    /// Logs a problem when it is new, and gives its text.
    fn report<T>(&mut self, topic: &'static str, outcome: Result<T>) -> Result<T, String> {
        let outcome = outcome.map_err(|error| format!("{topic}: {error:#}"));
        match &outcome {
            Ok(_) => _ = self.problems.remove(topic),
            Err(problem) if self.problems.insert(topic, problem.clone()).as_ref() != Some(problem) => {
                tracing::warn!("{problem}")
            }
            Err(_) => {}
        }
        outcome
    }

    async fn read_cluster(&mut self) -> Result<()> {
        let client = &self.connection.client;
        let version = timeout(CALL, client.apiserver_version()).await??;
        self.trust.minor_version = version.minor.trim_end_matches('+').parse().ok();
        if self.client_ca_file.is_some() && self.front_proxy_files.is_none() {
            return Ok(());
        }
        let found =
            timeout(CALL, Api::<ConfigMap>::namespaced(client.clone(), "kube-system").get(AUTHENTICATION)).await?;
        let data = found
            .with_context(|| format!("cannot read kube-system/{AUTHENTICATION}; grant that, or give --client-ca"))?
            .data
            .unwrap_or_default();
        let names = HeaderNames::from_config_map(&data)?;
        self.voucher_is_stale |= names != *self.trust.header_names;
        self.trust.header_names = Arc::new(names);
        if self.client_ca_file.is_none() {
            let pem = data.get("client-ca-file").context("the cluster takes no client certificates")?;
            self.trust.roots = Ok(Arc::new(Roots::parse(pem)?));
        }
        Ok(())
    }

    async fn make_voucher(&self) -> Result<Voucher> {
        let Some(pair) = &self.files.front_proxy else {
            return timeout(CALL, Voucher::impersonating(&self.connection.config, self.connection.client.clone()))
                .await?;
        };
        let config = self.connection.with_credential(AuthInfo {
            client_certificate_data: Some(BASE64_STANDARD.encode(&pair.cert)),
            client_key_data: Some(BASE64_STANDARD.encode(&pair.key).into()),
            ..AuthInfo::default()
        });
        timeout(CALL, Voucher::front_proxy(&config, self.trust.header_names.clone())).await?
    }

    /// Asks the cluster. What was good before stays in use if that fails.
    pub async fn refresh(&mut self) -> Trust {
        let read = self.read_cluster().await;
        if let Err(problem) = self.report("cannot learn how the cluster checks certificates", read) {
            if self.trust.roots.is_err() {
                self.trust.roots = Err(problem.clone());
            }
            if self.trust.voucher.is_err() {
                self.trust.voucher = Err(problem);
            }
        } else if self.voucher_is_stale {
            let made = self.make_voucher().await;
            let made = self.report("cannot serve callers with certificates", made).map(Arc::new);
            self.voucher_is_stale = made.is_err();
            if made.is_ok() || self.trust.voucher.is_err() {
                self.trust.voucher = made;
            }
        }
        self.trust.clone()
    }

    pub async fn keep_fresh(&mut self, proxy: &Proxy) -> Infallible {
        let mut refreshed = Instant::now();
        let mut pause = FILES;
        loop {
            let refused = tokio::select! {
                () = sleep(FILES) => false,
                () = proxy.credential_refused.notified() => true,
            };
            let read = self.read_files();
            let mut changed = self.report("keeping the old certificates", read) == Ok(true);
            if changed {
                tracing::info!("reloaded the certificates");
            }
            let is_healthy = self.trust.roots.is_ok() && !self.voucher_is_stale;
            let is_due = refreshed.elapsed() >= if is_healthy { CLUSTER } else { pause };
            if (refused || (is_due && !is_healthy)) && self.connection.made.elapsed() > CREDENTIAL {
                self.connection.made = Instant::now();
                let made = Connection::new(&self.selection).await;
                // The kubeconfig may have moved on to another cluster since.
                let made = self
                    .report("keeping the old credential", made)
                    .ok()
                    .filter(|made| made.config.cluster_url == self.connection.config.cluster_url);
                if let Some(connection) = made {
                    self.trust.client = connection.client.clone();
                    self.connection = connection;
                    self.voucher_is_stale = true;
                    changed = true;
                }
            }
            if changed || is_due {
                let trust = self.refresh().await;
                *proxy.trust.write() = Arc::new(trust);
                pause = if is_healthy { FILES } else { (pause + FILES / 2).min(CREDENTIAL) };
                refreshed = Instant::now();
            }
        }
    }
}
