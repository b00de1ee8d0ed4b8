//! An answer names only those who did it, and leaves none of them out.

use anyhow::Result;
use jiff::Timestamp;
use lab::{client::Credential, helm, needs_root, objects::*, packages::HELM_3};
use serde_json::json;

use super::{
    answer::ask,
    room::{Room, label, with_finalizer},
};
use crate::checks::says;

#[test]
fn a_garbage_collection_is_blamed_on_nobody_without_evidence() -> Result<()> {
    needs_root!();
    const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let room = Room::new("orphans")?;
    let (admin, bystander) = (&room.scene.admin, room.person("bystander")?);
    let _controllers = room.scene.cluster.controllers("garbagecollector")?;
    let collect = |name: &str| {
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "no-such-uid"});
        admin.post(&room.core("secrets"), &json!({"metadata": {"name": name, "ownerReferences": [owner]}}))?.ok()?;
        room.wait_until_gone(&room.core(&format!("secrets/{name}")))
    };
    admin.post(ROLES, &named("unrelated"))?.ok()?;
    bystander.delete(&format!("{ROLES}/unrelated"))?.ok()?;
    collect("orphan")?;
    // A name that starts like the Secret's is no evidence either.
    admin.post(&room.core("configmaps"), &named("app"))?.ok()?;
    bystander.delete(&room.core("configmaps/app"))?.ok()?;
    collect("app-token")?;

    for name in ["orphan", "app-token"] {
        let answer = room.ask(&format!("secret/{name}"))?;
        answer.says("generic-garbage-collector").never_says("bystander").never_says("probably").says("was not seen");
        assert_eq!(answer.json.get("cause"), None);
    }
    Ok(())
}

#[test]
fn whoever_removes_a_finalizer_is_not_the_deleter() -> Result<()> {
    needs_root!();
    let room = Room::new("finalizers")?;
    let (asker, cleaner) = (room.person("asker")?, room.person("cleaner")?);
    for name in ["patched", "replaced"] {
        room.scene.admin.post(&room.core("secrets"), &with_finalizer(name))?.ok()?;
        asker.delete(&room.core(&format!("secrets/{name}")))?.ok()?;
    }
    let late_agent = room.agent("")?;
    let since = Timestamp::now();
    cleaner.patch(&room.core("secrets/patched"), &json!({"metadata": {"finalizers": null}}))?.ok()?;
    let mut object = cleaner.get(&room.core("secrets/replaced"))?.ok()?.body;
    object["metadata"]["finalizers"] = json!([]);
    cleaner.put(&room.core("secrets/replaced"), &object)?.ok()?;

    for name in ["patched", "replaced"] {
        let answer = room.ask(&format!("secret/{name} --since {since}"))?;
        says(&answer.never_says("Deleted by cleaner").text, &["Removed by cleaner", "asker"]);

        let answer = ask(&late_agent, &format!("secret/{name} -n {}", room.namespace))?;
        says(&answer.never_says("Deleted by").never_says("asker").text, &["Removed by cleaner", "was not seen"]);

        room.ask(&format!("secret/{name} --user cleaner"))?.never_says("Deleted by cleaner").says("Removed by cleaner");
    }
    Ok(())
}

#[test]
fn a_narrowed_history_speaks_only_for_the_matching_requests() -> Result<()> {
    needs_root!();
    let room = Room::new("narrowed")?;
    let (alice, carol) = (room.person("alice")?.with("user-agent", "editor/1"), room.person("carol")?);
    let path = room.path("apps/v1", "deployments/api");
    room.scene.admin.post(&room.path("apps/v1", "deployments"), &deployment("api"))?.ok()?;
    alice.patch(&path, &label("first"))?.ok()?;
    let mut object = carol.get(&path)?.ok()?.body;
    object["spec"]["replicas"] = json!(5);
    carol.put(&path, &object)?.ok()?;

    for filter in ["--user alice", "--user-agent editor", "--verb patch"] {
        let answer = room.ask(&format!("deploy/api {filter}"))?;
        answer.starts("Among matching requests").says("alice");
        assert_eq!(answer.each("records", "/user/name"), json!(["alice"]), "{filter}");
    }
    room.ask("deploy/api")?.starts("Scaled from 2 to 5 by carol");
    Ok(())
}

#[test]
fn a_refused_delete_of_the_collection_is_a_possible_attempt() -> Result<()> {
    needs_root!();
    let room = Room::new("refused-sweep")?;
    let intern = room.scene.endpoint.client(&Credential::cert(room.scene.cluster.base.ca.client("intern", &[])?))?;
    room.scene.admin.post(&room.core("secrets"), &secret("kept"))?.ok()?;
    let since = Timestamp::now();
    // The last two are for another type and another namespace, so they cannot have been meant for the Secret.
    let paths = [room.core("secrets"), room.core("secrets?labelSelector=old"), room.core("pods"), SECRETS.into()];
    for path in &paths {
        assert_eq!(intern.delete(path)?.status, 403);
    }

    let answer = room.ask(&format!("secret/kept --since {since}"))?;
    answer.never_says("Nobody tried").says("Possible attempts").says("intern");
    assert_eq!(answer.each("possibleAttempts", "/path"), json!([paths[0], paths[0]]));
    assert_eq!(answer.each("possibleAttempts", "/outcome"), json!(["refused", "refused"]));

    let unnamed = json!({"metadata": {"generateName": "trial-"}});
    room.scene.admin.post(&room.core("secrets?dryRun=All"), &unnamed)?.ok()?;
    let answer = room.ask("secret/trial-* --user kubernetes-admin")?;
    assert_eq!(
        [answer.each("possibleAttempts", "/action"), answer.each("records", "/action")],
        [json!(["dry run"]), json!([])]
    );
    Ok(())
}

#[test]
fn a_release_that_was_reinstalled_shows_both_lives() -> Result<()> {
    needs_root!();
    let room = Room::new("releases")?;
    let base = &room.scene.cluster.base;
    helm::write_chart(base, 10)?;
    let run = |user: &str, command: &str| {
        let kubeconfig = base.kubeconfig(&room.scene.endpoint, &room.scene.person(user)?)?;
        helm::run(base, HELM_3, "secret", &kubeconfig, &format!("{command} -n {}", room.namespace)).map(drop)
    };
    run("founder", "install shop ./chart")?;
    (0..4).try_for_each(|_| run("upgrader", "upgrade shop ./chart"))?;
    run("wrecker", "uninstall shop")?;
    run("rescuer", "install shop ./chart")?;

    let answer = room.ask("helm shop")?;
    assert_eq!(answer.each("revisions", "/revision"), json!([1, 2, 3, 4, 5, 1]));
    assert_eq!(
        answer.each("revisions", "/record/user/name"),
        json!(["founder", "upgrader", "upgrader", "upgrader", "upgrader", "rescuer"])
    );
    answer.says("founder").says("wrecker").says("rescuer");
    assert_eq!(answer.each("revisions", "/install"), json!([1, 1, 1, 1, 1, 2]));
    assert_eq!(answer.each("uninstalls", "/user/name"), json!(["wrecker"]));
    for question in ["helm shop", "helm shop -n kube-public"] {
        room.ask_anywhere(question)?.hints("has a history in releases; choose with -n");
    }
    Ok(())
}
