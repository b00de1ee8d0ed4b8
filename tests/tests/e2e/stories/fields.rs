//! What a write changed.

use anyhow::Result;
use jiff::Timestamp;
use lab::{capture::whodid, client::Credential, needs_root, objects::*, ui::Ui};
use serde_json::json;

use super::{BYSTANDER, together};
use crate::{
    checks::says,
    page::Story,
    truth::{
        answer::{Answer, ask},
        room::{Room, label},
    },
};

#[test]
fn each_write_says_what_it_changed() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("shop")?;
    let path = room.path("apps/v1", "deployments/web");
    room.deploy("web")?;
    room.deploy("web-2")?;
    let stale = room.scene.admin.get(&path)?.body;
    let argo = room.scene.workload("shop", "argo")?;
    argo.patch(&path, &json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "web:2"}]}}}}))?
        .ok()?;
    assert_eq!(room.person("bob")?.put(&path, &stale)?.status, 409);
    room.kubectl_as("bob", "set env deploy/web DB_URL=one")?;
    room.kubectl_as("bob", "set env deploy/web DB_URL=two")?;
    together(
        || room.kubectl_as("alice", "scale deploy/web --replicas=0"),
        || room.kubectl_as(BYSTANDER, "scale deploy/web-2 --replicas=0"),
    )?;
    room.pods("web", 0)?;

    let answer = room.ask("deploy/web")?;
    answer
        .starts("Scaled from 2 to 0 by alice at ")
        .has_causes(&[])
        .never_says("deployment-controller")
        .never_says("409");
    let rows = [
        &["sa shop/argo", "containers[main].image none → web:2"][..],
        &["bob", "containers[main].env[DB_URL] added", "kubectl set"],
        &["bob", "containers[main].env[DB_URL] changed"],
        &["scaled", "alice", "spec.replicas 2 → 0", "kubectl scale"],
        &["status updates and", "conflict", "folded; --all shows them."],
    ];
    says(&answer.text, &rows.concat());
    assert!(answer.each("records", "/action").as_array().unwrap().contains(&json!("scaled")));
    room.ask("deploy/web --all")?.says("updated status").says("409").never_says("folded");
    room.visit(|page| {
        page.follows_in_row(&["alice"], "deployment web")?.tells(&["Scaled from 2 to 0 by alice"])?;
        let rows = [
            "alice",
            "spec.replicas 2 → 0",
            "bob",
            "env[DB_URL] changed",
            "sa shop/argo",
            "image none → web:2",
            "folded",
        ];
        page.reads(".history .rows, .history .note", &rows)?.ends_at(".history", "alice")
    })?;

    for (filter, users) in [
        ("--field spec.replicas", json!(["alice"])),
        ("--field containers[*].env", json!(["bob", "bob"])),
        ("--field spec.template --humans", json!(["bob", "bob"])),
        ("--field spec --exclude-user bob --exclude-user a*", json!(["system:serviceaccount:shop:argo"])),
    ] {
        assert_eq!(room.ask(&format!("deploy/web {filter}"))?.each("records", "/user/name"), users, "{filter}");
    }
    room.ask("log --field image")?.hints("spec.template.spec.containers[name=main].image");
    let top = room.ask("top --name web --field spec --by field-manager,version")?;
    assert_eq!(
        top.each("rows", "/key"),
        json!([
            {"field-manager": "kubectl-set", "version": "v1"}, {"field-manager": "kubectl", "version": "v1"}, {"field-manager": "lab", "version": "v1"},
        ])
    );
    Ok(())
}

#[test]
fn a_rotation_touched_only_an_annotation() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("rotation")?;
    let rotator = room.scene.workload("rotation", "rotator")?;
    for name in ["db", "db-2", "forgotten"] {
        room.scene.admin.post(&room.core("secrets"), &secret(name))?.ok()?;
    }
    let bystander = room.person(BYSTANDER)?;
    together(
        || rotator.patch(&room.core("secrets/db"), &json!({"metadata": {"annotations": {"rotated": "today"}}})),
        || bystander.patch(&room.core("secrets/db-2"), &json!({"stringData": {"password": "new"}})),
    )?;
    room.ask("secret/db")?
        .says("metadata.annotations.rotated added")
        .says("No key of data changed.")
        .spares_the_bystander();
    room.ask("secret/db-2")?.says("data.password changed").never_says("No key");
    room.visit(|page| {
        page.follows_in_row(&["rotator"], "secret db")?
            .tells(&["annotations.rotated added", "No key of data changed."])?;
        page.ends_at(".history", "rotation/rotator")?.reads("#credentials", &["Token of the pod rotator-7d9c"])
    })?;

    let answer = room.ask("secret/forgotten")?;
    says(
        &answer.text,
        &[
            "Created by kubernetes-admin",
            "Nothing has been written to it since its creation.",
            "Writes nearby:",
            "rotation/db-2",
        ],
    );
    assert!(!answer.json["summary"].to_string().contains(BYSTANDER));
    Ok(())
}

#[test]
fn a_repair_does_not_hide_the_burst_before_it() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("pull")?;
    let path = |n: u32| room.core(&format!("secrets/pull-{n}"));
    (0..13).try_for_each(|n| {
        room.scene.admin.post(&room.core("secrets"), &secret(&format!("pull-{n}")))?.ok().map(drop)
    })?;
    let (controller, bystander) = (room.scene.workload("pull", "creds")?, room.person(BYSTANDER)?);
    let stale = json!({"stringData": {"password": "stale"}});
    together(
        || (0..12).try_for_each(|n| controller.patch(&path(n), &stale)?.ok().map(drop)),
        || bystander.patch(&path(12), &stale).map(drop),
    )?;
    room.person("alice")?.patch(&path(3), &json!({"stringData": {"password": "good"}}))?.ok()?;

    let answer = room.ask("secret/pull-3")?;
    says(
        &answer.spares_the_bystander().text,
        &["Last changed by alice", "a burst.", "pull/creds", "changed 12 secrets", "data.password"],
    );
    assert_eq!(answer.json["burst"]["fields"], json!(["data.password"]));
    room.visit(|page| {
        page.follows_in_row(&["alice"], "secret pull-3")?.tells(&[
            "Last changed by alice",
            "a burst.",
            "changed 12 secrets",
        ])?;
        page.follows(".related", "the burst in the timeline")?
            .reads("#patterns", &["burst", "pull/creds", "changed 12 secrets"])?;
        page.ends_at(".legend", "pull/creds")
    })?;
    Ok(())
}

#[test]
fn identical_applies_change_only_bookkeeping() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("applies")?;
    let apply = |user: &str, name: &str, manager: &str, value: &str| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": value}});
        let path = room.core(&format!("configmaps/{name}?fieldManager={manager}"));
        room.person(user)?.send("PATCH", &path, "application/apply-patch+yaml", object.to_string())?.ok()
    };
    apply("alice", "same", "first", "1")?;
    apply(BYSTANDER, "other", "first", "1")?;
    together(|| apply("ci", "same", "second", "1"), || apply(BYSTANDER, "other", "first", "2"))?;
    let answer = room.ask("cm/same")?;
    says(
        &answer.spares_the_bystander().text,
        &["Created by alice", "by ci", "changed only bookkeeping", "updated", "only bookkeeping"],
    );
    assert_eq!(answer.each("records", "/effects/0/changes"), json!([null, []]));
    assert_eq!(answer.each("records", "/client/fieldManager"), json!(["first", "second"]));
    room.visit(|page| {
        page.follows_in_row(&["alice"], "configmap same")?
            .tells(&["by ci", "changed only bookkeeping"])?
            .ends_at(".history", "ci")
    })?;
    Ok(())
}

#[test]
fn who_gave_bob_this_role() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("roles")?;
    for name in ["admins", "viewers"] {
        room.kubectl(&format!("create rolebinding {name} --clusterrole=view --user=ann --user=cy"))?;
    }
    room.kubectl_as("carol", "set subject rolebinding admins --user=dan")?;
    together(
        || room.kubectl_as("alice", "set subject rolebinding admins --user=bob"),
        || room.kubectl_as(BYSTANDER, "set subject rolebinding viewers --user=bob"),
    )?;
    room.kubectl_as("erin", r#"patch rolebinding admins --type=json -p [{"op":"remove","path":"/subjects/0"}]"#)?;
    let answer = room.ask("rolebinding/admins")?;
    says(
        &answer.spares_the_bystander().text,
        &["TIME", "carol", "added User dan", "alice", "added User bob", "erin", "removed User ann"],
    );
    room.visit(|page| {
        page.filters("field", "subjects")?
            .filters("name", "admins")?
            .reads("#changes", &["alice", "added User bob"])?;
        page.follows_in_row(&["added User bob"], "alice")?.reads("h1", &["alice"])
    })?;
    Ok(())
}

#[test]
fn an_object_older_than_the_recording_speaks_for_itself() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("older")?;
    room.kubectl_as("founder", "create configmap old --from-literal=a=b")?;
    let agent = room.agent("")?;
    room.person(BYSTANDER)?.patch(&room.core("serviceaccounts/default"), &label("new"))?.ok()?;
    let base = &room.scene.cluster.base;
    let ask_as = |credential: &Credential| {
        let mut command = whodid("cm/old -n older --data-dir")?;
        Answer::of(
            command.arg(&agent.data_dir).arg("--kubeconfig").arg(base.kubeconfig(&room.scene.endpoint, credential)?),
        )
    };
    let answer = ask_as(&base.admin)?;
    says(&answer.text, &["From the object itself", "created at 20", "kubectl-create (update at"]);
    assert_eq!(answer.json["fromObject"]["managers"][0]["manager"], "kubectl-create");
    let mut ui = whodid("ui --no-open -n older --data-dir")?;
    let ui =
        Ui::start(ui.arg(&agent.data_dir).arg("--kubeconfig").arg(&room.scene.kubeconfig), &base.fresh_path("ui.log"))?;
    room.visit(|page| {
        page.opens(&ui.at("object?namespace=older&resource=cm&name=old"))?
            .tells(&["From the object itself", "kubectl-create"])
    })?;
    assert!(!answer.json["summary"].to_string().contains(BYSTANDER));

    // Whoever may not read it learns nothing, and leaves no refusal in its history.
    let since = Timestamp::now();
    ask_as(&Credential::cert(base.ca.client("intern", &[])?))?.never_says("From the object");
    assert_eq!(ask(&agent, &format!("log cm/old --since {since}"))?.json["records"], json!([]));
    Ok(())
}
