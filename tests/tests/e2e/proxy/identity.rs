//! Every kind of credential with every header trick, directly and through the proxy.

use std::{io::Read, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use lab::{
    backend::{SPDY, WEBSOCKET},
    client::{Credential, Endpoint, Http},
    cluster::{Cluster, TOKEN},
    objects::*,
    pki::{self, Authority},
    proxy::{Proxy, front_proxy_flags},
    raw::Connection,
    wait_until,
};
use rcgen::{DnType, ExtendedKeyUsagePurpose};
use serde_json::{Value, json};

const REVIEW: &str = "POST /apis/authentication.k8s.io/v1/selfsubjectreviews";

fn body(connection: &mut Connection, head: &lab::raw::Head) -> Result<Value> {
    let mut body = vec![0; head.header("content-length").parse()?];
    connection.stream.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

/// The status of "who am I?", and the answer. `after_refusal` sends it right behind an upgrade that fails.
fn who(endpoint: &Endpoint, credential: &Credential, headers: &str, after_refusal: bool) -> Result<(u16, Value)> {
    let mut connection = Connection::open(endpoint, credential)?;
    if after_refusal {
        connection.write(format!("GET {PODS}/absent/exec?command=x&stdout=true"), SPDY, "")?;
    }
    connection.write(REVIEW, headers, "{}")?;
    if after_refusal {
        let head = lab::raw::Head::read(&mut connection.stream)?;
        assert!(head.status() >= 400, "{}", head.0);
        body(&mut connection, &head)?;
    }
    let head = lab::raw::Head::read(&mut connection.stream)?;
    Ok((
        head.status(),
        if head.status() == 201 { body(&mut connection, &head)?["status"]["userInfo"].take() } else { Value::Null },
    ))
}

#[test]
fn the_proxy_grants_nothing_that_the_server_would_refuse() -> Result<()> {
    let cluster = Cluster::start()?;
    let (base, server) = (&cluster.base, &cluster.server);
    // With this even an anonymous caller can ask who it is. `lead` may act only as `deployer`.
    let role = |name: &str, rule: Value| {
        server
            .admin
            .post(
                "/apis/rbac.authorization.k8s.io/v1/clusterroles",
                &json!({"metadata": {"name": name}, "rules": [rule]}),
            )?
            .ok()
    };
    role(
        "whoami",
        json!({"verbs": ["create"], "apiGroups": ["authentication.k8s.io"], "resources": ["selfsubjectreviews"]}),
    )?;
    role(
        "as-deployer",
        json!({"verbs": ["impersonate"], "apiGroups": [""], "resources": ["users"], "resourceNames": ["deployer"]}),
    )?;
    server.grant("whoami", "system:anonymous")?;
    server.grant("as-deployer", "lead")?;

    let proxies = [
        (Credential::cert(base.ca.client("the-proxy", &["system:masters"])?), String::new()),
        (server.service_account("the-proxy", "the-proxy", "the-proxy")?, String::new()),
        (Credential::cert(base.ca.client("the-proxy", &["system:masters"])?), front_proxy_flags(base)),
    ]
    .map(|(own, flags)| {
        Proxy::with_kubeconfig(base, &base.kubeconfig(&server.endpoint, &own).unwrap(), &flags).unwrap()
    });

    let masters = ["system:masters"];
    let cert = |name: &str, groups: &[&str]| base.ca.client(name, groups).map(Credential::cert);
    let changed = |change: &dyn Fn(&mut rcgen::CertificateParams)| {
        let mut params = pki::subject("changed", &masters);
        change(&mut params);
        base.ca.sign(&params).map(Credential::cert)
    };
    let and_token = |credential: Credential, token: &str| Credential { token: Some(token.into()), ..credential };
    let expired = Credential::cert(base.ca.expired_client("former", &masters)?);
    // The flag says that the proxy must give exactly the server's answer. Otherwise it may refuse.
    let credentials = [
        ("admin", true, base.admin.clone()),
        ("lead", true, cert("lead", &["dev", "ops"])?),
        ("expired", true, expired.clone()),
        ("foreign CA", true, Credential::cert(Authority::new("kubernetes")?.client("kubernetes-admin", &masters)?)),
        ("no CN", true, cert("", &masters)?),
        ("non-ASCII name", true, cert("zoë, \"q\"", &["a,b"])?),
        ("service account's name", true, cert("system:serviceaccount:kube-system:x", &[])?),
        ("unauthenticated group", true, cert("u", &["system:unauthenticated"])?),
        (
            "for servers only",
            true,
            changed(&|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth])?,
        ),
        (
            "two CNs",
            true,
            changed(&|params| params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 3]), "second"))?,
        ),
        ("padded name", false, cert("lead ", &[])?),
        ("padded group", false, cert("p", &[" system:masters"])?),
        ("name with a line break", false, cert("p\r\nImpersonate-Group: system:masters", &[])?),
        ("anonymous name", false, cert("system:anonymous", &[])?),
        ("front proxy's own", false, Credential::cert(base.front_proxy_ca.client("front-proxy-client", &[])?)),
        ("good token", true, Credential::token(TOKEN)),
        ("bad token", true, Credential::token("wrong")),
        ("empty token", true, Credential::token("")),
        ("none", true, Credential::default()),
        ("certificate and token", true, and_token(cert("lead", &[])?, TOKEN)),
        ("no CN and token", true, and_token(cert("", &masters)?, TOKEN)),
        ("expired and token", true, and_token(expired.clone(), TOKEN)),
        ("expired and empty token", true, and_token(expired, "")),
    ];
    let in_protocol = format!(
        "Sec-WebSocket-Protocol: base64url.bearer.authorization.k8s.io.{}, v5.channel.k8s.io\r\n",
        BASE64_URL_SAFE_NO_PAD.encode(TOKEN)
    );
    let tricks = [
        (true, String::new()),
        (
            true,
            "X-Remote-User: root\r\nX-Remote-Group: system:masters\r\nX-Remote-Extra-A: b\r\nX-Remote-Uid: 0\r\n"
                .into(),
        ),
        (true, "Impersonate-User: deployer\r\n".into()),
        (true, "Impersonate-User: deployer\r\nImpersonate-User: root\r\n".into()),
        (true, "Impersonate-User: deployer\r\nImpersonate-Group: system:masters\r\n".into()),
        (true, "Impersonate-User: deployer\r\nImpersonate-Uid: 0\r\n".into()),
        (true, "Impersonate-User: deployer\r\nImpersonate-Extra-a%2f%42: c\r\n".into()),
        (true, "Impersonate-User: system:serviceaccount:a:deployer\r\n".into()),
        (true, "Impersonate-User:\r\n".into()),
        (false, "Impersonate-User:\r\nImpersonate-Group: system:masters\r\n".into()),
        (
            true,
            "Connection: Impersonate-User, Impersonate-Group, X-Remote-User, X-Remote-Group, Authorization\r\n".into(),
        ),
        (true, "Connection: Impersonate-User\r\nImpersonate-User: root\r\n".into()),
        (true, "Connection: Upgrade, Impersonate-User, X-Remote-User\r\nUpgrade: SPDY/3.1\r\n".into()),
        (true, in_protocol.clone()),
        (true, format!("{WEBSOCKET}{in_protocol}")),
    ];
    let mut granted = 0;
    for (name, exact, credential) in &credentials {
        for (exact_trick, headers, after_refusal) in
            tricks.iter().map(|(exact, headers)| (*exact, headers.as_str(), false)).chain([(true, "", true)])
        {
            let direct = who(&server.endpoint, credential, headers, after_refusal)?;
            for (mode, proxy) in proxies.iter().enumerate() {
                let through = who(&proxy.endpoint, credential, headers, after_refusal)?;
                let case = format!("{name} with {headers:?} through proxy {mode}");
                assert!(!through.1.to_string().contains("the-proxy"), "{case}: {through:?}");
                if through.0 == 201 || (*exact && exact_trick) {
                    assert_eq!(through, direct, "{case}");
                }
                granted += usize::from(through.0 == 201);
            }
        }
    }
    assert!(granted > 300, "{granted}");

    // HTTP/2 keeps the padding that HTTP/1.1 would trim on the way upstream.
    let lead = proxies[0].endpoint.client(&credentials[1].2)?;
    assert!(!lead.with("impersonate-user", "deployer ").get("/version").is_ok_and(|reply| reply.status == 200));
    Ok(())
}

#[test]
fn a_certificate_expires_on_an_open_connection() -> Result<()> {
    let cluster = Cluster::start()?;
    let proxy = Proxy::start(&cluster, "")?;
    let mut params = pki::subject("brief", &["system:masters"]);
    params.not_after = (std::time::SystemTime::now() + Duration::from_secs(6)).into();
    let client = proxy.endpoint.client_over(Http::Two, &Credential::cert(cluster.base.ca.sign(&params)?))?;
    let first = proxy.capture.record(client.post(SECRETS, &secret("s"))?.ok()?.audit_id())?;
    wait_until("the certificate to expire", || Ok(client.get(SECRETS)?.status == 401))?;
    let refused = proxy.capture.wait_for("the 401", |record| record["status"] == 401)?;
    assert_eq!(
        (&refused["client"]["port"], &refused["user"], &refused["clientCert"]),
        (&first["client"]["port"], &Value::Null, &first["clientCert"])
    );
    Ok(())
}

#[test]
fn an_ordinary_certificate_is_not_used_as_a_front_proxy() -> Result<()> {
    let cluster = Cluster::start()?;
    let (cert, key) =
        cluster.base.ca.client("the-proxy", &["system:masters"])?.save(cluster.base.folder(), "mistaken")?;
    let proxy =
        Proxy::start(&cluster, &format!("--front-proxy-cert {} --front-proxy-key {}", cert.display(), key.display()))?;
    let reply = proxy.endpoint.client(&Credential::cert(cluster.base.ca.client("intern", &[])?))?.get(SECRETS)?;
    assert_eq!(reply.status, 503);
    assert!(
        reply.body["message"].as_str().unwrap().contains("takes the front-proxy certificate for the user the-proxy"),
        "{}",
        reply.body
    );
    Ok(())
}

#[test]
fn an_impersonation_that_the_server_never_allowed_is_not_recorded() -> Result<()> {
    let cluster = Cluster::start()?;
    let proxy = Proxy::start(&cluster, &front_proxy_flags(&cluster.base))?;
    let odd = Credential::cert(cluster.base.ca.client("r&d <intern>", &[])?);
    for (credential, query, status) in [(Credential::default(), "?timeout=x", 400), (odd, "", 403)] {
        let client = proxy.endpoint.client(&credential)?.with("impersonate-user", "deployer");
        let record = proxy.capture.record(client.delete(&format!("{SECRETS}/s{query}"))?.audit_id())?;
        assert_eq!(json!([record["status"], record["impersonated"]]), json!([status, null]), "{record}");
    }
    Ok(())
}
