//! The proxy beside HAProxy and nginx, and its memory under large loads.

use std::{fs, io, net::TcpStream, process::Command};

use anyhow::{Context, Result, ensure};
use lab::{
    client::Credential,
    cluster::{Cluster, TOKEN},
    objects::{CONFIG_MAPS, named},
    process::{Process, free_port},
    proxy::Proxy,
    wait_until,
};
use serde_json::json;

use super::{cost, load, median};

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
    let mut proxy = Proxy::start(&cluster, "--record all")?;

    let (processes, ports) =
        ([&haproxy.0, &nginx.0, &proxy.capture.process], [haproxy.1, nginx.1, proxy.endpoint.port]);
    let send = || load::Mix::of(REQUESTS, 0).together(&ports).map(drop);
    // The first round warms up.
    send()?;
    let costs = (0..rounds).map(|_| cost(&processes, REQUESTS, send)).collect::<Result<Vec<_>>>()?;
    let added = |_| {
        let direct = load::latency(cluster.server.endpoint.port, 300)?;
        ports.iter().map(|port| Ok(load::latency(*port, 300)? - direct)).collect::<Result<Vec<_>>>()
    };
    let latencies = (0..rounds).map(added).collect::<Result<Vec<_>>>()?;
    println!("\nProxies, for a small GET (median of {rounds} rounds of {REQUESTS})");
    println!("{:<32}{:>8}{:>20}{:>16}", "", "CPU", "against better peer", "added latency");
    for (index, name) in
        ["HAProxy, with no log", "nginx, with an access log", "whodid, recording all"].into_iter().enumerate()
    {
        let (cpu, ratio) = (
            median(costs.iter().map(|cost| cost[index])),
            median(costs.iter().map(|cost| cost[index] / cost[0].min(cost[1]))),
        );
        println!("{name:<32}{cpu:>5.0} µs{ratio:>20.2}{:>13.0} µs", median(latencies.iter().map(|added| added[index])));
    }
    let recorded = proxy.capture.stop()?.len();
    ensure!(
        recorded == (rounds + 1) * REQUESTS + rounds * 300,
        "the proxy made {recorded} records, so its figures mean nothing"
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
