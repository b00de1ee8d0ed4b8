//! Collectors that are away, slow or unwilling.

use std::{
    collections::{BTreeSet, HashMap},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use lab::{
    audit::text,
    capture::{Capture, json_lines, whodid},
    cluster::Cluster,
    collector::Collector,
    needs_python, needs_root,
    objects::*,
    process::{free_port, output},
    proxy::Proxy,
    wait_until,
};

use super::metrics::metric;
use crate::checks::no_leaks;

#[test]
fn every_record_arrives_after_a_minutes_outage_and_a_restart() -> Result<()> {
    needs_root!();
    needs_python!();
    let (cluster, port) = (Cluster::start()?, free_port()?);
    let (base, folder) = (&cluster.base, cluster.base.fresh_path("data"));
    let flags = format!(
        "agent --pid {} --otlp-endpoint http://127.0.0.1:{port} --otlp-signals traces,logs",
        cluster.server.process.pid()
    );
    let start = || Capture::start(base, &mut whodid(&flags)?, &folder);
    let load = |seconds: u64| -> Result<Vec<String>> {
        let (end, mut ids) = (Instant::now() + Duration::from_secs(seconds), vec![]);
        while Instant::now() < end {
            ids.push(cluster.server.admin.post(SECRETS, &generated("s-"))?.ok()?.audit_id().to_owned());
            thread::sleep(Duration::from_millis(20));
        }
        Ok(ids)
    };

    let (mut before, mut agent) = (Collector::start(base, "http", port, "ok", false)?, start()?);
    let mut sent = load(2)?;
    before.process.kill();
    sent.extend(load(30)?);
    agent.terminate()?;
    let mut agent = start()?;
    sent.extend(load(30)?);
    let after = Collector::start(base, "http", port, "ok", false)?;
    for signal in ["traces", "logs"] {
        after.wait_for(signal, "whodid.audit_id", &sent[sent.len() - 1])?;
        after.wait_for(signal, "whodid.gap.reason", "whodid was not running")?;
    }
    agent.terminate()?;

    let stored = json_lines(&output(whodid("log -o json --data-dir")?.arg(&folder))?)?;
    let items = [before.items()?, after.items()?].concat();
    for signal in ["traces", "logs"] {
        let of_signal = || items.iter().filter(|item| item["signal"] == signal);
        let arrived =
            |key: &'static str| of_signal().map(|item| text(&item["attributes"][key])).collect::<BTreeSet<_>>();
        assert!(arrived("whodid.audit_id").is_superset(&sent.iter().map(String::as_str).collect()));
        assert!(arrived("whodid.id").is_superset(&stored.iter().map(|record| text(&record["id"])).collect()));
    }
    // Whatever came twice, or as both signals, has the same ids each time.
    let mut ids = HashMap::new();
    for item in &items {
        assert_eq!(
            *ids.entry(text(&item["attributes"]["whodid.id"])).or_insert((&item["trace"], &item["span"])),
            (&item["trace"], &item["span"])
        );
    }
    Ok(())
}

#[test]
fn each_answer_is_treated_as_the_specification_says() -> Result<()> {
    needs_python!();
    let cluster = Cluster::start()?;
    for protocol in ["http", "grpc"] {
        let (port, metrics) = (free_port()?, free_port()?);
        let script = "later,hang,ok,refuse,ok,partial,ok,large,ok,flood,ok";
        let collector = Collector::start(&cluster.base, protocol, port, script, false)?;
        let mut command =
            whodid(&format!("proxy --otlp-endpoint http://127.0.0.1:{port} --metrics-listen 127.0.0.1:{metrics}"))?;
        command
            .env("KUBECONFIG", cluster.kubeconfig()?)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.replace("http", "http/protobuf"));
        let proxy = Proxy::launch(
            &cluster.base,
            command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3000").env("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=c0ffee"),
        )?;
        let admin = proxy.endpoint.client(&cluster.base.admin)?;
        let write = || Ok::<_, anyhow::Error>(admin.post(SECRETS, &generated("s-"))?.ok()?.audit_id().to_owned());

        collector.wait_for("traces", "whodid.audit_id", &write()?)?;
        for reason in ["refused them", "rejected some", "too large", "its answer is too large"] {
            write()?;
            assert_eq!(collector.wait_for("traces", "whodid.gap.reason", reason)?["attributes"]["whodid.gap.lost"], 1);
        }
        collector.wait_for("traces", "whodid.audit_id", &write()?)?;
        // What was refused is not sent again.
        assert_eq!(collector.items()?.len(), 6);
        assert_eq!(metric(metrics, r#"whodid_lost_records_total{cause="otlp"}"#)?, 4);
        let log = collector.process.log();
        let answers = json_lines(&log.split_inclusive('\n').filter(|line| line.starts_with('{')).collect::<String>())?;
        assert!(
            protocol == "grpc" || answers[1]["at"].as_f64() >= answers[0]["at"].as_f64().map(|at| at + 2.0),
            "Retry-After was ignored"
        );
        no_leaks(&proxy.capture, ["c0ffee"])?;
    }
    Ok(())
}

#[test]
fn export_goes_on_without_a_store_and_counts_what_overflows() -> Result<()> {
    needs_python!();
    let (cluster, port, metrics) = (Cluster::start()?, free_port()?, free_port()?);
    let export = format!("-o none --record all --otlp-endpoint http://127.0.0.1:{port}");
    let proxy = Proxy::start(&cluster, &format!("{export} --no-store --metrics-listen 127.0.0.1:{metrics}"))?;
    let (admin, mut sent) = (proxy.endpoint.client(&cluster.base.admin)?, 0);
    let lost = || metric(metrics, r#"whodid_lost_records_total{cause="otlp"}"#);
    while sent % 50 != 0 || lost()? == 0 {
        admin.get(&format!("/{0}?labelSelector={0}", "x".repeat(4000)))?;
        sent += 1;
        assert!(sent < 5000, "the queue has no bound");
    }
    assert_eq!(metric(metrics, r#"whodid_export_lag_records{signal="traces"}"#)? + lost()?, sent);
    let collector = Collector::start(&cluster.base, "http", port, "ok", false)?;
    assert_eq!(
        collector.wait_for("traces", "whodid.gap.reason", "too slow")?["attributes"]["whodid.gap.lost"],
        lost()?
    );
    // Coverage records come by the clock, so a slow machine has some among the others.
    let counted = collector.items()?.into_iter().filter(|item| item["attributes"]["whodid.kind"] != "coverage");
    assert_eq!(counted.count() as u64, sent - lost()? + 1);
    wait_until("the lag to go", || Ok(metric(metrics, r#"whodid_export_lag_records{signal="traces"}"#)? == 0))?;

    let starved = Proxy::start(&cluster, &format!("{export} --min-free-space 1000PB"))?;
    let reply = starved.endpoint.client(&cluster.base.admin)?.post(SECRETS, &secret("unstored"))?.ok()?;
    collector.wait_for("traces", "whodid.audit_id", reply.audit_id()).map(drop)
}
