//! Which API groups the server stores itself. What an aggregated server stores cannot be known.

use std::time::Duration;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::Api;

use super::cache::Cache;
use crate::k8s::{is_dns_subdomain, resources::BUILT_IN};

/// Says which server handles an API group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    /// The API server stores the group's objects itself, by rules that the proxy knows.
    ApiServer,
    /// An aggregated server handles the group, or the proxy could not find out.
    MaybeAggregated,
}

impl Backend {
    /// Gives what is known without asking the cluster.
    pub fn presumed(group: &str) -> Self {
        if BUILT_IN.iter().any(|resource| resource.group == group) { Self::ApiServer } else { Self::MaybeAggregated }
    }
}

#[derive(Default)]
pub struct Aggregation(Cache<String, Backend>);

impl Aggregation {
    /// Asks the cluster for the group's APIService, and remembers the answer.
    pub async fn backend(&self, client: &kube::Client, group: &str, version: &str) -> Backend {
        let name = format!("{version}.{group}");
        // The caller chose this text, and it goes into a request with the proxy's own credential.
        if !is_dns_subdomain(&name) {
            return Backend::MaybeAggregated;
        }
        let services = Api::<APIService>::all(client.clone());
        let ask = async {
            let found = tokio::time::timeout(Duration::from_secs(2), services.get(&name)).await;
            match found {
                Ok(Ok(APIService { spec: Some(spec), .. })) if spec.service.is_none() => Backend::ApiServer,
                _ => Backend::MaybeAggregated,
            }
        };
        let lifetime = |backend: &Backend| Duration::from_secs(if *backend == Backend::ApiServer { 60 } else { 1 });
        self.0.get(name.clone(), ask, lifetime).await
    }
}
