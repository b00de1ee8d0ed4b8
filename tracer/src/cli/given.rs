//! The flags as the user typed them, so that the page and reports can show commands that ask the same.

use clap::{ArgMatches, Command, FromArgMatches, parser::ValueSource};

use crate::render::html::{Address, Key, View};

/// The flags that say where and as whom to ask, by their ids. `--token` is not among them.
const OF_PLACE: [&str; 18] = [
    "clickhouse",
    "data_dir",
    "audit_log",
    "date_order",
    "kubeconfig",
    "context",
    "cluster",
    "server",
    "cluster_name",
    "agent_namespace",
    "as_user",
    "as_group",
    "as_uid",
    "certificate_authority",
    "client_certificate",
    "client_key",
    "tls_server_name",
    "insecure_skip_tls_verify",
];

/// Each flag's id with one of its values.
#[derive(Clone)]
pub struct Given(Vec<(String, String)>);

impl Given {
    pub fn address(&self, view: View) -> Address {
        let filters = self.0.iter().filter_map(|(id, value)| Some((id.replace('_', "-").parse::<Key>().ok()?, value)));
        filters.fold(Address::new(view), |address, (key, value)| {
            address.and(key, if key.is_switch() { "1" } else { value })
        })
    }

    pub fn place_flags(&self) -> Vec<String> {
        let flag = |(id, value): &(String, String)| match id.as_str() {
            "token" => Some("--token=TOKEN".into()),
            "as_user" => Some(format!("--as={value}")),
            // It takes no value apart from itself.
            "insecure_skip_tls_verify" => (value == "true").then(|| "--insecure-skip-tls-verify".into()),
            _ => OF_PLACE.contains(&id.as_str()).then(|| format!("--{}={value}", id.replace('_', "-"))),
        };
        self.0.iter().filter_map(flag).collect()
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let ids = matches
            .ids()
            .map(clap::Id::as_str)
            .filter(|id| matches.value_source(id) != Some(ValueSource::DefaultValue));
        let values = |id: &str| {
            let raw = matches.get_raw(id).into_iter().flatten();
            raw.map(|value| (id.to_owned(), value.to_string_lossy().into_owned())).collect::<Vec<_>>()
        };
        Ok(Self(ids.flat_map(values).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

/// It has no flags of its own. It must be the first field that is read, since clap takes values out as it reads them.
impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
