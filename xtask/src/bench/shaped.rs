//! A load in the shape of a cluster's own: kubelets and controllers that renew Leases, read, report status and watch.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use lab::{
    client::{Client, Credential},
    cluster::Cluster,
    objects::{CONFIG_MAPS, PODS, PROTOBUF, named, pod},
    workload::brief_watch,
};
use serde_json::{Value, json};

const NODES: &str = "/api/v1/nodes";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
const THREADS: usize = 4;
const NODES_A_THREAD: usize = 12;
/// How many controllers watch every pod and every node.
const WATCHERS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Renew,
    Get,
    List,
    Watch,
    PodStatus,
    NodeStatus,
    Review,
    Event,
    /// It takes two requests.
    PodLife,
}

/// How many of each there are in a hundred requests. This is an assumption, and no cluster's measurement.
pub const MIX: &[(Step, usize)] = &[
    (Step::Renew, 30),
    (Step::Get, 30),
    (Step::List, 5),
    (Step::Watch, 8),
    (Step::PodStatus, 7),
    (Step::NodeStatus, 3),
    (Step::Review, 7),
    (Step::Event, 6),
    (Step::PodLife, 2),
];
pub const RENEWALS: &[(Step, usize)] = &[(Step::Renew, 100)];

impl Step {
    /// How many records the default policy makes of it.
    pub fn records(self) -> usize {
        match self {
            Self::Renew | Self::Get | Self::List | Self::Watch | Self::Review => 0,
            Self::PodStatus | Self::NodeStatus | Self::Event => 1,
            Self::PodLife => 2,
        }
    }
}

/// A kubelet, with a certificate and a connection of its own.
struct Node {
    name: String,
    client: Client,
    lease: Value,
}

pub struct Fleet {
    nodes: Vec<Node>,
    /// It has a pod's token.
    controller: Client,
    watches: Vec<Watch>,
}

type Watch = thread::JoinHandle<io::Result<u64>>;

/// Sends a write as Kubernetes' own clients do, which ask for the answer in protobuf.
fn write(client: &Client, method: &str, path: &str, body: &Value) -> Result<()> {
    let form = if method == "PATCH" { "application/strategic-merge-patch+json" } else { "application/json" };
    let request = client.request(method, path).header("accept", PROTOBUF).header("content-type", form);
    Ok(request.body(body.to_string()).send()?.error_for_status()?.bytes().map(drop)?)
}

fn read(client: &Client, path: &str) -> Result<()> {
    Ok(client.request("GET", path).header("accept", PROTOBUF).send()?.error_for_status()?.bytes().map(drop)?)
}

/// Reads a watch on a thread of its own, until the server is gone.
fn keep_watching(client: &Client, path: &str) -> Result<Watch> {
    // Without a version the server waits for its cache to catch up, and the lab's etcd cannot tell it when it has.
    let request =
        client.request("GET", &format!("{path}&resourceVersion=0&timeoutSeconds=3600")).header("accept", PROTOBUF);
    let mut events = request.timeout(Duration::from_hours(1)).send()?.error_for_status()?;
    Ok(thread::spawn(move || io::copy(&mut events, &mut io::sink())))
}

impl Node {
    fn take(&mut self, step: Step, turn: usize, controller: &Client) -> Result<()> {
        let (Self { name, client, lease }, now) = (self, format!("{:.6}", jiff::Timestamp::now()));
        let conditions = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "message": now}]}});
        match step {
            Step::Renew => {
                lease["spec"] = json!({"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now});
                *lease = client.put(&format!("{LEASES}/{name}"), lease)?.ok()?.body;
                Ok(())
            }
            Step::Get => read(client, &format!("{}/{name}", [LEASES, NODES, PODS, CONFIG_MAPS][turn % 4])),
            Step::List => read(client, &format!("{PODS}?fieldSelector=spec.nodeName%3D{name}&resourceVersion=0")),
            Step::Watch => brief_watch(&client.with("accept", PROTOBUF), CONFIG_MAPS, name)?.ok().map(drop),
            Step::PodStatus => write(client, "PATCH", &format!("{PODS}/{name}/status"), &conditions),
            Step::NodeStatus => write(client, "PATCH", &format!("{NODES}/{name}/status"), &conditions),
            Step::Review => {
                let spec = json!({"user": "prometheus", "resourceAttributes": {"verb": "get", "resource": "nodes", "name": name}});
                write(client, "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &json!({"spec": spec}))
            }
            Step::Event => {
                let about = json!({"kind": "Pod", "namespace": "default", "name": name});
                let event = json!({"metadata": {"generateName": format!("{name}.")}, "involvedObject": about, "reason": "Pulled", "message": now});
                write(controller, "POST", "/api/v1/namespaces/default/events", &event)
            }
            Step::PodLife => {
                write(controller, "POST", PODS, &pod(&format!("{name}-job")))?;
                write(controller, "DELETE", &format!("{PODS}/{name}-job"), &json!({}))
            }
        }
    }
}

impl Fleet {
    pub fn join(cluster: &Cluster) -> Result<Self> {
        let Cluster { base, server, .. } = cluster;
        let controller = server.endpoint.client(&server.service_account("ops", "controller", "controller-0")?)?;
        let controller = controller.with("user-agent", "fleet");
        let binding = json!({
            "metadata": {"name": "fleet"}, "subjects": [{"kind": "Group", "name": "fleet"}],
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        });
        server.admin.post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding)?.ok()?;
        let mut watches = vec![];
        let join = |number| {
            let name = format!("node-{number}");
            let client = server.endpoint.client(&Credential::cert(base.ca.client(&name, &["fleet"])?))?;
            let client = client.with("user-agent", "fleet");
            lab::wait_until("the binding", || Ok(client.post(NODES, &named(&name))?.status == 201))?;
            let mut own = pod(&name);
            own["spec"]["nodeName"] = name.clone().into();
            client.post(PODS, &own)?.ok()?;
            client.post(CONFIG_MAPS, &named(&name))?.ok()?;
            watches.push(keep_watching(&client, &format!("{PODS}?watch=true&fieldSelector=spec.nodeName%3D{name}"))?);
            let lease = client.post(LEASES, &named(&name))?.ok()?.body;
            Ok(Node { name, client, lease })
        };
        let nodes = (0..THREADS * NODES_A_THREAD).map(join).collect::<Result<_>>()?;
        for path in [PODS, NODES].repeat(WATCHERS).into_iter().chain([LEASES]) {
            watches.push(keep_watching(&controller, &format!("{path}?watch=true"))?);
        }
        Ok(Self { nodes, controller, watches })
    }

    /// Sends `requests` requests, in whole hundreds on each thread, at `rate` a second if the server keeps up.
    pub fn run(&mut self, mix: &[(Step, usize)], requests: usize, rate: f64) -> Result<()> {
        ensure!(requests.is_multiple_of(100 * THREADS), "{requests} requests do not divide into hundreds");
        ensure!(!self.watches.iter().any(Watch::is_finished), "a watch has ended, so the load has lost its shape");
        // Each kind is spread evenly over the hundred.
        let spread = |&(step, count): &(Step, usize)| (0..count).map(move |at| ((2 * at + 1) * 500 / count, step));
        let mut hundred: Vec<_> = mix.iter().flat_map(spread).collect();
        hundred.sort_by_key(|(place, _)| *place);
        let steps = hundred.len() * requests / 100 / THREADS;
        let pause = Duration::from_secs_f64(requests as f64 / rate / steps as f64);
        let (controller, hundred, start) = (&self.controller, &hundred, Instant::now());
        let send = move |index: usize, nodes: &mut [Node]| {
            (0..steps).try_for_each(|turn| {
                let due = pause * turn as u32 + pause * index as u32 / THREADS as u32;
                thread::sleep(due.saturating_sub(start.elapsed()));
                let step = hundred[(turn + index * hundred.len() / THREADS) % hundred.len()].1;
                nodes[turn % NODES_A_THREAD].take(step, turn / NODES_A_THREAD, controller)
            })
        };
        thread::scope(|scope| {
            let shares = self.nodes.chunks_mut(NODES_A_THREAD).enumerate();
            let threads: Vec<_> = shares.map(|(index, nodes)| scope.spawn(move || send(index, nodes))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a caller panicked"))?)
        })
    }
}
