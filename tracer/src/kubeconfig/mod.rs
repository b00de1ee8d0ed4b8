//! The user's way into a cluster, by kubectl's conventions: files and flags, credentials, and forward proxies.

mod access;
mod client;
mod credential;
mod dial;
mod entries;
mod exec;
mod files;
pub mod oidc;
mod proxy_copy;
mod route;
mod selection;
mod server;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};

pub use self::{
    access::{Access, cause_of},
    credential::Credential,
    dial::{Dialer, Socket},
    selection::Selection,
    server::Server,
};
use self::{
    entries::{Cluster, User},
    oidc::Home,
};
use crate::k8s::authority;

/// A kubeconfig cut down to one context, with the flags applied.
#[derive(Clone)]
pub struct Selected {
    /// What it was made from, for messages.
    pub origin: String,
    /// The limit for one request, if the user gave one.
    pub request_timeout: Option<std::time::Duration>,
    context_name: String,
    namespace: Option<String>,
    cluster_name: String,
    cluster: Cluster,
    user_name: String,
    user: User,
    /// The file that has the user's entry.
    user_file: PathBuf,
}

impl Selected {
    /// Blocks, since it may run a login plugin or renew a token.
    pub fn access(&self) -> Result<Access> {
        Access::new(&self.cluster, &self.user, self.home()).with_context(|| format!("cannot use {}", self.origin))
    }

    fn home(&self) -> Home {
        Home { file: self.user_file.clone(), user: self.user_name.clone() }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The names of the cluster's certificate authorities. It is empty if the kubeconfig has none.
    pub fn authorities(&self) -> Vec<Arc<str>> {
        authority::names(self.cluster.authority_pem().ok().flatten().unwrap_or_default().as_bytes())
    }

    /// Tells clusters apart, also those of one name.
    pub fn fingerprint(&self) -> [u8; 4] {
        let server = self.cluster.server.as_deref().unwrap_or_default();
        *digest(&SHA256, server.as_bytes()).as_ref().first_chunk().unwrap_or(&[0; 4])
    }

    /// Where a proxy for this cluster keeps its data by default.
    pub fn default_folder(&self) -> Option<PathBuf> {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
        let name: String = self.cluster_name.chars().take(48).map(plain).collect();
        let own = format!("{name}-{}", hex::encode(self.fingerprint()));
        Some(crate::files::state_folder()?.join(own))
    }
}
