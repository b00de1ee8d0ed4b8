//! The inside of the `whodid` command; docs/architecture.md is the map.
//!
//! The supported interface is the command line and its output. These modules are public only for
//! the project's own tests and benchmarks.
#![doc(hidden)]

pub mod app;
pub mod archive;
pub mod capture;
pub mod cli;
pub mod clickhouse;
pub mod diff;
pub mod export;
mod files;
#[cfg(feature = "ebpf")]
pub mod gobin;
mod health;
pub mod k8s;
pub mod kubeconfig;
pub mod metrics;
pub mod pipeline;
mod plain_http;
pub mod query;
pub mod record;
pub mod render;
pub mod shutdown;
pub mod store;
#[cfg(feature = "ebpf")]
mod sys;
mod tls;
pub mod web;

/// Makes a property test repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
