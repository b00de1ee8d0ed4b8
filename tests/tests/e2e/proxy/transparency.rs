//! Real clients behave through the proxy as they do without it.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use anyhow::Result;
use lab::{
    audit::text,
    backend::{self, EchoServer},
    client::{Credential, Http},
    cluster::{Cluster, TOKEN},
    helm,
    objects::*,
    packages::{self, HELM_3, HELM_4},
    process::Process,
    proxy::Proxy,
    raw::Connection,
    wait_until,
};
use serde_json::json;

use crate::checks::{no_gaps, no_leaks};

#[test]
fn kubectl_works() -> Result<()> {
    let cluster = Cluster::start()?;
    let (base, mut proxy) = (&cluster.base, Proxy::start(&cluster, "")?);
    let kubectl = |arguments: &str| base.kubectl(&proxy.kubeconfig, arguments);
    let manifest = base.folder().join("map.yaml");
    let apply = |value: &str, flags: &str| {
        fs::write(
            &manifest,
            format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: m}}\ndata: {{k: {value}}}\n"),
        )?;
        kubectl(&format!("apply -f {}{flags}", manifest.display()))
    };
    assert_eq!(apply("one", "")?, "configmap/m created\n");

    let mut watch = base.tool(&packages::kubectl()?, &proxy.kubeconfig);
    watch.args(["get", "configmap", "m", "-w", r#"-o=jsonpath={.data.k}{"\n"}"#]).stdout(Stdio::piped());
    let mut watch = Process::spawn(&mut watch, &base.fresh_path("log"))?;
    let mut lines = BufReader::new(watch.take_stdout().unwrap()).lines();
    assert_eq!(lines.next().unwrap()?, "one");
    assert_eq!(apply("two", "")?, "configmap/m configured\n");
    assert_eq!(lines.next().unwrap()?, "two");
    assert_eq!(apply("three", " --server-side --force-conflicts")?, "configmap/m serverside-applied\n");
    assert!(kubectl("wait configmap/m --for=jsonpath={.data.k}=three")?.contains("condition met"));

    assert!(
        format!("{:#}", kubectl("delete configmap m --as intern").unwrap_err())
            .contains(r#"User \"intern\" cannot delete"#.replace('\\', "").as_str())
    );
    kubectl("delete configmap m --as lead --as-group system:masters")?;
    let records = proxy.capture.stop()?;
    let summary: Vec<_> = records
        .iter()
        .map(|r| {
            format!("{} {} {}", text(&r["client"]["kubectlCommand"]), r["status"], text(&r["impersonated"]["name"]))
        })
        .collect();
    assert_eq!(summary[..3], ["kubectl apply 201 ", "kubectl apply 200 ", "kubectl apply 200 "]);
    assert_eq!(summary[summary.len() - 2..], ["kubectl delete 403 intern", "kubectl delete 200 lead"]);
    assert!(records.iter().all(|record| record["user"]["name"] == "kubernetes-admin" && record["source"] == "proxy"));
    Ok(())
}

#[test]
fn helm_3_and_4_work_with_a_large_release() -> Result<()> {
    let cluster = Cluster::start()?;
    let (base, mut proxy) = (&cluster.base, Proxy::start(&cluster, "")?);
    helm::write_chart(base, 500_000)?;
    for (version, release) in [(HELM_3, "three"), (HELM_4, "four")] {
        for command in ["install {} ./chart", "upgrade {} ./chart", "rollback {} 1"] {
            helm::run(base, version, "secret", &proxy.kubeconfig, &command.replace("{}", release))?;
        }
        assert_eq!(cluster.server.admin.get(&format!("{CONFIG_MAPS}/{release}"))?.body["data"]["revision"], "1");
        let name = format!("sh.helm.release.v1.{release}.v3");
        assert!(
            text(&cluster.server.admin.get(&format!("{SECRETS}/{name}"))?.body["data"]["release"]).len() * 3 / 4
                > 600_000
        );
        proxy.capture.wait_for("the rollback", |record| {
            record["effects"][0]["name"] == *name && record["effects"][0]["op"] == "created"
        })?;
    }
    no_gaps(&proxy.capture.stop()?);
    Ok(())
}

#[test]
fn upgrades_large_bodies_and_cancellation() -> Result<()> {
    let cluster = Cluster::start()?;
    let (direct, mut proxy) = (&cluster.server.admin, Proxy::start(&cluster, "")?);
    EchoServer::start(&cluster.base.ca)?.serve_node(direct, "n", "p")?;
    for (credential, user) in
        [(cluster.base.admin.clone(), "kubernetes-admin"), (Credential::token(TOKEN), "token-user")]
    {
        for (line, headers) in [
            ("POST {}/exec?command=swordfish&stdout=true", backend::SPDY),
            ("GET {}/attach?stdout=true", backend::WEBSOCKET),
            ("POST {}/portforward", backend::SPDY),
        ] {
            let mut connection = Connection::open(&proxy.endpoint, &credential)?;
            assert_eq!(connection.send(line.replace("{}", &format!("{PODS}/p")), headers, "")?.status(), 101, "{line}");
            backend::check_echo(&mut connection)?;
            let record = proxy.capture.wait_for(line, |record| {
                record["user"]["name"] == user && line.contains(text(&record["object"]["subresource"]))
            })?;
            assert_eq!(json!([record["status"], record["object"]["name"], record["effects"]]), json!([101, "p", null]));
        }
    }

    let watching = || -> Result<bool> {
        let metrics = direct.request("GET", "/metrics").send()?.text()?;
        Ok(metrics.lines().any(|line| {
            line.starts_with("apiserver_longrunning_requests")
                && line.contains(r#"resource="podtemplates""#)
                && !line.ends_with(" 0")
        }))
    };
    for http in [Http::One, Http::Two] {
        let client = proxy.endpoint.client_over(http, &cluster.base.admin)?;
        // The size limit is the server's own.
        let padded = |len: usize| generated("big-").to_string() + &" ".repeat(len);
        assert_eq!(client.send("POST", CONFIG_MAPS, "application/json", padded(3_000_000))?.status, 201);
        assert_eq!(client.send("POST", CONFIG_MAPS, "application/json", padded(3_146_000))?.status, 413);

        let watch = client.request("GET", "/api/v1/podtemplates?watch=true&resourceVersion=0").send()?;
        wait_until("the watch to open upstream", watching)?;
        drop(watch);
        wait_until("the watch to end upstream", || Ok(!watching()?))?;
    }
    assert_eq!(proxy.capture.stop()?.iter().filter(|record| record["status"] == 101).count(), 6);
    no_leaks(&proxy.capture, ["swordfish", TOKEN])
}
