//! `whodid proxy` in front of a cluster.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{
    capture::{Capture, whodid},
    client::Endpoint,
    cluster::{Base, Cluster},
    process::free_port,
};

pub struct Proxy {
    pub capture: Capture,
    pub endpoint: Endpoint,
    /// The one that the proxy wrote.
    pub kubeconfig: PathBuf,
}

/// The flags for the identity mode with a front-proxy certificate.
pub fn front_proxy_flags(base: &Base) -> String {
    format!("--front-proxy-cert {0}/front-proxy.crt --front-proxy-key {0}/front-proxy.key", base.folder().display())
}

impl Proxy {
    /// With the credential of `kubernetes-admin`.
    pub fn start(cluster: &Cluster, flags: &str) -> Result<Self> {
        Self::with_kubeconfig(&cluster.base, &cluster.kubeconfig()?, flags)
    }

    pub fn with_kubeconfig(base: &Base, kubeconfig: &Path, flags: &str) -> Result<Self> {
        Self::launch(base, whodid(&format!("proxy {flags}"))?.env("KUBECONFIG", kubeconfig))
    }

    /// Adds an address and a data folder to `command`, and runs it.
    pub fn launch(base: &Base, command: &mut Command) -> Result<Self> {
        let port = free_port()?;
        let capture =
            Capture::start(base, command.arg(format!("--listen=127.0.0.1:{port}")), &base.fresh_path("data"))?;
        let ca = fs::read_to_string(capture.data_dir.join("proxy-ca.crt")).unwrap_or_else(|_| base.ca.pem());
        Ok(Self { kubeconfig: capture.data_dir.join("kubeconfig"), capture, endpoint: Endpoint { port, ca } })
    }
}
