//! A dry run of the webhook's own. Under `failurePolicy: Ignore` nothing else shows that the server cannot call it.

use std::time::Duration;

use http::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    api::{Api, Failure},
    rules::{CANARY_PREFIX, TIMEOUT_SECONDS},
};
use crate::record::{GapCause, Time};

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Provider {
    Eks,
    Gke,
    Aks,
    Other,
}

impl Provider {
    /// From the server's version, such as `v1.31.2-eks-7f9249a`, and its address.
    pub fn guess(version: &str, address: &str) -> Self {
        match () {
            () if version.contains("-eks-") => Self::Eks,
            () if version.contains("-gke.") => Self::Gke,
            () if address.contains(".azmk8s.") => Self::Aks,
            () => Self::Other,
        }
    }

    /// What most often keeps this provider's servers from a webhook whose calls time out, or else fail at once.
    fn likely_cause(self, timed_out: bool) -> &'static str {
        match (self, timed_out) {
            (Self::Eks, true) => "on EKS, the nodes' security group must let the control plane reach this port",
            (Self::Eks, false) => {
                "on EKS with an overlay network such as Calico or Cilium, set webhook.hostNetwork=true; \
                 on Fargate, set webhook.port=10260; else check that the registration is there"
            }
            (Self::Gke, true) => {
                "a private GKE cluster lets the control plane reach only the ports 443 and 10250; \
                 use one of them, or add a firewall rule"
            }
            (Self::Aks, true) => "on AKS, a NetworkPolicy must let konnectivity-agent in kube-system reach this port",
            (Self::Aks, false) => {
                "on AKS, the admissions enforcer hides namespaces unless the registration has the annotation \
                 admissions.enforcer/disabled; else check that the registration is there"
            }
            (Self::Other, true) => "a firewall or a NetworkPolicy most likely keeps the control plane from this port",
            (Self::Gke | Self::Other, false) => {
                "check that the ValidatingWebhookConfiguration is there, with this address, path and certificate, \
                 and that no firewall rejects the connection"
            }
        }
    }
}

/// One canary that has been sent. Whether it came back is known to whoever reads the reviews.
pub struct Flight {
    pub name: String,
    pub sent: Time,
    /// What it means if it did not.
    pub fault: Fault,
}

#[derive(Clone, PartialEq)]
pub struct Fault {
    pub cause: GapCause,
    pub reason: String,
}

pub struct Canary {
    pub api: Api,
    pub namespace: String,
    pub provider: Provider,
}

impl Canary {
    async fn write(&self, name: &str) -> Result<IgnoredAny, Failure> {
        let path = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", self.namespace);
        self.api.send(Method::POST, &path, Some(&json!({"metadata": {"name": name}}))).await
    }

    pub async fn send(&self) -> Flight {
        let name = format!("{CANARY_PREFIX}{}", Uuid::new_v4().simple());
        let (sent, began) = (Time::now(), Instant::now());
        let outcome = match self.write(&name).await {
            // The server may have closed a connection that was idle.
            Err(Failure { status: None | Some(StatusCode::TOO_MANY_REQUESTS), .. }) => self.write(&name).await,
            other => other,
        };
        let timed_out = began.elapsed() >= Duration::from_secs(TIMEOUT_SECONDS);
        let (cause, reason) = match outcome {
            Ok(_) => (
                GapCause::NotCalled,
                format!("the API server did not call the webhook: {}", self.provider.likely_cause(timed_out)),
            ),
            Err(Failure { status: Some(status), message }) if status.is_client_error() => (
                GapCause::NotCalled,
                format!(
                    "the webhook cannot tell whether it is called, since its dry run of a ConfigMap in {} was refused \
                     ({}); allow that, or give another --canary-namespace",
                    self.namespace,
                    message.replace(&name, "canary")
                ),
            ),
            Err(failure) => (GapCause::ServerDown, format!("the webhook could not reach the API server: {failure}")),
        };
        Flight { name, sent, fault: Fault { cause, reason } }
    }
}
