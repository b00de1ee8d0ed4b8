//! An answer's coverage, in words.

use std::time::Duration;

use super::words::{self, clock, span};
use crate::{
    pipeline::policy::Omission,
    query::coverage::{Coverage, LeftOut, Limit, Note, View},
    record::{Gap, Reach, Source, TEXT_BYTES},
    store::Shelf,
};

const UNKNOWN_POLICY: &str =
    "the imported log's policy is unknown, and its export may have been filtered, so it may lack any request";

fn left_out(LeftOut { nodes, omissions }: &LeftOut) -> String {
    let name = |omission: &Omission| match omission {
        Omission::Reads => "allowed reads",
        Omission::Reviews => "access reviews",
        Omission::LeaseRenewals => "Lease renewals",
        Omission::SomeWrites => "some writes that could match, by its policy",
        Omission::SomeReads => "some reads that could match, by its policy",
    };
    format!(
        "the recording on {} leaves out {}; --record all keeps them",
        words::few(nodes),
        words::all_of(omissions.iter().map(name))
    )
}

fn outside_rules(Reach { groups, left_out, left_out_namespaces, .. }: &Reach) -> String {
    let namespaces = left_out_namespaces.iter().map(|name| format!("the namespace {name}"));
    let others = groups.as_ref().map(|_| "the API groups that it was not given".into());
    let types = left_out.iter().map(|name| name.replace(".coordination.k8s.io", ""));
    format!("the webhook's rules leave out {}", words::all_of(types.chain(namespaces).chain(others)))
}

pub fn limit(limit: &Limit) -> String {
    match limit {
        Limit::Silent { archive, error } => format!("{archive} did not answer: {error}"),
        Limit::NothingRecorded { archive } => format!("{archive} has recorded nothing yet"),
        Limit::BeginsLate { node, begins } => format!("the data of {node} begins only at {}", super::zone::stamp(*begins, 0)),
        Limit::Clock { node, now } => {
            format!("the period has not begun by the clock of {node}, which says {:.0}; check both clocks", now.timestamp())
        }
        Limit::Behind { node, until } => format!(
            "{node} has vouched only up to {}: a request from then is still open, or whodid is held up or has yet to send the rest; ask again",
            clock(*until)
        ),
        Limit::OldAgent { node, until } => format!(
            "the agent on {node} is of an older release, which cannot vouch for the time after {}; upgrade it",
            clock(*until)
        ),
        Limit::SomeClients { source: Source::Proxy } => "a proxy sees only the clients that are pointed at it".into(),
        Limit::SomeClients { source } => format!("the {} capture does not see every client", <&str>::from(source)),
        Limit::NoRefusals { node } => format!("the capture on {node} sees no reads, and misses most refused requests"),
        Limit::UnknownCallers { node } => format!("the capture on {node} sees who was acted as, and not who authenticated"),
        Limit::UnprovenWrites { node } => format!("the capture on {node} cannot always tell what a write did"),
        Limit::Unconfirmed { types } => format!(
            "the webhook was not watching {} for some or all of the period, so writes there may only be known to have been admitted",
            words::few(types)
        ),
        Limit::OutsideRules(reach) => outside_rules(reach),
        Limit::Narrowed => {
            "the webhook's registration had a selector, a rule or a condition that is not whodid's, which hides some writes".into()
        }
        Limit::NoRequestDetails { node } => {
            format!("the capture on {node} sees no address, user agent or status, and takes a patch for an update")
        }
        Limit::UnknownFields { node } => format!("the capture on {node} did not record which fields changed"),
        Limit::UnreadChanges { writes } => {
            format!("the changes of {} that could match are not all known", words::count(*writes, "update"))
        }
        Limit::PassedOn { writes } => format!(
            "{} that could match went on to an aggregated server; history shows what it stored if the agent has --also-trace",
            words::count(*writes, "write")
        ),
        Limit::Policy(omitted) => left_out(omitted),
        Limit::UnknownPolicy => UNKNOWN_POLICY.into(),
        Limit::Dropped { node, shelf, until } => {
            let what = match shelf {
                Shelf::Noise => "keeps only counts of requests with no credential",
                Shelf::Counts => "has dropped requests with no credential",
                Shelf::Routine | Shelf::Changes => "has dropped Events, status writes, reads and attempts that changed nothing",
            };
            let rounded_up = clock(until.plus(Duration::from_secs(1)));
            format!("the store on {node} is full, and {what} from before {rounded_up}; raise --max-store-size")
        }
        Limit::Unreadable { archive, rows: 1 } => format!("1 row of {archive} cannot be read, and was skipped"),
        Limit::Unreadable { archive, rows } => format!("{rows} rows of {archive} cannot be read, and were skipped"),
        Limit::ServersWithoutAgent { missing, servers, among } => {
            let verb = if *missing == 1 { "has" } else { "have" };
            let which = match among.len() {
                0 => String::new(),
                count if count == *missing => format!(": {}", among.join(", ")),
                _ => format!(", among {}", among.join(", ")),
            };
            format!("{missing} of {servers} API servers {verb} no agent{which}")
        }
        Limit::ServersNotCounted { error: Some(error) } => format!("the API servers cannot be counted: {error}"),
        Limit::ServersNotCounted { error: None } => {
            "only this node's store was read, and the cluster may have other API servers; give --kubeconfig to count them".into()
        }
        Limit::OtherCluster => "the store cannot be shown to be of the kubeconfig's cluster, and may be another cluster's".into(),
        Limit::LongName => {
            format!("a record keeps only the first {TEXT_BYTES} bytes of a name, so other names that begin alike match too")
        }
    }
}

pub fn note(note: &Note) -> String {
    match note {
        Note::Policy(omitted) => left_out(omitted),
        Note::UnknownPolicy => UNKNOWN_POLICY.into(),
        Note::OutsideRules(reach) => outside_rules(reach),
        Note::CutBySize { node, kept, wanted } => format!(
            "the store on {node} is full, so its size has cut the retention of {} short, to {}; raise --max-store-size",
            span(*wanted),
            span(*kept)
        ),
        Note::OtherClusters(names) => {
            format!("the records of {} are left out; --cluster-name chooses", words::few(names))
        }
        Note::MixedClusters(names) => format!("this mixes the records of {}", words::few(names)),
        Note::Overlap => "two of the stores may have recorded the same requests, which then count twice".into(),
    }
}

pub fn gap(gap: &Gap, view: &View) -> String {
    let cluster = gap.cluster.as_ref().filter(|_| view.clusters.len() > 1);
    let node = cluster.map_or_else(|| gap.node.to_string(), |cluster| format!("{} in {cluster}", gap.node));
    if gap.ongoing {
        let reason = gap.reason.replace("was not recording", "is still not recording");
        return format!("a gap on {node} since {}: {reason}", clock(gap.from));
    }
    let lost = gap.lost.map(|lost| format!(" ({lost} lost)")).unwrap_or_default();
    format!("a gap on {node} from {} for {}: {}{lost}", clock(gap.from), span(gap.to.since(gap.from)), gap.reason)
}

/// The line that says whose view an answer is, and whether that is whole.
pub fn headline(coverage: &Coverage) -> String {
    let view = &coverage.view;
    let nodes = if view.servers.is_empty() { "no node".into() } else { words::few(view.nodes()) };
    let clusters = match view.clusters.len() {
        0 => String::new(),
        1 => format!(" Cluster {}.", words::few(&view.clusters)),
        _ => format!(" Clusters {}.", words::few(&view.clusters)),
    };
    let kept = format!("Coverage: {nodes} since {}", clock(coverage.kept_since));
    if !coverage.is_complete() {
        return format!("{kept}.{clusters} This answer is incomplete:");
    }
    let period = if coverage.from > coverage.kept_since || coverage.is_bounded { " in the period asked" } else { "" };
    let uncounted = if view.is_counted { "" } else { " Any other API servers were not counted." };
    format!("{kept}, no gaps{period}.{clusters}{uncounted}")
}
