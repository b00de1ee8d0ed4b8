//! What the database cannot have, or no longer has, is never claimed as covered.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;
use lab::{
    capture::json_lines,
    clickhouse::{ClickHouse, Fault},
    needs_python, wait_for,
};
use whodid::{
    clickhouse::Endpoint,
    export::clickhouse::{Config, Exporter},
    metrics::Metrics,
    pipeline::{Batch, Sink},
    record::{End, Origin, Record, Request, Stretch, Time, Verb},
    store::{Feed, Limits, Store},
};

use super::{
    Source, each,
    imports::{deletion, import},
};

/// A capture's store, with records whose times a test chooses.
struct Node {
    store: Store,
    exporter: Exporter,
    began: Time,
    written: u64,
}

impl Node {
    fn new(server: &ClickHouse, database: &str, folder: &Path, retention: Duration) -> Result<Self> {
        let config = Config { endpoint: Endpoint::new(&server.url(database), |_| None)?, interval: Duration::ZERO };
        let store = Store::open(folder, Limits { retention, ..Limits::NONE }, &Metrics::default())?;
        Ok(Self {
            store,
            exporter: Exporter::new(&config, folder, &"cp-1".into(), &Metrics::default())?,
            written: 0,
            began: Time::now(),
        })
    }

    /// Writes so many records of this age, and vouches for the present.
    fn write(&mut self, count: usize, age: Duration) -> Result<()> {
        let origin = Origin { cluster: Some("prod".into()), node: "cp-1".into(), ..Origin::default() };
        let request = |_| {
            self.written += 1;
            let (id, time) = (format!("{:032x}", self.written).parse().unwrap(), Time::now().minus(age));
            Record::Request(Request { id, time, origin: origin.clone(), verb: Verb::Delete, ..Request::default() })
                .into()
        };
        let records = (0..count).map(request).collect();
        let stretch = Stretch::of_first_release(origin, r#""all""#, self.began, Time::now(), Some(End::Stopped));
        self.store.write(&Batch { records, coverage: vec![stretch] })
    }
}

#[test]
fn records_that_were_pruned_before_they_were_sent_are_a_gap() -> Result<()> {
    needs_python!();
    let (server, folder, hour) = (ClickHouse::shared()?, tempfile::tempdir()?, Duration::from_secs(3600));
    let mut node = Node::new(&server, "pruned", folder.path(), hour)?;
    node.write(2, Duration::ZERO)?;
    node.exporter.catch_up()?;
    node.write(5, 2 * hour)?;
    node.write(1, Duration::ZERO)?;
    // A store prunes when it is opened.
    let Node { store, mut exporter, .. } = node;
    drop(store);
    let mut store = Store::open(folder.path(), Limits { retention: hour, ..Limits::NONE }, &Metrics::default())?;
    while store.has_chores() {
        store.write(&Batch::default())?;
    }
    exporter.catch_up()?;

    let log = Source::database(&server, "pruned").ask("log")?;
    assert_eq!(log["records"].as_array().unwrap().len(), 3);
    let gap = &log["coverage"]["gaps"][0];
    assert_eq!((&gap["cause"], &gap["lost"]), (&"pruned".into(), &5.into()), "{}", log["coverage"]);
    Ok(())
}

#[test]
fn a_newer_schema_or_a_proxy_in_the_way_loses_nothing() -> Result<()> {
    needs_python!();
    let (server, folder) = (ClickHouse::start()?, tempfile::tempdir()?);
    let mut node = Node::new(&server, "whodid", folder.path(), Duration::MAX)?;
    node.exporter.catch_up()?;
    node.write(1500, Duration::ZERO)?;

    server.sql("ALTER TABLE whodid.records MODIFY COMMENT 'whodid schema 2'")?;
    assert!(format!("{:#}", node.exporter.catch_up().unwrap_err()).contains("upgrade whodid"));
    assert_eq!(server.number("SELECT count() FROM whodid.records")?, 0);
    server.sql("ALTER TABLE whodid.records MODIFY COMMENT 'whodid schema 1'")?;

    server.set(Fault::Intercepted)?;
    assert!(format!("{:#}", node.exporter.catch_up().unwrap_err()).contains("other than ClickHouse"));
    server.set(Fault::SmallBodies)?;
    node.exporter.catch_up()?;
    assert!(server.met()? > 0);
    assert_eq!(server.number("SELECT count() FROM whodid.records")?, 1500);
    Ok(())
}

#[test]
fn the_history_begins_where_the_ttl_does() -> Result<()> {
    needs_python!();
    let (server, folder) = (ClickHouse::shared()?, tempfile::tempdir()?);
    let database = Source::database(&server, "expired");
    let mut old = deletion("ann", "old", 1, "ResponseComplete");
    let long_ago = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(500 * 24)).to_string();
    (old["requestReceivedTimestamp"], old["stageTimestamp"]) = (long_ago.clone().into(), long_ago.into());
    let mut kept = deletion("cat", "kept", 3, "ResponseComplete");
    let lately = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(90 * 24)).to_string();
    (kept["requestReceivedTimestamp"], kept["stageTimestamp"]) = (lately.clone().into(), lately.into());
    let events = [old, kept, deletion("bob", "new", 2, "ResponseComplete")];
    let said =
        import(&folder.path().join("store"), &events, &format!("--cluster-name prod {}", database.0))?.output()?;
    assert!(String::from_utf8(said.stderr)?.contains("Its TTL removes 1 of them"));

    let age = |question: &str| -> Result<i64> {
        let since: jiff::Timestamp = lab::audit::text(&database.ask(question)?["coverage"]["keptSince"]).parse()?;
        Ok(jiff::Timestamp::now().duration_since(since).as_hours() / 24)
    };
    assert_eq!(age("log")?, 90);
    assert!(each(&database.ask("secret/old --since 600d")?["coverage"]["limitCodes"], "").contains(&"begins-late"));
    let later = "SETTINGS materialize_ttl_after_modify = 0";
    server.sql(&format!("ALTER TABLE expired.records MODIFY TTL toDateTime(time) + INTERVAL 2 WEEK {later}"))?;
    assert!(age("log")? <= 14);

    // What is gone does not come back with a longer TTL.
    server.sql("ALTER TABLE expired.records REMOVE TTL")?;
    assert!(each(&database.ask("secret/old --since 600d")?["coverage"]["limitCodes"], "").contains(&"begins-late"));
    Ok(())
}

#[test]
fn a_store_that_has_gone_back_sends_its_new_records() -> Result<()> {
    needs_python!();
    let (server, folder) = (ClickHouse::shared()?, tempfile::tempdir()?);
    let (store, copy) = (folder.path().join("store"), folder.path().join("copy"));
    // Both exports keep their places in the store.
    let run = |written: u64, count: usize| -> Result<usize> {
        let mut node = Node { written, ..Node::new(&server, "restored", &store, Duration::MAX)? };
        let mut feed = Feed::new(&store, "traces", &"cp-1".into());
        node.write(count, Duration::ZERO)?;
        node.exporter.catch_up()?;
        let portion = feed.peek(100)?;
        feed.advance(&portion, None);
        Ok(portion.records.len())
    };
    let files = |from: &Path, to: &Path| -> Result<()> {
        fs::create_dir_all(to)?;
        for name in ["whodid.db", "whodid.db-wal", "whodid.db-shm"] {
            _ = fs::remove_file(to.join(name));
            from.join(name).exists().then(|| fs::copy(from.join(name), to.join(name))).transpose()?;
        }
        Ok(())
    };
    run(0, 2)?;
    files(&store, &copy)?;
    run(100, 5)?;
    // The store first ends before the bookmark, and then has grown past it.
    for (written, count) in [(200, 3), (300, 9)] {
        files(&copy, &store)?;
        assert_eq!(run(written, count)?, count);
    }
    assert_eq!(server.number("SELECT count() FROM restored.requests")?, 2 + 5 + 3 + 9);
    Ok(())
}

#[test]
fn a_follower_is_told_of_the_time_between_a_nodes_two_stores() -> Result<()> {
    needs_python!();
    let (server, folder) = (ClickHouse::shared()?, tempfile::tempdir()?);
    let run = |name: &str, written: u64| -> Result<()> {
        let mut node = Node { written, ..Node::new(&server, "followed", &folder.path().join(name), Duration::MAX)? };
        node.write(1, Duration::ZERO)?;
        node.exporter.catch_up()
    };
    run("first", 0)?;
    let file = folder.path().join("followed");
    let _follower = Source::database(&server, "followed").follow("--verb delete", &file)?;
    run("second", 100)?;
    let lines =
        wait_for("three lines", || Ok(Some(json_lines(&fs::read_to_string(&file)?)?).filter(|all| all.len() >= 3)))?;
    assert_eq!(each(&lines.into(), "/kind"), ["request", "gap", "request"]);
    Ok(())
}
