//! The user's kubeconfig, and the copy of it that points at a proxy.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{Cluster, KubeConfigOptions, Kubeconfig, NamedExtension};
use ring::digest::{SHA256, digest};
use serde_json::json;

use crate::{files, k8s::authority};

/// Marks a cluster as a proxy, and names its data folder.
const EXTENSION: &str = "whodid";

/// Which kubeconfig and context the user named. What is `None` is found as kubectl finds it.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

/// A kubeconfig cut down to one context.
pub struct Selected {
    /// The files that it was read from, for messages.
    pub origin: String,
    config: Kubeconfig,
}

/// YAML errors go on to quote the file, which holds credentials.
fn first_line(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    let (outer, cause) = (error.to_string(), error.root_cause().to_string());
    let line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    if outer.contains(&line(&cause)) { anyhow!(line(&outer)) } else { anyhow!("{}: {}", line(&outer), line(&cause)) }
}

impl Selection {
    fn paths(&self) -> Vec<PathBuf> {
        let listed =
            env::var_os("KUBECONFIG").filter(|list| !list.is_empty()).map(|list| env::split_paths(&list).collect());
        let standard = || env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect();
        self.kubeconfig.clone().map(|path| vec![path]).or(listed).unwrap_or_else(standard)
    }

    /// Whether `path` is one of the files that would be read.
    pub fn reads(&self, path: &Path) -> bool {
        path.canonicalize()
            .is_ok_and(|path| self.paths().iter().any(|read| read.canonicalize().is_ok_and(|read| read == path)))
    }

    /// `None` if nothing was asked for and there is no kubeconfig.
    pub fn load(&self) -> Result<Option<Selected>> {
        let mut paths = self.paths();
        // As for kubectl, only a file that is named by the flag has to exist.
        paths.retain(|path| self.kubeconfig.is_some() || path.exists());
        if paths.is_empty() && self.context.is_none() {
            return Ok(None);
        }
        let mut config = Kubeconfig::default();
        for path in &paths {
            let read = std::path::absolute(path)
                .map_err(Into::into)
                .and_then(|path| Kubeconfig::read_from(path).and_then(|next| config.merge(next)).map_err(first_line));
            config = read.with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
        }
        let origin = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let config =
            select(config, self.context.as_ref()).with_context(|| format!("cannot use the kubeconfig {origin}"))?;
        Ok(Some(Selected { origin, config }))
    }
}

fn select(mut config: Kubeconfig, name: Option<&String>) -> Result<Kubeconfig> {
    let known = config.contexts.iter().map(|context| context.name.as_str()).collect::<Vec<_>>().join(", ");
    let known = if known.is_empty() { "it has none".into() } else { format!("choose one of {known} with --context") };
    let Some(name) = name.or(config.current_context.as_ref()).filter(|name| !name.is_empty()).cloned() else {
        bail!("no context is current; {known}")
    };
    config.contexts.retain(|context| context.name == name);
    let context = config
        .contexts
        .first()
        .and_then(|named| named.context.clone())
        .with_context(|| format!("there is no context `{name}`; {known}"))?;
    config.clusters.retain(|cluster| cluster.name == context.cluster && cluster.cluster.is_some());
    config.auth_infos.retain(|user| Some(&user.name) == context.user.as_ref());
    anyhow::ensure!(!config.clusters.is_empty(), "there is no cluster `{}`", context.cluster);
    Ok(Kubeconfig { current_context: Some(name), ..config })
}

impl Selected {
    fn cluster(&self) -> Option<&Cluster> {
        self.config.clusters.first()?.cluster.as_ref()
    }

    pub async fn connection(&self) -> Result<kube::Config> {
        let config = kube::Config::from_custom_kubeconfig(self.config.clone(), &KubeConfigOptions::default()).await;
        config.map_err(first_line).with_context(|| format!("cannot use the kubeconfig {}", self.origin))
    }

    pub fn namespace(&self) -> Option<&str> {
        self.config.contexts.first()?.context.as_ref()?.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    /// The names of the cluster's certificate authorities. It is empty if the kubeconfig has none.
    pub fn authorities(&self) -> Vec<Arc<str>> {
        let pem = self.cluster().and_then(|cluster| match &cluster.certificate_authority_data {
            Some(data) => BASE64_STANDARD.decode(data.trim()).ok(),
            None => std::fs::read(cluster.certificate_authority.as_ref()?).ok(),
        });
        authority::names(&pem.unwrap_or_default())
    }

    /// If this kubeconfig was written by a proxy, that proxy's data folder.
    pub fn proxy_folder(&self) -> Option<PathBuf> {
        let extension = self.cluster()?.extensions.as_ref()?.iter().find(|extension| extension.name == EXTENSION)?;
        Some(extension.extension["dataDir"].as_str()?.into())
    }

    /// Tells clusters apart, also those of one name.
    pub fn fingerprint(&self) -> [u8; 4] {
        let server = self.cluster().and_then(|cluster| cluster.server.as_deref()).unwrap_or_default();
        *digest(&SHA256, server.as_bytes()).as_ref().first_chunk().unwrap_or(&[0; 4])
    }

    /// Where a proxy for this cluster keeps its data by default.
    pub fn default_folder(&self) -> Option<PathBuf> {
        let cluster = &self.config.clusters.first()?.name;
        let name: String = cluster.chars().take(48).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        Some(
            dirs::state_dir()
                .or_else(dirs::data_local_dir)?
                .join("whodid")
                .join(format!("{name}-{}", hex::encode(self.fingerprint()))),
        )
    }

    /// Writes the same context and credential, with another address and CA.
    pub fn write_for_proxy(&self, path: &Path, url: &str, ca_pem: &str, data_dir: &Path) -> Result<()> {
        let mut config = self.config.clone();
        for named in &mut config.clusters {
            named.cluster = Some(Cluster {
                server: Some(url.into()),
                certificate_authority_data: Some(BASE64_STANDARD.encode(ca_pem)),
                // An exec plugin may need the cluster's other extensions.
                extensions: Some(
                    (named.cluster.take().and_then(|cluster| cluster.extensions).into_iter().flatten())
                        .chain([NamedExtension {
                            name: EXTENSION.into(),
                            extension: json!({"dataDir": std::path::absolute(data_dir)?.to_string_lossy()}),
                        }])
                        .collect(),
                ),
                ..Cluster::default()
            });
        }
        files::write_private(path, serde_saphyr::to_string(&config)?.as_bytes())
    }
}
