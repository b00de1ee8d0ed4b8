//! The CPU that a capture spends on sending a stored record, to ClickHouse and to an OTLP collector.

use std::sync::Arc;

use anyhow::{Result, ensure};
use lab::clickhouse::ClickHouse;
use whodid::{
    export::otlp::{
        self,
        config::{Overrides, Signal},
    },
    metrics::Metrics,
    pipeline::Sink,
    record::Time,
    store::{Feed, Limits, Store},
};

use super::fleet;
use crate::bench::{export::receiver, median, thread_cpu};

/// How many records come in a second, and for how many seconds. The seconds pass with no waiting.
const LOADS: [(usize, usize); 3] = [(20, 50), (500, 20), (40_000, 1)];
/// OTLP sends four times a second, and ClickHouse's export once.
const QUARTERS: usize = 4;
const COMPRESSIONS: [&str; 2] = ["none", "gzip"];

/// Microseconds for each record: to ClickHouse, and then as traces with each compression.
fn round(server: &ClickHouse, collector: &str, rate: usize, seconds: usize) -> Result<[f64; 3]> {
    let (folder, metrics, node, since) = (tempfile::tempdir()?, Metrics::default(), Arc::from("bench"), Time::now());
    let mut store = Store::open(folder.path(), Limits::NONE, &metrics)?;
    let mut ours = fleet::exporter(server, "cost", folder.path())?;
    ours.catch_up()?;
    let otlp = |compression: &&str| {
        let flags = Overrides { endpoint: Some(collector.into()), signals: vec![Signal::Traces], protocol: None };
        let configs =
            flags.resolve(|name| (name == "OTEL_EXPORTER_OTLP_COMPRESSION").then(|| (*compression).into()))?;
        Ok((otlp::Exporter::new(&configs[0], &node, &metrics)?, Feed::new(folder.path(), compression, &node)))
    };
    let mut theirs = COMPRESSIONS.iter().map(otlp).collect::<Result<Vec<_>>>()?;
    let (total, mut costs) = (rate * seconds, [0.0; 3]);
    let mut records = fleet::records(total);
    for _ in 0..seconds {
        for _ in 0..QUARTERS {
            store.write(&fleet::batch(&mut records, rate / QUARTERS, since))?;
            for ((exporter, feed), cost) in theirs.iter_mut().zip(&mut costs[1..]) {
                let before = thread_cpu();
                while exporter.export_from(feed) {}
                *cost += thread_cpu() - before;
            }
        }
        let before = thread_cpu();
        ours.catch_up()?;
        costs[0] += thread_cpu() - before;
    }
    let is_sent = ours.sent.records == total as u64 && theirs.iter().all(|(_, feed)| feed.position() == total as i64);
    ensure!(is_sent, "not every record was exported");
    server.sql("TRUNCATE TABLE cost.records")?;
    Ok(costs.map(|seconds| seconds * 1e6 / total as f64))
}

pub fn run(server: &ClickHouse, rounds: usize) -> Result<()> {
    let collector = receiver()?;
    println!("\nThe exporting thread's CPU microseconds for each record (medians of {rounds} rounds)");
    println!(
        "{:<18}{:>12}{:>8}{:>12}{:>24}",
        "records a second", "ClickHouse", "OTLP", "OTLP, gzip", "ratio to OTLP (range)"
    );
    for (rate, seconds) in LOADS {
        let costs = (0..rounds).map(|_| round(server, &collector, rate, seconds)).collect::<Result<Vec<_>>>()?;
        let [ours, plain, packed] = [0, 1, 2].map(|index| median(costs.iter().map(|round| round[index])));
        let ratios = || costs.iter().map(|round| round[0] / round[1]);
        let (least, most) = (ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max));
        println!(
            "{rate:<18}{ours:>12.1}{plain:>8.1}{packed:>12.1}{:>10.2} ({least:.2} to {most:.2})",
            median(ratios())
        );
    }
    Ok(())
}
