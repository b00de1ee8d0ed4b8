//! The proxy in front of a real kubelet.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use lab::{
    audit::text,
    capture::json_lines,
    client::{Credential, Endpoint},
    cluster::TOKEN,
    objects::{SECRETS, secret},
    packages,
    process::{Process, free_port, output},
    proxy::Proxy,
    workspace,
};
use serde_json::Value;

use super::{install::ask, node::Node, says};

const POD: &str = "fleet-7d9c";
const ARGUMENT: &str = "private-argument";

/// Starts `kubectl ARGUMENTS`, and waits for a line that has `text`.
fn until_line(node: &Node, command: &mut Command, text: &str, count: usize) -> Result<Process> {
    let mut process = Process::spawn(command.stdout(Stdio::piped()), &node.base.fresh_path("kubectl.log"))?;
    let mut out = BufReader::new(process.take_stdout().context("no stdout")?);
    let seen = out.by_ref().lines().map_while(Result::ok).filter(|line| line.contains(text)).take(count).count();
    ensure!(seen == count, "{command:?} ended early: {}", process.log());
    // A closed pipe would end it.
    std::thread::spawn(move || std::io::copy(&mut out, &mut std::io::sink()));
    Ok(process)
}

fn use_every_stream(node: &Node, kubectl: impl Fn(&str) -> Result<Command>) -> Result<()> {
    let (sent, back) = (node.base.fresh_path("sent"), node.base.fresh_path("back"));
    fs::write(&sent, (0..300_000_u32).map(|n| (n.wrapping_mul(n) >> 7) as u8).collect::<Vec<_>>())?;
    says(&output(&mut kubectl(&format!("exec {POD} -- echo {ARGUMENT}"))?)?, &[ARGUMENT])?;
    let counted = kubectl(&format!("exec -i {POD} -- wc -c"))?.stdin(File::open(&sent)?).output()?;
    says(&String::from_utf8_lossy(&counted.stdout), &["300000"])?;
    output(&mut kubectl(&format!("cp {} {POD}:/tmp/copy", sent.display()))?)?;
    // The API server drops the end of a stream if the client pings just as the kubelet has closed.
    output(&mut kubectl(&format!("cp --retries=5 {POD}:/tmp/copy {}", back.display()))?)?;
    ensure!(fs::read(sent)? == fs::read(back)?, "the copy differs");
    until_line(node, &mut kubectl(&format!("logs -f --tail=0 {POD}"))?, "tick", 1)?;

    let port = free_port()?;
    let forward = format!("port-forward --address 127.0.0.1 {POD} {port}:8080");
    let _forward = until_line(node, &mut kubectl(&forward)?, "Forwarding", 1)?;
    let mut page = TcpStream::connect(("127.0.0.1", port))?;
    page.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
    page.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    ensure!(BufReader::new(page).lines().map_while(Result::ok).any(|line| line == "served-by-fleet"), "no page came");
    Ok(())
}

/// Each upgrade of the pod, as "caller method subresource".
fn upgrades(records: &[Value], caller: &str) -> Vec<String> {
    let upgrades = records.iter().filter(|record| record["status"] == 101 && record["object"]["name"] == POD);
    let parts = |record: &Value| {
        [&record[caller]["name"], &record["method"], &record["object"]["subresource"]].map(text).join(" ")
    };
    upgrades.map(parts).collect()
}

pub fn through_the_proxy(node: &mut Node) -> Result<()> {
    node.ready_pod("default")?;
    let mut proxy = Proxy::with_kubeconfig(node.base, &node.kubeconfig, "--record all")?;
    let operator = Credential::cert(node.base.ca.client("operator", &["system:masters"])?);
    let kubeconfig = node.base.kubeconfig(&proxy.endpoint, &operator)?;
    let mut kinds = vec![];
    // A WebSocket starts as a GET, and SPDY as a POST.
    for (websockets, method) in [("true", "GET"), ("false", "POST")] {
        use_every_stream(node, |arguments| {
            let mut kubectl = node.base.tool(&packages::kubectl()?, &kubeconfig);
            kubectl
                .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
                .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
            kubectl.args(arguments.split(' '));
            Ok(kubectl)
        })
        .with_context(|| format!("with WebSockets {websockets}"))?;
        kinds.extend(["exec", "portforward"].map(|kind| format!("operator {method} {kind}")));
    }

    let records = proxy.capture.stop()?;
    let expected = upgrades(&records, "user");
    // To copy in, kubectl first asks whether the target is a folder, so each way has five execs.
    let is_whole = expected.len() >= 12 && expected.chunk_by(PartialEq::eq).map(|run| &run[0]).eq(&kinds);
    ensure!(is_whole, "the proxy recorded {expected:?}");
    let is_log = |record: &&Value| record["object"]["subresource"] == "log" && record["user"]["name"] == "operator";
    ensure!(records.iter().filter(is_log).count() == 2, "the proxy did not record both logs");
    let mut log = String::new();
    node.wait("the agent's records", |node| {
        log = ask(node, "log --user operator -o json")?;
        Ok(upgrades(&json_lines(&log)?, "impersonated").len() >= expected.len())
    })?;
    let records = json_lines(&log)?;
    ensure!(upgrades(&records, "impersonated") == expected, "the agent recorded {log}");
    ensure!(records.iter().filter(|record| record["object"]["subresource"] == "log").count() == 2, "no logs in {log}");
    ensure!(!(log + &proxy.capture.text()?).contains(ARGUMENT), "an argument of exec was recorded");
    Ok(())
}

pub fn example_proxy(node: &mut Node) -> Result<()> {
    let example = fs::read_to_string(workspace().join("deploy/proxy-example.yaml"))?;
    // This cluster has one node and no service network.
    let example = example
        .replace("      containers:\n", "      nodeName: cp-1\n      containers:\n")
        .replace("          args:\n", "          env: [{name: KUBERNETES_SERVICE_HOST, value: 10.0.2.15}, {name: KUBERNETES_SERVICE_PORT, value: '6443'}]\n          args:\n");
    let (file, folder) = (node.base.fresh_path("example.yaml"), node.base.folder().display());
    fs::write(&file, example)?;
    node.kubectl(&format!("create -f {}", file.display()))?;
    node.kubectl(&format!(
        "-n whodid-proxy create secret tls whodid-proxy-tls --cert {folder}/server.crt --key {folder}/server.key"
    ))?;
    let (pod, port) = (node.ready_pod("whodid-proxy")?, free_port()?);
    let mut forward = node.base.tool(&packages::kubectl()?, &node.kubeconfig);
    forward.args(format!("-n whodid-proxy port-forward --address 127.0.0.1 {pod} {port}:6443").split(' '));
    let _forward = until_line(node, &mut forward, "Forwarding", 1)?;

    let endpoint = Endpoint { port, ca: node.base.ca.pem() };
    let callers = [endpoint.client(&node.base.admin)?, endpoint.client(&Credential::token(TOKEN))?];
    for (caller, name) in callers.iter().zip(["kubernetes-admin", "token-user"]) {
        caller.post(SECRETS, &secret(&format!("of-{name}")))?.ok()?;
        let question = format!("-n whodid-proxy exec {pod} -- whodid secret/of-{name}");
        node.wait("the proxy's record", |node| Ok(node.kubectl(&question)?.contains(&format!("Created by {name}"))))?;
    }
    node.kubectl("-n whodid-proxy scale deployment whodid-proxy --replicas 0").map(drop)
}
