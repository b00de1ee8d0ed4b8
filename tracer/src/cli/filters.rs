//! The flags that say which records are asked about. The page's address takes the same.

use std::net::IpAddr;

use jiff::tz::TimeZone;

use super::{times, values};
use crate::{
    archive::{FieldPattern, Location},
    query::question::{BadQuestion, Question},
    record::Action,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (the values of one are ORed, and the filters are ANDed)")]
pub struct FilterArgs {
    /// From this time: an age (90m, 2d), today, yesterday, 08:40, a date, or RFC 3339
    #[arg(long, visible_alias = "since-time", value_name = "TIME", value_parser = times::check)]
    since: Option<String>,
    /// Up to this time
    #[arg(long, alias = "until-time", value_name = "TIME", value_parser = times::check)]
    until: Option<String>,
    /// The zone in which times are read and shown: local, Europe/Berlin or +02:00 [default: UTC]
    #[arg(long, value_name = "ZONE", env = "WHODID_TZ", allow_hyphen_values = true, value_parser = times::zone)]
    pub tz: Option<TimeZone>,
    /// Who authenticated, or was acted as; takes *. NAMESPACE/NAME is a service account
    #[arg(long, value_name = "NAME")]
    pub user: Vec<String>,
    /// Leave this user out; takes the same as --user
    #[arg(long, value_name = "NAME")]
    exclude_user: Vec<String>,
    /// Leave out service accounts, nodes and the control plane
    #[arg(long)]
    humans: bool,
    /// Leave out status writes, Events, Lease renewals, and requests answered with 404 or 409
    #[arg(long)]
    no_routine: bool,
    /// Writes that changed this field or one below it, such as spec.replicas or 'containers[*].image'
    #[arg(long, value_name = "PATH", value_delimiter = ',', value_parser = values::field)]
    field: Vec<FieldPattern>,
    /// What a request did: created, updated, deleted, refused and so on
    #[arg(long, value_delimiter = ',', value_parser = values::action)]
    pub action: Vec<Action>,
    /// The request's exact verb, such as create, patch or list
    #[arg(long, value_delimiter = ',', ignore_case = true, hide_possible_values = true, value_parser = VERBS)]
    pub verb: Vec<String>,
    /// A type as kubectl takes it, perhaps with a subresource: secrets, deploy, pods/exec
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    pub resource: Vec<String>,
    /// Takes * [default: the context's for history and helm, all for the others]
    #[arg(short, long, value_delimiter = ',')]
    namespace: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// An object's name; takes *
    #[arg(long)]
    pub name: Vec<String>,
    /// Such as 403 or 4xx
    #[arg(long, value_delimiter = ',', value_parser = values::statuses)]
    status: Vec<(u16, u16)>,
    /// A part of the user agent, in any letter case
    #[arg(long, value_name = "TEXT")]
    user_agent: Vec<String>,
    /// The address that the connection came from
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    source_ip: Vec<IpAddr>,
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

impl FilterArgs {
    /// Ages and times of day are read as of now.
    pub fn question(self, location: Location) -> Result<Question, BadQuestion> {
        let times = times::Reader::new(self.tz);
        let since = self.since.map(|text| times.since(&text)).transpose().map_err(BadQuestion)?;
        Ok(Question {
            since,
            until: self.until.map(|text| times.until(&text, since)).transpose().map_err(BadQuestion)?,
            excluded_users: self.exclude_user,
            humans: self.humans,
            without_routine: self.no_routine,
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
            location,
        })
    }
}
