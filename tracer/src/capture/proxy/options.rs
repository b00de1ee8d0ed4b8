//! What the proxy is started with. docs/proxy.md describes the flag behind each field.

use std::{net::SocketAddr, path::PathBuf};

use crate::{kubeconfig::Selection, tls::PairFiles};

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
