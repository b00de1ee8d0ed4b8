//! A ClickHouse database: how to reach it, its tables, and their rows. docs/clickhouse.md describes the schema.

mod binary;
mod client;
mod endpoint;
pub mod ledger;
mod query;
mod refusal;
pub mod row;
pub mod schema;

pub use self::{
    binary::Rows,
    client::Client,
    endpoint::{Database, Endpoint},
    query::{Parameters, time_literal},
    refusal::Refusal,
};
