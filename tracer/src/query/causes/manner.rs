//! Who an owner's controller is, and how it works.

use std::time::Duration;

use crate::{
    k8s::actor::Actor,
    query::event::Event,
    record::{Action, Owner},
};

/// How soon a write must come that would otherwise have causes outside the records too.
pub const PROMPTLY: Duration = Duration::from_secs(10);

/// How a controller works.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// It makes a ReplicaSet for each template, and shifts replicas between them.
    Deployment,
    /// It keeps a number of pods, and does not care for their template.
    Replicas,
    /// It goes through its pods one by one, and a replacement has the name of the pod before it.
    Stateful,
    Daemon,
    Job,
    /// It mostly follows pods.
    Endpoints,
    Custom,
}

/// Each built-in controller, with the group and kind that it is the only controller of.
const CONTROLLERS: &[(&str, &str, &str, Manner)] = &[
    ("deployment-controller", "apps", "Deployment", Manner::Deployment),
    ("replicaset-controller", "apps", "ReplicaSet", Manner::Replicas),
    ("replication-controller", "", "ReplicationController", Manner::Replicas),
    ("statefulset-controller", "apps", "StatefulSet", Manner::Stateful),
    ("daemon-set-controller", "apps", "DaemonSet", Manner::Daemon),
    ("job-controller", "batch", "Job", Manner::Job),
];

impl Manner {
    /// How long the controller may be idle and still be at work on an earlier change.
    pub fn patience(self) -> Duration {
        match self {
            // It is a Deployment's default deadline for progress.
            Self::Deployment | Self::Stateful | Self::Daemon => Duration::from_secs(600),
            Self::Job => Duration::from_secs(24 * 3600),
            Self::Replicas => Duration::from_secs(60),
            Self::Endpoints => PROMPTLY,
            Self::Custom => Duration::from_secs(120),
        }
    }

    pub fn is_gradual(self) -> bool {
        !matches!(self, Self::Endpoints | Self::Custom)
    }

    /// `None` unless the records show that the caller of `event` is the owner's controller.
    pub fn of(event: &Event, owner: &Owner, family: &[Event]) -> Option<Self> {
        let workload = CONTROLLERS.iter().find(|(_, group, kind, _)| owner.group() == *group && owner.kind == *kind);
        let mut own_writes = family.iter().filter(|other| other.has_same_actor(event));
        let reports_status = |other: &Event| other.uid() == owner.uid && other.is_status();
        let makes_objects = |other: &Event| other.uid() != owner.uid && other.action == Action::Created;
        match (event.actor(), workload) {
            (actor, Some((name, .., manner))) if actor == Actor::Controller(name) => Some(*manner),
            (Actor::Controller("endpointslice-controller" | "endpointslicemirroring-controller"), _) => {
                Some(Self::Endpoints)
            }
            (Actor::Controller("ephemeral-volume-controller" | "resource-claim-controller"), _) => Some(Self::Custom),
            (Actor::ServiceAccount, None) => {
                own_writes.any(|other| reports_status(other) || makes_objects(other)).then_some(Self::Custom)
            }
            (Actor::Person, None) => {
                let is_controller = own_writes.clone().any(reports_status) && own_writes.any(makes_objects);
                is_controller.then_some(Self::Custom)
            }
            _ => None,
        }
    }
}
