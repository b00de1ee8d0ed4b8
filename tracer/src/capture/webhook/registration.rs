//! With `--register`: the webhook's own certificate, and its ValidatingWebhookConfiguration.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, StatusCode, Uri};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{api::Api, rules::Rules};
use crate::tls::PairPem;

pub const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

pub struct Registration {
    /// It follows from the URL, so that a run takes the place of one that was killed.
    name: String,
    /// The given path, and then a secret.
    pub path: String,
    url: String,
    /// The certificate is its own authority, and its key stays in memory.
    pub pair: PairPem,
}

impl Registration {
    /// `url` has the scheme `https` and a host.
    pub fn new(url: &Uri) -> Result<Self> {
        let authority = url.authority().context("it has no host")?;
        let path = format!("{}/{}", url.path().trim_end_matches('/'), Uuid::new_v4().simple());
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([authority.host().trim_matches(['[', ']']).to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, "whodid webhook");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(Self {
            name: format!("whodid-{}", hex::encode(&digest(&SHA256, url.to_string().as_bytes()).as_ref()[..4])),
            url: format!("https://{authority}{path}"),
            path,
            pair: PairPem { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem() },
        })
    }

    async fn delete(&self, api: &Api) -> Result<()> {
        match api.send::<Value>(Method::DELETE, &format!("{CONFIGURATIONS}/{}", self.name), None).await {
            Err(failure) if !failure.is(StatusCode::NOT_FOUND) => Err(failure.into()),
            _ => Ok(()),
        }
    }

    pub async fn add(&self, api: &Api, rules: &Rules) -> Result<()> {
        let configuration = json!({
            "metadata": {
                "name": self.name,
                "labels": {"app.kubernetes.io/name": "whodid"},
                "annotations": {"admissions.enforcer/disabled": "true"},
            },
            "webhooks": [rules.webhook(json!({"url": self.url, "caBundle": BASE64_STANDARD.encode(&self.pair.cert)}))],
        });
        let create = async || api.send::<Value>(Method::POST, CONFIGURATIONS, Some(&configuration)).await;
        let created = match create().await {
            Err(failure) if failure.is(StatusCode::CONFLICT) => {
                self.delete(api).await.and(create().await.map_err(Into::into))
            }
            other => other.map_err(Into::into),
        };
        created.context(
            "cannot register the webhook; that needs the rights to create and delete ValidatingWebhookConfigurations",
        )?;
        tracing::info!("registered as the ValidatingWebhookConfiguration {}", self.name);
        Ok(())
    }

    pub async fn remove(&self, api: &Api) -> Result<()> {
        self.delete(api).await.with_context(|| self.leftover())
    }

    /// What to tell if it could not be removed.
    pub fn leftover(&self) -> String {
        format!("the registration is still there; run `kubectl delete validatingwebhookconfiguration {}`", self.name)
    }
}
