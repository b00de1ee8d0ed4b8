//! Half a minute in the namespace `shop`: releases, a fight, a burst, a schedule, refusals, and an outage.

use std::{
    collections::HashMap,
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lab::{
    audit::text,
    client::{Credential, Http},
    helm,
    objects::{deployment, named, secret},
    packages::HELM_3,
    scene::Scene,
    wait_for,
};
use serde_json::{Value, json};

const SHOP: &str = "/api/v1/namespaces/shop";
const WORKER: &str = "/apis/apps/v1/namespaces/shop/deployments/worker";
const PULL_SECRETS: usize = 10;

pub struct Incident {
    pub began: Timestamp,
    /// One of the pods that went in the outage.
    pub lost_pod: String,
}

fn pause(millis: u64) {
    thread::sleep(Duration::from_millis(millis));
}

fn workload(name: &str, replicas: u32) -> Value {
    let mut object = deployment(name);
    object["apiVersion"] = json!("apps/v1");
    object["kind"] = json!("Deployment");
    object["spec"]["replicas"] = json!(replicas);
    // With no kubelet no pod gets ready, and a rolling update would never end.
    object["spec"]["strategy"] = json!({"type": "Recreate"});
    object["spec"]["template"]["spec"]["containers"] = json!([{"name": name, "image": format!("{name}:2.0")}]);
    object
}

fn write_chart(scene: &Scene) -> Result<()> {
    let folder = scene.cluster.base.folder().join("shop");
    fs::create_dir_all(folder.join("templates"))?;
    fs::write(folder.join("Chart.yaml"), "apiVersion: v2\nname: shop\nversion: 1.0.0\n")?;
    fs::write(folder.join("values.yaml"), "image: web:1.4\nreplicas: 2\n")?;
    let web = workload("web", 7).to_string().replace("web:2.0", "{{ .Values.image }}");
    Ok(fs::write(
        folder.join("templates/web.yaml"),
        web.replace(r#""replicas":7"#, r#""replicas": {{ .Values.replicas }} "#),
    )?)
}

/// The names of the web pods, once there are so many and all have this image.
fn web_pods(scene: &Scene, count: usize, image: &str) -> Result<Vec<String>> {
    wait_for("the pods", || {
        let list = scene.admin.get(&format!("{SHOP}/pods?labelSelector=app%3Dweb"))?.ok()?.body;
        let pods = list["items"].as_array().map_or(&[][..], Vec::as_slice);
        let is_there = pods.len() == count && pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image);
        Ok(is_there.then(|| pods.iter().map(|pod| text(&pod["metadata"]["name"]).into()).collect()))
    })
}

pub fn stage(scene: &Scene) -> Result<Incident> {
    println!("Staging an incident, which takes half a minute.");
    let base = &scene.cluster.base;
    let kubeconfigs = ["release-manager", "ci", "on-call"]
        .map(|user| Ok((user, base.kubeconfig(&scene.endpoint, &scene.person(user)?)?)));
    let kubeconfigs = kubeconfigs.into_iter().collect::<Result<HashMap<_, _>>>()?;
    let kubectl = |user: &str, arguments: &str| {
        println!("{user}$ kubectl {arguments}");
        base.kubectl(&kubeconfigs[user], &format!("{arguments} -n shop"))
    };
    let helm = |user: &str, arguments: &str| {
        println!("{user}$ helm {arguments}");
        helm::run(base, HELM_3, "secret", &kubeconfigs[user], &format!("{arguments} -n shop"))
    };
    write_chart(scene)?;
    scene.admin.post("/api/v1/namespaces", &named("shop"))?.ok()?;
    let [gitops, backup, credentials] = ["gitops", "backup", "credentials"].map(|name| scene.workload("ops", name));
    let gitops = gitops?.with("user-agent", "gitops-controller/v2.11");
    let (backup, credentials) =
        (backup?.with("user-agent", "backup/v1.3"), credentials?.with("user-agent", "credentials-sync/v0.8"));
    gitops.post(WORKER.trim_end_matches("/worker"), &workload("worker", 1))?.ok()?;
    backup.post(&format!("{SHOP}/configmaps"), &named("backup-state"))?.ok()?;
    let pull_secrets = (1..=PULL_SECRETS).map(|number| format!("pull-{number:02}"));
    pull_secrets
        .clone()
        .try_for_each(|name| scene.admin.post(&format!("{SHOP}/secrets"), &secret(&name))?.ok().map(drop))?;
    helm("release-manager", "install shop ./shop")?;
    web_pods(scene, 2, "web:1.4")?;
    pause(1500);

    let began = Timestamp::from_second(Timestamp::now().as_second())?;
    let keep_schedule = || {
        let start = Instant::now();
        (0..6).try_for_each(|run| {
            thread::sleep(Duration::from_millis(1000 + 5200 * run).saturating_sub(start.elapsed()));
            backup
                .patch(&format!("{SHOP}/configmaps/backup-state"), &json!({"data": {"run": run.to_string()}}))?
                .ok()
                .map(drop)
        })
    };
    let outage = || {
        pause(2000);
        helm("ci", "upgrade shop ./shop --set image=web:1.5")?;
        web_pods(scene, 2, "web:1.5")?;
        pause(1500);
        ensure!(
            helm("ci", "upgrade shop ./shop --set image=web:1.5,replicas=-1").is_err(),
            "a bad upgrade went through"
        );
        pause(1500);
        for _ in 0..4 {
            kubectl("on-call", "set image deploy/worker worker=worker:hotfix")?;
            pause(1100);
            let image = json!([{"name": "worker", "image": "worker:2.0"}]);
            gitops.patch(WORKER, &json!({"spec": {"template": {"spec": {"containers": image}}}}))?.ok()?;
            pause(1100);
        }
        let rotated = json!({"stringData": {"password": "rotated"}});
        pull_secrets
            .clone()
            .try_for_each(|name| credentials.patch(&format!("{SHOP}/secrets/{name}"), &rotated)?.ok().map(drop))?;
        let stale =
            scene.endpoint.client_over(Http::One, &Credential::token("stale"))?.with("user-agent", "old-dashboard/v1");
        (0..12).try_for_each(|_| stale.get(&format!("{SHOP}/pods")).map(|_| pause(250)))?;
        let lost_pod = web_pods(scene, 2, "web:1.5")?.pop().context("there is no pod")?;
        kubectl("on-call", "scale deploy/web --replicas=0")?;
        web_pods(scene, 0, "")?;
        pause(3000);
        helm("release-manager", "rollback shop 1")?;
        web_pods(scene, 2, "web:1.4").map(|_| lost_pod)
    };
    let lost_pod = thread::scope(|scope| {
        let schedule = scope.spawn(keep_schedule);
        let lost_pod = outage()?;
        schedule.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| lost_pod)
    })?;
    Ok(Incident { began, lost_pod })
}
