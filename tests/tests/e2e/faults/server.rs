//! A server that dies, is replaced, or is overwhelmed.

use std::{fs, thread, time::Duration};

use anyhow::Result;
use lab::{
    capture::{Capture, binary},
    client::{Credential, Http},
    cluster::{Base, Cluster},
    ledger::Ledger,
    needs_root,
    packages::{self, LATEST},
    process::{PidNamespace, Signal, free_port},
    wait_until,
};

use super::PAUSE;
use crate::checks::no_gaps;

const WATCHES: usize = 10_000;
/// The server's limit for one connection is 100.
const STREAMS: usize = 80;

#[test]
fn killed_restarted_and_replaced_at_the_same_path() -> Result<()> {
    needs_root!();
    let (base, ledger, port) = (Base::start()?, Ledger::default(), free_port()?);
    let (namespace, path) = (PidNamespace::new(base.folder())?, base.folder().join("server"));
    let launch = || base.launch(namespace.command(&path), port, &[""; 0]);
    fs::copy(packages::server("kube-apiserver", "1.32.3")?, &path)?;
    let mut server = launch()?;
    let mut agent = Capture::start(&base, namespace.command(binary()?).arg("agent"), &base.fresh_path("data"))?;
    let load = ledger.load(&base, &server.endpoint, PAUSE * 2)?;
    for attached in 2..=3 {
        load.pass(150)?;
        if attached == 3 {
            // As a package manager does it, while the old one still runs.
            fs::copy(packages::server("kube-apiserver", LATEST)?, path.with_extension("new"))?;
            fs::rename(path.with_extension("new"), &path)?;
            load.pass(50)?;
        }
        server.process.kill();
        server = launch()?;
        wait_until("the agent", || Ok(agent.process.log().matches("ready").count() == attached))?;
    }
    load.pass(150)?;
    drop(load);

    let records = agent.stop()?;
    let account = ledger.check(&server.admin, &records)?;
    assert!(account.recorded > 450, "{account:?}");
    assert_eq!(records.iter().filter(|record| record["reason"] == "the API server was down or starting").count(), 2);
    Ok(())
}

#[test]
fn ten_thousand_watches_with_aborts_timeouts_and_shed_load() -> Result<()> {
    needs_root!();
    let flags = ["--enable-priority-and-fairness=false", "--max-mutating-requests-inflight=2"];
    let (mut cluster, ledger) = (Cluster::with_flags(LATEST, &flags)?, Ledger::default());
    cluster.server.grant("cluster-admin", "hasty")?;
    let Cluster { base, server, .. } = &mut cluster;
    let mut agent = Capture::agent(base, server, "--record all")?;
    let open = |_| -> Result<Vec<_>> {
        let client = server.endpoint.client(&base.admin)?.with("user-agent", "watcher");
        let watch = |_| {
            Ok(client.request("GET", "/api/v1/limitranges?watch=true&resourceVersion=0").send()?.error_for_status()?)
        };
        (0..STREAMS).map(watch).collect()
    };
    let watches = (0..WATCHES / STREAMS).map(open).collect::<Result<Vec<_>>>()?;

    // Unlike the steady writers this caller is no admin, so the server sheds its load.
    let hasty = Credential::cert(base.ca.client("hasty", &[])?);
    let clients = [server.endpoint.client(&hasty)?, server.endpoint.client_over(Http::One, &hasty)?];
    let load = ledger.load(base, &server.endpoint, PAUSE)?;
    thread::scope(|scope| {
        for client in clients.iter().cycle().take(6) {
            scope.spawn(|| {
                for step in 0..60 {
                    let soon = Duration::from_micros(500 + step * 300);
                    ledger.create(
                        "hasty",
                        client,
                        &format!("?timeout={}us", soon.as_micros()),
                        Duration::from_secs(90),
                    );
                    ledger.create("hasty", client, "", soon);
                }
            });
        }
    });
    // Whatever the machine's speed, these time out, are abandoned or are shed.
    base.etcd.signal(Signal::STOP)?;
    thread::scope(|scope| {
        let create = |query, seconds| ledger.create("hasty", &clients[0], query, Duration::from_secs(seconds));
        [(); 4]
            .map(|()| scope.spawn(move || create("?timeout=2s", 90)))
            .into_iter()
            .for_each(|one| one.join().unwrap());
        create("", 1);
    });
    base.etcd.signal(Signal::CONT)?;
    load.pass(100)?;
    drop((load, watches));

    for status in [Some(429), Some(504), None] {
        assert!(ledger.count(|write| write.status == status) > 0, "no {status:?}");
    }
    assert_eq!(ledger.count(|write| write.status != Some(201) && !write.name.starts_with("hasty")), 0);
    let records = agent.stop()?;
    no_gaps(&records);
    ledger.check(&server.admin, &records)?;
    assert_eq!(records.iter().filter(|record| record["client"]["userAgent"] == "watcher").count(), WATCHES);
    Ok(())
}
