//! A database that is away, slow or unwilling.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use lab::{
    capture::{Capture, whodid},
    clickhouse::{ClickHouse, Fault},
    cluster::Cluster,
    collector::Collector,
    needs_python, needs_root,
    objects::*,
    process::{Signal, free_port, output},
    scene::{Mode, Scene},
    wait_until,
};
use serde_json::Value;

use super::{Source, each, fails, has_begun, is_behind, same};
use crate::export::metrics::{metric, metric_if_present};

const EXPORTED: &str = r#"whodid_exported_records_total{signal="clickhouse"}"#;
const LAG: &str = r#"whodid_export_lag_records{signal="clickhouse"}"#;

/// The database has the store's requests, each once, and all of `sent` among them. Gives the answer of `log`.
fn has_all_once(server: &ClickHouse, store: &Source, sent: &[String]) -> Result<Value> {
    let database = Source::database(server, "whodid");
    let until = format!("--until {}", database.vouched_now()?);
    let log = same(&[store, &database], &format!("log {until}"))?;
    let ids = each(&log["records"], "/auditId");
    let distinct: BTreeSet<_> = ids.iter().copied().collect();
    assert_eq!(distinct.len(), ids.len());
    assert_eq!(sent.iter().find(|id| !distinct.contains(id.as_str())), None);
    same(&[store, &database], &format!("top --by resource,verb {until}"))?;
    Ok(log)
}

#[test]
fn every_record_shows_once_after_a_minutes_outage_and_a_kill() -> Result<()> {
    needs_root!();
    needs_python!();
    let (mut server, cluster, metrics) = (ClickHouse::start()?, Cluster::start()?, free_port()?);
    let (folder, pid) = (cluster.base.fresh_path("data"), cluster.server.process.pid());
    let flags = format!(
        "agent --pid {pid} --node-name cp-1 --metrics-listen 127.0.0.1:{metrics} --clickhouse {}",
        server.url("whodid")
    );
    let start = || Capture::start(&cluster.base, &mut whodid(&flags)?, &folder);
    let store = Source::store(&folder);
    let write =
        || Ok::<_, anyhow::Error>(cluster.server.admin.post(SECRETS, &generated("s-"))?.ok()?.audit_id().to_owned());
    let load = |seconds: u64| -> Result<Vec<String>> {
        let (end, mut ids) = (Instant::now() + Duration::from_secs(seconds), vec![]);
        while Instant::now() < end {
            ids.push(write()?);
            thread::sleep(Duration::from_millis(20));
        }
        Ok(ids)
    };

    let mut agent = start()?;
    let mut sent = load(1)?;
    has_begun(&server, "whodid", "cp-1")?;
    has_all_once(&server, &store, &sent)?;
    server.stop();
    sent.extend(load(30)?);
    // The answer shows that the store has these. What comes between it and the kill may fall into the gap.
    assert!(store.ask("log --resource secrets")?["records"].as_array().unwrap().len() >= sent.len());
    (0..20).try_for_each(|_| write().map(drop))?;
    agent.process.kill();
    let mut agent = start()?;
    sent.extend(load(30)?);
    assert!(metric(metrics, LAG)? > 0);
    server.restart()?;
    wait_until("the lag to go", || Ok(metric(metrics, LAG)? == 0))?;

    // A merge would remove the repeats, and no answer may depend on that.
    server.sql("SYSTEM STOP MERGES whodid.records")?;
    server.set(Fault::Unanswered("records"))?;
    sent.push(write()?);
    wait_until("an insert and its repeat", || Ok(server.met()? >= 2))?;
    server.set(Fault::None)?;
    sent.push(write()?);
    wait_until("the last repeat", || Ok(metric(metrics, LAG)? == 0))?;

    let log = has_all_once(&server, &store, &sent)?;
    assert!(each(&log["coverage"]["gaps"], "/cause").contains(&"not-running"), "{}", log["coverage"]);
    let count = |table: &str| server.number(&format!("SELECT count() FROM whodid.{table} WHERE resource = 'secrets'"));
    let secrets = each(&log["records"], "/object/resource").iter().filter(|found| **found == "secrets").count() as u64;
    assert_eq!(count("requests")?, secrets);
    assert!(count("records")? > secrets, "nothing was stored twice");

    let last = write()?;
    agent.terminate()?;
    assert_eq!(server.number(&format!("SELECT count() FROM whodid.requests WHERE audit_id = '{last}'"))?, 1);
    Ok(())
}

#[test]
fn a_database_in_trouble_holds_nothing_up_and_loses_nothing() -> Result<()> {
    needs_python!();
    let (mut server, cluster, otlp, metrics) = (ClickHouse::start()?, Cluster::start()?, free_port()?, free_port()?);
    let collector = Collector::start(&cluster.base, "http", otlp, "ok", false)?;
    let database = Source::database(&server, "whodid");
    server.stop();
    let outputs = format!("--otlp-endpoint http://127.0.0.1:{otlp} --metrics-listen 127.0.0.1:{metrics}");
    let mut scene = Scene::on(cluster, Mode::Proxy, &format!("{outputs} {} --clickhouse-interval 100ms", database.0))?;
    let (store, mut sent) = (Source::store(&scene.capture.data_dir), vec![]);
    // The request is answered, and its record reaches every other output.
    let write = || -> Result<String> {
        let reply = scene.admin.post(SECRETS, &generated("s-"))?.ok()?;
        scene.capture.record(reply.audit_id())?;
        collector.wait_for("traces", "whodid.audit_id", reply.audit_id())?;
        assert_eq!(each(&store.ask("log --tail 1")?["records"], "/auditId"), [reply.audit_id()]);
        Ok(reply.audit_id().into())
    };
    let caught_up = |sent: &[String]| {
        wait_until("the export", || {
            Ok(metric_if_present(metrics, EXPORTED)? >= Some(sent.len() as u64) && metric(metrics, LAG)? == 0)
        })
    };
    let lines_with = |text: &str| scene.capture.process.log().lines().filter(|line| line.contains(text)).count();

    sent.push(write()?);
    fails(&mut database.command("log")?, 1, &["ClickHouse at 127.0.0.1", "cannot be reached"]);
    server.restart()?;
    caught_up(&sent)?;

    for (fault, cause) in [
        (Fault::ReadOnly, "READONLY"),
        (Fault::ReadOnlyReplica, "TABLE_IS_READ_ONLY"),
        (Fault::TooManyParts, "TOO_MANY_PARTS"),
    ] {
        server.set(fault)?;
        sent.push(write()?);
        wait_until("a second try", || Ok(server.met()? >= 2 && lines_with(cause) > 0))?;
        // Readers are still served, and are told that the capture is not heard.
        let answer = database.ask("secret/s")?;
        assert!(is_behind(&answer) || answer["coverage"]["gaps"][0]["ongoing"] == true, "{answer}");
        let recoveries = lines_with("takes records again");
        server.set(Fault::None)?;
        wait_until("word that it works", || Ok(lines_with("takes records again") > recoveries))?;
        caught_up(&sent)?;
        assert_eq!(lines_with(cause), 1, "{}", scene.capture.process.log());
    }

    server.set(Fault::Hang)?;
    wait_until("a request that hangs", || Ok(server.met()? > 0))?;
    sent.push(write()?);
    fails(&mut database.command("log --request-timeout 1s")?, 1, &["ClickHouse"]);
    server.set(Fault::None)?;
    caught_up(&sent)?;
    has_all_once(&server, &store, &sent)?;

    // If another has made the tables anew, no insert fails. No coverage may then vouch for records that they lack.
    for made_by_another in [String::new(), output(&mut whodid("clickhouse-schema")?)?] {
        scene.capture.process.signal(Signal::STOP)?;
        server.sql("DROP DATABASE whodid SYNC")?;
        made_by_another.split_terminator(";\n").try_for_each(|statement| server.sql(statement).map(drop))?;
        scene.capture.process.signal(Signal::CONT)?;
        has_begun(&server, "whodid", "cp-1")?;
        has_all_once(&server, &store, &sent)?;
    }

    // It stops when asked, though its last records cannot be sent.
    server.set(Fault::Hang)?;
    scene.admin.post(SECRETS, &secret("unsent"))?.ok()?;
    scene.capture.terminate()
}
