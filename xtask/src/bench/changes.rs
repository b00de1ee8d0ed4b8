//! What `--changes safe` costs against `off`, on updates of a typical Deployment.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use aya::sys::{Stats, enable_stats};
use lab::{capture::Capture, cluster::Cluster, objects::DEPLOYMENTS};
use serde_json::{Value, json};

use super::{cost, traps};

const UPDATES: usize = 2000;
const CALLERS: usize = 4;
/// For an agent to write what it holds.
const SETTLE: Duration = Duration::from_millis(800);
/// The second shows the noise.
const MODES: [&str; 3] = ["off", "off", "safe"];

/// One mode's figures for one update, in microseconds unless they say otherwise.
struct Costs {
    server: f64,
    agent: f64,
    in_bpf: f64,
    hits: f64,
    stored_bytes: f64,
    agent_mib: f64,
}

/// Two containers with probes, limits, variables and volumes, and the annotation that `kubectl apply` leaves.
pub fn deployment(name: &str) -> Value {
    let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/part-of": "shop", "app.kubernetes.io/version": "1.8.2"});
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10});
    let container = |name: &str| {
        json!({
            "name": name, "image": format!("registry.example.com/shop/{name}:1.8.2"), "args": ["--config=/etc/app/config.yaml"],
            "env": (0..6).map(|n| json!({"name": format!("SETTING_{n}"), "value": "some-value-of-usual-length"})).collect::<Vec<_>>(),
            "ports": [{"name": "http", "containerPort": 8000 + name.len()}], "livenessProbe": probe, "readinessProbe": probe,
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
        })
    };
    let pod = json!({"containers": [container("web"), container("sidecar")], "volumes": [{"name": "config", "configMap": {"name": name}}]});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": spec.to_string()});
    json!({"metadata": {"name": name, "labels": labels, "annotations": applied}, "spec": spec})
}

/// Each caller sets a new image in a Deployment of its own, as `kubectl set image` does.
fn update_all(clusters: &[&Cluster], round: usize) -> Result<()> {
    let update = |cluster: &Cluster, caller: usize| {
        (0..UPDATES / CALLERS).try_for_each(|number| {
            let containers =
                json!([{"name": "web", "image": format!("registry.example.com/shop/web:1.{round}.{number}")}]);
            let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}}).to_string();
            let path = format!("{DEPLOYMENTS}/web-{caller}");
            cluster.server.admin.send("PATCH", &path, "application/strategic-merge-patch+json", patch)?.ok().map(drop)
        })
    };
    thread::scope(|scope| {
        let callers = clusters
            .iter()
            .flat_map(|cluster| (0..CALLERS).map(move |caller| scope.spawn(move || update(cluster, caller))));
        callers.collect::<Vec<_>>().into_iter().try_for_each(|caller| caller.join().expect("no caller panics"))
    })
}

fn round(clusters: &[Cluster], turn: usize) -> Result<Vec<Costs>> {
    // Two servers differ by more than the probes cost, so each takes each role in turn.
    let clusters: Vec<_> = (0..MODES.len()).map(|role| &clusters[(role + turn) % MODES.len()]).collect();
    let start = |(cluster, mode): (&&Cluster, &str)| {
        Capture::agent(&cluster.base, &cluster.server, &format!("--changes {mode}"))
    };
    let mut agents = clusters.iter().zip(MODES).map(start).collect::<Result<Vec<_>>>()?;
    let processes =
        clusters.iter().map(|cluster| &cluster.server.process).chain(agents.iter().map(|agent| &agent.process));
    let cpu =
        cost(&processes.collect::<Vec<_>>(), UPDATES, || update_all(&clusters, turn).map(|()| thread::sleep(SETTLE)))?;

    let costs = agents.iter_mut().enumerate().map(|(role, agent)| {
        let each = |key| agent.process.bpf_total("prog_id", key).map(|sum| sum / UPDATES as f64);
        let (in_bpf, hits, agent_mib) = (each("run_time_ns")? / 1e3, each("run_cnt")?, agent.process.memory("VmRSS")?);
        agent.terminate()?;
        let seen = agent.text()?.matches("containers[name=web].image").count();
        ensure!(
            seen == if MODES[role] == "safe" { UPDATES } else { 0 },
            "an agent saw {seen} changes, so its figures mean nothing"
        );
        let stored_bytes = agent.store_bytes()? as f64 / UPDATES as f64;
        Ok(Costs { server: cpu[role], agent: cpu[MODES.len() + role], in_bpf, hits, stored_bytes, agent_mib })
    });
    costs.collect()
}

pub fn run(rounds: usize) -> Result<()> {
    let _counting = enable_stats(Stats::RunTime)?;
    let clusters = MODES.iter().map(|_| Cluster::start()).collect::<Result<Vec<_>>>()?;
    let mut json_bytes = 0;
    for (cluster, caller) in clusters.iter().flat_map(|cluster| (0..CALLERS).map(move |caller| (cluster, caller))) {
        json_bytes =
            cluster.server.admin.post(DEPLOYMENTS, &deployment(&format!("web-{caller}")))?.ok()?.body.to_string().len();
    }
    let agent = Capture::agent(&clusters[0].base, &clusters[0].server, "")?;
    let sampled = || update_all(&[&clusters[0]], usize::MAX);
    let trap = traps::cost_in_place(clusters[0].server.process.pid(), &agent.process, sampled)?;
    drop(agent);
    let rounds = rounds.next_multiple_of(MODES.len());
    let all = (0..rounds).map(|turn| round(&clusters, turn)).collect::<Result<Vec<_>>>()?;

    println!(
        "\nA new image in a Deployment of {json_bytes} bytes of JSON (means of {rounds} rounds of {UPDATES}, {trap:.2} µs a trap)"
    );
    let titles = ["server", "against off", "probes", "hits", "agent", "agent's RSS", "on disk"];
    println!("{:<10}{}", "--changes", titles.map(|title| format!("{title:>14}")).concat());
    let mean = |role: usize, figure: &dyn Fn(&Costs) -> f64| {
        all.iter().map(|round| figure(&round[role])).sum::<f64>() / rounds as f64
    };
    let probes = |costs: &Costs| costs.in_bpf + costs.hits * trap;
    for (role, mode) in MODES.iter().enumerate() {
        let server = mean(role, &|costs| costs.server);
        println!(
            "{mode:<10}{server:>11.0} µs{:>14.3}{:>11.1} µs{:>14.1}{:>11.1} µs{:>10.0} MiB{:>12.0} B",
            server / mean(0, &|costs| costs.server),
            mean(role, &probes),
            mean(role, &|costs| costs.hits),
            mean(role, &|costs| costs.agent),
            mean(role, &|costs| costs.agent_mib),
            mean(role, &|costs| costs.stored_bytes),
        );
    }
    let share =
        |figure: &dyn Fn(&Costs) -> f64| (mean(2, figure) - mean(0, figure)) * 100.0 / mean(0, &|costs| costs.server);
    println!(
        "As a share of the server's CPU, safe adds {:.2}% in the probes and {:.2}% in the agent",
        share(&probes),
        share(&|costs| costs.agent)
    );
    Ok(())
}
