//! What is around an event says where it is from, and roughly when.

use std::rc::Rc;

use super::entry::{Entry, Field};

/// The streams of an EKS log group that hold no audit events. Anyone may get text into them.
const OTHER_STREAMS: [&str; 5] =
    ["authenticator-", "cloud-controller-manager-", "kube-apiserver-", "kube-controller-manager-", "kube-scheduler-"];
/// The most words that may stand before an event on its line.
const MOST_PREFIX_WORDS: usize = 6;

#[derive(Clone, Default)]
pub struct Envelope {
    pub cluster: Option<Rc<str>>,
    pub node: Option<Rc<str>>,
    /// As it was written. It is read only for an event that has lost its own.
    pub time: Option<Rc<str>>,
    /// It holds another log of the control plane.
    pub is_of_other_log: bool,
    /// How many envelopes there are.
    pub depth: usize,
}

/// `ACCOUNT/NAME`, from `/aws/eks/NAME/cluster`. Logs Insights puts the account before that.
fn eks_cluster(entry: &Entry) -> Option<String> {
    let group = entry.text(Field::LogGroup)?;
    let (account, group) = group.split_once(':').map_or((None, &*group), |(account, group)| (Some(account), group));
    let name = group.strip_prefix("/aws/eks/").and_then(|rest| rest.strip_suffix("/cluster"));
    let name = name.unwrap_or(group.trim_start_matches('/'));
    let owner = entry.text(Field::Account);
    Some(account.or(owner.as_deref()).map_or_else(|| name.into(), |account| format!("{account}/{name}")))
}

/// `SUBSCRIPTION/GROUP/NAME`. Azure spells a resource's id in capitals in some places.
fn aks_cluster(entry: &Entry) -> Option<String> {
    let id = entry.text(Field::AzureResource)?.to_lowercase();
    Some(match id.split('/').collect::<Vec<_>>()[..] {
        ["", "subscriptions", subscription, "resourcegroups", group, .., name] => [subscription, group, name].join("/"),
        _ => id,
    })
}

fn is_other_stream(name: &str) -> bool {
    !name.contains("audit") && OTHER_STREAMS.iter().any(|start| name.starts_with(start))
}

impl Envelope {
    /// This one, with what `entry` adds.
    pub fn around(&self, entry: &Entry) -> Self {
        let stream = entry.text(Field::Stream);
        let is_other_category = entry.text(Field::Category).is_some_and(|name| !name.to_lowercase().contains("audit"));
        let cluster = eks_cluster(entry).or_else(|| aks_cluster(entry));
        Self {
            is_of_other_log: self.is_of_other_log
                || is_other_category
                || stream.as_deref().is_some_and(is_other_stream),
            cluster: cluster.map(Rc::from).or_else(|| self.cluster.clone()),
            node: entry.text(Field::Node).or(stream).map(Rc::from).or_else(|| self.node.clone()),
            time: entry.json(Field::Time).map(Rc::from).or_else(|| self.time.clone()),
            depth: self.depth + 1,
        }
    }

    /// This one, with what stands before an event on its line: a time, a node or a stream. `None` if that is
    /// a sentence of another log, which may be quoting what a caller sent.
    pub fn with_prefix(&self, prefix: &str) -> Option<Self> {
        let mut envelope = self.clone();
        for (index, word) in prefix.split_whitespace().enumerate() {
            let name = word.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(word);
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/+".contains(&byte));
            if index >= MOST_PREFIX_WORDS || !is_plain || is_other_stream(name) {
                return None;
            }
            let is_time = name.get(..5).is_some_and(|year| year.ends_with('-') && year[..4].parse::<u16>().is_ok());
            if is_time {
                envelope.time = Some(name.into());
            } else if name.starts_with(|sign: char| sign.is_ascii_lowercase()) && !matches!(name, "stdout" | "stderr") {
                envelope.node = Some(name.trim_end_matches(':').into());
            }
        }
        Some(envelope)
    }
}
