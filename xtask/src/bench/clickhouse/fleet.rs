//! Fills the databases. One cluster's records go the real way, through a store and the export, and the engine copies
//! them for the others. The table's order begins with the cluster, so a copy takes as much room as its original.

use std::{path::Path, sync::Arc, thread, time::Duration};

use anyhow::Result;
use lab::clickhouse::ClickHouse;
use uuid::{Builder, Uuid};
use whodid::{
    clickhouse::{
        Endpoint,
        schema::{DEFAULT_TTL_DAYS, Options},
    },
    export::clickhouse::{Config, Exporter},
    metrics::Metrics,
    pipeline::{
        Batch,
        imported::{Imported, Portion, Timing},
    },
    record::{End, Origin, Record, Stretch, Time},
    store::Importer,
};

use crate::bench::{
    records::Generator,
    store::cluster::{Cluster, MICROS_APART},
};

pub const CLUSTERS: usize = 100;
const NODES: u64 = 3;
/// So many of each cluster's records go into one insert. All clusters are in each, as when they send at once.
const SLICE: usize = 5000;
/// A year of these is eleven million.
const RECORDS_A_DAY: usize = 30_000;

fn origin(node: u64) -> Origin {
    Origin { node: format!("control-plane-{node}").into(), ..Generator::origin() }
}

/// Takes out the regularities that real records lack, since they would compress.
fn roughen(record: Arc<Record>) -> Arc<Record> {
    let Record::Request(mut request) = Arc::unwrap_or_clone(record) else {
        return Record::Gap(Default::default()).into();
    };
    let (random, more) = Uuid::new_v4().as_u64_pair();
    request.time = request.time.plus_micros((random >> 32) as i64 % MICROS_APART);
    let bits = std::array::from_fn(|_| Uuid::new_v4().as_bytes()[0]);
    request.id = Builder::from_unix_timestamp_millis(request.time.0.cast_unsigned() / 1000, &bits).into_uuid();
    request.origin = origin(more % NODES);
    let stored = request.time.plus_micros((more / NODES % request.duration_micros.unwrap_or(1)).cast_signed());
    request.effects.iter_mut().flatten().for_each(|effect| effect.time = Some(stored));
    Record::Request(request).into()
}

/// A busy cluster's records, up to a minute ago.
pub fn records(count: usize) -> impl Iterator<Item = Arc<Record>> {
    Cluster::new(count).take(count).map(roughen)
}

pub fn batch(records: &mut impl Iterator<Item = Arc<Record>>, count: usize, since: Time) -> Batch {
    let stretch = Stretch::of_first_release(origin(0), r#""all""#, since, Time::now(), None);
    Batch { records: records.take(count).collect(), coverage: vec![stretch] }
}

pub fn exporter(server: &ClickHouse, database: &str, folder: &Path) -> Result<Exporter> {
    let config = Config { endpoint: Endpoint::new(&server.url(database), |_| None)?, interval: Duration::from_secs(1) };
    Exporter::new(&config, folder, &"bench".into(), &Metrics::default())
}

/// Sends one cluster's records to the database `seed`.
pub fn seed(server: &ClickHouse, count: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let from = Cluster::new(count).time_of(0);
    // Only an import can vouch for a time before its store was made.
    let mut importer = Importer::open(folder.path(), Some(0))?;
    let mut all = records(count).map(|record| Imported { record, timing: Timing::Exact }).peekable();
    while all.peek().is_some() {
        importer.add(Portion { records: all.by_ref().take(SLICE).collect(), coverage: vec![] })?;
    }
    let stretch = |node| {
        let plain = Stretch::of_first_release(origin(node), r#""all""#, from, Time::now(), Some(End::Stopped));
        let mut stretch = Stretch { id: Uuid::new_v4(), ..plain };
        stretch.guarantees.changed_fields = true;
        stretch
    };
    importer.add(Portion { records: vec![], coverage: (0..NODES).map(stretch).collect() })?;
    drop(importer);
    exporter(server, "seed", folder.path())?.catch_up()
}

fn create(server: &ClickHouse, database: &str) -> Result<()> {
    let options = Options { database: database.parse()?, ttl_days: DEFAULT_TTL_DAYS, on_cluster: None };
    options.statements().iter().try_for_each(|statement| server.sql(statement).map(drop))
}

/// Makes the database `year`, in which `cluster` has its latest records again on each of 365 days, under other names and uids.
pub fn year(server: &ClickHouse, cluster: &str) -> Result<()> {
    create(server, "year")?;
    for table in ["resources", "coverage"] {
        server.sql(&format!("INSERT INTO year.{table} SELECT * FROM small.{table} WHERE cluster = '{cluster}'"))?;
    }
    let day =
        format!("SELECT * FROM small.records WHERE cluster = '{cluster}' ORDER BY seq DESC LIMIT {RECORDS_A_DAY}");
    let name = |name: &str| format!("if(number = 0, {name}, concat({name}, toString(number)))");
    let uids = |column| {
        format!(
            "arrayMap(uid -> if(number = 0, uid, reinterpretAsUUID(sipHash128(uid, number))), day.{column}) AS {column}"
        )
    };
    let changed = [
        "day.time - toIntervalDay(number) AS time".into(),
        format!("{} AS name", name("day.name")),
        format!("arrayMap(own -> {}, day.`effects.name`) AS `effects.name`", name("own")),
        uids("`effects.uid`"),
        uids("owner_uids"),
    ];
    let select = format!("SELECT day.* REPLACE ({}) FROM ({day}) AS day", changed.join(", "));
    let insert =
        |first| server.sql(&format!("INSERT INTO year.records {select}, numbers({first}, 5) AS each")).map(drop);
    (0..365).step_by(5).try_for_each(insert)
}

/// Makes a database in which each cluster has the latest `count` records of the seed.
pub fn copy(server: &ClickHouse, database: &str, count: usize) -> Result<()> {
    create(server, database)?;
    let name = "concat('cluster-', toString(number))";
    let copy = |table: &str, changed: &str, condition: &str| {
        let original = format!("(SELECT * FROM seed.{table} FINAL WHERE {condition}) AS original");
        let select = format!("SELECT original.* FROM {original}, numbers({CLUSTERS}) AS each");
        let select = select.replacen("original.*", &format!("original.* REPLACE ({name} AS cluster{changed})"), 1);
        server.sql(&format!("INSERT INTO {database}.{table} {select}")).map(drop)
    };
    copy("resources", "", "true")?;
    let own = Generator::origin().cluster.unwrap_or_default();
    copy("coverage", &format!(", replaceAll(original.record, '{own}', {name}) AS record"), "true")?;
    let last = server.number("SELECT max(seq) FROM seed.records")? as usize;
    for after in (last - count..last).step_by(SLICE) {
        copy("records", "", &format!("seq > {after} AND seq <= {}", after + SLICE))?;
        eprint!("\r{database}: {} records", (after + SLICE + count - last).min(count) * CLUSTERS);
    }
    eprintln!();
    Ok(())
}

/// Waits until the engine has done the merges that it chooses to. None is forced.
pub fn await_merges(server: &ClickHouse) -> Result<()> {
    let mut quiet = 0;
    while quiet < 10 {
        thread::sleep(Duration::from_secs(1));
        quiet = if server.number("SELECT count() FROM system.merges")? == 0 { quiet + 1 } else { 0 };
    }
    Ok(())
}
