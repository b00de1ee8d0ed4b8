//! What changed here, and how each Helm revision went.

use std::fs;

use anyhow::Result;
use jiff::Timestamp;
use lab::{
    helm, needs_root,
    objects::deployment,
    packages::{HELM_3, HELM_4},
};
use serde_json::json;

use super::{BYSTANDER, together};
use crate::{checks::says, page::Story, truth::room::Room};

/// A chart of one Deployment and its Service, and a way to run helm on it as somebody.
fn chart(room: &Room, version: &'static str) -> Result<impl Fn(&str, &str) -> Result<String> + Sync> {
    let folder = room.scene.cluster.base.fresh_path("chart");
    fs::create_dir_all(folder.join("templates"))?;
    fs::write(folder.join("Chart.yaml"), "apiVersion: v2\nname: shop\nversion: 1.0.0\n")?;
    fs::write(folder.join("values.yaml"), "image: web:1\nreplicas: 2\n")?;
    let mut workload = deployment("web");
    workload["apiVersion"] = json!("apps/v1");
    workload["kind"] = json!("Deployment");
    // With no kubelet no pod gets ready, and a rolling update would never end.
    workload["spec"]["strategy"] = json!({"type": "Recreate"});
    let workload = workload
        .to_string()
        .replace("none", "{{ .Values.image }}")
        .replace(r#""replicas":2"#, r#""replicas": {{ .Values.replicas }} "#);
    fs::write(folder.join("templates/web.yaml"), workload)?;
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    fs::write(folder.join("templates/service.yaml"), service.to_string())?;
    Ok(move |user: &str, command: &str| {
        let base = &room.scene.cluster.base;
        let kubeconfig = base.kubeconfig(&room.scene.endpoint, &room.scene.person(user)?)?;
        let command = command.replace("CHART", &folder.to_string_lossy());
        helm::run(base, version, "secret", &kubeconfig, &format!("{command} -n {}", room.namespace))
    })
}

fn one_line_for_each_intent(namespace: &'static str, other: &'static str, version: &'static str) -> Result<()> {
    needs_root!();
    let (room, next_door) = (Room::with_controllers(namespace)?, Room::with_controllers(other)?);
    room.wait_until_there(&room.core("configmaps/kube-root-ca.crt"))?;
    let (helm, bystanders_helm) = (chart(&room, version)?, chart(&next_door, version)?);
    let wait_for_pods = |image: &str, count: usize| {
        lab::wait_until(image, || {
            let pods = room.scene.admin.get(&room.core("pods"))?.body["items"].take();
            let images = pods.as_array().into_iter().flatten().map(|pod| &pod["spec"]["containers"][0]["image"]);
            Ok(images.eq(vec![image; count]))
        })
    };
    let since = Timestamp::now();
    together(|| helm("ann", "install shop CHART"), || bystanders_helm(BYSTANDER, "install shop CHART"))?;
    room.pods("web", 2)?;
    helm("ci", "upgrade shop CHART --set replicas=3")?;
    room.pods("web", 3)?;
    helm("ci", "upgrade shop CHART --set replicas=3,image=web:2")?;
    wait_for_pods("web:2", 3)?;
    assert!(helm("bob", "upgrade shop CHART --set replicas=-1").is_err());
    helm("cy", "rollback shop 1")?;
    wait_for_pods("web:1", 2)?;
    room.kubectl_as("dan", "delete deploy/web svc/web")?;
    room.pods("web", 0)?;

    let answer = room.ask(&format!("changes --since {since}"))?;
    assert_eq!(
        answer.each("changes", "/record/user/name"),
        json!(["ann", "ci", "ci", "bob", "cy", "dan"]),
        "{}",
        answer.text
    );
    let lines = [
        &["ann", "helm install shop, revision 1", "created deployment web", "objects"][..],
        &["ci", "helm upgrade shop, revision 2", "spec.replicas 2 → 3", "2 objects"],
        &["ci", "revision 3", "containers[main].image web:1 → web:2"],
        &["bob", "revision 4 (failed)"],
        &["cy", "helm rollback shop, revision 5"],
        &["dan", "deleted deployment web; deleted service web", "objects", "kubectl delete"],
        &["folded", "no gaps"],
    ];
    says(&answer.spares_the_bystander().text, &lines.concat());
    for (filter, users) in [
        ("--user dan", json!(["dan"])),
        ("--field containers[*].image", json!(["ci", "cy"])),
        ("--resource pods --action deleted --exclude-user cy", json!(["ci", "dan"])),
        ("--humans --tail 1", json!(["dan"])),
    ] {
        let narrowed = room.ask(&format!("changes --since {since} {filter}"))?;
        assert_eq!(narrowed.each("changes", "/record/user/name"), users, "{}", narrowed.text);
    }

    let release = room.ask("helm shop")?;
    assert_eq!(
        release.each("revisions", "/operation"),
        json!(["install", "upgrade", "upgrade", "upgrade", "rollback"])
    );
    assert_eq!(
        release.each("revisions", "/status"),
        json!(["superseded", "superseded", "superseded", "failed", "deployed"])
    );
    says(
        &release.spares_the_bystander().text,
        &["Revision 5 of shop was made by cy", "as a rollback", "Revision 4, made by bob", "had failed"],
    );
    says(&lab::process::output(room.command("changes")?.env("COLUMNS", "80"))?, &["revision 4 (failed)"]);
    crate::checks::refused(&mut room.command("changes --status 403")?, 2, "try `log`");
    room.visit(|page| {
        let lines = [
            "dan",
            "cy",
            "helm rollback shop",
            "bob",
            "revision 4 (failed)",
            "ci",
            "web:1 → web:2",
            "ann",
            "helm install",
        ];
        page.reads("#changes", &lines)?
            .follows("#changes", "helm rollback shop")?
            .tells(&["Revision 5 of shop was made by cy"])?;
        page.reads("#revisions", &["Revision 5", "rollback", "deployed", "bob", "Revision 4", "failed"])?
            .ends_at("#revisions", "bob")
    })?;
    helm("eve", "uninstall shop --keep-history")?;
    room.ask("helm shop")?.says("It was removed by eve");
    Ok(())
}

#[test]
fn one_line_for_each_intent_with_helm_3() -> Result<()> {
    one_line_for_each_intent("helm-3", "helm-3-too", HELM_3)
}

#[test]
fn one_line_for_each_intent_with_helm_4() -> Result<()> {
    one_line_for_each_intent("helm-4", "helm-4-too", HELM_4)
}
