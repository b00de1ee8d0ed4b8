//! What the database cannot have, or no longer has, is never claimed as covered.

use std::{path::Path, time::Duration};

use anyhow::Result;
use lab::{
    clickhouse::{ClickHouse, Fault},
    needs_python,
};
use whodid::{
    clickhouse::Endpoint,
    export::clickhouse::{Config, Exporter},
    metrics::Metrics,
    pipeline::{Batch, Sink},
    record::{End, Origin, Record, Request, Stretch, Time, Verb},
    store::{Limits, Store},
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
fn a_proxys_limit_on_bodies_or_a_newer_schema_loses_nothing() -> Result<()> {
    needs_python!();
    let (server, folder) = (ClickHouse::start()?, tempfile::tempdir()?);
    let mut node = Node::new(&server, "whodid", folder.path(), Duration::MAX)?;
    node.exporter.catch_up()?;
    node.write(1500, Duration::ZERO)?;

    server.sql("ALTER TABLE whodid.records MODIFY COMMENT 'whodid schema 2'")?;
    assert!(format!("{:#}", node.exporter.catch_up().unwrap_err()).contains("upgrade whodid"));
    assert_eq!(server.number("SELECT count() FROM whodid.records")?, 0);
    server.sql("ALTER TABLE whodid.records MODIFY COMMENT 'whodid schema 1'")?;

    server.set(Fault::SmallBodies)?;
    assert!((0..8).any(|_| node.exporter.catch_up().is_ok()) && server.met()? > 0);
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
    let events = [old, deletion("bob", "new", 2, "ResponseComplete")];
    let said =
        import(&folder.path().join("store"), &events, &format!("--cluster-name prod {}", database.0))?.output()?;
    assert!(String::from_utf8(said.stderr)?.contains("Its TTL removes 1 of them"));

    let age = |question: &str| -> Result<i64> {
        let since: jiff::Timestamp = lab::audit::text(&database.ask(question)?["coverage"]["keptSince"]).parse()?;
        Ok(jiff::Timestamp::now().duration_since(since).as_hours() / 24)
    };
    assert_eq!(age("log")?, 400);
    assert!(each(&database.ask("secret/old --since 600d")?["coverage"]["limitCodes"], "").contains(&"begins-late"));
    server.sql("ALTER TABLE expired.records MODIFY TTL toDateTime(time) + INTERVAL 2 WEEK")?;
    assert_eq!(age("log")?, 14);
    Ok(())
}
