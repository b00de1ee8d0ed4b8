//! Works out, from an executable alone, where the probes go and what they read.

mod layout;
mod sites;

use std::fs::File;

use anyhow::Context;
use whodid_ebpf::layout::Layout;

pub use self::sites::{SERVER_FUNCTIONS, Site};
use super::Check;
use crate::{
    gobin::{self, GoBinary, Segment},
    sys,
};

const UNSUPPORTED: &str = "whodid knows kube-apiserver 1.29 to 1.34; upgrade whodid, or use `whodid proxy`";

pub struct Plan {
    pub go_version: String,
    /// A run-time address less the linked one.
    pub bias: u64,
    pub sites: Vec<Site>,
    pub layout: Layout,
    /// For the `OBJECT_TYPES` map.
    pub object_types: Vec<(u64, u64)>,
    pub constants: Vec<Segment>,
    /// The plan may be used only if all of these passed.
    pub checks: Vec<Check>,
}

/// Collects every failure, so that `doctor` can list them all.
#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn note<T>(&mut self, subject: String, found: gobin::Result<T>, describe: impl FnOnce(&T) -> String) -> Option<T> {
        let outcome = found.as_ref().map(describe).map_err(|error| format!("{error}; {UNSUPPORTED}"));
        self.0.push(Check { subject, outcome });
        found.ok()
    }
}

impl Plan {
    /// `entry` is the entry point of the running process, if there is one.
    pub fn make(executable: &File, entry: Option<u64>) -> anyhow::Result<Self> {
        let file = sys::map_executable(executable).context("cannot read it")?;
        let binary = GoBinary::parse(&file)?;
        if SERVER_FUNCTIONS.iter().any(|name| matches!(binary.function(name), Err(gobin::Error::Missing(_)))) {
            anyhow::bail!("it is a Go program, but not a Kubernetes API server");
        }
        let bias = entry.map_or(0, |entry| entry.wrapping_sub(binary.entry()));
        let mut checks = Checks::default();
        let (layout, object_types) = layout::resolve(&binary, bias, &mut checks);
        let sites = sites::resolve(&binary, &mut checks);
        Ok(Self {
            go_version: binary.version().into(),
            bias,
            sites,
            layout,
            object_types,
            constants: binary.constants(),
            checks: checks.0,
        })
    }
}
