//! End-to-end tests: the real binary against real control planes.

mod agent;
mod checks;
mod export;
mod proxy;
mod queries;
