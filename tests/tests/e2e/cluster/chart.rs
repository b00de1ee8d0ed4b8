//! The chart, with real helm on a real API server. `cargo xtask vm-test` runs its pods.

use std::{env, fs, process::Command};

use anyhow::Result;
use lab::{
    audit::text,
    capture::{Capture, binary},
    clickhouse::ClickHouse,
    cluster::Cluster,
    helm, needs_python, needs_root,
    objects::*,
    packages::{self, HELM_3, HELM_4},
    process::{PidNamespace, free_port, output},
    wait_for, wait_until, workspace,
};
use serde_json::{Value, json};

use crate::checks::says;

const POLICY: &str = "apiVersion: audit.k8s.io/v1\r\nkind: Policy\r\nrules:\r\n- level: Metadata\r\n  verbs: [get]\r\n";

pub fn helm(cluster: &Cluster, version: &str, arguments: &str) -> Result<String> {
    let arguments = arguments.replace("CHART", &helm::chart().to_string_lossy());
    helm::run(&cluster.base, version, "secret", &cluster.kubeconfig()?, &arguments)
}

fn pod_template(cluster: &Cluster, namespace: &str) -> Result<Value> {
    let path = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/whodid");
    Ok(cluster.server.admin.get(&path)?.ok()?.body["spec"]["template"].take())
}

#[test]
fn the_manifest_and_the_versions_are_current() -> Result<()> {
    let read = |path: &str| fs::read_to_string(workspace().join("deploy").join(path));
    assert!(read("whodid.yaml")? == helm::manifest()?, "run `cargo xtask manifest`, and commit deploy/whodid.yaml");
    let image = concat!("localhost/whodid:", env!("CARGO_PKG_VERSION"));
    for file in ["whodid.yaml", "proxy-example.yaml", "Dockerfile"] {
        assert!(read(file)?.contains(image), "deploy/{file} does not name {image}");
    }
    Ok(())
}

#[test]
fn the_manifest_grants_what_the_agent_needs_and_no_more() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut kubectl = cluster.base.tool(&packages::kubectl()?, &cluster.kubeconfig()?);
    let created = kubectl.args(["create", "-f"]).arg(workspace().join("deploy/whodid.yaml")).output()?;
    // The server warns of the old control-plane label, and must find nothing else to warn of.
    let warnings = String::from_utf8(created.stderr)?;
    let is_expected = |line: &str| line.contains("node-role.kubernetes.io/master");
    assert!(created.status.success() && warnings.lines().all(is_expected), "{warnings}");
    let pod = pod_template(&cluster, "whodid")?["spec"].take();
    let granted = [&pod["hostPID"], &pod["hostNetwork"], &pod["automountServiceAccountToken"]];
    assert_eq!(json!(granted), json!([true, null, false]));
    let security = json!({"privileged": true, "seLinuxOptions": {"type": "spc_t"}, "runAsUser": 0, "readOnlyRootFilesystem": true});
    assert_eq!(pod["containers"][0]["securityContext"], security);
    assert_eq!(pod["volumes"].as_array().map(Vec::len), Some(2));
    let authority = &pod["volumes"][1]["configMap"];
    assert_eq!(json!([authority["name"], authority["optional"]]), json!(["kube-root-ca.crt", true]));
    assert_eq!(pod["containers"][0]["resources"]["limits"]["memory"], "256Mi");
    Ok(())
}

#[test]
fn namespaces_and_bad_values() -> Result<()> {
    let cluster = Cluster::start()?;
    for version in [HELM_3, HELM_4] {
        for (value, cause) in [
            ("record=reads", "record"),
            ("changes=all", "changes"),
            ("alsoTrace={/usr/bin/openshift-apiserver}", "alsoTrace"),
            ("store.retention=null", "retention"),
            ("retention=3d", "retention"),
            ("store.maxSize=big", "maxSize"),
            ("store.hostPath=/", "hostPath"),
            ("otlp.endpoint=collector:4318", "endpoint"),
            ("clickhouse.password=hunter2", "password"),
            ("clickhouse.interval=0s", "interval"),
        ] {
            let error = helm(&cluster, version, &format!("template CHART --set {value}")).unwrap_err().to_string();
            says(&error, &["schema", cause]);
        }
    }
    // YAML reads a bare `off` as false.
    fs::write(cluster.base.folder().join("off.yaml"), "changes: off\n")?;
    for (values, flag) in [
        ("-f off.yaml", "off"),
        ("--set changes=off", "off"),
        ("--set changes=paths", "paths"),
        ("--set changes=null", "safe"),
    ] {
        says(&helm(&cluster, HELM_3, &format!("template CHART {values}"))?, &[&format!("- --changes={flag}\n")]);
    }
    assert!(!helm(&cluster, HELM_3, "template CHART --set traceOtherClusters=true")?.contains("cluster-ca"));
    let strict = json!({"metadata": {"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    cluster.server.admin.post("/api/v1/namespaces", &strict)?.ok()?;
    let error = helm(&cluster, HELM_3, "install whodid CHART -n strict").unwrap_err().to_string();
    says(&error, &["enforces baseline", "kubectl label --overwrite namespace strict"]);

    let notes = helm(&cluster, HELM_4, "install whodid CHART -n audit --create-namespace")?;
    says(&notes, &["--agent-namespace audit", "kubectl label"]);
    assert_eq!(pod_template(&cluster, "audit")?["metadata"]["labels"]["app.kubernetes.io/name"], "whodid");
    Ok(())
}

#[test]
fn clickhouse_values_are_refused_without_quoting_a_password() -> Result<()> {
    let cluster = Cluster::start()?;
    for (version, mode) in [(HELM_3, "agent"), (HELM_4, "webhook")] {
        for (url, name, flag, cause) in [
            ("https://writer:hunter2@db.example/whodid", "prod", "--coverage", "no credentials"),
            ("writer:hunter2/?@db.example", "prod", "--coverage", "no credentials"),
            ("https://db.example/whodid?Password=hunter2", "prod", "--coverage", "no credentials"),
            ("https://db.example/whodid?user=writer", "prod", "--coverage", "no credentials"),
            ("https://db.example/whodid?token=hunter2", "prod", "--coverage", "no argument but"),
            ("tcp://db.example:9000/hunter2", "prod", "--coverage", "HTTP interface"),
            ("https://[::1]/gateway/?database=whodid", "", "--coverage", "needs clusterName"),
            ("https://db.example/whodid", "prod", "--no-store", "needs the store"),
        ] {
            // In a file, since an error here quotes the command.
            let values = json!({"mode": mode, "clusterName": name, "extraArgs": [flag], "clickhouse": {"url": url}});
            fs::write(cluster.base.folder().join("values.json"), values.to_string())?;
            let error = helm(&cluster, version, "template CHART -f values.json").unwrap_err().to_string();
            says(&error, &["clickhouse.url", cause]);
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
    Ok(())
}

#[test]
fn clickhouse_is_turned_on_in_a_release_that_had_no_such_values() -> Result<()> {
    let cluster = Cluster::start()?;
    let earlier = cluster.base.folder().join("earlier");
    output(Command::new("cp").arg("-r").arg(helm::chart()).arg(&earlier))?;
    let defaults = fs::read_to_string(earlier.join("values.yaml"))?;
    let (before, rest) = defaults.split_once("\nclickhouse:\n").unwrap();
    fs::write(earlier.join("values.yaml"), [before, rest.split_once("\n\n").unwrap().1].join("\n"))?;

    for (version, mode, kind) in [(HELM_3, "agent", "daemonsets"), (HELM_4, "webhook", "deployments")] {
        let path = format!("/apis/apps/v1/namespaces/{mode}/{kind}/whodid");
        let pod = || anyhow::Ok(cluster.server.admin.get(&path)?.ok()?.body["spec"]["template"]["spec"].take());
        let upgrade = |values: &str| {
            helm(&cluster, version, &format!("upgrade whodid CHART -n {mode} --reuse-values --set {values}"))?;
            pod()
        };
        let install = format!("install whodid ./earlier -n {mode} --create-namespace --set mode={mode},clusterName=eu");
        helm(&cluster, version, &install)?;
        let off = pod()?;
        assert_eq!(upgrade("clusterName=eu")?, off);

        let bare = upgrade("clickhouse.url=https://db.example:8443/whodid")?.to_string();
        assert_eq!(bare.replace(r#","--clickhouse=https://db.example:8443/whodid""#, ""), off.to_string());
        says(&bare, &["--clickhouse="]);

        upgrade("clickhouse.user=writer,clickhouse.interval=5s,clickhouse.passwordSecret.name=login")?;
        let on = upgrade("clickhouse.caSecret.name=trust,clickhouse.caSecret.key=root.pem")?;
        let container = &on["containers"][0];
        let has = |list: &Value, entry: Value| assert!(list.as_array().unwrap().contains(&entry), "{entry} in {list}");
        has(&container["args"], json!("--clickhouse-interval=5s"));
        for (name, value) in [
            ("USER", "writer"),
            ("PASSWORD_FILE", "/etc/whodid/clickhouse/password"),
            ("CA_FILE", "/etc/whodid/clickhouse/ca.crt"),
        ] {
            has(&container["env"], json!({"name": format!("WHODID_CLICKHOUSE_{name}"), "value": value}));
        }
        let mount = json!({"name": "clickhouse", "mountPath": "/etc/whodid/clickhouse", "readOnly": true});
        has(&container["volumeMounts"], mount);
        let sources = json!([
            {"secret": {"name": "login", "items": [{"key": "password", "path": "password"}]}},
            {"secret": {"name": "trust", "items": [{"key": "root.pem", "path": "ca.crt"}]}},
        ]);
        has(&on["volumes"], json!({"name": "clickhouse", "projected": {"defaultMode": 0o440, "sources": sources}}));
        let security = &on["securityContext"];
        assert_eq!(security["fsGroup"], security["runAsGroup"], "a pod that is not root must be able to read those");

        assert_eq!(upgrade("clickhouse.url=")?, off);
        helm(&cluster, version, &format!("uninstall whodid -n {mode}"))?;
    }
    Ok(())
}

#[test]
fn values_become_flags_that_the_agent_takes() -> Result<()> {
    needs_root!();
    needs_python!();
    let cluster = Cluster::start()?;
    let database = ClickHouse::start_with(Some(&cluster.base.ca), &["writer:hunter2:all"])?;
    let _publisher = cluster.controllers("root-ca-cert-publisher")?;
    let (folder, collector) = (cluster.base.folder(), free_port()?);
    let values = json!({
        "output": "json", "clusterName": "prod eu", "store": {"retention": "36h", "maxSize": "200Mi", "minFreeSpace": "1M"},
        "alsoTrace": ["openshift-apiserver", "oauth-apiserver"],
        "metrics": {"port": free_port()?}, "query": {"port": free_port()?},
        "otlp": {
            "endpoint": format!("https://127.0.0.1:{collector}"), "protocol": "grpc", "signals": ["traces", "logs"],
            "headersSecret": {"name": "otlp"}, "tlsSecret": {"name": "otlp-tls", "clientCertificate": true},
        },
        "clickhouse": {
            "url": database.url("fleet"), "user": "writer", "interval": "100ms",
            "passwordSecret": {"name": "login"}, "caSecret": {"name": "trust"},
        },
        "policy": {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "None"}]},
    });
    fs::write(folder.join("values.json"), values.to_string())?;
    helm(&cluster, HELM_3, "install whodid CHART -f values.json")?;
    let before = pod_template(&cluster, "whodid")?;

    let mut values = values;
    values["policy"].take();
    fs::write(folder.join("values.json"), values.to_string())?;
    fs::write(folder.join("saved.yaml"), POLICY)?;
    helm(&cluster, HELM_3, "upgrade whodid CHART -f values.json --set-file policy=saved.yaml")?;
    let template = pod_template(&cluster, "whodid")?;
    assert_ne!(
        template["metadata"]["annotations"], before["metadata"]["annotations"],
        "a new policy must roll the pods"
    );

    // What a kubelet would mount and fill in.
    let policy = cluster.server.admin.get("/api/v1/namespaces/whodid/configmaps/whodid-policy")?.ok()?;
    let authority = wait_for("the cluster's authority", || {
        let published = cluster.server.admin.get("/api/v1/namespaces/whodid/configmaps/kube-root-ca.crt")?;
        Ok(published.body["data"]["ca.crt"].as_str().map(str::to_owned))
    })?;
    let container = &template["spec"]["containers"][0];
    for mount in container["volumeMounts"].as_array().unwrap() {
        text(&mount["mountPath"])
            .strip_prefix("/etc/whodid/")
            .map(|name| fs::create_dir(folder.join(name)))
            .transpose()?;
    }
    fs::write(folder.join("cluster/ca.crt"), authority)?;
    fs::write(folder.join("policy/policy.yaml"), text(&policy.body["data"]["policy.yaml"]))?;
    fs::write(folder.join("otlp/ca.crt"), cluster.base.ca.pem())?;
    cluster.base.ca.client("whodid", &[])?.save(&folder.join("otlp"), "tls")?;
    fs::write(folder.join("clickhouse/ca.crt"), cluster.base.ca.pem())?;
    fs::write(folder.join("clickhouse/password"), "hunter2")?;
    let local =
        |value: &Value| text(value).replace("/etc/whodid", &folder.to_string_lossy()).replace("$(POD_IP)", "127.0.0.1");
    says(&container["args"].to_string(), &["--cluster-ca=", "--also-trace=openshift-apiserver", "--also-trace=oauth"]);
    // As in its pod, the agent finds the server itself, and here it can find no other.
    let node = PidNamespace::new(folder)?;
    let program = packages::server("kube-apiserver", packages::LATEST)?;
    let server = cluster.base.launch(node.command(program), free_port()?, &[""; 0])?;
    let mut agent = node.command(binary()?);
    agent.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
    agent.args(container["args"].as_array().unwrap().iter().map(local));
    let variables = container["env"].as_array().unwrap();
    agent.envs(
        variables
            .iter()
            .filter(|entry| entry["value"].is_string())
            .map(|entry| (text(&entry["name"]), local(&entry["value"]))),
    );
    let headers = variables.iter().find(|entry| entry["name"] == "OTEL_EXPORTER_OTLP_HEADERS").unwrap();
    assert_eq!(headers["valueFrom"]["secretKeyRef"], json!({"name": "otlp", "key": "headers"}));

    let agent = Capture::start(&cluster.base, &mut agent, &folder.join("data"))?;
    let record = agent.record(server.admin.get(&format!("{SECRETS}/none"))?.audit_id())?;
    assert_eq!(json!([record["verb"], record["cluster"]]), json!(["get", "prod eu"]));
    assert!(!agent.process.log().contains("--cluster-ca"), "{}", agent.process.log());
    // The query fails until the agent has made the tables.
    let count = "SELECT count() FROM fleet.requests WHERE cluster = 'prod eu'";
    wait_until("the record in ClickHouse", || Ok(database.number(count).is_ok_and(|rows| rows > 0)))?;
    Ok(())
}
