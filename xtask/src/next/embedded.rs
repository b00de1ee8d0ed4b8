//! That server in k3s's shape: behind routers that add to each request's context, with no flags on its command
//! line, and with the same executable running as other commands.

use std::{
    fs,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use lab::{
    audit,
    capture::{Capture, binary, whodid},
    client::{Credential, Endpoint, Http},
    cluster::{ApiServer, Base},
    go::Arch,
    next_server,
    process::{PidNamespace, Process, free_port, output},
    wait_until,
};
use serde_json::Value;

use super::{OFF_READ_PATH, ROUNDS, Traffic, compare_off_read_path};

fn command(node: &PidNamespace, name: &str) -> Result<Command> {
    let mut command = node.command(next_server::executable(Arch::Amd64)?);
    command.arg(name).stdout(Stdio::null());
    Ok(command)
}

/// Each of the routers adds two values.
fn start_server(base: &Base, node: &PidNamespace, routers: u32, mut flags: Vec<String>) -> Result<ApiServer> {
    let endpoint = Endpoint { port: free_port()?, ca: base.ca.pem() };
    flags.extend(next_server::flags(base, free_port()?));
    let mut server = command(node, "server")?;
    server.env("SERVER_FLAGS", flags.join("\n")).env("ROUTERS", routers.to_string());
    next_server::launch(base, server.env("PORT", endpoint.port.to_string()), endpoint)
}

fn start_agent(base: &Base, node: &PidNamespace, flags: &str) -> Result<Capture> {
    let mut agent = node.command(binary()?);
    agent.args(["agent", "--also-trace=next-server"]).args(flags.split(' '));
    Capture::spawn(base, &mut agent, &base.fresh_path("data"))
}

/// Until `stop`, it runs the other commands and asks for the paths that the routers answer. It gives the number of rounds.
fn bystand(node: &PidNamespace, endpoint: &Endpoint, stop: &AtomicBool) -> Result<u32> {
    let clients = [Http::One, Http::Two].map(|version| endpoint.client_over(version, &Credential::default()));
    let clients = clients.into_iter().collect::<Result<Vec<_>>>()?;
    let mut rounds = 0;
    while !stop.load(Ordering::Relaxed) {
        let mut kubectl = command(node, "kubectl")?.stdin(Stdio::piped()).spawn()?;
        for client in clients.iter().cycle().take(200) {
            ensure!(client.get("/v1-k3s/config")?.status == 401, "the routers passed their own path on");
        }
        ensure!(kubectl.wait()?.success(), "the other command failed");
        rounds += 1;
    }
    Ok(rounds)
}

pub fn in_the_shape_of_k3s() -> Result<()> {
    let base = Base::start()?;
    let node = PidNamespace::new(base.folder())?;
    let (flags, log) = base.audit_flags(audit::EVERYTHING)?;
    let server = start_server(&base, &node, 5, flags)?;
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", server.process.pid()))?;
    ensure!(!command_line.contains("--"), "the server has flags on its command line");
    let containerd = || {
        let mut command = command(&node, "containerd")?;
        Process::spawn(command.env("PORT", free_port()?.to_string()), &base.fresh_path("log"))
    };
    let (_lasting, passing) = (containerd()?, containerd()?);
    let mut agent = start_agent(&base, &node, "--record=all")?;
    let mut writes = start_agent(&base, &node, OFF_READ_PATH)?;
    wait_until("probes in the three processes that listen, and a trace in one", || {
        next_server::is_ready(&base, &server.endpoint)?;
        let is_ready = |log: String| log.matches("from its first request").count() == 3 && log.contains("ready");
        Ok(is_ready(agent.process.log()) && is_ready(writes.process.log()))
    })?;
    drop(passing);

    let stop = AtomicBool::new(false);
    let (traffic, rounds) = thread::scope(|scope| {
        let bystanders = scope.spawn(|| bystand(&node, &server.endpoint, &stop));
        let traffic = Traffic::send(&base, &server.endpoint, ROUNDS);
        stop.store(true, Ordering::Relaxed);
        (traffic, bystanders.join().map_err(|_| anyhow!("a bystander panicked")))
    });
    let (traffic, rounds) = (traffic.with_context(|| server.process.log())?, rounds??);
    let answer = output(whodid("top -o json --data-dir")?.arg(&agent.data_dir))?;
    let coverage = serde_json::from_str::<Value>(&answer)?["coverage"].take();
    let records = agent.stop()?;
    traffic.compare(&log, &records).inspect_err(|_| eprintln!("{}", agent.process.log()))?;
    let servers = coverage["view"]["servers"].as_array().map(Vec::len);
    ensure!(coverage["complete"] == true && servers == Some(1), "the coverage is false: {coverage}");
    let written = writes.stop()?;
    compare_off_read_path(&written, &writes.process.log(), &records)?;
    let stray = records.iter().chain(&written).find(|record| audit::text(&record["path"]).starts_with("/v1-k3s"));
    ensure!(stray.is_none(), "a request that never came to the API server has a record: {stray:?}");
    println!("  one server and no gap, beside {rounds} other commands and {} of the routers' own 401s", rounds * 200);
    Ok(())
}

pub fn behind_too_many_routers(routers: u32, flags: &str) -> Result<()> {
    let base = Base::start()?;
    let node = PidNamespace::new(base.folder())?;
    let server = start_server(&base, &node, routers, vec![])?;
    let mut agent = start_agent(&base, &node, flags)?;
    let stranger = server.endpoint.client(&Credential::token("not-a-token"))?;
    wait_until("the agent to say what it cannot follow", || {
        server.admin.get("/version")?.ok()?;
        stranger.delete("/apis/example.com/v1/widgets")?;
        Ok(agent.process.log().contains("hides where its requests begin"))
    })?;
    let records = agent.stop()?;
    ensure!(records.iter().any(|record| record["cause"] == "not-understood"), "there is no gap");
    let blamed = records.iter().find(|record| record["method"] == "DELETE" && !record["user"].is_null());
    ensure!(blamed.is_none(), "a 401 is given to a user: {blamed:?}");
    println!("  the log says so, and the time is a gap");
    Ok(())
}
