//! The flags that all queries share.

use std::{net::IpAddr, path::PathBuf};

use super::{kubeconfig::KubeconfigArgs, values};
use crate::{
    archive::{Location, Pattern},
    query::question::{Moment, Question},
    record::Action,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (the values of one are ORed, and the filters are ANDed)")]
pub struct QuestionArgs {
    /// From this time: an age (90m, 2d), a date in UTC, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<Moment>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<Moment>,
    /// Who authenticated, or was acted as; takes *. NAMESPACE/NAME is a service account
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// What a request did: created, updated, deleted, refused and so on
    #[arg(long, value_delimiter = ',', value_parser = values::action)]
    action: Vec<Action>,
    /// The request's exact verb, such as create, patch or list
    #[arg(long, value_delimiter = ',', ignore_case = true, hide_possible_values = true, value_parser = VERBS)]
    verb: Vec<String>,
    /// A type as kubectl takes it, perhaps with a subresource: secrets, deploy, pods/exec
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    resource: Vec<String>,
    /// Takes * [default: the context's for history and helm, all for log and top]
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

impl From<QuestionArgs> for Question {
    fn from(args: QuestionArgs) -> Self {
        Self {
            since: args.since,
            until: args.until,
            users: args.user,
            verbs: args.verb.iter().map(|verb| verb.to_lowercase().as_str().into()).collect(),
            actions: args.action,
            resources: args.resource,
            namespaces: args.namespace,
            all_namespaces: args.all_namespaces,
            names: args.name,
            statuses: args.status,
            user_agents: args.user_agent,
            source_ips: args.source_ip,
            location: Location {
                data_dirs: args.data_dir,
                agent_namespace: args.agent_namespace,
                kubeconfig: args.kubeconfig.into(),
                clusters: args.cluster_name.iter().map(|name| Pattern::parse(name)).collect(),
            },
        }
    }
}
