//! One incident on a real control plane, as its audit log, the agent and the webhook each recorded it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Result, anyhow};
use lab::{
    audit::text,
    capture::{Capture, json_lines, whodid},
    client::{Client, Credential},
    cluster::{Base, Cluster},
    helm,
    objects::*,
    packages::{HELM_3, LATEST},
    process::{Signal, free_port},
    wait_for, wait_until, workload,
};
use serde_json::{Value, json};

const CONTROLLERS: &str = "deployment,replicaset,garbagecollector,namespace";
const SHOP: &str = "/api/v1/namespaces/shop";
const SHOP_DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/shop/deployments";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Metadata,
    RequestResponse,
}

pub struct Incident {
    /// The server's own file, with every stage.
    pub log: PathBuf,
    /// Those of the time in which the agent ran, with each one's line.
    pub events: Vec<Value>,
    pub lines: Vec<String>,
    /// The end of that time. The controllers may go on after it.
    pub until: String,
    pub agent: PathBuf,
    pub webhook: PathBuf,
    /// The pods that a scaling made, that a rollout made, and that went with their Deployment.
    pub scaled_pod: String,
    pub rolled_pod: String,
    pub collected_pod: String,
    /// Pods that went for one caller's scaling, just after a bystander had annotated their Deployment.
    pub contested_pods: [String; 2],
    pub tokens: Vec<String>,
}

impl Incident {
    /// It happens once for all tests.
    pub fn at(level: Level) -> Result<&'static Self> {
        static INCIDENTS: [OnceLock<Result<Incident, String>>; 2] = [const { OnceLock::new() }; 2];
        let incident = INCIDENTS[level as usize].get_or_init(|| happen(level).map_err(|error| format!("{error:?}")));
        incident.as_ref().map_err(|error| anyhow!("{error}"))
    }
}

fn pods(admin: &Client, app: &str, count: usize) -> Result<Vec<String>> {
    wait_for("the pods", || {
        let list = admin.get(&format!("{SHOP}/pods?labelSelector=app%3D{app}"))?.ok()?.body;
        let names = list["items"].as_array().into_iter().flatten().map(|pod| text(&pod["metadata"]["name"]).to_owned());
        Ok(Some(names.collect::<Vec<_>>()).filter(|names| names.len() == count))
    })
}

fn happen(level: Level) -> Result<Incident> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("incident-{level:?}"));
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    let base = Base::start()?;
    let (flags, log) =
        base.audit_flags(&format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: {level:?}\n"))?;
    let cluster = Cluster::on(base, LATEST, &flags)?;
    let (base, server, admin) = (&cluster.base, &cluster.server, &cluster.server.admin);
    let callers = workload::callers(&cluster, &server.endpoint)?;
    let mut controllers = cluster.controllers(CONTROLLERS)?;
    let credential = |name: &str| Ok::<_, anyhow::Error>(Credential::cert(base.ca.client(name, &["system:masters"])?));
    let person = |name: &str| server.endpoint.client(&credential(name)?);
    let kubeconfig = |name: &str| base.kubeconfig(&server.endpoint, &credential(name)?);

    let mut webhook = whodid(&format!("webhook --register https://127.0.0.1:{}", free_port()?))?;
    let mut webhook =
        Capture::start(base, webhook.arg("--kubeconfig").arg(cluster.kubeconfig()?), &folder.join("webhook"))?;
    let mut agent = whodid(&format!("agent --record all --node-name cp-1 --pid {}", server.process.pid()))?;
    let mut agent = Capture::start(base, &mut agent, &folder.join("agent"))?;
    let from = format!("{:.6}", jiff::Timestamp::now());
    workload::send(&callers, 0, 1)?;

    admin.post("/api/v1/namespaces", &named("shop"))?.ok()?;
    person("founder")?.post(&format!("{SHOP}/secrets"), &secret("app-secret"))?.ok()?;
    base.kubectl(&kubeconfig("remover")?, "-n shop delete secret app-secret")?;
    person("restorer")?.post(&format!("{SHOP}/secrets"), &secret("app-secret"))?.ok()?;
    base.kubectl(&kubeconfig("bystander")?, "-n shop delete secret app-secret --dry-run=server")?;

    let label = json!({"metadata": {"labels": {"team": "a"}}});
    person("founder")?.post(&format!("{SHOP}/configmaps"), &named("settings"))?.ok()?;
    person("editor")?
        .with("impersonate-user", "deployer")
        .patch(&format!("{SHOP}/configmaps/settings"), &label)?
        .ok()?;
    person("repeater")?.patch(&format!("{SHOP}/configmaps/settings"), &label)?.ok()?;
    admin.post(&format!("{SHOP}/pods"), &pod("shell"))?.ok()?;
    person("visitor")?.get(&format!("{SHOP}/pods/shell/exec?stdout=true&command={SECRET_VALUE}"))?;

    for name in ["web", "api", "old", "lagging", "drifting"] {
        person("founder")?.post(SHOP_DEPLOYMENTS, &deployment(name))?.ok()?;
    }
    let before = [pods(admin, "web", 2)?, pods(admin, "api", 2)?].concat();
    let collected_pod = pods(admin, "old", 2)?.remove(0);
    base.kubectl(&kubeconfig("scaler")?, "-n shop scale deploy/web --replicas=3")?;
    let scaled_pod = pods(admin, "web", 3)?.into_iter().find(|name| !before.contains(name)).unwrap();
    base.kubectl(&kubeconfig("roller")?, "-n shop set image deploy/api main=next")?;
    let rolled_pod = pods(admin, "api", 3)?.into_iter().find(|name| !before.contains(name)).unwrap();
    base.kubectl(&kubeconfig("remover")?, "-n shop delete deploy/old")?;
    pods(admin, "old", 0)?;

    let contested_pods = [pods(admin, "lagging", 2)?.remove(0), pods(admin, "drifting", 2)?.remove(0)];
    let note = json!({"metadata": {"annotations": {"note": "seen"}}});
    let none = json!({"spec": {"replicas": 0}});
    controllers.signal(Signal::STOP)?;
    person("scaler")?.patch(&format!("{SHOP_DEPLOYMENTS}/lagging"), &none)?.ok()?;
    for name in ["lagging", "drifting"] {
        person("bystander")?.patch(&format!("{SHOP_DEPLOYMENTS}/{name}"), &note)?.ok()?;
    }
    controllers.signal(Signal::CONT)?;
    pods(admin, "lagging", 0)?;
    let set = format!("/apis/apps/v1/namespaces/shop/replicasets/{}", contested_pods[1].rsplit_once('-').unwrap().0);
    wait_until("the annotation's copy", || Ok(admin.get(&set)?.body["metadata"]["annotations"]["note"] == "seen"))?;
    controllers.signal(Signal::STOP)?;
    person("scaler")?.patch(&format!("{set}/scale"), &none)?.ok()?;
    controllers.signal(Signal::CONT)?;
    wait_until("the scaling's undoing", || Ok(admin.get(&set)?.body["spec"]["replicas"] == 2))?;

    admin.post("/api/v1/namespaces", &named("doomed"))?.ok()?;
    person("founder")?.post("/api/v1/namespaces/doomed/secrets", &secret("tenant"))?.ok()?;
    person("remover")?.delete("/api/v1/namespaces/doomed")?.ok()?;

    helm::write_chart(base, 0)?;
    for (name, command) in
        [("installer", "install shop ./chart"), ("upgrader", "upgrade shop ./chart"), ("remover", "uninstall shop")]
    {
        helm::run(base, HELM_3, "secret", &kubeconfig(name)?, command)?;
    }
    let until = format!("{:.6}", jiff::Timestamp::now());
    let last = admin.get("/version")?.audit_id().to_owned();
    agent.record(&last)?;
    wait_until("the audit log", || Ok(fs::read_to_string(&log)?.matches(&last).count() == 2))?;
    webhook.wait_for("the uninstall", |record| {
        record["verb"] == "delete" && record["object"]["name"] == "sh.helm.release.v1.shop.v2"
    })?;
    webhook.terminate()?;
    agent.terminate()?;

    let mut whole = fs::read_to_string(&log)?;
    whole.truncate(whole.rfind('\n').unwrap() + 1);
    fs::write(folder.join("audit.log"), &whole)?;
    let during = json_lines(&whole)?.into_iter().zip(whole.lines().map(String::from));
    let (events, lines) =
        during.filter(|(event, _)| (&*from..&*until).contains(&text(&event["requestReceivedTimestamp"]))).unzip();
    Ok(Incident {
        log: folder.join("audit.log"),
        events,
        lines,
        until,
        agent: folder.join("agent"),
        webhook: folder.join("webhook"),
        scaled_pod,
        rolled_pod,
        collected_pod,
        contested_pods,
        tokens: callers.iter().filter_map(|caller| caller.credential.token.clone()).collect(),
    })
}
