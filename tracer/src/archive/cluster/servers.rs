//! The API servers, by the Lease that each of them keeps.

use anyhow::{Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::ListParams};

use super::{Cluster, is_forbidden};
use crate::record::Time;

/// From `labelAPIServerHeartbeatFunc` in Kubernetes' pkg/controlplane/apiserver/server.go.
const IDENTITY: &str = "apiserver.kubernetes.io/identity=kube-apiserver";
const HOST: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug)]
pub struct ApiServer {
    pub host: String,
    /// A Lease is renewed every ten seconds, and outlives its server by an hour.
    pub renewed: Option<Time>,
}

impl ApiServer {
    /// Whether its host has the name of `node`, but for a domain. A node need not be named after its host.
    pub fn is_on(&self, node: &str) -> bool {
        let short = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
        short(&self.host) == short(node)
    }
}

impl Cluster {
    pub fn api_servers(&self) -> Result<Vec<ApiServer>> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-system");
        let leases = self.call(leases.list(&ListParams::default().labels(IDENTITY))).map_err(|error| {
            let remedy = "have the Role whodid-reader in kube-system bound to you";
            if is_forbidden(&error) { error.context(remedy) } else { error }
        })?;
        ensure!(!leases.items.is_empty(), "they keep no Leases; turn on the feature gate APIServerIdentity");
        let server = |lease: Lease| ApiServer {
            host: lease.labels().get(HOST).cloned().unwrap_or_else(|| lease.name_any()),
            renewed: lease.spec.and_then(|spec| spec.renew_time).map(|time| time.0.into()),
        };
        Ok(leases.into_iter().map(server).collect())
    }
}
