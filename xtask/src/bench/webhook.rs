//! What the webhook adds to a write, beside one that only allows, and its memory on a large cluster.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{
    capture::Capture,
    cluster::Cluster,
    objects::{CONFIG_MAPS, DEPLOYMENTS, generated},
    process::Signal,
    wait_until,
};
use serde_json::{Value, json};

use super::{allower, changes::deployment, cost, median};

const REGISTRATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const UPDATES: usize = 1000;
const OBJECTS: usize = 100_000;
const CREATORS: usize = 8;
/// For a registration to take effect or to go, and for the last records.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    None,
    /// It only allows, under whodid's rules.
    Allows,
    /// The same with no `matchConditions`, as a webhook is registered that leaves nothing out.
    AllowsAll,
    Whodid,
}

/// The second `Allows` shows the noise.
const ROLES: [(&str, Role); 5] = [
    ("no webhook", Role::None),
    ("only allows", Role::Allows),
    ("its twin (noise)", Role::Allows),
    ("with no condition", Role::AllowsAll),
    ("whodid", Role::Whodid),
];

/// One role's figures for one update, in microseconds.
struct Costs {
    latency: f64,
    server: f64,
    whodid: f64,
}

fn whodid(cluster: &Cluster) -> Result<Capture> {
    Capture::webhook(&cluster.base, &cluster.kubeconfig()?, "")
}

fn register_allower(cluster: &Cluster, mut webhook: Value, role: Role) -> Result<()> {
    let authority = &cluster.base.ca;
    webhook["clientConfig"] =
        json!({"url": allower::start(authority)?, "caBundle": BASE64_STANDARD.encode(authority.pem())});
    // A call that fails would look cheap.
    webhook["failurePolicy"] = json!("Fail");
    if role == Role::AllowsAll {
        webhook["matchConditions"].take();
    }
    cluster
        .server
        .admin
        .post(REGISTRATIONS, &json!({"metadata": {"name": "allows"}, "webhooks": [webhook]}))?
        .ok()
        .map(drop)
}

/// The microseconds that one update takes, as `kubectl set image` sends it.
fn update(cluster: &Cluster, tag: &str) -> Result<f64> {
    let patch =
        json!({"spec": {"template": {"spec": {"containers": [{"name": "web", "image": format!("web:{tag}")}]}}}});
    let start = Instant::now();
    let path = format!("{DEPLOYMENTS}/web");
    cluster.server.admin.send("PATCH", &path, "application/strategic-merge-patch+json", patch.to_string())?.ok()?;
    Ok(start.elapsed().as_secs_f64() * 1e6)
}

fn round(clusters: &[Cluster], turn: usize) -> Result<Vec<Costs>> {
    // Two servers differ, so each takes each role in turn.
    let clusters: Vec<_> = (0..ROLES.len()).map(|role| &clusters[(role + turn) % ROLES.len()]).collect();
    let recorded = clusters[ROLES.len() - 1];
    let mut capture = whodid(recorded)?;
    let rules = recorded.server.admin.get(REGISTRATIONS)?.ok()?.body["items"][0]["webhooks"][0].take();
    for (cluster, (_, role)) in
        clusters.iter().zip(ROLES).filter(|(_, (_, role))| ![Role::None, Role::Whodid].contains(role))
    {
        register_allower(cluster, rules.clone(), role)?;
    }
    thread::sleep(SETTLE);

    let mut times = ROLES.map(|_| vec![]);
    let processes: Vec<_> = clusters.iter().map(|cluster| &cluster.server.process).chain([&capture.process]).collect();
    let cpu = cost(&processes, UPDATES, || {
        // One update at a time, to each server in turn, so that all meet the same noise.
        for number in 0..UPDATES {
            for role in (0..ROLES.len()).map(|at| (at * (1 + number % 4) + number) % ROLES.len()) {
                times[role].push(update(clusters[role], &format!("{turn}.{number}"))?);
            }
        }
        Ok(())
    })?;
    let confirmed = capture.stop()?.iter().filter(|record| record["review"] == "confirmed").count();
    ensure!(confirmed == UPDATES, "whodid confirmed {confirmed} updates, so its figures mean nothing");
    for cluster in &clusters {
        cluster.server.admin.delete(&format!("{REGISTRATIONS}/allows"))?;
    }
    let costs =
        |(times, server): (Vec<f64>, &f64)| Costs { latency: median(times), server: *server, whodid: cpu[ROLES.len()] };
    Ok(times.into_iter().zip(&cpu).map(costs).collect())
}

fn writes(rounds: usize) -> Result<()> {
    let clusters = ROLES.iter().map(|_| Cluster::start()).collect::<Result<Vec<_>>>()?;
    for cluster in &clusters {
        cluster.server.admin.post(DEPLOYMENTS, &deployment("web"))?.ok()?;
    }
    let rounds = rounds.next_multiple_of(ROLES.len());
    let all = (0..rounds).map(|turn| round(&clusters, turn)).collect::<Result<Vec<_>>>()?;
    let mean = |role: usize, figure: fn(&Costs) -> f64| {
        all.iter().map(|round| figure(&round[role])).sum::<f64>() / rounds as f64
    };

    println!(
        "\nA new image in a Deployment, one at a time (means of {rounds} rounds of {UPDATES}; ratios are to `only allows`)"
    );
    let titles = ["latency", "ratio", "added", "ratio", "server's CPU", "ratio", "added", "ratio"];
    println!("{:<18}{}", "", titles.map(|title| format!("{title:>13}")).concat());
    for (role, (name, _)) in ROLES.iter().enumerate() {
        let cells = |figure: fn(&Costs) -> f64| {
            let [none, allows, own] = [0, 1, role].map(|role| mean(role, figure));
            format!(
                "{own:>10.0} µs{:>13.3}{:>10.0} µs{:>13.2}",
                own / allows,
                own - none,
                (own - none) / (allows - none)
            )
        };
        println!("{name:<18}{}{}", cells(|costs| costs.latency), cells(|costs| costs.server));
    }
    println!("whodid itself takes {:.0} µs of CPU for each", mean(0, |costs| costs.whodid));

    let mut frozen = whodid(&clusters[0])?;
    let admin = &clusters[0].server.admin;
    admin.post(CONFIG_MAPS, &json!({"metadata": {"name": "large"}, "data": {"a": "<".repeat(1_000_000)}}))?.ok()?;
    let start = Instant::now();
    admin.patch(&format!("{CONFIG_MAPS}/large"), &json!({"metadata": {"labels": {"a": "b"}}}))?.ok()?;
    let took = start.elapsed().as_secs_f64();
    let record = frozen.wait_for("the patch", |record| record["action"] == "updated")?;
    println!("A patch whose review has 12 MB takes {took:.2} s, and is {}", record["review"]);
    frozen.process.signal(Signal::STOP)?;
    let waits = (0..5).map(|number| update(&clusters[0], &format!("frozen.{number}"))).collect::<Result<Vec<_>>>()?;
    println!(
        "While it is frozen, the slowest of {} takes {:.3} s",
        waits.len(),
        waits.iter().fold(0.0, |most, wait| wait.max(most)) / 1e6
    );
    Ok(())
}

fn memory() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut capture = whodid(&cluster)?;
    println!("\nMemory, on an empty cluster: {:.0} MiB", capture.process.memory("VmRSS")?);
    let mut object = generated("made-");
    object["data"] = json!({"setting": "x".repeat(500)});
    let start = Instant::now();
    thread::scope(|scope| {
        let create = || {
            (0..OBJECTS / CREATORS).try_for_each(|_| cluster.server.admin.post(CONFIG_MAPS, &object)?.ok().map(drop))
        };
        let creators: Vec<_> = (0..CREATORS).map(|_| scope.spawn(create)).collect();
        creators.into_iter().try_for_each(|creator| creator.join().expect("no creator panics"))
    })?;
    let rate = OBJECTS as f64 / start.elapsed().as_secs_f64();
    wait_until("every record", || Ok(capture.text()?.matches(r#""review":"confirmed""#).count() == OBJECTS))?;
    println!(
        "While {OBJECTS} ConfigMaps are made, {rate:.0} a second: a peak of {:.0} MiB",
        capture.process.memory("VmHWM")?
    );
    capture.terminate()?;

    let start = Instant::now();
    let capture = whodid(&cluster)?;
    println!(
        "Started among them: ready in {:.1} s, with a peak of {:.0} MiB",
        start.elapsed().as_secs_f64(),
        capture.process.memory("VmHWM")?
    );
    Ok(())
}

pub fn run(rounds: usize) -> Result<()> {
    writes(rounds)?;
    memory()
}
