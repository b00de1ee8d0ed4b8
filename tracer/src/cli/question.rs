//! The flags that all queries share.

use std::net::IpAddr;

use anyhow::Result;

use super::{
    query::usage_error,
    source::{Context, Source},
    values,
};
use crate::{
    k8s::resources::Resource,
    query::{
        archive::Archives,
        filter::{Filter, Name, Type},
        types,
    },
    record::Time,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (the values of one are ORed, and the filters are ANDed)")]
pub struct Question {
    /// From this time: an age (90m, 2d), a date in UTC, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<Time>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<Time>,
    /// Who authenticated, or was acted as. NAMESPACE/NAME is a service account
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Such as create, delete or list
    #[arg(long, value_delimiter = ',', ignore_case = true, hide_possible_values = true, value_parser = VERBS)]
    verb: Vec<String>,
    /// A type as kubectl takes it, perhaps with a subresource: secrets, deploy, pods/exec
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    resource: Vec<String>,
    /// [default: the context's for history and helm, all for log and top]
    #[arg(short, long, value_delimiter = ',')]
    namespace: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// An object's whole name
    #[arg(long)]
    name: Vec<String>,
    /// Such as 403 or 4xx
    #[arg(long, value_delimiter = ',', value_parser = statuses)]
    status: Vec<(u16, u16)>,
    /// A part of the user agent, in any letter case
    #[arg(long, value_name = "TEXT")]
    user_agent: Vec<String>,
    /// The address that the connection came from
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    source_ip: Vec<IpAddr>,
    #[command(flatten)]
    source: Source,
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

fn statuses(text: &str) -> Result<(u16, u16), String> {
    let bound =
        |digit: &str| text.to_lowercase().replace('x', digit).parse().ok().filter(|status| (100..600).contains(status));
    bound("0").zip(bound("9")).ok_or_else(|| "expected an HTTP status such as 403, or a class such as 4xx".into())
}

/// A question that has reached its archives.
pub struct Asked {
    pub archives: Archives,
    pub filter: Filter,
    context: Option<Context>,
    all_namespaces: bool,
}

impl Question {
    pub fn open(self) -> Result<Asked> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since > until) {
            return Err(usage_error("--since is later than --until"));
        }
        let (archives, context) = self.source.open()?;
        let accounts = self
            .user
            .iter()
            .filter_map(|user| user.split_once('/'))
            .map(|(namespace, name)| format!("system:serviceaccount:{namespace}:{name}"));
        let filter = Filter {
            since: self.since,
            until: self.until,
            users: accounts.chain(self.user.iter().cloned()).collect(),
            verbs: self.verb.iter().map(|verb| verb.to_lowercase()).collect(),
            types: vec![],
            namespaces: self.namespace,
            names: self.name.into_iter().map(Name::Is).collect(),
            statuses: self.status,
            user_agents: self.user_agent.iter().map(|part| part.to_lowercase()).collect(),
            source_ips: self.source_ip.iter().map(IpAddr::to_canonical).collect(),
        };
        let mut asked = Asked { archives, filter, context, all_namespaces: self.all_namespaces };
        for text in &self.resource {
            let (ty, subresource) = text
                .split_once('/')
                .map_or((text.as_str(), None), |(ty, subresource)| (ty, Some(subresource.to_lowercase())));
            let ty = Type { subresource, ..Type::from(&asked.resolve(ty)?) };
            asked.filter.types.push(ty);
        }
        Ok(asked)
    }
}

impl Asked {
    pub fn resolve(&mut self, text: &str) -> Result<Resource> {
        types::resolve(text, || {
            // Without a cluster, the store's own list has to do.
            let discovered = self.context.as_ref().and_then(|context| context.cluster().ok()?.resources().ok());
            let stored = self.archives.each(|member| member.archive.resources()).ok();
            discovered.into_iter().chain(stored.into_iter().flatten()).flatten().collect()
        })
    }

    /// `None` for all.
    pub fn one_namespace(&self) -> Result<Option<String>> {
        match self.filter.namespaces.as_slice() {
            [] if self.all_namespaces => Ok(None),
            [] => Ok(Some(
                self.context.as_ref().and_then(|context| context.selected.namespace()).unwrap_or("default").into(),
            )),
            [only] => Ok(Some(only.clone())),
            _ => Err(usage_error("give one namespace")),
        }
    }
}
