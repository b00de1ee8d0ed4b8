//! End-to-end tests: the real binary against real control planes.

mod agent;
mod checks;
mod cluster;
mod export;
mod faults;
mod proxy;
mod queries;
