//! The ways out for records, apart from the store: standard output and OTLP.

mod backlog;
pub mod clickhouse;
pub mod otlp;
mod retry;
pub mod stdout;

pub use self::backlog::Backlog;
