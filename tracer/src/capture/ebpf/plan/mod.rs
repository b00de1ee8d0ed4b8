//! Works out, from an executable alone, where the probes go and what they read.

mod layout;
mod schema;
mod sites;
mod write_path;
mod writers;

use std::fs::File;

use anyhow::Context;
use whodid_ebpf::layout::{Layout, WriterType};

pub use self::sites::{BEGIN, MAIN_SERVER_FUNCTIONS, SERVER_FUNCTIONS, Site};
use self::write_path::WritePath;
use super::Check;
use crate::{
    diff::schema::Schema,
    gobin::{self, Architecture, GoBinary, Segment},
    sys,
};

const UNSUPPORTED: &str = "whodid knows Kubernetes 1.29 to 1.36; upgrade whodid, or use `whodid proxy`";

pub struct Plan {
    pub go_version: String,
    pub architecture: Architecture,
    /// It has no aggregator, so it is not a cluster's main server.
    pub is_aggregated: bool,
    pub uses_etcd: bool,
    /// A run-time address less the linked one.
    pub bias: u64,
    /// Those that are needed on the read path and off it.
    sites: Vec<Site>,
    read_path: Vec<Site>,
    /// `None` unless all of `write_path_checks` passed, and once the probes are to stay on the read path.
    write_path: Option<WritePath>,
    pub write_path_checks: Vec<Check>,
    layout: Layout,
    /// For the `OBJECT_TYPES` map.
    pub object_types: Vec<(u64, u64)>,
    pub constants: Vec<Segment>,
    /// The plan may be used only if all of these passed.
    pub checks: Vec<Check>,
    /// A feature whose checks did not all pass has no sites, and tracing goes on without it.
    pub feature_checks: Vec<(Feature, Check)>,
    /// `None` unless [`Feature::Changes`] can be had.
    pub schema: Option<Schema>,
}

/// Which parts of Kubernetes an executable has.
#[derive(Clone, Copy)]
struct Shape {
    is_aggregated: bool,
    uses_etcd: bool,
}

/// What tracing can do without.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Feature {
    #[strum(to_string = "changed fields and owners")]
    Changes,
    #[strum(to_string = "the webhooks that altered an object")]
    Webhooks,
    #[strum(to_string = "the reasons for refusals")]
    Refusals,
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
        let has_all = |names: &[&str]| names.iter().all(|name| binary.has_function(name));
        let is_aggregated = !has_all(MAIN_SERVER_FUNCTIONS);
        anyhow::ensure!(
            !is_aggregated || has_all(SERVER_FUNCTIONS),
            "it is a Go program, but not a Kubernetes API server"
        );
        let shape = Shape { is_aggregated, uses_etcd: !is_aggregated || binary.has_function(sites::ETCD_STORE) };
        let bias = entry.map_or(0, |entry| entry.wrapping_sub(binary.entry()));
        let mut checks = Checks::default();
        let (layout, object_types) = layout::resolve(&binary, bias, shape, &mut checks);
        let mut write_path_checks = Checks::default();
        let write_path = write_path::resolve(&binary, bias, shape, &mut write_path_checks);
        let mut plan = Self {
            go_version: binary.version().into(),
            architecture: binary.architecture(),
            is_aggregated,
            uses_etcd: shape.uses_etcd,
            bias,
            sites: sites::resolve_needed(&binary, shape, &mut checks),
            read_path: sites::resolve_read_path(&binary, &mut checks),
            write_path: Check::require_all(&write_path_checks.0).is_ok().then_some(write_path),
            write_path_checks: write_path_checks.0,
            layout,
            object_types,
            constants: binary.constants(),
            checks: checks.0,
            feature_checks: vec![],
            schema: None,
        };
        if plan.uses_etcd {
            plan.add_changes(&binary);
        }
        plan.add_refusals(&binary);
        if !is_aggregated || sites::has_webhooks(&binary) {
            plan.add_feature(&binary, Feature::Webhooks, Checks::default());
        }
        Ok(plan)
    }

    fn add_changes(&mut self, binary: &GoBinary) {
        let mut checks = Checks::default();
        let stored = layout::resolve_stored(binary, &mut checks);
        let deletes = sites::resolve_deletes(binary, stored.state_revision, &mut checks);
        let count = |schema: &Schema| format!("{} kinds", schema.objects.len());
        let schema = checks.note("API types' struct tags".into(), schema::read(binary), count);
        if self.add_feature(binary, Feature::Changes, checks) {
            self.layout.stored = stored;
            self.sites.extend(deletes);
            self.schema = schema;
        }
    }

    fn add_refusals(&mut self, binary: &GoBinary) {
        let mut checks = Checks::default();
        let errors = layout::resolve_errors(binary, self.bias, &mut checks);
        if self.add_feature(binary, Feature::Refusals, checks) {
            self.layout.errors = errors;
        }
    }

    /// Adds the feature's sites if they and `checks` pass, and says whether they did.
    fn add_feature(&mut self, binary: &GoBinary, feature: Feature, mut checks: Checks) -> bool {
        let sites = sites::resolve_feature(binary, feature, &mut checks);
        let is_there = Check::require_all(&checks.0).is_ok();
        if is_there {
            self.sites.extend(sites);
        }
        self.feature_checks.extend(checks.0.into_iter().map(|check| (feature, check)));
        is_there
    }

    /// Keeps the probes where every request passes them.
    pub fn stay_on_read_path(&mut self) {
        self.write_path = None;
    }

    pub fn is_on_read_path(&self) -> bool {
        self.write_path.is_none()
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().chain(self.write_path.as_ref().map_or(&self.read_path, |path| &path.sites))
    }

    /// For the `WRITER_TYPES` map.
    pub fn writer_types(&self) -> &[(u64, WriterType)] {
        self.write_path.as_ref().map_or(&[], |path| &path.writer_types)
    }

    /// The recording policy's two values in it are left at zero.
    pub fn layout(&self) -> Layout {
        Layout {
            on_read_path: self.is_on_read_path().into(),
            copy_objects: self.schema.is_some().into(),
            answers: self.write_path.as_ref().map_or(self.layout.answers, |path| path.answers),
            ..self.layout
        }
    }

    /// Leaves out all that would copy an object.
    pub fn drop_changes(&mut self) {
        self.sites.retain(|site| site.feature != Some(Feature::Changes));
        self.feature_checks.retain(|(feature, _)| *feature != Feature::Changes);
        self.schema = None;
    }
}
