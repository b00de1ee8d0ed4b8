//! `whodid clickhouse-schema`, and the URL of `--clickhouse`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;

use super::values;
use crate::{
    clickhouse::{
        Database, Endpoint,
        schema::{DEFAULT_TTL_DAYS, Options},
    },
    query::question::BadQuestion,
};

const DAY: u64 = 86_400;
/// `DateTime` ends in 2106, and a TTL past that would wrap around.
const MOST_TTL_DAYS: u64 = 20 * 366;

/// Print the SQL that creates whodid's tables in ClickHouse
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid clickhouse-schema | clickhouse-client
  whodid clickhouse-schema --database fleet --ttl 730d --on-cluster main")]
pub struct Schema {
    #[arg(long, value_name = "NAME", default_value = "whodid")]
    database: Database,
    /// How long records are kept, in whole days [default: 400d]
    #[arg(long, value_name = "DURATION", value_parser = days)]
    ttl: Option<u64>,
    /// Print replicated tables behind distributed ones, for this ClickHouse cluster
    #[arg(long, value_name = "NAME")]
    on_cluster: Option<Database>,
}

fn days(text: &str) -> Result<u64, String> {
    let days = values::duration(text).ok().filter(|ttl| *ttl >= Duration::from_secs(DAY));
    let days = days.map(|ttl| ttl.as_secs().div_ceil(DAY)).filter(|days| *days <= MOST_TTL_DAYS);
    days.ok_or_else(|| format!("expected from 1d to {MOST_TTL_DAYS}d, such as 90d"))
}

/// The flag is read here and not by clap, whose messages would repeat a password in it.
pub fn endpoint(url: &str) -> Result<Endpoint, BadQuestion> {
    Endpoint::new(url, |name| std::env::var(name).ok()).map_err(|error| BadQuestion(format!("{error:#}")))
}

impl Schema {
    pub fn run(self) -> Result<()> {
        let Self { database, ttl, on_cluster } = self;
        let statements = Options { database, ttl_days: ttl.unwrap_or(DEFAULT_TTL_DAYS), on_cluster }.statements();
        Ok(writeln!(io::stdout(), "{};", statements.join(";\n\n"))?)
    }
}
