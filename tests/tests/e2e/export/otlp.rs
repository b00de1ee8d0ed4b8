//! What a collector gets.

use std::{net::TcpStream, process::Command};

use anyhow::Result;
use lab::{
    audit::text,
    capture::{Capture, whodid},
    cluster::Cluster,
    collector::Collector,
    needs_python, needs_root,
    objects::*,
    packages,
    process::{Process, free_port},
    proxy::Proxy,
    wait_until,
};
use serde_json::{Value, json};

use super::metrics::{metric, metric_if_present};
use crate::checks::no_leaks;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// Over TLS with a client certificate, gzip and a header, all set by the standard variables.
fn attributes_arrive(protocol: &str, with_agent: bool) -> Result<()> {
    needs_python!();
    let (cluster, port) = (Cluster::start()?, free_port()?);
    let (base, collector) = (&cluster.base, Collector::start(&cluster.base, protocol, port, "ok", true)?);
    let (cert, key) = base.ca.client("whodid", &[])?.save(base.folder(), "exporter")?;
    let mode = if with_agent { format!("agent --pid {}", cluster.server.process.pid()) } else { "proxy".into() };
    let mut command = whodid(&format!("{mode} --node-name cp-1 --otlp-signals traces,logs"))?;
    for (name, value) in [
        ("ENDPOINT", format!("https://127.0.0.1:{port}")),
        ("PROTOCOL", protocol.replace("http", "http/protobuf")),
        ("HEADERS", "x-api-key=key%20c0ffee".into()),
        ("COMPRESSION", "gzip".into()),
        ("CERTIFICATE", base.folder().join("ca.crt").display().to_string()),
        ("CLIENT_CERTIFICATE", cert.display().to_string()),
        ("CLIENT_KEY", key.display().to_string()),
    ] {
        command.env(format!("OTEL_EXPORTER_OTLP_{name}"), value);
    }
    command
        .env("OTEL_SERVICE_NAME", "audit")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=other, k8s.cluster.name=prod%2C1");
    let Proxy { capture, endpoint, kubeconfig } = match with_agent {
        true => Proxy {
            capture: Capture::start(base, &mut command, &base.fresh_path("data"))?,
            endpoint: cluster.server.endpoint.clone(),
            kubeconfig: cluster.kubeconfig()?,
        },
        false => Proxy::launch(base, command.env("KUBECONFIG", cluster.kubeconfig()?))?,
    };

    // The caller has decided not to sample.
    let client = endpoint.client(&base.admin)?.with("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-00"));
    let reply = client
        .with("impersonate-user", "deployer")
        .with("impersonate-group", "system:masters")
        .post(SECRETS, &secret("s"))?
        .ok()?;
    let record = capture.record(reply.audit_id())?;
    let [span, log] =
        ["traces", "logs"].map(|signal| collector.wait_for(signal, "whodid.audit_id", reply.audit_id()).unwrap());
    let start = text(&record["time"]).parse::<jiff::Timestamp>()?.as_nanosecond() as u64;
    let end = start + 1000 * record["durationMicros"].as_u64().unwrap();
    let name = "POST /api/v1/namespaces/{namespace}/secrets";
    assert_eq!(
        json!([span["name"], span["kind"], span["parent"], span["start"], span["end"]]),
        json!([name, 2, "00f067aa0ba902b7", start, end])
    );
    let mut effect = json!({
        "whodid.effect.op": "created", "whodid.effect.resource": "secrets", "whodid.effect.namespace": "default",
        "whodid.effect.name": "s", "whodid.effect.resource_version": reply.meta("resourceVersion"),
    });
    if let Some(time) = record["effects"][0].get("time") {
        effect["whodid.effect.time"] = time.clone();
        effect["whodid.effect.uid"] = json!(reply.meta("uid"));
    }
    assert_eq!(log["attributes"]["whodid.effects"], json!([effect]));
    effect["name"] = json!("whodid.effect");
    assert_eq!(span["events"], json!([effect]));
    let expected = json!({
        "http.request.method": "POST", "url.path": SECRETS, "http.response.status_code": 201,
        "client.address": "127.0.0.1", "client.port": record["client"]["port"], "user_agent.original": "lab/1.0",
        "user.name": "kubernetes-admin", "whodid.user.groups": ["system:masters", "system:authenticated"],
        "whodid.impersonated.name": "deployer", "tls.client.subject": "CN=kubernetes-admin,O=system:masters",
        "tls.client.hash.sha256": text(&record["clientCert"]["sha256"]).to_uppercase(), "k8s.node.name": "cp-1",
        "whodid.id": record["id"], "whodid.verb": "create", "whodid.object.name": "s", "whodid.effect_count": 1,
        "whodid.client.field_manager": "lab",
    });
    for item in [&span, &log] {
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(&item["attributes"][key], value, "{key}"));
        let seen = json!([
            item["trace"],
            item["span"],
            item["resource"]["service.name"],
            item["resource"]["k8s.cluster.name"],
            item["headers"]["x-api-key"]
        ]);
        assert_eq!(seen, json!([TRACE, span["span"], "audit", "prod,1", "key c0ffee"]));
        assert!(protocol == "grpc" || item["headers"]["content-encoding"] == "gzip");
    }

    base.kubectl(&kubeconfig, "delete secret s other --ignore-not-found")?;
    client.delete("/apis/made-up.io/v9/namespaces/x/things/y/z")?;
    let made_up = collector.wait_for("traces", "url.path", "made-up")?;
    assert_eq!(
        made_up["name"],
        "DELETE /apis/{group}/{version}/namespaces/{namespace}/{resource}/{name}/{subresource}"
    );
    let is_kubectl =
        |item: &Value| item["signal"] == "traces" && item["attributes"]["whodid.kubectl.command"] == "kubectl delete";
    let session: Vec<_> = collector.items()?.into_iter().filter(is_kubectl).collect();
    assert!(
        session.len() == 2 && session[0]["trace"] == session[1]["trace"] && session[0]["span"] != session[1]["span"],
        "{session:?}"
    );
    assert_eq!(session[0]["name"], "DELETE /api/v1/namespaces/{namespace}/secrets/{name}");
    assert!(!json!(collector.items()?).to_string().contains(SECRET_VALUE));
    no_leaks(&capture, ["c0ffee"])
}

#[test]
fn from_the_agent_over_grpc() -> Result<()> {
    needs_root!();
    attributes_arrive("grpc", true)
}

#[test]
fn from_the_proxy_over_http() -> Result<()> {
    attributes_arrive("http", false)
}

/// otel-tui is the OpenTelemetry Collector's own receiver with a terminal view.
#[test]
fn the_collectors_receiver_takes_both_signals_over_both_protocols() -> Result<()> {
    let (cluster, grpc, http) = (Cluster::start()?, free_port()?, free_port()?);
    let program = packages::package("otel-tui", "0.7.1")?.join("bin/otel-tui");
    let mut terminal = Command::new("script");
    terminal
        .arg("-qec")
        .arg(format!(
            "exec '{}' --host 127.0.0.1 --grpc {grpc} --http {http} --disable-internal-metrics",
            program.display()
        ))
        .arg("/dev/null");
    let mut receiver = Process::spawn(
        terminal.env("TERM", "xterm").stdout(std::process::Stdio::null()),
        &cluster.base.fresh_path("log"),
    )?;
    wait_until("the receiver", || {
        receiver
            .check_alive()
            .map(|()| [grpc, http].iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok()))
    })?;

    for (protocol, port) in [("grpc", grpc), ("http/protobuf", http)] {
        let metrics = free_port()?;
        let flags = format!(
            "--otlp-endpoint http://127.0.0.1:{port} --otlp-protocol {protocol} --otlp-signals logs,traces --metrics-listen 127.0.0.1:{metrics}"
        );
        let proxy = Proxy::start(&cluster, &flags)?;
        let admin = proxy.endpoint.client(&cluster.base.admin)?;
        (0..5).try_for_each(|_| admin.post(SECRETS, &generated("s-"))?.ok().map(drop))?;
        for signal in ["traces", "logs"] {
            wait_until(signal, || {
                let series = format!(r#"whodid_exported_records_total{{signal="{signal}"}}"#);
                Ok(metric_if_present(metrics, &series)? == Some(5))
            })?;
        }
        assert_eq!(metric(metrics, r#"whodid_lost_records_total{cause="otlp"}"#)?, 0);
    }
    Ok(())
}
