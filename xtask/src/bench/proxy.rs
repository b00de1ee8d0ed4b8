//! The proxy beside HAProxy and nginx, and its memory under large loads.

use std::{fs, io, net::TcpStream, process::Command, thread};

use anyhow::{Context, Result, ensure};
use lab::{
    capture::whodid,
    client::Credential,
    cluster::{Cluster, TOKEN},
    objects::{CONFIG_MAPS, named},
    process::{Process, free_port, output},
    proxy::Proxy,
    wait_until,
};
use serde_json::{Value, json};

use super::{cost, interval::Interval, load, median, subject::SETTLE};

const REQUESTS: usize = 3000;
const WATCHES: usize = 2000;

/// Starts another proxy from a configuration in which `{port}`, `{upstream}` and `{dir}` stand for values.
fn peer(cluster: &Cluster, program: &str, flag: &str, config: &str) -> Result<(Process, u16)> {
    let (port, path) = (free_port()?, cluster.base.fresh_path("peer.conf"));
    let config =
        config.replace("{port}", &port.to_string()).replace("{upstream}", &cluster.server.endpoint.port.to_string());
    fs::write(&path, config.replace("{dir}", &cluster.base.folder().to_string_lossy()))?;
    let started = Process::spawn(Command::new(program).arg(flag).arg(&path), &cluster.base.fresh_path("peer.log"));
    let mut process = started.context("on Debian, install haproxy and nginx-light, and put /usr/sbin on the PATH")?;
    wait_until(program, || process.check_alive().map(|()| TcpStream::connect(("127.0.0.1", port)).is_ok()))?;
    Ok((process, port))
}

pub fn run(rounds: usize) -> Result<()> {
    let cluster = Cluster::start()?;
    let (admin, folder) = (&cluster.server.admin, cluster.base.folder());
    admin.post(CONFIG_MAPS, &named("read"))?.ok()?;
    fs::write(
        folder.join("server.pem"),
        [fs::read(folder.join("server.crt"))?, fs::read(folder.join("server.key"))?].concat(),
    )?;
    let haproxy = peer(&cluster, "haproxy", "-f", include_str!("haproxy.conf"))?;
    let nginx = peer(&cluster, "nginx", "-c", include_str!("nginx.conf"))?;
    // As each peer writes its log, the first keeps each request in one place.
    let mut stored = Proxy::start(&cluster, "--record all -o none")?;
    let mut printed = Proxy::start(&cluster, "--record all")?;

    let names = ["HAProxy, with a log", "nginx, with a log", "whodid, with its store", "whodid, with JSON output too"];
    let processes = [&haproxy.0, &nginx.0, &stored.capture.process, &printed.capture.process];
    let ports = [haproxy.1, nginx.1, stored.endpoint.port, printed.endpoint.port];
    let send = |turn: usize| {
        let mut ports = ports;
        ports.rotate_left(turn % names.len());
        load::Mix::of(REQUESTS, 0).together(&ports).map(|_| thread::sleep(SETTLE))
    };
    // The first round warms up.
    send(0)?;
    let costs = (0..rounds).map(|turn| cost(&processes, REQUESTS, || send(turn))).collect::<Result<Vec<_>>>()?;
    let added = |_| {
        let direct = load::latency(cluster.server.endpoint.port, 300)?;
        ports.iter().map(|port| Ok(load::latency(*port, 300)? - direct)).collect::<Result<Vec<_>>>()
    };
    let latencies = (0..rounds).map(added).collect::<Result<Vec<_>>>()?;
    let cpu = |index: usize| Interval::of(costs.iter().map(|cost| cost[index])).mean;
    let better = if cpu(0) <= cpu(1) { 0 } else { 1 };
    println!("\nProxies, for a small GET ({rounds} rounds of {REQUESTS}, 95% intervals)");
    println!("{:<32}{:>8}{:>20}{:>16}", "", "CPU", "against better peer", "added latency");
    for (index, name) in names.into_iter().enumerate() {
        let ratio = Interval::of(costs.iter().map(|cost| cost[index] / cost[better]));
        println!(
            "{name:<32}{:>5.0} µs{ratio:20}{:>13.0} µs",
            cpu(index),
            median(latencies.iter().map(|added| added[index]))
        );
    }
    let sent = (rounds + 1) * REQUESTS + rounds * 300;
    stored.capture.terminate()?;
    let top = output(whodid("top --by verb -o json --data-dir")?.arg(&stored.capture.data_dir))?;
    let in_store = serde_json::from_str::<Value>(&top)?["rows"][0]["count"].as_u64().unwrap_or(0) as usize;
    let logged = [haproxy.0.log().matches("GET ").count(), in_store, printed.capture.stop()?.len()];
    ensure!(
        logged == [sent; 3],
        "HAProxy and whodid logged {logged:?} of {sent} requests, so the figures mean nothing"
    );

    for _ in 0..200 {
        admin
            .post(CONFIG_MAPS, &json!({"metadata": {"generateName": "big-"}, "data": {"a": "x".repeat(1_000_000)}}))?
            .ok()?;
    }
    let proxy = Proxy::start(&cluster, "--record all")?;
    let client = || proxy.endpoint.client(&Credential::token(TOKEN));
    let bytes =
        io::copy(&mut client()?.request("GET", &format!("{CONFIG_MAPS}?resourceVersion=0")).send()?, &mut io::sink())?;
    println!("Peak memory with a list of {} MB: {:.0} MiB", bytes / 1_000_000, proxy.capture.process.memory("VmHWM")?);
    let clients = (0..WATCHES / 10).map(|_| client()).collect::<Result<Vec<_>>>()?;
    let watch = |n: usize| {
        Ok(clients[n / 10]
            .request("GET", "/api/v1/namespaces?watch=true&resourceVersion=0")
            .send()?
            .error_for_status()?)
    };
    let open = (0..WATCHES).map(watch).collect::<Result<Vec<_>>>()?;
    println!(
        "Peak memory with {} open watches on {} connections: {:.0} MiB",
        open.len(),
        clients.len(),
        proxy.capture.process.memory("VmHWM")?
    );
    Ok(())
}
