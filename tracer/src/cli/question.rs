//! The flags that all queries share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use super::{
    capture::Recorded, clickhouse, filters::FilterArgs, given::Given, import, kubeconfig::KubeconfigArgs, targets,
};
use crate::{
    archive::{Breadth, Location, Pattern},
    query::question::{Asked, BadQuestion, Question, Target},
    record::{Action, Verb},
    render::zone,
};

#[derive(clap::Args)]
pub struct QuestionArgs {
    #[command(flatten)]
    pub given: Given,
    #[command(flatten)]
    filters: FilterArgs,
    /// Which cluster's records, where a store or a database has several; takes *
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Cluster")]
    cluster_name: Vec<String>,
    /// Read this store; repeat to merge several [default: ask the context's agents, else this machine's store]
    #[arg(long, value_name = "DIR", help_heading = "Cluster")]
    data_dir: Vec<PathBuf>,
    /// Answer from this audit log: a file, a folder, or - for standard input. Repeat for several
    #[arg(long, value_name = "PATH", help_heading = "Cluster")]
    audit_log: Vec<PathBuf>,
    /// Ask this ClickHouse database, such as https://clickhouse.example:8443/whodid [env: WHODID_CLICKHOUSE]
    #[arg(long, value_name = "URL", conflicts_with_all = ["data_dir", "audit_log"], help_heading = "Cluster")]
    clickhouse: Option<String>,
    #[arg(skip)]
    breadth: Breadth,
    #[command(flatten, next_help_heading = "Cluster")]
    dates: import::Dates,
    /// Where the agents run [default: whodid, else kube-system, else wherever they are]
    #[arg(long, value_name = "NAMESPACE", env = "WHODID_AGENT_NAMESPACE", help_heading = "Cluster")]
    agent_namespace: Option<String>,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
}

/// Which of an audit log's requests a command speaks of, unless its flags ask for more.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Writes,
    Requests,
}

/// A Lease's renewals are kept only with every request.
fn is_lease(ty: &str) -> bool {
    ty.to_lowercase().starts_with("lease")
}

impl Need {
    pub fn of(targets: &[Target]) -> Self {
        if targets.iter().any(|target| is_lease(&target.ty)) { Self::Requests } else { Self::Writes }
    }
}

impl QuestionArgs {
    /// The objects that `words` name. A shell's wildcard after `--audit-log` would put files among them.
    pub fn targets(&self, words: &[String]) -> Result<Vec<Target>, BadQuestion> {
        match words.iter().find(|word| !self.audit_log.is_empty() && word.contains('.') && Path::new(word).is_file()) {
            Some(file) => {
                Err(BadQuestion(format!("{file} is a file; repeat --audit-log for each, or give it their folder")))
            }
            None => targets::parse(words),
        }
    }

    /// For a question that lists or counts requests, and so can be about a whole fleet. One about an object cannot.
    pub fn across_clusters(self, targets: &[Target], is_by_cluster: bool) -> Self {
        let breadth = match () {
            () if is_by_cluster => Breadth::All,
            () if !targets.is_empty() || !self.filters.name.is_empty() => Breadth::One,
            () if !self.filters.user.is_empty() => Breadth::All,
            () => Breadth::OneOrAll,
        };
        Self { breadth, ..self }
    }

    fn recorded(&self, need: Need) -> Recorded {
        let wants_all = need == Need::Requests
            || self.filters.resource.iter().any(|ty| is_lease(ty))
            || self.filters.verb.iter().any(|verb| !Verb::from(&*verb.to_lowercase()).is_write())
            || self.filters.action.iter().any(|action| matches!(action, Action::Read | Action::Used));
        if wants_all { Recorded::All } else { Recorded::Writes }
    }

    /// Reads the flags, and imports any audit logs into the folder that it gives. Text then shows times in the zone that was asked for.
    pub fn prepare(self, need: Need) -> Result<(Question, Option<TempDir>)> {
        let recorded = self.recorded(need);
        self.filters.tz.iter().cloned().for_each(zone::choose);
        let names_a_place = !self.data_dir.is_empty() || !self.audit_log.is_empty();
        let url = self.clickhouse.or_else(|| std::env::var("WHODID_CLICKHOUSE").ok().filter(|_| !names_a_place));
        let mut question = self.filters.question(Location {
            // An empty one asks the agents, whatever the variable says.
            clickhouse: url.filter(|url| !url.is_empty()).as_deref().map(clickhouse::endpoint).transpose()?,
            breadth: self.breadth,
            data_dirs: self.data_dir,
            has_logs: !self.audit_log.is_empty(),
            agent_namespace: self.agent_namespace,
            kubeconfig: self.kubeconfig.into(),
            clusters: self.cluster_name.iter().map(|name| Pattern::parse(name)).collect(),
            ..Location::default()
        })?;
        if self.audit_log.is_empty() {
            return Ok((question, None));
        }
        // A slip in the question should not wait for a long import.
        question.check()?;
        let folder = import::for_one_question(&self.audit_log, recorded, &self.dates)?;
        question.location.data_dirs.push(folder.path().into());
        Ok((question, Some(folder)))
    }

    /// Reaches the archives.
    pub fn open(self, need: Need) -> Result<Asked> {
        // The store stays open, so its folder can go at once, and nothing is left however the program ends.
        let (question, _folder) = self.prepare(need)?;
        question.open()
    }
}
