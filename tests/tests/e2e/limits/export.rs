//! Whatever a collector does not get, it gets a gap for, also across restarts.

use std::{fs, path::PathBuf};

use anyhow::Result;
use lab::{
    audit::text, cluster::Cluster, collector::Collector, needs_python, objects::*, process::free_port, proxy::Proxy,
    wait_until,
};
use rusqlite::Connection;
use serde_json::Value;

use super::{proxy_in, wait_until_stored};

const SIGNALS: [&str; 2] = ["traces", "logs"];

/// What stays while proxies and collectors come and go.
struct Site {
    cluster: Cluster,
    folder: PathBuf,
    collector_port: u16,
}

impl Site {
    fn new() -> Result<Self> {
        let cluster = Cluster::start()?;
        Ok(Self { folder: cluster.base.fresh_path("data"), collector_port: free_port()?, cluster })
    }

    fn collector(&self, script: &str) -> Result<Collector> {
        Collector::start(&self.cluster.base, "http", self.collector_port, script, false)
    }

    fn proxy(&self) -> Result<Proxy> {
        let flags = format!("--otlp-endpoint http://127.0.0.1:{} --otlp-signals traces,logs", self.collector_port);
        proxy_in(&self.cluster, &self.folder, &flags)
    }

    /// Creates a Secret, waits until the store has that, and gives the request's Audit-ID.
    fn write(&self, proxy: &Proxy, name: &str) -> Result<String> {
        let reply = proxy.endpoint.client(&self.cluster.base.admin)?.post(SECRETS, &secret(name))?.ok()?;
        wait_until_stored(&self.folder, name)?;
        Ok(reply.audit_id().into())
    }

    /// A proxy whose collector took one record and then went away.
    fn proxy_in_an_outage(&self) -> Result<Proxy> {
        let (collector, proxy) = (self.collector("ok")?, self.proxy()?);
        wait_for_both(&collector, &self.write(&proxy, "delivered")?)?;
        Ok(proxy)
    }

    fn delete_store(&self) -> Result<()> {
        // These two are there only while the store is open, or after a kill.
        for file in ["whodid.db-wal", "whodid.db-shm"] {
            _ = fs::remove_file(self.folder.join(file));
        }
        Ok(fs::remove_file(self.folder.join("whodid.db"))?)
    }

    /// Gives a willing collector all that the proxy has for it, and ends the proxy.
    fn drain(&self, mut proxy: Proxy) -> Result<Collector> {
        let collector = self.collector("ok")?;
        wait_for_both(&collector, &self.write(&proxy, "last")?)?;
        proxy.capture.terminate()?;
        Ok(collector)
    }
}

fn wait_for_both(collector: &Collector, audit_id: &str) -> Result<()> {
    SIGNALS.iter().try_for_each(|signal| collector.wait_for(signal, "whodid.audit_id", audit_id).map(drop))
}

/// Requires of each signal a gap whose attributes `select` accepts.
fn require_gap(collector: &Collector, what: &str, select: impl Fn(&Value) -> bool) -> Result<()> {
    let items = collector.items()?;
    for signal in SIGNALS {
        let of_signal = items.iter().filter(|item| item["signal"] == signal).map(|item| &item["attributes"]);
        let gaps: Vec<_> = of_signal.filter(|attributes| attributes["whodid.kind"] == "gap").collect();
        assert!(gaps.iter().any(|gap| select(gap)), "the {signal} have no gap for {what}: {gaps:?}");
    }
    Ok(())
}

fn is_for_a_replaced_store(gap: &Value) -> bool {
    gap["whodid.gap.cause"] == "store-replaced"
}

#[test]
fn the_gap_for_refused_records_arrives_after_a_restart() -> Result<()> {
    needs_python!();
    let site = Site::new()?;
    let (unwilling, mut proxy) = (site.collector(&["refuse"; 1000].join(","))?, site.proxy()?);
    site.write(&proxy, "refused")?;
    // Each signal is refused the record, and then the gap.
    wait_until("the refusals", || Ok(unwilling.process.log().matches(r#""answer": "refuse""#).count() >= 4))?;
    proxy.capture.terminate()?;
    drop(unwilling);

    require_gap(&site.drain(site.proxy()?)?, "the refused record", |gap| {
        text(&gap["whodid.gap.reason"]).contains("refused") && gap["whodid.gap.lost"].as_u64() >= Some(1)
    })
}

#[test]
fn a_store_that_is_replaced_between_two_runs_is_a_gap_for_the_collector() -> Result<()> {
    needs_python!();
    let site = Site::new()?;
    let mut proxy = site.proxy_in_an_outage()?;
    site.write(&proxy, "unsent")?;
    proxy.capture.terminate()?;
    site.delete_store()?;
    fs::write(site.folder.join("whodid.db"), "not a database\n".repeat(1000))?;

    require_gap(&site.drain(site.proxy()?)?, "the replaced store", is_for_a_replaced_store)
}

#[test]
fn a_store_that_is_deleted_during_a_run_is_a_gap_for_the_collector() -> Result<()> {
    needs_python!();
    let site = Site::new()?;
    let proxy = site.proxy_in_an_outage()?;
    // The exporter keeps trying with the first, so it never reads the second.
    site.write(&proxy, "held")?;
    site.write(&proxy, "unsent")?;
    site.delete_store()?;
    wait_until("a new store", || Ok(site.folder.join("whodid.db").exists()))?;

    require_gap(&site.drain(proxy)?, "the deleted store", is_for_a_replaced_store)
}

#[test]
fn export_goes_on_past_a_row_that_does_not_decode() -> Result<()> {
    needs_python!();
    let site = Site::new()?;
    let mut proxy = site.proxy_in_an_outage()?;
    let before = site.write(&proxy, "before")?;
    site.write(&proxy, "damaged")?;
    let after = site.write(&proxy, "after")?;
    proxy.capture.terminate()?;
    let damage = "UPDATE records SET body = x'ffffff' WHERE instr(body, CAST('damaged' AS BLOB))";
    assert_eq!(Connection::open(site.folder.join("whodid.db"))?.execute(damage, [])?, 1);

    let (collector, mut proxy) = (site.collector("ok")?, site.proxy()?);
    wait_for_both(&collector, &after)?;
    wait_for_both(&collector, &before)?;
    proxy.capture.terminate()?;
    require_gap(&collector, "the damaged row", |gap| gap["whodid.gap.lost"] == 1)
}
