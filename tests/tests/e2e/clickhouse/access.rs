//! HTTPS, passwords, grants and the schema's version.

use std::{fs, process::Command};

use anyhow::Result;
use lab::{
    capture::whodid, clickhouse::ClickHouse, cluster::Cluster, needs_python, objects::*, pki::Authority,
    process::output, proxy::Proxy, wait_until,
};

use super::{
    Source, answer, each, fails,
    imports::{deletion, import},
};
use crate::checks::{no_leaks, refused, says};

const PASSWORD: &str = "s3cret:'%&-4be1";
const WRONG: &str = "mistaken-90d2";

#[test]
fn writers_only_insert_and_readers_only_select() -> Result<()> {
    needs_python!();
    let (ca, cluster) = (Authority::new("databases")?, Cluster::start()?);
    let base = &cluster.base;
    let users = [format!("writer:{PASSWORD}:insert"), format!("reader:{PASSWORD}:select")];
    let server = ClickHouse::start_with(Some(&ca), &[&users[0], &users[1]])?;
    let database = Source::database(&server, "audit");
    let (ca_file, password_file) = (base.fresh_path("ca.crt"), base.fresh_path("password"));
    fs::write(&ca_file, ca.pem())?;
    let login = |mut command: Command, user: &str, password: &str| {
        command.env("WHODID_CLICKHOUSE_CA_FILE", &ca_file).env("WHODID_CLICKHOUSE_USER", user);
        command.env("WHODID_CLICKHOUSE_PASSWORD", password);
        command
    };
    let read = |password: &str| {
        Ok::<_, anyhow::Error>(login(database.command("log --cluster-name prod")?, "reader", password))
    };
    let send = |user: &str, password: &str| {
        let (events, flags) = ([deletion("ann", "a", 1, "ResponseComplete")], database.with("--cluster-name prod"));
        Ok::<_, anyhow::Error>(login(import(&base.fresh_path("imported"), &events, &flags.0)?, user, password))
    };

    refused(database.command("proxy --no-store")?.env("KUBECONFIG", cluster.kubeconfig()?), 2, "--no-store");

    // A capture waits out a wrong password and a missing schema.
    fs::write(&password_file, WRONG)?;
    let mut command = login(database.command("proxy --cluster-name prod --clickhouse-interval 100ms")?, "writer", "");
    command.env_remove("WHODID_CLICKHOUSE_PASSWORD").env("WHODID_CLICKHOUSE_PASSWORD_FILE", &password_file);
    let mut proxy = Proxy::launch(base, command.env("KUBECONFIG", cluster.kubeconfig()?))?;
    let admin = proxy.endpoint.client(&base.admin)?;
    admin.post(SECRETS, &secret("early"))?.ok()?;
    proxy.capture.process.wait_for_log("password")?;
    for mut command in [read(WRONG)?, send("writer", WRONG)?] {
        assert!(!fails(&mut command, 1, &["password"]).contains(WRONG));
    }
    fs::write(&password_file, format!("{PASSWORD}\n"))?;
    proxy.capture.process.wait_for_log("clickhouse-schema")?;
    fails(&mut send("writer", PASSWORD)?, 1, &["clickhouse-schema"]);
    fails(&mut read(PASSWORD)?, 1, &["audit"]);

    let schema = output(&mut whodid("clickhouse-schema --database audit --ttl 30d")?)?;
    schema.split_terminator(";\n").try_for_each(|statement| server.sql(statement).map(drop))?;
    says(&server.sql("SHOW CREATE TABLE audit.records")?, &["PARTITION BY", "TTL", "30", "whodid schema 1"]);
    wait_until("the early record", || Ok(server.number("SELECT count() FROM audit.requests")? == 1))?;
    output(&mut send("writer", PASSWORD)?)?;
    assert_eq!(each(&answer(&mut read(PASSWORD)?)?["records"], "/object/name"), ["a", "early"]);
    fails(&mut send("reader", PASSWORD)?, 1, &["INSERT"]);
    fails(&mut login(database.command("log")?, "writer", PASSWORD), 1, &["SELECT"]);

    let stranger = base.folder().join("ca.crt");
    fails(read(PASSWORD)?.env("WHODID_CLICKHOUSE_CA_FILE", stranger), 1, &["certificate"]);
    fails(read(PASSWORD)?.env_remove("WHODID_CLICKHOUSE_CA_FILE"), 1, &["certificate"]);
    fails(read(PASSWORD)?.env("WHODID_CLICKHOUSE_CA_FILE", base.folder().join("absent")), 1, &["absent"]);

    server.sql("RENAME TABLE audit.coverage TO audit.elsewhere")?;
    fails(&mut read(PASSWORD)?, 1, &["missing", "clickhouse-schema"]);
    server.sql("RENAME TABLE audit.elsewhere TO audit.coverage")?;

    server.sql("ALTER TABLE audit.records MODIFY COMMENT 'whodid schema 2'")?;
    fails(&mut read(PASSWORD)?, 1, &["newer"]);
    fails(&mut send("writer", PASSWORD)?, 1, &["newer"]);

    proxy.capture.terminate()?;
    no_leaks(&proxy.capture, [PASSWORD, WRONG])
}

/// The engine has no Keeper and no cluster, so these statements cannot be run.
#[test]
fn the_schema_for_a_cluster_is_valid_sql() -> Result<()> {
    needs_python!();
    let (server, schema) = (ClickHouse::shared()?, output(&mut whodid("clickhouse-schema --on-cluster main")?)?);
    let parse = |statement| server.sql(&format!("EXPLAIN AST {statement}"));
    let trees = schema.split_terminator(";\n").map(parse).collect::<Result<String>>()?;
    says(&trees, &["ReplicatedReplacingMergeTree", "Distributed"]);
    Ok(())
}

#[test]
fn settings_that_cannot_work_are_wrong_usage() -> Result<()> {
    let url = format!("127.0.0.1:{}/whodid", lab::process::free_port()?);
    for credentials in [format!("http://ann:{WRONG}@{url}"), format!("http://{url}?password={WRONG}")] {
        let mut by_variable = whodid("log")?;
        by_variable.env("WHODID_CLICKHOUSE", &credentials);
        let by_flag = |command: &str| whodid(&format!("{command} --clickhouse {credentials}"));
        for mut command in [by_flag("log")?, by_flag("import -")?, by_variable] {
            assert!(!fails(&mut command, 2, &[]).contains(WRONG), "{command:?}");
        }
    }
    let help = output(whodid("log --help")?.env("WHODID_CLICKHOUSE", format!("http://ann:{WRONG}@{url}")))?;
    assert!(help.contains("--clickhouse") && !help.contains(WRONG), "{help}");
    refused(&mut whodid(&format!("log --clickhouse tcp://{url}"))?, 2, "http");
    Ok(())
}
