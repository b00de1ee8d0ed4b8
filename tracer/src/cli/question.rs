//! The flags that all queries share.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use jiff::tz::TimeZone;

use super::{capture::Recorded, import, kubeconfig::KubeconfigArgs, targets, times, values};
use crate::{
    archive::{FieldPattern, Location, Pattern},
    query::question::{Asked, BadQuestion, Question, Target},
    record::{Action, Verb},
    render::zone,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (the values of one are ORed, and the filters are ANDed)")]
pub struct QuestionArgs {
    /// From this time: an age (90m, 2d), today, yesterday, 08:40, a date, or RFC 3339
    #[arg(long, visible_alias = "since-time", value_name = "TIME", value_parser = times::check)]
    since: Option<String>,
    /// Up to this time
    #[arg(long, alias = "until-time", value_name = "TIME", value_parser = times::check)]
    until: Option<String>,
    /// The zone in which times are read and shown: local, Europe/Berlin or +02:00 [default: UTC]
    #[arg(long, value_name = "ZONE", env = "WHODID_TZ", allow_hyphen_values = true, value_parser = times::zone)]
    tz: Option<TimeZone>,
    /// Who authenticated, or was acted as; takes *. NAMESPACE/NAME is a service account
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Leave this user out; takes the same as --user
    #[arg(long, value_name = "NAME")]
    exclude_user: Vec<String>,
    /// Leave out service accounts, nodes and the control plane
    #[arg(long)]
    humans: bool,
    /// Writes that changed this field or one below it, such as spec.replicas or 'containers[*].image'
    #[arg(long, value_name = "PATH", value_delimiter = ',', value_parser = values::field)]
    field: Vec<FieldPattern>,
    /// What a request did: created, updated, deleted, refused and so on
    #[arg(long, value_delimiter = ',', value_parser = values::action)]
    action: Vec<Action>,
    /// The request's exact verb, such as create, patch or list
    #[arg(long, value_delimiter = ',', ignore_case = true, hide_possible_values = true, value_parser = VERBS)]
    verb: Vec<String>,
    /// A type as kubectl takes it, perhaps with a subresource: secrets, deploy, pods/exec
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    resource: Vec<String>,
    /// Takes * [default: the context's for history and helm, all for the others]
    #[arg(short, long, value_delimiter = ',')]
    namespace: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// An object's name; takes *
    #[arg(long)]
    name: Vec<String>,
    /// Such as 403 or 4xx
    #[arg(long, value_delimiter = ',', value_parser = values::statuses)]
    status: Vec<(u16, u16)>,
    /// A part of the user agent, in any letter case
    #[arg(long, value_name = "TEXT")]
    user_agent: Vec<String>,
    /// The address that the connection came from
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    source_ip: Vec<IpAddr>,
    /// Which cluster's records, where a store has several; takes *
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Cluster")]
    cluster_name: Vec<String>,
    /// Read this store; repeat to merge several [default: ask the context's agents, else this machine's store]
    #[arg(long, value_name = "DIR", help_heading = "Cluster")]
    data_dir: Vec<PathBuf>,
    /// Answer from this audit log: a file, a folder, or - for standard input. Repeat for several
    #[arg(long, value_name = "PATH", help_heading = "Cluster")]
    audit_log: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Cluster")]
    dates: import::Dates,
    /// Where the agents run [default: whodid, else kube-system, else wherever they are]
    #[arg(long, value_name = "NAMESPACE", env = "WHODID_AGENT_NAMESPACE", help_heading = "Cluster")]
    agent_namespace: Option<String>,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
}

const VERBS: [&str; 13] = [
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
    "get",
    "list",
    "watch",
    "proxy",
    "post",
    "put",
    "head",
    "options",
];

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

    fn recorded(&self, need: Need) -> Recorded {
        let wants_all = need == Need::Requests
            || self.resource.iter().any(|ty| is_lease(ty))
            || self.verb.iter().any(|verb| !Verb::from(&*verb.to_lowercase()).is_write())
            || self.action.iter().any(|action| matches!(action, Action::Read | Action::Used));
        if wants_all { Recorded::All } else { Recorded::Writes }
    }

    /// Reaches the archives, and has text show times in the zone that was asked for.
    pub fn open(self, need: Need) -> Result<Asked> {
        let recorded = self.recorded(need);
        self.tz.iter().cloned().for_each(zone::choose);
        let times = times::Reader::new(self.tz);
        let since = self.since.map(|text| times.since(&text)).transpose().map_err(BadQuestion)?;
        let mut question = Question {
            since,
            until: self.until.map(|text| times.until(&text, since)).transpose().map_err(BadQuestion)?,
            excluded_users: self.exclude_user,
            humans: self.humans,
            fields: self.field,
            users: self.user,
            verbs: self.verb.iter().map(|verb| verb.to_lowercase().as_str().into()).collect(),
            actions: self.action,
            resources: self.resource,
            namespaces: self.namespace,
            all_namespaces: self.all_namespaces,
            names: self.name,
            statuses: self.status,
            user_agents: self.user_agent,
            source_ips: self.source_ip,
            location: Location {
                data_dirs: self.data_dir,
                has_logs: !self.audit_log.is_empty(),
                agent_namespace: self.agent_namespace,
                kubeconfig: self.kubeconfig.into(),
                clusters: self.cluster_name.iter().map(|name| Pattern::parse(name)).collect(),
            },
        };
        if self.audit_log.is_empty() {
            return question.open();
        }
        // A slip in the question should not wait for a long import.
        question.check()?;
        // The store stays open, so its folder can go at once, and nothing is left however the program ends.
        let folder = import::for_one_question(&self.audit_log, recorded, &self.dates)?;
        question.location.data_dirs.push(folder.path().into());
        question.open()
    }
}
