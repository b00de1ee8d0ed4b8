//! Which API groups the server stores itself. What an aggregated server stores cannot be known.

use std::time::Duration;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::Api;

use super::super::cache::Cache;
use crate::k8s::{is_dns_subdomain, resources::BUILT_IN};

#[derive(Default)]
pub struct Aggregation(Cache<String, bool>);

impl Aggregation {
    pub fn is_built_in(group: &str) -> bool {
        BUILT_IN.iter().any(|resource| resource.group == group)
    }

    /// False also if the proxy may not ask.
    pub async fn is_local(&self, client: &kube::Client, group: &str, version: &str) -> bool {
        let name = format!("{version}.{group}");
        // The caller chose this text, and it goes into a request with the proxy's own credential.
        if !is_dns_subdomain(&name) {
            return false;
        }
        let services = Api::<APIService>::all(client.clone());
        let ask = async {
            let found = tokio::time::timeout(Duration::from_secs(2), services.get(&name)).await;
            found.is_ok_and(|found| found.is_ok_and(|api| api.spec.is_some_and(|spec| spec.service.is_none())))
        };
        self.0.get(name.clone(), ask, |is_local| Duration::from_secs(if *is_local { 60 } else { 1 })).await
    }
}
