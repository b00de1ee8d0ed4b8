//! The agent: reads the API server's own verdict on each request out of its memory.
//! docs/probes.md explains the design.

mod agent;
pub mod assemble;
mod contents;
pub mod copies;
mod describe;
mod discover;
pub mod event;
mod fields;
pub mod host;
pub mod plan;
mod probes;
mod process;
mod settings;
mod trace;

pub use self::{
    agent::{Options, run},
    discover::Discovery,
    probes::{OBJECT, check_load},
    process::Server,
};

/// One thing that tracing needs, and whether it is there.
#[derive(Debug)]
pub struct Check {
    pub subject: String,
    /// What was found, or what is wrong and what to do about it.
    pub outcome: Result<String, String>,
}

impl Check {
    /// The first failure as an error.
    pub fn require_all(checks: &[Self]) -> anyhow::Result<()> {
        checks.iter().try_for_each(|check| match &check.outcome {
            Ok(_) => Ok(()),
            Err(problem) => anyhow::bail!("{}: {problem}", check.subject),
        })
    }
}
