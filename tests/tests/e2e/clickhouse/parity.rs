//! One workload on two API servers, and the same answers from the stores, the agents and the database.

use std::fs;

use anyhow::{Result, bail, ensure};
use lab::{
    audit::text,
    backend::EchoServer,
    capture::{Capture, json_lines},
    clickhouse::ClickHouse,
    cluster::{ApiServer, Cluster},
    needs_python, needs_root,
    objects::*,
    packages::LATEST,
    process::free_port,
    ui::Ui,
    wait_until,
};
use serde_json::{Value, json};

use super::{
    Source, each, has_begun, now, same,
    workload::{self, CONTROLLERS, Door, Gone, ODD_NAMES},
};

/// Each finds something.
const QUESTIONS: &[&str] = &[
    "secret/app-secret -n shop",
    "cm/held -n shop",
    "deploy/web deploy/old -n shop --all",
    "deploy -n shop --field spec.replicas",
    "deploy/api -n shop --field containers[*].image",
    "rs -n shop --action created",
    "secret/token-* -n shop",
    "secret/app-secret -A --user remover",
    "secret/r0-c0-0",
    "cm/r0-c1-0",
    "widgets.example.com/r0-c7-0",
    "ns/shop",
    "changes",
    "changes -n shop --all",
    "changes --humans --tail 20",
    "changes pods --action deleted",
    "changes deploy --field containers.image",
    "changes --user deployer",
    "log",
    "log --coverage --tail 7",
    "log --no-routine -n sh*",
    "log --user ops/sync",
    "log --user *er --exclude-user builder --exclude-user found*",
    "log --humans --verb patch,deletecollection",
    "log --status 401,409",
    "log --status 4xx --resource secrets",
    "log --action refused",
    "log --action updated --resource deploy",
    "log --resource deploy/scale",
    "log --resource deployments.v1.apps",
    "log --name made-*",
    "log --name *-c3-* --name app-secret",
    "log --field metadata.labels",
    "log --user-agent KUBECTL/",
    "log --source-ip 127.0.0.1 --resource widgets",
    "log -n odd",
    "log role/o'b* -n odd",
    r"log --user *\* --exclude-user *\ --name *\t*",
    "log --user 100%_* --user-agent %_",
    "top",
    "top -n odd --by user,name,user-agent",
    "top --by verb,resource,status",
    "top --by namespace,name",
    "top --by name-prefix --resource secrets,cm",
    "top --by user-agent,source-ip,cert",
    "top --by cluster,version,action",
    "top --by pod,field-manager",
    "top --by person,impersonated --humans",
    "top --by refusal,user --status 4xx",
    "top --resource pods -n shop",
    "top --field spec.replicas --by user,name",
    "top --no-routine --name r0-* --limit 3",
    "helm store -n shop",
    "helm store -n shop --user upgrader",
];

/// Each finds nothing, and says what is near.
const MISSES: &[&str] = &["secret/app-secrte -n shop", "secret/app-secret", "log --user remvoer"];

/// An agent, with the Node and the pod by which `kubectl whodid` finds it.
fn agent(cluster: &Cluster, server: &ApiServer, node: &str, database: &Source) -> Result<Capture> {
    let (admin, port, pods) = (&server.admin, free_port()?, "/api/v1/namespaces/whodid/pods");
    EchoServer::start(&cluster.base.ca)?.serve_node(admin, node, node)?;
    let mut object = pod(node);
    object["metadata"]["labels"] = json!({"app.kubernetes.io/name": "whodid"});
    object["spec"]["nodeName"] = json!(node);
    object["spec"]["hostPID"] = json!(true);
    object["spec"]["containers"][0]["ports"] = json!([{"name": "query", "containerPort": port}]);
    admin.post(pods, &object)?.ok()?;
    admin.patch(&format!("{pods}/{node}/status"), &json!({"status": {"phase": "Running"}}))?.ok()?;
    Capture::agent(
        &cluster.base,
        server,
        &format!("--node-name {node} --cluster-name prod --query-listen 127.0.0.1:{port} {}", database.0),
    )
}

fn size(answer: &Value) -> usize {
    let lists = ["records", "changes", "rows", "revisions", "objects", "histories"];
    lists.iter().filter_map(|list| answer[list].as_array()).map(Vec::len).sum()
}

/// Asks every question before it fails, since one cause may show in several ways.
fn all_agree(sources: &[&Source], questions: &[String], is_expected: impl Fn(&Value) -> bool) -> Result<()> {
    let check = |question: &String| {
        let answer = same(sources, question)?;
        ensure!(is_expected(&answer), "`{question:.200}` gave {answer}");
        Ok(())
    };
    let failures: Vec<_> = questions.iter().filter_map(|question| check(question).err()).take(8).collect();
    ensure!(failures.is_empty(), "{}", failures.iter().map(|error| format!("{error:#}\n")).collect::<String>());
    Ok(())
}

fn questions_get_the_same_answers(sources: &[&Source], gone: &Gone) -> Result<()> {
    let owned = |questions: &[&str]| questions.iter().map(|question| question.to_string()).collect::<Vec<_>>();
    let mut questions = owned(QUESTIONS);
    // More text than a URL holds.
    questions.push(format!("log --name held{}", (0..200).map(|n| format!(" --name {n:x>200}")).collect::<String>()));
    all_agree(sources, &questions, |answer| size(answer) > 0)?;
    all_agree(sources, &owned(MISSES), |answer| size(answer) == 0 && answer["hints"][0].is_string())?;

    let scaled = same(sources, &format!("pod/{} -n shop", gone.scaled_away))?;
    assert_eq!(each(&scaled["causes"], "/record/node"), ["cp-1", "cp-2"]);
    assert_eq!(each(&scaled["causes"], "/record/user/name")[1], "scaler");
    let collected = same(sources, &format!("pod/{} -n shop", gone.collected))?;
    assert!(collected["summary"].to_string().contains("remover"), "{collected}");
    assert_eq!(same(sources, "cm/flags -n shop")?["fight"]["users"].as_array().map(Vec::len), Some(2));
    Ok(())
}

/// What each of these must find is known, so the database alone is asked.
fn odd_text_is_only_text(database: &Source) -> Result<()> {
    let only = |name: &str, question: String| -> Result<()> {
        let answer = database.ask(&question)?;
        let users = each(&answer["records"], "/user/name");
        ensure!(!users.is_empty() && users.iter().all(|user| *user == name), "`{question}` found {users:?}");
        Ok(())
    };
    for name in ODD_NAMES {
        only(name, format!("log -n odd|--user={name}|--name={name}"))?;
        only(name, format!("log -n odd|--user=*{name}*"))?;
        only(name, format!("log -n odd|--user-agent=1 <{}>", name.replace('\n', " ").to_ascii_uppercase()))?;
    }
    let rows = database.ask("top -n odd")?;
    assert!(ODD_NAMES.iter().all(|name| each(&rows["rows"], "/key/user").contains(name)), "{rows}");
    Ok(())
}

fn the_page_shows_the_same(cluster: &Cluster, sources: [&Source; 2], period: &str, gone: &Gone) -> Result<()> {
    let start = |source: &Source| {
        Ui::start(&mut source.command("ui --no-open --cluster-name prod")?, &cluster.base.fresh_path("ui.log"))
    };
    let (pages, http) =
        ([start(sources[0])?, start(sources[1])?], reqwest::blocking::Client::builder().no_proxy().build()?);
    for (view, shown) in [
        ("overview?namespace=shop", "remover"),
        ("overview?field=spec.replicas", "scaler"),
        ("timeline?namespace=shop", "fighting"),
        ("requests?namespace=odd", "100%_sure"),
        (&format!("object?namespace=shop&resource=pods&name={}", gone.scaled_away), "scaler"),
        ("caller?user=remover", "app-secret"),
        ("release?namespace=shop&name=store", "upgrader"),
    ] {
        let [local, remote] = [0, 1].map(|index| -> Result<String> {
            let response = http.get(pages[index].at(&format!("answers/{view}&{period}"))).send()?;
            // The commands that it shows name their source, and a picture knows when it was asked for.
            let html = response.error_for_status()?.text()?.replace(&sources[index].0, "SOURCE");
            let parts = html.split("&quot;present&quot;:");
            Ok(parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.')).collect())
        });
        let (local, remote) = (local?, remote?);
        assert!(local.contains(shown) && local.contains("SOURCE"), "{view}: {local}");
        let first_difference = local.split('<').zip(remote.split('<')).find(|(local, remote)| local != remote);
        assert_eq!((first_difference, remote.len()), (None, local.len()), "{view}");
    }
    Ok(())
}

fn the_documented_sql_runs(server: &ClickHouse) -> Result<()> {
    let page = fs::read_to_string(lab::workspace().join("docs/clickhouse.md"))?.replace("FROM whodid.", "FROM parity.");
    let blocks = page.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next());
    let recipes = blocks.flat_map(|block| block.split(";\n")).filter(|statement| statement.contains("FROM parity."));
    let [deleters, refusals, silent] = &recipes.map(|sql| server.sql(sql)).collect::<Result<Vec<_>>>()?[..] else {
        bail!("there should be three recipes");
    };
    assert!(deleters.contains("\tprod\tremover\tshop\tapp-secret\n"), "{deleters}");
    assert!(refusals.contains("\tprod\t"), "{refusals}");
    assert_eq!(silent, "");
    Ok(())
}

fn new_records_are_followed(cluster: &Cluster, second: &ApiServer, stores: &Source, database: &Source) -> Result<()> {
    let (file, mut sent) = (cluster.base.fresh_path("followed"), vec![]);
    let mut write = |server: &ApiServer| -> Result<usize> {
        sent.push(server.admin.post(SECRETS, &generated("live-"))?.ok()?.audit_id().to_owned());
        Ok(sent.len())
    };
    write(second)?;
    let _follower = database.follow("--name live-*", &file)?;
    let followed = || json_lines(&fs::read_to_string(&file)?);
    for server in [&cluster.server, second].repeat(2) {
        let count = write(server)?;
        wait_until("the followed record", || Ok(followed()?.len() >= count))?;
    }
    assert_eq!(followed()?.iter().map(|record| text(&record["auditId"])).collect::<Vec<_>>(), sent);
    assert_eq!(json!(followed()?), stores.ask("log --name live-*")?["records"]);
    Ok(())
}

#[test]
fn stores_agents_and_the_database_give_the_same_answers() -> Result<()> {
    needs_root!();
    needs_python!();
    let (server, cluster) = (ClickHouse::shared()?, Cluster::start()?);
    let (base, second) = (&cluster.base, cluster.base.server(LATEST, &[""; 0])?);
    let callers = lab::workload::callers(&cluster, &second.endpoint)?;
    let controllers = cluster.controllers(CONTROLLERS)?;
    cluster.server.admin.post("/api/v1/namespaces", &named("whodid"))?.ok()?;
    let database = Source::database(&server, "parity");
    let agents = [agent(&cluster, &cluster.server, "cp-1", &database)?, agent(&cluster, &second, "cp-2", &database)?];
    let stores = Source::store(&agents[0].data_dir).with(&Source::store(&agents[1].data_dir).0);

    ["cp-1", "cp-2"].into_iter().try_for_each(|node| has_begun(&server, "parity", node))?;
    let since = now();
    lab::workload::send(&callers, 0, 1)?;
    let doors = [&cluster.server, &second].map(|server| Door { base, server, prefix: "" });
    workload::odd_requests(&doors[1])?;
    let middle = now();
    let gone = workload::stories(&doors[0], &doors[1])?;
    drop(controllers);
    let until = database.vouched_now()?;

    let with_cluster = format!("--kubeconfig {}", cluster.kubeconfig()?.display());
    let during = |period: String| {
        [&stores, &Source(String::new()), &database].map(|source| source.with(&with_cluster).with(&period))
    };
    let whole = during(format!("--since {since} --until {until}"));
    questions_get_the_same_answers(&whole.each_ref(), &gone)?;
    odd_text_is_only_text(&database.with(&format!("--until {until}")))?;
    let parts = ["log", "top --by resource", "changes"].map(String::from);
    for period in [format!("--until {middle}"), format!("--since {middle} --until {until}")] {
        all_agree(&during(period).each_ref(), &parts, |answer| size(answer) > 0)?;
    }
    let after = same(&during(format!("--since {middle} --until {until}")).each_ref(), "role/abcd -n odd")?;
    assert!(after["lastWrite"].is_object() && after["coverage"]["complete"] == true, "{after}");

    the_page_shows_the_same(&cluster, [&stores, &database], &format!("since={since}&until={until}"), &gone)?;
    the_documented_sql_runs(&server)?;
    new_records_are_followed(&cluster, &second, &stores, &database)
}
