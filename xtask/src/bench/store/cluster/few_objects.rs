//! The same callers, all at work on the same few objects.

use whodid::record::{Request, Verb};

use super::{Caller, Cluster, NODES, PEOPLE, REPLICAS, object, owned, pod, replica_set};

const NAMESPACES: u64 = 20;
const DEPLOYMENTS: u64 = 200;
const SECRETS: u64 = 1000;
const OPERATORS: u64 = 100;
/// Each Deployment has one ReplicaSet and its pods.
pub const FEW_OBJECTS: u64 = DEPLOYMENTS * (2 + REPLICAS) + SECRETS;

impl Cluster {
    /// The next few requests. Of all, about half report a status, a third change a Secret, and the rest restart pods.
    pub(super) fn among_few_objects(&mut self) -> Vec<Request> {
        let (number, replica, secret) = (self.below(DEPLOYMENTS), self.below(REPLICAS), self.below(SECRETS));
        let home = |number: u64| format!("team-{}", number % NAMESPACES);
        let (name, set) = (format!("app-{number}"), replica_set(number, 0));
        let own_pod = |ty| object(ty, &home(number), pod(number, 0, replica));
        let of_secret = object(" secrets", &home(secret), format!("credentials-{secret}"));
        match self.below(100) {
            0..57 => {
                let report =
                    self.write(Caller::Node(number % NODES), Verb::Patch, own_pod(" pods status"), "status.conditions");
                vec![owned(report, "ReplicaSet", set)]
            }
            57..94 => vec![self.write(Caller::Operator(secret % OPERATORS), Verb::Patch, of_secret, "data.password")],
            94 => vec![self.ask(Caller::Person(secret % PEOPLE), Verb::Get, of_secret, 403)],
            _ => {
                let person = Caller::Person(self.below(PEOPLE));
                let [of_sets, of_pods] = ["deployment-controller", "replicaset-controller"].map(Caller::Controller);
                let [deployment, own_set] = [("apps deployments", &name), ("apps replicasets", &set)]
                    .map(|(ty, name)| object(ty, &home(number), name.clone()));
                vec![
                    self.write(person, Verb::Patch, deployment, "spec.replicas"),
                    owned(self.write(of_sets, Verb::Update, own_set, "spec.replicas"), "Deployment", name),
                    owned(self.write(of_pods, Verb::Delete, own_pod(" pods"), ""), "ReplicaSet", set.clone()),
                    owned(self.write(of_pods, Verb::Create, own_pod(" pods"), ""), "ReplicaSet", set),
                ]
            }
        }
    }
}
