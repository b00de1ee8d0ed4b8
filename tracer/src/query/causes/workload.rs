//! Which workload a pod belongs to.

use anyhow::Result;
use serde::Serialize;

use super::Causes;
use crate::{
    k8s::split_service_account,
    query::event::Event,
    record::{ObjectKey, Owner, User},
};

/// Owners may name each other, so the way up has a limit.
const MOST_LEVELS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Workload {
    pub namespace: String,
    pub pod: String,
    /// The pod's owner, that one's owner and so on, as far as their writes were recorded.
    pub owners: Vec<Owner>,
}

impl Causes<'_> {
    /// The workload behind a service account's token, if that is bound to a pod whose writes were recorded.
    pub fn workload(&mut self, user: &User) -> Result<Option<Workload>> {
        let Some(((namespace, _), pod)) = split_service_account(&user.name).zip(user.pod()) else { return Ok(None) };
        self.workload_of_pod(namespace, pod, user.pod_uid())
    }

    /// The managing owner of the object with this uid, by its latest recorded write.
    pub fn owner_of(&mut self, uid: &str) -> Result<Option<Owner>> {
        let family = self.lookup.family(uid)?;
        Ok(family.iter().rfind(|event| event.uid() == uid).and_then(|event| event.effect()?.manager().cloned()))
    }

    /// With no `uid`, all pods that have had the name must have had one owner.
    pub fn workload_of_pod(&mut self, namespace: &str, pod: &str, uid: Option<&str>) -> Result<Option<Workload>> {
        let key =
            ObjectKey { group: String::new(), resource: "pods".into(), namespace: namespace.into(), name: pod.into() };
        let events = self.lookup.named(&key)?;
        let effects = events.iter().filter_map(Event::effect).filter(|effect| uid.is_none_or(|uid| effect.uid == uid));
        let mut managers = effects.filter_map(|effect| effect.manager());
        let mut next =
            managers.next_back().filter(|last| uid.is_some() || managers.all(|other| other.name == last.name)).cloned();
        let mut owners = vec![];
        while let Some(owner) = next.filter(|_| owners.len() < MOST_LEVELS) {
            next = self.owner_of(&owner.uid)?;
            owners.push(owner);
        }
        Ok((!owners.is_empty()).then(|| Workload { namespace: namespace.into(), pod: pod.into(), owners }))
    }
}
