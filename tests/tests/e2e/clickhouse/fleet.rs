//! Two clusters with the same objects in one database, after their agents and stores have gone.

use std::{fs, path::PathBuf, thread};

use anyhow::Result;
use lab::{
    capture::{Capture, whodid},
    clickhouse::ClickHouse,
    cluster::Cluster,
    needs_python, needs_root,
    objects::*,
};
use serde_json::{Value, json};

use super::{
    Source, answer, difference, each, fails,
    workload::{self, CONTROLLERS, Door},
};
use crate::checks::{refused, says};

struct Member {
    name: &'static str,
    cluster: Cluster,
    agent: Capture,
    kubeconfig: PathBuf,
    /// Questions, each with what it should say and with its store's answer.
    stories: Vec<(String, String, Value)>,
}

/// Its people's names begin with its own, except for `roamer`.
fn live(name: &'static str, database: &Source) -> Result<Member> {
    let cluster = Cluster::start()?;
    let _controllers = cluster.controllers(CONTROLLERS)?;
    let flags = format!("--node-name cp-1 --cluster-name {name} {}", database.0);
    let agent = Capture::agent(&cluster.base, &cluster.server, &flags)?;
    let door = Door { base: &cluster.base, server: &cluster.server, prefix: &format!("{name}-") };
    let gone = workload::stories(&door, &door)?;
    Door { prefix: "", ..door }.person("roamer")?.post(SECRETS, &secret("visited"))?.ok()?;

    let store = Source::store(&agent.data_dir);
    let until = store.vouched_now()?;
    let stories = [
        ("secret/app-secret".into(), format!("{name}-remover")),
        (format!("pod/{}", gone.scaled_away), format!("after {name}-scaler scaled deployment web from 2 to 0")),
        (format!("pod/{}", gone.collected), format!("{name}-remover")),
        ("cm/held".into(), format!("Deleted by {name}-remover")),
        ("cm/flags".into(), "are fighting over metadata.labels.state".into()),
        ("deploy/api --field containers.image".into(), format!("{name}-roller")),
        ("changes pods --action deleted".into(), format!("{name}-scaler")),
        ("top --resource secrets --by user,name-prefix".into(), format!("{name}-minter")),
        ("helm store".into(), format!("{name}-upgrader")),
    ];
    let stories = stories.into_iter().map(|(question, told): (String, String)| {
        let question = format!("{question} -n shop --until {until}");
        store.ask(&question).map(|answer| (question, told, answer))
    });
    Ok(Member { name, kubeconfig: cluster.kubeconfig()?, stories: stories.collect::<Result<_>>()?, cluster, agent })
}

fn stories_are_told(member: &Member, database: &Source) -> Result<()> {
    for (question, told, from_store) in &member.stories {
        let mut found = database.ask(&format!("{question} --cluster-name {}", member.name))?;
        says(&found.to_string(), &[told]);
        // Only the database knows of another cluster, and may say so.
        for notes in ["notes", "noteCodes"] {
            found["coverage"][notes] = from_store["coverage"][notes].clone();
        }
        assert!(found == *from_store, "`{question}` for {} differs{}", member.name, difference(from_store, &found));
    }
    Ok(())
}

fn clusters_are_merged_only_when_asked(members: &[Member; 2], database: &Source) -> Result<()> {
    let clusters = |question: &str, current: Option<&Member>| -> Result<Value> {
        let mut command = database.command(question)?;
        command.envs(current.map(|member| ("KUBECONFIG", &member.kubeconfig)));
        let found = answer(&mut command)?;
        let mut names = each(&found["records"], "/cluster");
        names.sort_unstable();
        names.dedup();
        assert_eq!(json!(names), found["coverage"]["view"]["clusters"], "{question}");
        Ok(json!(names))
    };
    let ([east, west], both) = (members, json!(["east", "west"]));
    for question in ["secret/visited --user roamer", "log --name visited", "changes", "helm store -n shop"] {
        fails(&mut database.command(question)?, 1, &["east", "west", "--cluster-name"]);
    }
    refused(&mut database.command("log --cluster-name north")?, 1, "east");
    assert_eq!(clusters("log --resource secrets", None)?, both);
    assert_eq!(clusters("secret/visited --cluster-name *", None)?, both);

    // The current context decides, unless the question is about a caller or a flag names a cluster.
    assert_eq!(clusters("secret/visited", Some(west))?, json!(["west"]));
    assert_eq!(clusters("log --resource secrets", Some(east))?, json!(["east"]));
    assert_eq!(clusters("log --user roamer", Some(east))?, both);
    assert_eq!(clusters("log --user roamer --cluster-name west", Some(east))?, json!(["west"]));
    let named = format!("log --user roamer --kubeconfig {}", west.kubeconfig.display());
    assert_eq!(clusters(&named, Some(east))?, json!(["west"]));

    let elsewhere = format!("secret/visited --cluster-name west --kubeconfig {}", east.kubeconfig.display());
    assert!(each(&database.ask(&elsewhere)?["coverage"]["limitCodes"], "").contains(&"other-cluster"));

    let mut top = whodid("top --by cluster --name visited")?;
    let url = database.0.trim_start_matches("--clickhouse ");
    let top = answer(top.env("WHODID_CLICKHOUSE", url).env("KUBECONFIG", &east.kubeconfig))?;
    assert_eq!(each(&top["rows"], "/key/cluster"), ["east", "west"]);
    assert_eq!([&top["rows"][0]["count"], &top["rows"][1]["count"]], [1, 1]);
    Ok(())
}

#[test]
fn each_clusters_stories_outlive_its_agent() -> Result<()> {
    needs_root!();
    needs_python!();
    let server = ClickHouse::shared()?;
    let database = Source::database(&server, "fleet");
    let [east, west] = thread::scope(|scope| {
        let database = &database;
        ["east", "west"].map(|name| scope.spawn(move || live(name, database))).map(|life| life.join().unwrap())
    });
    let mut members = [east?, west?];

    // The end of one cluster's node says nothing about another's of the same name.
    members[0].agent.terminate()?;
    members[1].cluster.server.admin.post("/api/v1/nodes", &named("cp-1"))?.ok()?;
    members[1].cluster.server.admin.delete("/api/v1/nodes/cp-1")?.ok()?;
    members[1].agent.terminate()?;
    members.iter().try_for_each(|member| fs::remove_dir_all(&member.agent.data_dir))?;
    let gaps = database.ask("secret/visited --cluster-name east")?["coverage"]["gaps"].take();
    assert_eq!((each(&gaps, "/node"), &gaps[0]["ongoing"]), (vec!["cp-1"], &json!(true)));

    clusters_are_merged_only_when_asked(&members, &database)?;
    members.iter_mut().for_each(|member| member.cluster.server.process.kill());
    members.iter().try_for_each(|member| stories_are_told(member, &database))
}
