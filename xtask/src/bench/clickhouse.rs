//! A fleet's records in ClickHouse's engine: their size, how long questions take, and what sending them costs.

mod cost;
mod fleet;

use std::{path::PathBuf, time::Instant};

use anyhow::{Result, ensure};
use lab::{capture::whodid, clickhouse::ClickHouse, process::output};
use serde_json::Value;

use self::fleet::CLUSTERS;
use super::median;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// For `clickhouse`: the larger database's millions of records. The smaller has a tenth
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(10..))]
    millions: u16,
    /// For `clickhouse`: keep the databases in this folder, and use them again if they are there
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

const DATABASES: [&str; 2] = ["small", "large"];

fn print_sizes(server: &ClickHouse) -> Result<()> {
    println!("\nClickHouse {} with {CLUSTERS} clusters", server.sql("SELECT version()")?.trim());
    println!("{:<10}{:>12}{:>8}{:>16}", "database", "records", "parts", "bytes a record");
    // The seed has one cluster alone, which shares nothing with a copy.
    for database in DATABASES.into_iter().chain(["seed"]) {
        let of_parts = |sum: &str| {
            server.number(&format!("SELECT {sum} FROM system.parts WHERE active AND database = '{database}'"))
        };
        let records = server.number(&format!("SELECT count() FROM {database}.records"))?;
        let bytes = of_parts("sum(bytes_on_disk)")? as f64 / records as f64;
        println!("{database:<10}{records:>12}{:>8}{bytes:>16.1}", of_parts("countIf(table = 'records')")?);
    }
    let columns = "SELECT column, round(sum(column_bytes_on_disk) / sum(rows), 1) AS bytes FROM system.parts_columns
        WHERE active AND database = 'large' AND table = 'records' GROUP BY column HAVING bytes >= 1 ORDER BY bytes DESC";
    println!("By column: {}", server.sql(columns)?.trim().replace('\t', " ").replace('\n', ", "));
    Ok(())
}

/// The command's seconds on each database, which take turns. `found` counts what an answer has.
fn time(
    server: &ClickHouse,
    databases: [&str; 2],
    question: &str,
    rounds: usize,
    found: fn(&str) -> Result<usize>,
) -> Result<()> {
    let (mut times, mut counts) = ([vec![], vec![]], [0; 2]);
    for _ in 0..rounds {
        for (index, database) in databases.iter().enumerate() {
            let mut command = whodid(&format!("{question} -o json --clickhouse {}", server.url(database)))?;
            let start = Instant::now();
            let answer = output(&mut command)?;
            times[index].push(start.elapsed().as_secs_f64() * 1e3);
            counts[index] = found(&answer)?;
            ensure!(counts[index] > 0, "`{question}` found nothing in {database}");
        }
    }
    let ratios: Vec<_> = times[0].iter().zip(&times[1]).map(|(small, large)| large / small).collect();
    let [small, large] = [0, 1].map(|index| {
        let slowest = times[index].iter().copied().fold(0.0, f64::max);
        format!("{:>8.0}{slowest:>9.0}{:>8}", median(times[index].clone()), counts[index])
    });
    println!("{question:<76.74}{small}{large}{:>7.2}", median(ratios));
    Ok(())
}

fn length(answer: &str, field: &str) -> Result<usize> {
    Ok(answer.parse::<Value>()?[field].as_array().map_or(0, Vec::len))
}

fn print_times(server: &ClickHouse, rounds: usize) -> Result<()> {
    println!("\nMilliseconds for the whole command, on the small and on the large database");
    let columns = format!("{:>8}{:>9}{:>8}", "median", "slowest", "found");
    println!("{:<76}{columns}{columns}{:>7}", "question", "ratio");
    let cluster = "--cluster-name cluster-42";
    let latest = |condition: &str| {
        let object = "concat(resource, '/', name, ' -n ', namespace)";
        let sql = format!(
            "SELECT {object} FROM small.records WHERE cluster = 'cluster-42' AND {condition} ORDER BY time DESC LIMIT 1"
        );
        server.sql(&sql).map(|object| object.trim().to_owned())
    };
    let conditions = [
        "resource = 'secrets' AND action = 'updated'",
        "resource = 'configmaps' AND action = 'updated'",
        "resource = 'deployments' AND verb = 'patch'",
        "resource = 'pods' AND action = 'created'",
        "resource = 'pods' AND action = 'deleted'",
    ];
    let history = |databases, condition| {
        time(server, databases, &format!("{} {cluster}", latest(condition)?), rounds, |answer| {
            length(answer, "records")
        })
    };
    conditions.iter().try_for_each(|condition| history(DATABASES, condition))?;
    let since = server.sql("SELECT formatDateTime(max(time) - INTERVAL 10 MINUTE, '%FT%TZ') FROM small.records")?;
    let (since, rounds) = (since.trim(), rounds.min(3));
    time(server, DATABASES, &format!("changes -n team-7 {cluster} --since {since}"), rounds, |answer| {
        length(answer, "changes")
    })?;
    time(server, DATABASES, &format!("log {cluster} --since {since}"), rounds, |answer| Ok(answer.lines().count()))?;
    time(server, DATABASES, &format!("top --by resource,verb {cluster}"), rounds, |answer| length(answer, "rows"))?;
    time(server, DATABASES, "log --user person-7@corp.example --verb patch", rounds, |answer| {
        Ok(answer.lines().count())
    })?;
    time(server, DATABASES, "top --by cluster", rounds, |answer| length(answer, "rows"))?;
    println!("The same on the small database and on one cluster's year");
    conditions.iter().try_for_each(|condition| history(["small", "year"], condition))
}

impl Args {
    pub fn run(&self, rounds: usize) -> Result<()> {
        let temporary = tempfile::tempdir()?;
        let server = ClickHouse::start_in(self.keep.as_deref().unwrap_or(temporary.path()))?;
        if server.sql("EXISTS DATABASE filled")?.trim() == "0" {
            let of_each = usize::from(self.millions) * 1_000_000 / CLUSTERS;
            fleet::seed(&server, of_each)?;
            DATABASES
                .iter()
                .zip([of_each / 10, of_each])
                .try_for_each(|(name, count)| fleet::copy(&server, name, count))?;
            server.sql("CREATE DATABASE filled")?;
        }
        if server.sql("EXISTS DATABASE year")?.trim() == "0" {
            fleet::year(&server, "cluster-42")?;
        }
        fleet::await_merges(&server)?;
        print_sizes(&server)?;
        print_times(&server, rounds)?;
        cost::run(&server, rounds)
    }
}
