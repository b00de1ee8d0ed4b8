//! Filters, types, terminals and wrong usage.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    process::Stdio,
};

use anyhow::Result;
use lab::{
    audit::text,
    capture::whodid,
    client::Endpoint,
    objects::*,
    process::{Process, output},
    scene::{Mode, Scene},
};
use serde_json::{Value, json};

use crate::checks::{refused, says};

#[test]
fn filters_types_and_following() -> Result<()> {
    let scene = Scene::start(Mode::Proxy, "")?;
    scene.cluster.server.install_widgets()?;
    let (admin, bot) = (&scene.admin, scene.workload("ops", "bot")?.with("user-agent", "Bot/1"));
    admin.post(SECRETS, &secret("a"))?.ok()?;
    bot.post(SECRETS, &secret("a"))?;
    let middle = jiff::Timestamp::now();
    bot.post("/api/v1/namespaces/ops/configmaps", &named("b"))?.ok()?;
    admin.post(WIDGETS, &widget(json!({"name": "w"})))?.ok()?;
    admin.delete(&format!("{SECRETS}/a"))?.ok()?;

    for (filters, expected) in [
        ("--verb CREATE", "a a b w"),
        ("--verb create,delete --resource Secret", "a a a"),
        ("--user ops/bot", "a b"),
        ("--status 409 --status 200", "a a"),
        ("--status 2xx -n ops", "b"),
        ("--user-agent bot/ --name b", "b"),
        ("--resource widget,cm --source-ip 127.0.0.1", "b w"),
        ("--source-ip 192.0.2.1", ""),
        (&format!("--verb create --since {middle}"), "b w"),
        (&format!("--since 1h --until {middle}"), "a a"),
    ] {
        let names: Vec<_> =
            scene.log(filters)?.iter().map(|record| text(&record["object"]["name"]).to_owned()).collect();
        assert_eq!(names.join(" "), expected, "{filters}");
    }

    // The written kubeconfig leads to the store, and to the cluster, which alone knows the short name.
    says(&output(whodid("-n default wd w")?.env("KUBECONFIG", &scene.kubeconfig))?, &["Created by kubernetes-admin"]);
    refused(&mut scene.command("wd/w")?, 1, "neither the cluster nor the store knows it");
    // If the cluster never answers, the store's own list has to do.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = Endpoint { port: silent.local_addr()?.port(), ..scene.endpoint.clone() };
    let kubeconfig = scene.cluster.base.kubeconfig(&endpoint, &scene.cluster.base.admin)?;
    says(&output(scene.command("widget/w")?.env("KUBECONFIG", kubeconfig))?, &["Created by kubernetes-admin"]);
    refused(&mut scene.command("secrte/a")?, 1, "did you mean secrets?");
    says(&scene.ask("cm/b")?, &["was seen", "has a history in ops; choose with -n"]);
    says(&scene.ask("cm/b -A")?, &["Created by service account ops/bot"]);
    let reads = scene.command("log --verb list -o json")?.output()?;
    assert!(reads.status.success() && reads.stdout.is_empty());
    let coverage = serde_json::from_slice::<Value>(&reads.stderr)?["coverage"].take();
    assert!(coverage["complete"] == false && coverage["limits"].to_string().contains("--record all"), "{coverage}");

    let mut follower = Process::spawn(
        scene.command("log -f --resource cm")?.stdout(Stdio::piped()),
        &scene.cluster.base.fresh_path("log"),
    )?;
    let mut lines = BufReader::new(follower.take_stdout().unwrap()).lines();
    says(&lines.next().unwrap()?, &["configmaps ops/b"]);
    admin.post(SECRETS, &secret("other"))?.ok()?;
    admin.post(CONFIG_MAPS, &named("live"))?.ok()?;
    says(&lines.next().unwrap()?, &["configmaps default/live"]);
    drop(lines);
    admin.post(CONFIG_MAPS, &named("unread"))?.ok()?;
    assert!(follower.wait()?.success() && !follower.log().contains("pipe"), "{}", follower.log());
    Ok(())
}

#[test]
fn text_fits_the_terminal_and_stays_text() -> Result<()> {
    let scene = Scene::start(Mode::Proxy, "")?;
    let name = "x\u{1b}[2J\u{7}';DROP-TABLE-records;--";
    let client = scene.admin.with("user-agent", &format!("\u{9b}31m{}", "界".repeat(60)));
    client.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &named(name))?.ok()?;
    for query in [format!("clusterrole/{name}"), "top --by name,user-agent".into(), "log".into()] {
        let answer = output(scene.command(&query)?.env("COLUMNS", "90"))?;
        // The narrow table may have dropped the client's column.
        let wide = output(scene.command(&format!("{query} -o wide"))?.env("COLUMNS", "90"))?;
        assert!(wide.contains(r"\u{9b}"), "{wide:?}");
        assert!(![&*answer, &wide].concat().contains(|c: char| c.is_control() && c != '\n'), "{answer:?} {wide:?}");
        let width = |line: &str| line.chars().count() + line.matches('界').count();
        assert!(query == "log" || answer.lines().all(|line| width(line) <= 90), "{answer}");
    }
    let styled = |variables: &[(&str, &str)]| {
        Ok::<_, anyhow::Error>(output(scene.command("secret/s")?.envs(variables.iter().copied()))?.contains('\u{1b}'))
    };
    assert!(styled(&[("CLICOLOR_FORCE", "1")])? && !styled(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")])?);
    Ok(())
}

#[test]
fn help_completions_and_wrong_usage() -> Result<()> {
    for command in ["", "history", "changes", "log", "top", "helm", "agent", "proxy", "doctor", "completions"] {
        says(&output(&mut whodid(&format!("{command} --help"))?)?, &["Examples:", "whodid "]);
    }
    for shell in ["bash", "zsh", "fish"] {
        says(&output(&mut whodid(&format!("completions {shell}"))?)?, &["source-ip"]);
    }
    for (arguments, cause) in [
        ("agnet", "similar subcommand exists: 'agent'"),
        ("history secret/a b", "TYPE/NAME"),
        ("secret/ns/name", "TYPE/NAME"),
        ("log --since 01/02/2026", "with the year first"),
        ("log --since 1h --until 2h", "--since is later"),
        ("log --verb delte", "'delete'"),
        ("log --status ok", "such as 403"),
        ("top --by colour", "name-prefix"),
        ("proxy --max-store-size 1k", "at least 4MiB"),
    ] {
        refused(&mut whodid(arguments)?, 2, cause);
    }
    refused(&mut whodid("log --data-dir /nonexistent")?, 1, "there is no store in /nonexistent");
    Ok(())
}

#[test]
fn several_stores_give_one_answer() -> Result<()> {
    let scene = Scene::start(Mode::Proxy, "")?;
    let mut other = lab::proxy::Proxy::start(&scene.cluster, "--node-name cp-2")?;
    scene.admin.post(SECRETS, &secret("s"))?.ok()?;
    other.endpoint.client(&scene.person("tidy")?)?.delete(&format!("{SECRETS}/s"))?.ok()?;
    scene.admin.post(SECRETS, &secret("s"))?.ok()?;
    other.capture.terminate()?;

    let both = format!("--data-dir {}", other.capture.data_dir.display());
    let parts = ["Recreated by kubernetes-admin", "after tidy deleted it", "cp-1, cp-2", "a gap on cp-2"];
    says(&scene.ask(&format!("secret/s {both}"))?, &parts);
    let row = scene.json(&format!("top --by name --resource secrets {both}"))?["rows"][0].take();
    assert_eq!(json!([row["count"], row["created"], row["deleted"]]), json!([3, 2, 1]));
    Ok(())
}
