//! What refused a request, on the oldest and the newest server and through the proxy.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64_URL};
use lab::{
    client::{Credential, Http, Reply},
    cluster::{Base, Cluster},
    needs_root,
    objects::*,
    packages::LATEST,
    scene::{Mode, Scene},
    webhook,
};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair},
};
use serde_json::{Value, json};

/// `token` with some claims replaced, and signed again with the server's key. The server itself makes none that has expired.
fn reissued(base: &Base, token: &str, claims: Value) -> Result<Credential> {
    let [header, payload, _] = token.split('.').collect::<Vec<_>>()[..] else { anyhow::bail!("not a JWT") };
    let mut payload: Value = serde_json::from_slice(&BASE64_URL.decode(payload)?)?;
    payload.as_object_mut().context("no claims")?.extend(claims.as_object().cloned().unwrap_or_default());
    let signed = format!("{header}.{}", BASE64_URL.encode(payload.to_string()));
    let key = rcgen::KeyPair::from_pem(&std::fs::read_to_string(base.folder().join("sa.key"))?)?.serialize_der();
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, &key, &random)
        .map_err(|error| anyhow::anyhow!("{error}"))?;
    let signature = key.sign(&random, signed.as_bytes()).ok().context("cannot sign")?;
    Ok(Credential::token(format!("{signed}.{}", BASE64_URL.encode(signature))))
}

fn refusals_are_named(version: &str, mode: Mode) -> Result<()> {
    let scene = Scene::on(Cluster::with_flags(version, &[""; 0])?, mode, "")?;
    let (admin, base) = (&scene.admin, &scene.cluster.base);
    let refusal = |reply: Reply| Ok::<_, anyhow::Error>(scene.capture.record(reply.audit_id())?["refusal"].take());
    webhook::install(&scene.cluster, "validating", "default", |request| {
        (request["name"] == "denied").then(|| json!({"allowed": false}))
    })?;
    let strict =
        json!({"metadata": {"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    admin.post("/api/v1/namespaces", &strict)?.ok()?;
    admin.post(SECRETS, &secret("there"))?.ok()?;
    let intern = scene.endpoint.client(&Credential::cert(base.ca.client("intern", &[])?))?;
    for (reply, expected) in [
        (admin.post(CONFIG_MAPS, &webhook::hooked("denied"))?, json!({"by": "validating.lab.example.com"})),
        (
            admin.post("/api/v1/namespaces/strict/pods", &pod("root"))?,
            json!({"reason": "Forbidden", "by": "PodSecurity"}),
        ),
        (intern.delete(&format!("{SECRETS}/there"))?, json!({"reason": "Forbidden", "by": "authorization"})),
        (admin.post(SECRETS, &secret("there"))?, json!({"reason": "AlreadyExists"})),
        (admin.post(SECRETS, &secret("fine"))?, Value::Null),
    ] {
        assert_eq!(refusal(reply)?, expected);
    }
    if mode == Mode::Proxy {
        return Ok(());
    }

    let token = scene.cluster.server.service_account("default", "app", "app")?.token.context("no token")?;
    let of_gone_account = scene.cluster.server.service_account("default", "gone", "gone")?;
    admin.delete("/api/v1/namespaces/default/serviceaccounts/gone")?.ok()?;
    let forged = format!("{}.{}", token.rsplit_once('.').unwrap().0, BASE64_URL.encode([1; 96]));
    for (credential, flaw) in [
        (reissued(base, &token, json!({"exp": 1000, "iat": 1, "nbf": 1}))?, "token-expired"),
        (reissued(base, &token, json!({"nbf": 4_000_000_000_u64}))?, "token-not-yet-valid"),
        (reissued(base, &token, json!({"aud": ["vault"]}))?, "token-audience"),
        (Credential::token(forged), "token-signature"),
        (of_gone_account, "token-invalidated"),
        (Credential::token("made-up"), "token-unknown"),
        (Credential::cert(base.ca.expired_client("late", &[])?), "certificate-invalid"),
    ] {
        let reply = scene.endpoint.client_over(Http::One, &credential)?.get(SECRETS)?;
        assert_eq!(refusal(reply)?, json!({"reason": "Unauthorized", "credential": flaw}));
    }
    Ok(())
}

#[test]
fn refusals_are_named_on_the_oldest_server() -> Result<()> {
    needs_root!();
    refusals_are_named("1.29.4", Mode::Agent)
}

#[test]
fn refusals_are_named_on_the_newest_server() -> Result<()> {
    needs_root!();
    refusals_are_named(LATEST, Mode::Agent)
}

#[test]
fn refusals_are_named_through_the_proxy() -> Result<()> {
    refusals_are_named(LATEST, Mode::Proxy)
}
