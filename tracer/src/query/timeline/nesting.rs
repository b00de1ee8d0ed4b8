//! Puts each lane under that of the owner which its object's latest write names.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::Result;

use super::{Lane, Lanes, lane_of};
use crate::{
    archive::{Archives, Lineage},
    query::{causes::Causes, types},
    record::{ObjectKey, Owner, Time},
};

/// An owner that was not written in the period takes a lookup to find its own owner. This many get one.
const MOST_LOOKUPS: usize = 100;

impl Lane {
    /// Its first time or its first slice, whichever it has.
    fn start(&self) -> Option<i64> {
        let slices = self.tracks.iter().filter_map(|track| Some(track.slices.iter().next()?.0.into()));
        self.events.iter().map(|event| event.time.0).chain(slices).min()
    }
    fn owner(&self) -> Option<&Owner> {
        self.lineages.iter().max_by_key(|lineage| lineage.time)?.owner.as_ref()
    }
}

/// The object that an owner reference in `namespace` names. A type that nothing knows keeps its kind as its name.
fn named_by(owner: &Owner, namespace: &str, known: &[crate::k8s::resources::Resource]) -> ObjectKey {
    let ty = types::of_kind(owner.group(), &owner.kind, known);
    ObjectKey {
        group: owner.group().into(),
        namespace: if ty.is_none_or(|ty| ty.namespaced) { namespace.into() } else { String::new() },
        resource: ty.map_or_else(|| owner.kind.to_lowercase(), |ty| ty.plural.clone()),
        name: owner.name.clone(),
    }
}

/// Each owned object's owner. It adds a lane for each owner that has none.
fn owners(
    archives: &mut Archives,
    lanes: &mut Lanes,
    until: Option<Time>,
) -> Result<HashMap<Arc<ObjectKey>, Arc<ObjectKey>>> {
    let known = archives.resources()?;
    let mut causes = Causes::new(archives, until);
    let uids = lanes.values().flat_map(|lane| lane.lineages.iter().map(|own| (own.uid.clone(), lane.object.clone())));
    let by_uid: HashMap<_, _> = uids.collect();
    let mut waiting: Vec<_> = lanes.keys().cloned().collect();
    let mut owners = HashMap::new();
    while let Some(object) = waiting.pop() {
        let Some(owner) = lanes.get(&object).and_then(Lane::owner).cloned() else { continue };
        let key = by_uid.get(&owner.uid).cloned().unwrap_or_else(|| named_by(&owner, &object.namespace, &known).into());
        if !lanes.contains_key(&key) {
            let above = if causes.fetches() < MOST_LOOKUPS { causes.owner_of(&owner.uid)? } else { None };
            lane_of(lanes, key.clone()).lineages.push(Lineage { time: Time::MIN, uid: owner.uid, owner: above });
            waiting.push(key.clone());
        }
        owners.insert(object, key);
    }
    Ok(owners)
}

fn in_order(mut lanes: Lanes, owners: &HashMap<Arc<ObjectKey>, Arc<ObjectKey>>) -> Vec<Lane> {
    let mut all: Vec<_> = lanes.keys().cloned().collect();
    all.sort_by(|a, b| (&a.namespace, &a.resource, &a.name).cmp(&(&b.namespace, &b.resource, &b.name)));
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for (object, owner) in all.iter().filter_map(|object| Some((object, owners.get(object)?))) {
        children.entry(owner).or_default().push(object);
    }
    children.values_mut().for_each(|owned| owned.sort_by_key(|object| lanes.get(*object).map(Lane::start)));
    // Objects may own each other in a circle. Those are left after all that have no owner.
    let roots = all.iter().filter(|object| !owners.contains_key(*object)).chain(&all);
    let mut ordered = vec![];
    for root in roots {
        let mut stack = vec![(root, 0)];
        while let Some((object, depth)) = stack.pop() {
            let Some(lane) = lanes.remove(object) else { continue };
            ordered.push(Lane { depth, ..lane });
            stack.extend(children.get(object).into_iter().flatten().rev().map(|child| (*child, depth + 1)));
        }
    }
    ordered
}

/// By namespace, type and name, each followed by all that it owns, oldest first.
pub fn nested(archives: &mut Archives, mut lanes: Lanes, until: Option<Time>) -> Result<Vec<Lane>> {
    let owners = owners(archives, &mut lanes, until)?;
    Ok(in_order(lanes, &owners))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_lane_is_shown_once_also_if_owners_form_a_circle() {
        let key = |name: &str| Arc::new(ObjectKey { name: name.into(), ..ObjectKey::default() });
        let mut lanes = Lanes::new();
        for name in ["a", "b", "c", "pod", "self", "set", "web"] {
            lane_of(&mut lanes, key(name));
        }
        let owned = [("pod", "set"), ("set", "web"), ("a", "b"), ("b", "a"), ("self", "self")];
        let owners = owned.iter().map(|(object, owner)| (key(object), key(owner))).collect();
        let shown: Vec<_> =
            in_order(lanes, &owners).iter().map(|lane| format!("{}{}", lane.depth, lane.object.name)).collect();
        assert_eq!(shown, ["0c", "0web", "1set", "2pod", "0a", "1b", "0self"]);
    }
}
