//! Finds the agents' pods, or the webhook's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{admissionregistration::v1::ValidatingWebhookConfiguration, core::v1::Pod};
use kube::{Api, ResourceExt, api::ListParams};

use super::{Cluster, is_forbidden};

const LABEL: &str = "app.kubernetes.io/name=whodid";
/// The name of the container port on which an agent answers.
const PORT: &str = "query";
/// A webhook's pod has this as its component. It stands for its node too, since any node will do.
const WEBHOOK: &str = "webhook";
/// Whoever can run a pod with the label can make up records, so these come before all others.
const USUAL_NAMESPACES: [&str; 2] = ["whodid", "kube-system"];

#[derive(Clone, PartialEq)]
pub struct Agent {
    pub node: String,
    pub(super) namespace: String,
    pub(super) pod: String,
    /// Or why it cannot be asked.
    pub(super) port: Result<u16, String>,
}

impl Agent {
    /// What it is called in a sentence.
    pub fn name(&self) -> String {
        if self.node == WEBHOOK { "the webhook".into() } else { format!("the agent on {}", self.node) }
    }

    /// `None` for an agent's pod that has no node yet.
    fn of(pod: &Pod) -> Option<Self> {
        let (spec, namespace, name) = (pod.spec.as_ref()?, pod.namespace()?, pod.name_any());
        let mut ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
        let port = ports.find(|port| port.name.as_deref() == Some(PORT));
        let port = match (port.and_then(|port| port.container_port.try_into().ok()), obstacle(pod)) {
            (None, _) => Err(format!("its pod {name} has no container port named `{PORT}`; install it with the chart")),
            (_, Some(state)) => Err(format!("its pod is {state}; see `kubectl -n {namespace} describe pod {name}`")),
            (Some(port), None) => Ok(port),
        };
        let node = if is_webhook(pod) { WEBHOOK.into() } else { spec.node_name.clone()? };
        Some(Self { node, namespace, pod: name, port })
    }
}

fn is_webhook(pod: &Pod) -> bool {
    pod.labels().get("app.kubernetes.io/component").is_some_and(|component| component == WEBHOOK)
}

/// A pod that is not ready still answers, since its store is there while no server is traced.
fn obstacle(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut states = status.container_statuses.iter().flatten().filter_map(|container| container.state.as_ref());
    let waiting = states.find_map(|state| state.waiting.as_ref()?.reason.as_ref());
    waiting.map(|reason| format!("in {reason}")).or_else(|| status.phase.clone().filter(|phase| phase != "Running"))
}

/// Two pods on a node share its store, so only one of them is asked.
fn one_for_each_node(mut pods: Vec<Pod>) -> Vec<Agent> {
    pods.sort_by_key(|pod| (obstacle(pod).is_none(), pod.metadata.deletion_timestamp.is_none()));
    let agents = pods.iter().filter_map(Agent::of).map(|agent| (agent.node.clone(), agent));
    agents.collect::<BTreeMap<_, _>>().into_values().collect()
}

impl Cluster {
    fn labelled_pods(&self, namespace: Option<&str>) -> Result<Vec<Pod>> {
        let client = self.client.clone();
        let pods: Api<Pod> = match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        };
        Ok(self.call(pods.list(&ListParams::default().labels(LABEL)))?.items)
    }

    /// The namespaces to which whodid's registrations point. It is empty if the user may not list those.
    fn webhook_namespaces(&self) -> Vec<String> {
        let registrations: Api<ValidatingWebhookConfiguration> = Api::all(self.client.clone());
        let found = self.call(registrations.list(&ListParams::default().labels(LABEL))).map(|list| list.items);
        let webhooks = found.unwrap_or_default().into_iter().flat_map(|one| one.webhooks.unwrap_or_default());
        webhooks.filter_map(|webhook| Some(webhook.client_config.service?.namespace)).collect()
    }

    /// Empty only if there is none in all the places that were to be searched.
    pub fn agents(&self, named: Option<&str>) -> Result<Vec<Agent>> {
        let usual = USUAL_NAMESPACES.map(Some).into_iter().chain([None]);
        let mut refusal = None;
        for namespace in named.map_or_else(|| usual.collect(), |named| vec![Some(named)]) {
            let mut pods = match self.labelled_pods(namespace) {
                Err(error) if is_forbidden(&error) => {
                    refusal.get_or_insert(error);
                    continue;
                }
                other => other.context("cannot look for the agents")?,
            };
            if namespace.is_none() {
                // An ordinary tenant can neither set hostPID, for Pod Security, nor register a webhook.
                let registered = if pods.iter().any(is_webhook) { self.webhook_namespaces() } else { vec![] };
                pods.retain(|pod| {
                    pod.spec.as_ref().is_some_and(|spec| spec.host_pid == Some(true))
                        || (is_webhook(pod) && pod.namespace().is_some_and(|own| registered.contains(&own)))
                });
            }
            let namespaces: Vec<_> =
                pods.iter().filter_map(Pod::namespace).collect::<BTreeSet<_>>().into_iter().collect();
            match namespaces.len() {
                0 => {}
                1 => return Ok(one_for_each_node(pods)),
                _ => bail!("there are agents in {}; choose with --agent-namespace", namespaces.join(" and ")),
            }
        }
        let remedy = "you may not look for the agents; have the Role whodid-reader bound to you, \
                      and give --agent-namespace if they are not in `whodid`";
        refusal.map_or(Ok(vec![]), |refusal| Err(refusal.context(remedy)))
    }

    /// The agent that is on the same node now.
    pub fn successor(&self, agent: &Agent) -> Result<Agent> {
        let agents = self.agents(Some(&agent.namespace))?;
        agents.into_iter().find(|other| other.node == agent.node).context("its pod is gone")
    }
}
