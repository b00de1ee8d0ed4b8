//! An answer says whose view it is, and which servers were not being watched.

use std::process::{Command, Stdio};

use anyhow::Result;
use jiff::Timestamp;
use lab::{
    capture::{Capture, binary, whodid},
    cluster::Base,
    needs_root,
    objects::*,
    packages::{self, LATEST},
    process::{PidNamespace, Process, free_port, output},
    wait_until,
};
use serde_json::{Value, json};

use super::{
    answer::{Answer, ask, time},
    room::Room,
};
use crate::checks::refused;

const NO_FLAGS: [&str; 0] = [];

fn gaps(answer: &Answer) -> &[Value] {
    answer.json["coverage"]["gaps"].as_array().unwrap()
}

fn ongoing_gaps(answer: &Answer) -> usize {
    gaps(answer).iter().filter(|gap| gap["ongoing"] == true).count()
}

#[test]
fn a_machines_own_store_speaks_only_for_its_server_and_its_cluster() -> Result<()> {
    needs_root!();
    let other = Room::new("other-cluster")?;
    let base = Base::start()?;
    // The machine is a namespace with an empty /var/lib of its own, where the agent finds only this test's server.
    let machine = PidNamespace::new(base.folder())?;
    output(machine.command("mount").args(["-t", "tmpfs", "none", "/var/lib"]))?;
    let server = base.launch(machine.command(packages::server("kube-apiserver", LATEST)?), free_port()?, &NO_FLAGS)?;
    let on_machine = |arguments: &str| -> Result<Command> {
        let (plain, mut command) = (whodid(arguments)?, machine.command(binary()?));
        let variables = plain.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command.env_clear().envs(variables).args(plain.get_args());
        Ok(command)
    };
    let mut agent =
        Process::spawn(on_machine("agent --node-name cp-7")?.stdout(Stdio::null()), &base.fresh_path("log"))?;
    agent.wait_for_log("ready")?;
    server.admin.post(SECRETS, &secret("local"))?.ok()?;
    let own_context = format!("--kubeconfig {}", base.kubeconfig(&server.endpoint, &base.admin)?.display());
    let other_context = format!("--kubeconfig {}", other.scene.kubeconfig.display());
    let both_stores = format!("--data-dir /var/lib/whodid --data-dir {}", other.scene.capture.data_dir.display());

    // Without a kubeconfig it cannot know whether other servers took writes.
    for question in ["secret/elsewhere", "secret/local", "top --resource secrets --verb create"] {
        let answer = Answer::of(&on_machine(question)?)?;
        let view = &answer.is_limited_by("servers-not-counted").says("cp-7").json["coverage"]["view"];
        let address = format!("127.0.0.1:{}", server.endpoint.port);
        assert_eq!(view["servers"], json!([{"node": "cp-7", "server": address, "source": "ebpf"}]));
        assert_eq!(view["counted"], false);
    }
    let counted = Answer::of(&on_machine(&format!("secret/local {own_context}"))?)?;
    counted.starts("Created by kubernetes-admin").says("no gaps");
    assert_eq!(counted.json["coverage"]["view"]["counted"], true);

    for question in ["secret/local", "log"] {
        refused(&mut on_machine(&format!("{question} {other_context}"))?, 1, "another cluster");
        refused(&mut on_machine(&format!("{question} {both_stores}"))?, 1, "--cluster-name");
    }
    let all = Answer::of(&on_machine(&format!("top --by cluster {both_stores} --cluster-name *"))?)?;
    assert_eq!(all.json["rows"].as_array().map(Vec::len), Some(2), "{}", all.json);
    Ok(())
}

#[test]
fn a_stopped_agent_is_still_not_recording() -> Result<()> {
    needs_root!();
    let room = Room::new("stopped")?;
    let cluster = &room.scene.cluster;
    let questions = |agent: &Capture| -> Result<Vec<Answer>> {
        ["secret/missed", "log", "top"].iter().map(|question| ask(agent, &format!("{question} -n stopped"))).collect()
    };
    let mut agent = room.agent("")?;
    agent.terminate()?;
    room.scene.admin.post(&room.core("secrets"), &secret("missed"))?.ok()?;
    let terminated = questions(&agent)?;
    let mut command = whodid(&format!("agent --pid {}", cluster.server.process.pid()))?;
    let mut agent = Capture::start(&cluster.base, &mut command, &agent.data_dir)?;
    let restarted = questions(&agent)?;
    agent.process.kill();
    let killed = questions(&agent)?;

    for answer in terminated.iter().chain(&killed) {
        answer.says("still not recording").is_incomplete();
        assert_eq!(ongoing_gaps(answer), 1, "{}", answer.json);
    }
    for answer in &restarted {
        answer.never_says("still not recording").is_incomplete();
        assert_eq!([gaps(answer).len(), ongoing_gaps(answer)], [1, 0], "{}", answer.json);
    }
    Ok(())
}

#[test]
fn one_live_server_does_not_cover_for_another() -> Result<()> {
    needs_root!();
    let base = Base::start()?;
    let (mut first, second) = (base.server(LATEST, &NO_FLAGS)?, base.server(LATEST, &NO_FLAGS)?);
    let mut command = whodid(&format!("agent --pid {} --pid {}", first.process.pid(), second.process.pid()))?;
    let agent = Capture::start(&base, &mut command, &base.fresh_path("data"))?;
    wait_until("both probes", || Ok(agent.process.log().matches("ready").count() == 2))?;
    // The agent would see nothing of a server that took this one's place.
    first.process.kill();
    let since = Timestamp::now();
    second.admin.post(SECRETS, &secret("seen"))?.ok()?;

    let answer = ask(&agent, &format!("secret/unseen --since {since}"))?;
    answer.is_incomplete();
    assert_eq!(ongoing_gaps(&answer), 1, "{}", answer.json);
    assert!(time(&gaps(&answer)[0]["to"])? > since, "{}", answer.json);
    ask(&agent, "secret/seen")?.starts("Created by kubernetes-admin").is_incomplete();
    Ok(())
}

#[test]
fn clusters_that_share_an_authority_stay_apart_by_their_names() -> Result<()> {
    needs_root!();
    let room = Room::new("shared-authority")?;
    let (prod, staging) = (room.agent("--cluster-name prod")?, room.agent("--cluster-name staging")?);
    let unnamed = &room.scene.capture;
    let context = format!("--kubeconfig {}", room.scene.kubeconfig.display());
    let with_prod = |other: &Capture, flags: &str| {
        whodid(&format!("top --data-dir {} --data-dir {} {flags}", prod.data_dir.display(), other.data_dir.display()))
    };

    for other in [&staging, unnamed] {
        refused(&mut with_prod(other, "")?, 1, "--cluster-name");
        refused(&mut with_prod(other, &context)?, 1, "--cluster-name");
        let chosen = Answer::of(&with_prod(other, "--cluster-name prod")?)?;
        assert_eq!(chosen.json["coverage"]["view"]["clusters"], json!(["prod"]));
        assert!(chosen.has_code("noteCodes", "other-clusters") && !chosen.has_code("noteCodes", "overlap"));
    }
    // Both agents are really on one server.
    let both = Answer::of(&with_prod(&staging, "--cluster-name *")?)?;
    assert!(both.says("count twice").has_code("noteCodes", "overlap"), "{}", both.json);
    Ok(())
}
