//! What kind of caller made a request, as far as its identity tells.

use super::split_service_account;
use crate::record::{Record, Request};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor<'a> {
    /// The API server, with no request behind its write.
    Server,
    /// One of kube-controller-manager's, by the name of its service account.
    Controller(&'a str),
    /// Any other part of the control plane, such as the scheduler.
    ControlPlane,
    Node,
    ServiceAccount,
    /// Anyone else, also if nobody knows who.
    Person,
}

/// The clients that cmd/kube-controller-manager/app makes. Others install accounts with such names into kube-system too.
const CONTROLLERS: &[&str] = &[
    "attachdetach-controller",
    "bootstrap-signer",
    "certificate-controller",
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemon-set-controller",
    "deployment-controller",
    "disruption-controller",
    "endpoint-controller",
    "endpointslice-controller",
    "endpointslicemirroring-controller",
    "ephemeral-volume-controller",
    "expand-controller",
    "generic-garbage-collector",
    "horizontal-pod-autoscaler",
    "job-controller",
    "legacy-service-account-token-cleaner",
    "namespace-controller",
    "node-controller",
    "persistent-volume-binder",
    "pod-garbage-collector",
    "pv-protection-controller",
    "pvc-protection-controller",
    "replicaset-controller",
    "replication-controller",
    "resource-claim-controller",
    "resourcequota-controller",
    "root-ca-cert-publisher",
    "route-controller",
    "service-account-controller",
    "service-cidrs-controller",
    "service-controller",
    "statefulset-controller",
    "token-cleaner",
    "ttl-after-finished-controller",
    "ttl-controller",
    "validatingadmissionpolicy-status-controller",
    "volumeattributesclass-protection-controller",
];

impl<'a> Actor<'a> {
    /// It goes by who authenticated, so a person who acts as a controller is still a person.
    pub fn of(record: &'a Record) -> Self {
        let Some(request) = record.request() else { return Self::Server };
        match request.user.as_ref().map_or("", |user| &user.name) {
            // Without `--use-service-account-credentials`, only the user agent tells its controllers apart.
            "system:kube-controller-manager" => {
                let client = request.client.user_agent.rsplit('/').next();
                client.filter(|name| CONTROLLERS.contains(name)).map_or(Self::ControlPlane, Self::Controller)
            }
            name => Self::named(name),
        }
    }

    pub fn named(user: &'a str) -> Self {
        match split_service_account(user) {
            Some(("kube-system", name)) if CONTROLLERS.contains(&name) => Self::Controller(name),
            Some(_) => Self::ServiceAccount,
            None if user.starts_with("system:node:") => Self::Node,
            // k3s and OpenShift give the first to their administrator.
            None if matches!(user, "system:admin" | "system:anonymous") => Self::Person,
            None if user.starts_with("system:") || user.ends_with("-cloud-controller-manager") => Self::ControlPlane,
            // EKS keeps this prefix for its own parts, and AKS has this name.
            None if user.starts_with("eks:") || user == "aksService" => Self::ControlPlane,
            None => Self::Person,
        }
    }

    /// Whether it is a part of Kubernetes itself.
    pub fn is_built_in(self) -> bool {
        !matches!(self, Self::ServiceAccount | Self::Person)
    }
}

/// The service account that people and answers call `shop/ci`, `sa shop/ci` or `job-controller`.
pub fn account_called(short: &str) -> Option<String> {
    let controller = CONTROLLERS.contains(&short).then_some(("kube-system", short));
    let (namespace, name) = controller.or(short.strip_prefix("sa ").unwrap_or(short).split_once('/'))?;
    Some(format!("system:serviceaccount:{namespace}:{name}"))
}

/// Whether a person may be behind the request. A gateway's service account may act as one.
pub fn may_be_human(request: &Request) -> bool {
    request.user.is_none() || request.users().any(|user| Actor::named(&user.name) == Actor::Person)
}

#[cfg(test)]
mod tests {
    use super::{Actor, account_called};

    #[test]
    fn an_account_is_found_by_each_of_its_short_names() {
        for short in ["kube-system/job-controller", "sa kube-system/job-controller", "job-controller"] {
            assert_eq!(account_called(short).unwrap(), "system:serviceaccount:kube-system:job-controller");
        }
        assert_eq!(account_called("helm-controller"), None);
    }

    #[test]
    fn a_name_that_only_looks_built_in_is_not() {
        for (user, actor) in [
            ("system:serviceaccount:kube-system:job-controller", Actor::Controller("job-controller")),
            ("system:serviceaccount:kube-system:helm-controller", Actor::ServiceAccount),
            ("system:serviceaccount:ci:job-controller", Actor::ServiceAccount),
            ("system:node:worker-1", Actor::Node),
            ("system:kube-scheduler", Actor::ControlPlane),
            ("eks:node-manager", Actor::ControlPlane),
            ("system:admin", Actor::Person),
            ("job-controller", Actor::Person),
        ] {
            assert_eq!(Actor::named(user), actor, "{user}");
        }
    }
}
