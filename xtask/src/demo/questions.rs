//! A pod that is gone, and a Secret that comes back.

use std::{thread, time::Duration};

use anyhow::{Context, Result, ensure};
use lab::{
    audit::text,
    objects::{PODS, SECRETS, secret},
    scene::{Mode, Scene},
    wait_for,
};

pub fn run() -> Result<()> {
    if !lab::can_trace() {
        println!(
            "Without root there is no eBPF. This demo uses the proxy, which sees no changed fields and no causes."
        );
        return the_secret_comes_back(&Scene::start(Mode::Proxy, "-o none")?);
    }
    println!("The eBPF agent attaches to the running server.");
    let scene = Scene::start(Mode::Agent, "-o none")?;
    the_secret_comes_back(&scene)?;
    the_pod_is_gone(&scene)
}

/// Prints a question and its answer, as on a terminal of 100 columns.
fn ask(scene: &Scene, question: &str) -> Result<String> {
    let answer = lab::process::output(scene.command(question)?.env("COLUMNS", "100"))?;
    print!("\n$ whodid {question}\n{answer}");
    Ok(answer)
}

fn the_secret_comes_back(scene: &Scene) -> Result<()> {
    let fleet = scene.workload("fleet", "agent")?.with("user-agent", "fleetagent/v0.9");
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    println!("\n$ kubectl delete secret app-secret");
    print!("{}", scene.kubectl("delete secret app-secret")?);
    thread::sleep(Duration::from_secs(2));
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    println!("\nAnd yet it is back.");
    ask(scene, "secret/app-secret").map(drop)
}

fn the_pod_is_gone(scene: &Scene) -> Result<()> {
    let _controllers = scene.cluster.controllers("deployment,replicaset")?;
    let kubectl = |user: &str, arguments: &str| {
        println!("{user}$ kubectl {arguments}");
        let base = &scene.cluster.base;
        base.kubectl(&base.kubeconfig(&scene.endpoint, &scene.person(user)?)?, arguments)
    };
    let wait_for_pods = |count: usize| {
        wait_for("the pods", || {
            let pods = scene.admin.get(PODS)?.ok()?.body["items"].take();
            Ok(pods.as_array().filter(|pods| pods.len() == count).cloned())
        })
    };
    println!();
    kubectl("ci", "create deployment web --image=web:1 --replicas=3")?;
    let pods = wait_for_pods(3)?;
    kubectl("on-call", "scale deployment web --replicas=0")?;
    wait_for_pods(0)?;
    kubectl("ci", "set image deployment web web=web:2")?;

    ask(scene, "deploy/web")?;
    let pod = text(&pods.first().context("there is no pod")?["metadata"]["name"]);
    let answer = ask(scene, &format!("pod/{pod}"))?;
    ensure!(answer.contains("after on-call scaled deployment web from 3 to 0"), "the answer lacks the cause");
    Ok(())
}
