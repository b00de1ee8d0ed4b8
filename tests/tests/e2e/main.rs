//! End-to-end tests: the real binary against real control planes.

mod agent;
mod changes;
mod checks;
mod clickhouse;
mod cluster;
mod distributions;
mod export;
mod faults;
mod import;
mod laptop;
mod limits;
mod oracle;
mod page;
mod proxy;
mod queries;
mod stories;
mod truth;
mod webhook;
