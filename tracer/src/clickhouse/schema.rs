//! The tables, as statements that create them, and what a database has of them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Client, Database, Parameters, Refusal, Rows};

/// The comment of `records` is this and the version. It is there that a user with only INSERT can read it.
const MARK: &str = "whodid schema ";
/// A change that an older writer or reader cannot work with raises it, and adds its steps to [`Options::statements`].
const VERSION: u32 = 1;
pub const DEFAULT_TTL_DAYS: u64 = 400;
/// The first release in which `FINAL` uses skip indexes, and stays exact.
const OLDEST_SERVER: [u32; 2] = [25, 8];
const DAY: u64 = 86_400;

struct Table {
    name: &'static str,
    columns: &'static str,
    /// The column that decides which of two rows with one key stays.
    version: &'static str,
    indexes: &'static str,
    layout: &'static str,
}

/// `records` is last, so that its mark vouches for the others.
const TABLES: [Table; 3] = [
    Table {
        name: "resources",
        columns: "    cluster LowCardinality(String),
    api_group String,
    resource String,
    is_namespaced Bool,
    received DateTime64(6, 'UTC') DEFAULT now64(6)",
        version: "received",
        indexes: "",
        layout: "ORDER BY (cluster, api_group, resource)",
    },
    Table {
        name: "coverage",
        columns: "    cluster LowCardinality(String) COMMENT 'Empty for a gap in every cluster of its store',
    kind LowCardinality(String) COMMENT 'coverage or gap',
    store Int64,
    id UUID,
    node LowCardinality(String),
    authority LowCardinality(String),
    since DateTime64(6, 'UTC'),
    until DateTime64(6, 'UTC'),
    is_open Bool COMMENT 'The capture was going on when it sent this',
    seq Int64 COMMENT 'The records of its store had been sent up to this number',
    interval_millis Int64 COMMENT 'How often the capture sends',
    record String COMMENT 'JSON',
    received DateTime64(6, 'UTC') DEFAULT now64(6)",
        version: "received",
        indexes: "",
        layout: "ORDER BY (cluster, kind, store, id)",
    },
    Table {
        name: "records",
        columns: include_str!("records.sql"),
        version: "version",
        indexes: ",
    INDEX by_name (name, effects.name) TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX by_uid (effects.uid, owner_uids) TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX by_user users TYPE bloom_filter(0.01) GRANULARITY 1",
        layout: "PARTITION BY toYYYYMM(time)
PRIMARY KEY (cluster, toDate(time), is_simple, resource, namespace, name)
ORDER BY (cluster, toDate(time), is_simple, resource, namespace, name, time, id)
TTL toDateTime(time) + INTERVAL {days} DAY
SETTINGS default_compression_codec = 'ZSTD(3)', index_granularity = 2048, ttl_only_drop_parts = 1",
    },
];

pub struct Options {
    pub database: Database,
    pub ttl_days: u64,
    /// The ClickHouse cluster, for replicated tables behind distributed ones. Its name is as plain as a database's.
    pub on_cluster: Option<Database>,
}

/// What a database has.
pub struct Found {
    /// It tells these tables from any that have taken their place.
    pub table_id: String,
    /// How long records are kept, at least. `None` for ever.
    pub ttl: Option<Duration>,
}

struct Missing {
    tables: Vec<&'static str>,
    database: Database,
}

impl Missing {
    fn error(&self, more: &str) -> anyhow::Error {
        let (tables, database) = (self.tables.join(", "), &self.database);
        anyhow!(
            "whodid's tables are missing ({tables}), {more}. `whodid clickhouse-schema --database {database}` prints them for an administrator"
        )
    }
}

/// A row of `system.tables`.
struct Listed {
    name: String,
    comment: String,
    id: String,
    engine: String,
}

impl Options {
    /// Each may run again, and changes nothing then.
    pub fn statements(&self) -> Vec<String> {
        let Self { database, ttl_days, on_cluster } = self;
        let on = on_cluster.as_ref().map(|cluster| format!(" ON CLUSTER `{cluster}`")).unwrap_or_default();
        let mut statements = vec![format!("CREATE DATABASE IF NOT EXISTS `{database}`{on}")];
        for Table { name, columns, version, indexes, layout } in TABLES {
            let (columns, layout) = (columns.trim_end(), layout.replace("{days}", &ttl_days.to_string()));
            let create = |suffix: &str| format!("CREATE TABLE IF NOT EXISTS `{database}`.{name}{suffix}{on}");
            let mark = format!("COMMENT '{MARK}{VERSION}'");
            let Some(cluster) = on_cluster else {
                let engine = format!("ReplacingMergeTree({version})");
                statements
                    .push(format!("{} (\n{columns}{indexes}\n)\nENGINE = {engine}\n{layout}\n{mark}", create("")));
                continue;
            };
            let path = format!("/clickhouse/tables/{{shard}}/{database}/{name}");
            let engine = format!("ReplicatedReplacingMergeTree('{path}', '{{replica}}', {version})");
            statements.push(format!("{} (\n{columns}{indexes}\n)\nENGINE = {engine}\n{layout}", create("_local")));
            // A repeat must reach the shard that has the first copy.
            let engine = format!("Distributed('{cluster}', '{database}', '{name}_local', cityHash64(cluster))");
            statements.push(format!("{} AS `{database}`.{name}_local\nENGINE = {engine}\n{mark}", create("")));
        }
        let current = format!("SELECT * FROM `{database}`.records FINAL WHERE version < 2");
        statements.push(format!("CREATE VIEW IF NOT EXISTS `{database}`.requests{on} AS\n{current}"));
        statements
    }
}

/// The shortest time after which a rule in a table's engine deletes rows.
fn ttl_of(engine: &str) -> Option<Duration> {
    let (_, rules) = engine.split_once(" TTL ")?;
    let seconds = |rule: &str| {
        let (unit, rest) = rule.split_once('(')?;
        let (count, after) = rest.split_once(')')?;
        let keeps_rows = [" TO ", " RECOMPRESS "].iter().any(|word| after.starts_with(word));
        let unit = match unit {
            "Year" => 365 * DAY,
            "Quarter" => 89 * DAY,
            "Month" => 28 * DAY,
            "Week" => 7 * DAY,
            "Day" => DAY,
            "Hour" => 3600,
            "Minute" => 60,
            _ => 1,
        };
        (!keeps_rows).then_some(count.parse::<u64>().ok()?.saturating_mul(unit))
    };
    rules.split("toInterval").skip(1).filter_map(seconds).min().map(Duration::from_secs)
}

fn list(client: &mut Client) -> Result<Vec<Listed>> {
    let mut parameters = Parameters::default();
    let database = parameters.text(&client.endpoint.database.to_string());
    let sql = format!(
        "SELECT name, comment, toString(uuid), engine_full FROM system.tables
         WHERE database = {database} AND name IN ('records', 'records_local', 'coverage', 'resources')"
    );
    let read =
        |row: &mut Rows| Ok(Listed { name: row.text()?, comment: row.text()?, id: row.text()?, engine: row.text()? });
    client.select_in(None, &sql, &parameters)?.all(read).context("it does not answer as ClickHouse does; check the URL")
}

/// An error if the server is known to be too old. It is asked only when something else has failed, or before tables are made.
fn check_server(client: &mut Client) -> Result<()> {
    let answer = client.select_in(None, "SELECT version()", &Parameters::default()).and_then(|mut row| row.text());
    let version = answer.unwrap_or_default();
    let numbers: Vec<u32> = version.split('.').take(2).map_while(|number| number.parse().ok()).collect();
    let [year, month] = OLDEST_SERVER;
    ensure!(
        numbers.len() < 2 || numbers[..] >= OLDEST_SERVER[..],
        "it is of version {version}; upgrade it to {year}.{month} or later"
    );
    Ok(())
}

fn find(client: &mut Client) -> Result<Result<Found, Missing>> {
    let tables = match list(client) {
        Err(error) if error.is::<Refusal>() => return check_server(client).and(Err(error)),
        listed => listed?,
    };
    let table = |name: &str| tables.iter().find(|table| table.name == name);
    let missing = Missing {
        tables: TABLES.iter().rev().map(|own| own.name).filter(|name| table(name).is_none()).collect(),
        database: client.endpoint.database.clone(),
    };
    let Some(records) = table("records") else { return Ok(Err(missing)) };
    match records.comment.strip_prefix(MARK).and_then(|version| version.parse::<u32>().ok()) {
        Some(VERSION) => {}
        Some(newer) if newer > VERSION => {
            bail!("its schema is newer (version {newer}) than this whodid knows ({VERSION}); upgrade whodid")
        }
        _ => bail!("its table `records` is not marked as whodid's; name another database in the URL"),
    }
    let stored = table("records_local").unwrap_or(records);
    let coverage = table("coverage").map_or("", |table| &table.id);
    let found = Found { table_id: format!("{} {coverage}", stored.id), ttl: ttl_of(&stored.engine) };
    Ok(if missing.tables.is_empty() { Ok(found) } else { Err(missing) })
}

/// For a reader.
pub fn check(client: &mut Client) -> Result<Found> {
    find(client)?.map_err(|missing| missing.error("or the user may not see them; check the URL's database"))
}

/// For a writer. It creates what is missing.
pub fn prepare(client: &mut Client) -> Result<Found> {
    let missing = match find(client)? {
        Ok(found) => return Ok(found),
        Err(missing) => missing,
    };
    check_server(client)?;
    let options = Options { database: missing.database.clone(), ttl_days: DEFAULT_TTL_DAYS, on_cluster: None };
    for (index, statement) in options.statements().iter().enumerate() {
        match client.execute(statement) {
            Err(error) if error.downcast_ref().is_some_and(Refusal::is_for_lack_of_right) => {
                // The first makes the database. A user may have the right to make tables in one that is there.
                ensure!(index == 0, missing.error("and the user may not create them"));
            }
            outcome => outcome?,
        }
    }
    check(client)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rule_that_deletes_ends_the_history() {
        for (rules, days) in [
            ("SETTINGS x = 1", None),
            ("TTL toDateTime(time) + toIntervalDay(400) SETTINGS x = 1", Some(400)),
            ("TTL time + toIntervalDay(30) TO VOLUME 'cold', time + toIntervalYear(2)", Some(730)),
            ("TTL time + toIntervalWeek(1) RECOMPRESS CODEC(ZSTD(9))", None),
            ("TTL time + toIntervalYear(1), time + toIntervalMonth(1) WHERE is_routine", Some(28)),
        ] {
            let ttl = ttl_of(&format!("ReplacingMergeTree(version) ORDER BY time {rules}"));
            assert_eq!(ttl.map(|ttl| ttl.as_secs() / DAY), days, "{rules}");
        }
    }
}
