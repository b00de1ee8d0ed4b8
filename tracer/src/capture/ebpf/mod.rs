//! The agent: reads the API server's own verdict on each request out of its memory.
//! docs/probes.md explains the design. Executables can be checked anywhere, and the rest needs Linux.

pub mod plan;

#[cfg(target_os = "linux")]
mod agent;
#[cfg(target_os = "linux")]
pub mod assemble;
#[cfg(target_os = "linux")]
mod attachment;
#[cfg(target_os = "linux")]
mod blind_spots;
#[cfg(target_os = "linux")]
mod contents;
#[cfg(target_os = "linux")]
pub mod copies;
#[cfg(target_os = "linux")]
mod describe;
#[cfg(target_os = "linux")]
mod discover;
#[cfg(target_os = "linux")]
pub mod event;
#[cfg(target_os = "linux")]
mod fields;
#[cfg(target_os = "linux")]
pub mod host;
#[cfg(target_os = "linux")]
mod links;
#[cfg(target_os = "linux")]
mod loader;
#[cfg(target_os = "linux")]
mod membership;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod probes;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod settings;
#[cfg(target_os = "linux")]
mod trace;
#[cfg(target_os = "linux")]
mod untraced;
#[cfg(target_os = "linux")]
mod vacancies;

#[cfg(target_os = "linux")]
pub use self::{
    agent::{Options, run},
    discover::Discovery,
    loader::AbsentMemory,
    probes::{check_load, object},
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
