//! End-to-end tests: the real binary against real control planes.

mod agent;
mod checks;
mod cluster;
mod export;
mod proxy;
mod queries;
