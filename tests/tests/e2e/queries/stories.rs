//! The five stories of docs/recipes.md.

use std::time::Duration;

use anyhow::Result;
use lab::{
    audit::text,
    client::Credential,
    cluster::Cluster,
    helm, needs_root,
    objects::*,
    packages::{HELM_3, HELM_4},
    process::Signal,
    scene::{Mode, Scene},
};
use serde_json::json;

use crate::checks::says;

fn the_secret_that_comes_back(mode: Mode) -> Result<()> {
    let scene = Scene::start(mode, "")?;
    let fleet = scene.workload("fleet", "agent")?.with("user-agent", "fleetagent/v0.9");
    scene.cluster.server.admin.post(SECRETS, &secret("app-secret"))?.ok()?;
    for _ in 0..2 {
        scene.kubectl("delete secret app-secret")?;
        fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    }
    let answer = scene.ask("secret/app-secret")?;
    assert!(answer.starts_with("Recreated by service account fleet/agent (pod agent-7d9c), "), "{answer}");
    let round = [
        "deleted",
        "200",
        "kubernetes-admin (cert ",
        "127.0.0.1",
        "kubectl delete",
        "created",
        "201",
        "sa fleet/agent",
        "fleetagent/v0.9",
    ];
    let coverage =
        if mode == Mode::Agent { "no gaps." } else { "a proxy sees only the clients that are pointed at it" };
    says(
        &answer,
        &[
            &["after kubernetes-admin deleted it.", "TIME (UTC)"][..],
            &round,
            &round,
            &["Coverage: cp-1 since", coverage],
        ]
        .concat(),
    );

    let answer = scene.json("history Secrets app-secret")?;
    let records = answer["records"].as_array().unwrap();
    assert_eq!(
        records[records.len() - 4..].iter().map(|record| text(&record["verb"])).collect::<Vec<_>>(),
        ["delete", "create", "delete", "create"]
    );
    assert_eq!(
        json!([answer["coverage"]["complete"], answer["coverage"]["nodes"], answer["coverage"]["gaps"]]),
        json!([mode == Mode::Agent, ["cp-1"], []])
    );
    // The store gives back exactly what was printed.
    assert_eq!(records.last(), Some(&scene.capture.record(text(&records[records.len() - 1]["auditId"]))?));
    Ok(())
}

#[test]
fn the_secret_that_comes_back_with_the_agent() -> Result<()> {
    needs_root!();
    the_secret_that_comes_back(Mode::Agent)
}

#[test]
fn the_secret_that_comes_back_through_the_proxy() -> Result<()> {
    the_secret_that_comes_back(Mode::Proxy)
}

#[test]
fn secrets_pile_up() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "")?;
    let operator = scene.workload("ops", "operator")?;
    let names = (0..60)
        .map(|_| Ok(operator.post(SECRETS, &generated("sa-token-"))?.ok()?.meta("name").to_owned()))
        .collect::<Result<Vec<_>>>()?;
    names[..5].iter().try_for_each(|name| operator.delete(&format!("{SECRETS}/{name}"))?.ok().map(drop))?;
    scene.admin.post(SECRETS, &secret("unrelated"))?.ok()?;

    let rows = scene.json("top --resource secrets --by user,name-prefix")?["rows"].take();
    let key = json!({"user": "system:serviceaccount:ops:operator", "name-prefix": "sa-token-"});
    assert_eq!(
        json!([rows[0]["key"], rows[0]["count"], rows[0]["created"], rows[0]["deleted"], rows[1]["count"], rows[2]]),
        json!([key, 65, 60, 5, 1, null])
    );
    assert_eq!(rows[0]["buckets"].as_array().unwrap().iter().filter_map(|count| count.as_u64()).sum::<u64>(), 65);
    says(
        &scene.ask("top --resource secrets --by user,name-prefix")?,
        &["NAME-PREFIX", "RATE", "ops:operator", "sa-token-", "65", "/", "60", "5", "█", "Coverage"],
    );
    says(&scene.ask(&format!("secret/{}", names[30]))?, &["Created by service account ops/operator"]);
    Ok(())
}

fn who_made_this_helm_revision(mode: Mode) -> Result<()> {
    let scene = Scene::start(mode, "")?;
    let base = &scene.cluster.base;
    helm::write_chart(base, 10)?;
    let steps = [("installer", "install {} ./chart"), ("upgrader", "upgrade {} ./chart"), ("on-call", "rollback {} 1")];
    for (release, version, driver) in [("shop", HELM_3, "secret"), ("shop.v2", HELM_4, "configmap")] {
        for (user, command) in steps {
            helm::run(
                base,
                version,
                driver,
                &base.kubeconfig(&scene.endpoint, &scene.person(user)?)?,
                &command.replace("{}", release),
            )?;
        }
        let answer = scene.json(&format!("helm {release}"))?;
        let authors: Vec<_> = answer["revisions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|made| json!([made["revision"], made["record"]["user"]["name"]]))
            .collect();
        assert_eq!(json!(authors), json!([[1, "installer"], [2, "upgrader"], [3, "on-call"]]));
    }
    helm::run(base, HELM_3, "secret", &scene.kubeconfig, "uninstall shop")?;
    says(
        &scene.ask("helm shop")?,
        &[
            "Revision 3 of shop was made by on-call",
            "removed by kubernetes-admin",
            "AUTHOR",
            "installer",
            "Helm/3.19",
            "upgrader",
            "on-call",
        ],
    );

    // Helm 2 is not packaged, and its Tiller needs a kubelet, so this writes what Tiller did.
    scene
        .workload("kube-system", "tiller")?
        .post("/api/v1/namespaces/kube-system/configmaps", &named("legacy.v1"))?
        .ok()?;
    says(
        &scene.ask("helm legacy")?,
        &["service account kube-system/tiller", "The person who asked Tiller is not visible"],
    );
    says(&scene.ask("helm absent")?, &["No revision of absent"]);
    Ok(())
}

#[test]
fn who_made_this_helm_revision_with_the_agent() -> Result<()> {
    needs_root!();
    who_made_this_helm_revision(Mode::Agent)
}

#[test]
fn who_made_this_helm_revision_through_the_proxy() -> Result<()> {
    who_made_this_helm_revision(Mode::Proxy)
}

#[test]
fn the_rotation_that_did_nothing() -> Result<()> {
    needs_root!();
    let mut scene = Scene::on(Cluster::start()?, Mode::Agent, "")?;
    let rotator = scene.workload("ops", "rotator")?;
    let intern = scene.endpoint.client(&Credential::cert(scene.cluster.base.ca.client("intern", &[])?))?;
    for name in ["untouched", "forbidden", "stale", "invalid", "same", "dry", "slow"] {
        scene.admin.post(SECRETS, &secret(name))?.ok()?;
    }
    std::thread::sleep(Duration::from_millis(10));
    let since = format!("--since {}", jiff::Timestamp::now());
    let (path, new) = (|name: &str| format!("{SECRETS}/{name}"), json!({"stringData": {"password": "new"}}));
    intern.patch(&path("forbidden"), &new)?;
    rotator.put(&path("stale"), &json!({"metadata": {"name": "stale", "resourceVersion": "1"}}))?;
    rotator.patch(&path("invalid"), &json!({"type": "other"}))?;
    rotator.patch(&path("same"), &secret("same"))?.ok()?;
    rotator.patch(&path("dry?dryRun=All"), &new)?.ok()?;
    scene.cluster.base.etcd.signal(Signal::STOP)?;
    _ = rotator.patch(&path("slow?timeout=1s"), &new);
    scene.cluster.base.etcd.signal(Signal::CONT)?;
    scene.capture.wait_for("the timeout", |record| record["status"] == 504)?;

    let ask = |name: &str| scene.ask(&format!("secret/{name} {since}"));
    for (name, start, detail) in [
        ("forbidden", "Refused: intern tried to patch it", "(403)"),
        ("stale", "Refused: service account ops/rotator", "(409)"),
        ("invalid", "Refused: service account ops/rotator", "(422)"),
        ("same", "Nothing changed: the patch by service account ops/rotator", "a no-op"),
        ("dry", "Nothing changed", "a dry run"),
        ("slow", "The outcome is unknown", "(504)"),
    ] {
        let answer = ask(name)?;
        assert!(answer.starts_with(start) && answer.lines().next().unwrap().contains(detail), "{answer}");
    }
    says(
        &ask("untouched")?,
        &[
            "Nobody tried to change secrets default/untouched",
            "The last write before that was by kubernetes-admin",
            "Writes nearby:",
            "default/same",
            "no gaps",
        ],
    );

    intern.post(SECRETS, &secret("untouched"))?;
    says(&ask("untouched")?, &["may have been meant for it", "Possible attempts", "create 403", "by intern"]);
    scene.capture.terminate()?;
    let answer = lab::process::output(&mut scene.command(&format!("configmap/other {since}"))?)?;
    says(&answer, &["whodid was not watching", "incomplete", "a gap on cp-1", "whodid is still not recording"]);
    Ok(())
}

#[test]
fn a_restart_overwrites_every_pull_secret() -> Result<()> {
    needs_root!();
    let cluster = Cluster::start()?;
    let paths: Vec<String> =
        (0..212).map(|n| format!("/api/v1/namespaces/team-{}/secrets/pull-{}", n % 48, n / 48)).collect();
    for (n, path) in paths.iter().enumerate() {
        cluster.server.admin.post("/api/v1/namespaces", &named(&format!("team-{}", n % 48)))?;
        let (collection, name) = path.rsplit_once('/').unwrap();
        cluster.server.admin.post(collection, &secret(name))?.ok()?;
    }
    let scene = Scene::on(cluster, Mode::Agent, "")?;
    let controller = scene.workload("registry", "creds")?;
    paths
        .iter()
        .try_for_each(|path| controller.patch(path, &json!({"stringData": {"password": "stale"}}))?.ok().map(drop))?;
    says(
        &scene.ask("secret/pull-1 -n team-7")?,
        &[
            "Last changed by service account registry/creds",
            "Inferred: a burst. The same identity changed 212 secrets in 48 namespaces within",
        ],
    );
    Ok(())
}
