//! The further situations of docs/recipes.md.

use anyhow::Result;
use lab::{
    backend::{self, EchoServer},
    client::Credential,
    needs_root,
    objects::*,
    raw::Connection,
    scene::{Mode, Scene},
    wait_until,
};
use serde_json::{Value, json};

use crate::checks::says;

fn gone(scene: &Scene, path: &str) -> Result<()> {
    wait_until(path, || Ok(scene.admin.get(path)?.status == 404))
}

#[test]
fn an_empty_name_deletes_a_whole_collection() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    ["a", "b"].iter().try_for_each(|name| scene.admin.post(CONFIG_MAPS, &named(name))?.ok().map(drop))?;
    scene.workload("ci", "cleanup")?.delete(&format!("{CONFIG_MAPS}/"))?.ok()?;
    for name in ["a", "b"] {
        let parts =
            ["Deleted by service account ci/cleanup", "a delete of the whole collection", "deleted (collection)"];
        says(&scene.ask(&format!("cm/{name}"))?, &parts);
    }
    Ok(())
}

#[test]
fn a_namespace_is_deleted() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    let _controllers = scene.cluster.controllers("namespace")?;
    scene.kubectl("create namespace shop")?;
    scene.kubectl("create configmap settings -n shop")?;
    scene.endpoint.client(&scene.person("tidy")?)?.delete("/api/v1/namespaces/shop")?.ok()?;
    gone(&scene, "/api/v1/namespaces/shop")?;
    let cause = "It went with its namespace shop, which tidy deleted";
    says(&scene.ask("cm/settings -n shop")?, &["after tidy deleted namespace shop", cause, "namespace-controller"]);
    says(&scene.ask("ns/shop")?, &["Deleted by tidy", "Removed ", "namespace-controller"]);
    Ok(())
}

#[test]
fn the_garbage_collector_follows_a_deletion() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    let _controllers = scene.cluster.controllers("deployment,replicaset,garbagecollector")?;
    scene.admin.post(DEPLOYMENTS, &deployment("web"))?.ok()?;
    let pod = lab::wait_for("a pod", || {
        Ok(scene.admin.get(PODS)?.body["items"][0]["metadata"]["name"].as_str().map(String::from))
    })?;
    scene.endpoint.client(&scene.person("tidy")?)?.delete(&format!("{DEPLOYMENTS}/web"))?.ok()?;
    scene.kubectl("create configmap bystander")?;
    scene.kubectl("delete configmap bystander")?;
    gone(&scene, &format!("{PODS}/{pod}"))?;
    let answer = scene.ask(&format!("pod/{pod}"))?;
    says(&answer, &["after tidy deleted deployment web", "generic-garbage-collector"]);
    assert!(!answer.contains("kubernetes-admin"), "{answer}");
    Ok(())
}

#[test]
fn a_kubelet_removes_a_pod_after_its_grace_period() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    let node = scene.cluster.base.ca.client("system:node:n", &["system:nodes"])?;
    let (kubelet, drainer) = (scene.endpoint.client(&Credential::cert(node))?, scene.workload("ops", "drainer")?);
    for name in ["deleted", "evicted"] {
        let mut object = pod(name);
        object["spec"]["nodeName"] = json!("n");
        scene.admin.post(PODS, &object)?.ok()?;
        scene.admin.patch(&format!("{PODS}/{name}/status"), &json!({"status": {"phase": "Running"}}))?.ok()?;
    }
    scene.kubectl("delete pod deleted --wait=false")?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}});
    drainer.post(&format!("{PODS}/evicted/eviction"), &eviction)?.ok()?;
    says(&scene.ask("po/deleted")?, &["Deleted by kubernetes-admin", "removal has not been seen"]);
    for (name, headline) in
        [("deleted", "Deleted by kubernetes-admin"), ("evicted", "Evicted by service account ops/drainer")]
    {
        kubelet.json("DELETE", &format!("{PODS}/{name}"), &json!({"gracePeriodSeconds": 0}))?.ok()?;
        let answer = scene.ask(&format!("po/{name}"))?;
        assert!(
            answer.starts_with(headline) && answer.lines().nth(1).unwrap().ends_with("later by system:node:n."),
            "{answer}"
        );
    }
    Ok(())
}

#[test]
fn a_crd_is_deleted() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    scene.cluster.server.install_widgets()?;
    scene.admin.post(WIDGETS, &widget(json!({"name": "w"})))?.ok()?;
    scene.endpoint.client(&scene.person("tidy")?)?.delete(&format!("{CRDS}/widgets.example.com"))?.ok()?;
    gone(&scene, &format!("{CRDS}/widgets.example.com"))?;
    let cause = "It went with its definition widgets.example.com, which tidy deleted";
    says(&scene.ask("Widget/w")?, &["after tidy deleted", cause, "the API server itself"]);
    Ok(())
}

#[test]
fn a_deployment_scales_itself_back_up() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    let (autoscaler, path) = (scene.workload("ops", "autoscaler")?, format!("{DEPLOYMENTS}/web"));
    scene.admin.post(DEPLOYMENTS, &deployment("web"))?.ok()?;
    scene.kubectl("scale deploy/web --replicas=0")?;
    autoscaler.patch(&format!("{path}/scale"), &json!({"spec": {"replicas": 3}}))?.ok()?;
    scene.admin.patch(&format!("{path}/status"), &json!({"status": {"replicas": 3}}))?.ok()?;
    let rows = ["scaled", "kubectl scale", "scaled", "ops/autoscaler", "updated status"];
    says(
        &scene.ask("deploy/web --all")?,
        &[&["Scaled from 0 to 3 by service account ops/autoscaler"][..], &rows].concat(),
    );
    Ok(())
}

#[test]
fn two_controllers_fight() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    let fighters = [scene.workload("a", "argo")?, scene.workload("b", "flux")?];
    scene.admin.post(CONFIG_MAPS, &named("c"))?.ok()?;
    for n in 0..300 {
        fighters[n % 2].patch(&format!("{CONFIG_MAPS}/c"), &json!({"data": {"owner": (n % 2).to_string()}}))?.ok()?;
    }
    let answer = scene.ask("cm/c")?;
    let fight = "service account a/argo and service account b/flux are fighting over data.owner, with 300 changes in";
    says(&answer, &[fight, "/s)", "updated x150", "b/flux", "updated x149", "a/argo"]);
    assert!(answer.lines().count() < 15, "{answer}");
    Ok(())
}

#[test]
fn a_dry_run_deletes_nothing() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    scene.kubectl("create configmap c")?;
    scene.kubectl("delete configmap c --dry-run=server")?;
    says(&scene.ask("cm/c")?, &["Created by", "Nothing was deleted", "delete (no change)"]);
    Ok(())
}

#[test]
fn an_expired_certificate_is_named() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    scene.endpoint.client(&Credential::cert(scene.cluster.base.ca.expired_client("old-backup", &[])?))?.get(PODS)?;
    says(
        &scene.ask("log --status 401")?,
        &["list   401", "presented as CN=old-backup, expired 2020-01-01", "from 127.0.0.1"],
    );
    Ok(())
}

#[test]
fn several_people_share_one_name() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    let (base, other) = (&scene.cluster.base, scene.person("kubernetes-admin")?);
    scene.kubectl("create configmap c")?;
    base.kubectl(&base.kubeconfig(&scene.endpoint, &other)?, "delete configmap c")?;
    let [first, second] =
        [&base.admin, &other].map(|credential| format!("(cert {:.4})", credential.cert.as_ref().unwrap().sha256));
    says(&scene.ask("cm/c")?, &[&first, "127.0.0.1", "(session ", &second, "127.0.0.1", "(session "]);
    assert_eq!(scene.json("top --by cert --resource cm")?["rows"].as_array().unwrap().len(), 2);
    Ok(())
}

#[test]
fn someone_acts_as_another() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    scene.kubectl("create configmap c --as deployer --as-group system:masters")?;
    says(&scene.ask("cm/c")?, &["Created by kubernetes-admin as deployer"]);
    for (user, count) in [("deployer", 1), ("kubernetes-admin", 1), ("deploy", 0)] {
        assert_eq!(scene.log(&format!("--user {user} --resource cm"))?.len(), count);
    }
    Ok(())
}

#[test]
fn someone_runs_exec() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    EchoServer::start(&scene.cluster.base.ca)?.serve_node(&scene.admin, "n", "db")?;
    let line = format!("GET {PODS}/db/exec?command=swordfish&stdout=true");
    assert_eq!(
        Connection::open(&scene.endpoint, &scene.person("curious")?)?.send(line, backend::WEBSOCKET, "")?.status(),
        101
    );
    let found = scene.log("--resource pods/exec")?;
    let seen = json!([found[0]["user"]["name"], found[0]["object"]["name"], found[0]["query"], found.len()]);
    assert_eq!(seen, json!(["curious", "db", "command=REDACTED&stdout=true", 1]));
    says(&scene.ask("pod/db")?, &["Last exec by curious"]);
    for file in std::fs::read_dir(&scene.capture.data_dir)? {
        assert_eq!(memchr::memmem::find(&std::fs::read(file?.path())?, b"swordfish"), None);
    }
    Ok(())
}

#[test]
fn something_floods_the_server_with_lists() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "--record all")?;
    let scraper = scene.workload("mon", "scraper")?.with("user-agent", "scraper/2");
    (0..200).try_for_each(|_| scraper.get(PODS)?.ok().map(drop))?;
    let answer = scene.json("top --verb list --by user,user-agent")?;
    let key = json!({"user": "system:serviceaccount:mon:scraper", "user-agent": "scraper/2"});
    let seen: Value = json!([answer["rows"][0]["key"], answer["rows"][0]["count"], answer["coverage"]["complete"]]);
    assert_eq!(seen, json!([key, 200, true]));
    Ok(())
}
