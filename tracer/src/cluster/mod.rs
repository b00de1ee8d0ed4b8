//! What queries ask of a live cluster.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;

use crate::{k8s::resources::Resource, kubeconfig::Selected};

const CALL: Duration = Duration::from_secs(5);

/// A blocking client.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    runtime: Arc<Runtime>,
}

impl Cluster {
    /// Sends nothing yet.
    pub fn connect(selected: &Selected) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(async {
            let mut config = selected.connection().await?;
            config.default_retry = false;
            kube::Client::try_from(config).with_context(|| format!("cannot use the kubeconfig {}", selected.origin))
        })?;
        Ok(Self { client, runtime: Arc::new(runtime) })
    }

    fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        Ok(self
            .runtime
            .block_on(async { tokio::time::timeout(CALL, call).await })
            .context("the API server did not answer in time")??)
    }

    /// The types of every named group, from aggregated discovery.
    pub fn resources(&self) -> Result<Vec<Resource>> {
        let mut resources = vec![];
        for group in self.call(self.client.list_api_groups_aggregated())?.items {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            resources.extend(group.versions.into_iter().flat_map(|version| version.resources).map(|resource| {
                Resource {
                    group: name.clone(),
                    plural: resource.resource.unwrap_or_default(),
                    kind: resource.response_kind.and_then(|kind| kind.kind).unwrap_or_default(),
                    namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    short_names: resource.short_names.into_iter().chain(resource.singular_resource).collect(),
                }
            }));
        }
        Ok(resources)
    }
}
