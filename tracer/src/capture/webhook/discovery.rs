//! Which types there are: the built-in ones by discovery, and custom ones by a watch of their definitions.
//!
//! An aggregated server's types are not watched. It may call no webhook, or show another type's objects as its own.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    api::{Api, Failure},
    feed::Item,
    inbox::{News, TypeNews},
    rules::Rules,
    stored::WatchedType,
    version::Fields,
    watch::{Watcher, Watches},
};
use crate::{
    k8s::resources::BUILT_IN,
    record::{ObjectKey, Op},
};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// Built-in and aggregated types change only with an upgrade or an install.
const LOOK_AGAIN: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(3);
/// An aggregated server that is down must not hold the start up.
const AGGREGATED_PATIENCE: Duration = Duration::from_secs(3);

/// The custom types by their names. `None` until the definitions have been listed, or have failed to be.
type Custom = Option<HashMap<String, WatchedType>>;

#[derive(Default)]
struct Served {
    built_in: Vec<WatchedType>,
    /// The names of the other types that can be written.
    others: BTreeSet<String>,
}

#[derive(Deserialize)]
struct DefinedVersion<'a> {
    name: String,
    served: bool,
    storage: bool,
    #[serde(borrow)]
    subresources: Option<Fields<'a>>,
}

fn is_built_in(group: &str) -> bool {
    BUILT_IN.iter().any(|ty| ty.group == group)
}

/// The name of a definition's type, and the type if it is served.
fn defined(definition: &RawValue) -> Option<(String, Option<WatchedType>)> {
    let definition = Fields::of(definition)?;
    let (metadata, spec) = (definition.below("metadata"), definition.below("spec"));
    let conditions: Vec<Fields> = definition.below("status").get("conditions").unwrap_or_default();
    let is_established = conditions.iter().any(|one| one.text("type") == "Established" && one.text("status") == "True");
    let versions: Vec<DefinedVersion> = spec.get("versions")?;
    // Watching the stored version calls no conversion webhook.
    let version =
        versions.into_iter().filter(|version| version.served && is_established).max_by_key(|version| version.storage);
    let ty = version.map(|version| {
        let replicas = version.subresources.unwrap_or_default().below("scale").text("specReplicasPath");
        WatchedType {
            group: spec.text("group"),
            version: version.name,
            resource: spec.below("names").text("plural"),
            replicas: replicas.split('.').filter(|key| !key.is_empty()).map(String::from).collect(),
            definition: metadata.text("uid"),
        }
    });
    Some((metadata.text("name"), ty))
}

async fn follow_definitions(watcher: &Watcher, custom: &watch::Sender<Custom>) -> Infallible {
    let mut listed = HashMap::new();
    let take = |item: Item| match item {
        Item::Listing => listed.clear(),
        Item::Page(items) => {
            listed.extend(items.into_iter().filter_map(defined).filter_map(|(name, ty)| Some((name, ty?))))
        }
        Item::Listed(_) => _ = custom.send_replace(Some(std::mem::take(&mut listed))),
        Item::Event(op, definition) => {
            if let Some((name, ty)) = defined(definition) {
                custom.send_modify(|all| match ty.filter(|_| op != Op::Deleted) {
                    Some(ty) => _ = all.get_or_insert_default().insert(name, ty),
                    None => _ = all.get_or_insert_default().remove(&name),
                });
            }
        }
        Item::Failed(_) => custom.send_modify(|all| _ = all.get_or_insert_default()),
        Item::Interrupted | Item::Resumed => {}
    };
    watcher.feed(DEFINITIONS.into(), None).run(take).await
}

/// Each served group and version, with each group's preferred version first.
pub async fn group_versions(api: &Api) -> Result<Vec<(String, String)>, Failure> {
    let groups = api.get::<APIGroupList>("/apis").await?.groups.into_iter();
    let named = groups.flat_map(|group| group.versions.into_iter().map(move |one| (group.name.clone(), one.version)));
    Ok([(String::new(), "v1".into())].into_iter().chain(named).collect())
}

async fn discover(api: &Api, rules: &Rules, custom: &HashMap<String, WatchedType>) -> Result<Served, Failure> {
    let mut served = Served::default();
    for (group, version) in group_versions(api).await? {
        let path = if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
        let list: APIResourceList = match is_built_in(&group) {
            true => api.get(&path).await?,
            false if custom.values().any(|ty| ty.group == group) => continue,
            false => timeout(AGGREGATED_PATIENCE, api.get(&path)).await.ok().and_then(Result::ok).unwrap_or_default(),
        };
        // Events are served in two groups.
        let is_stored_here = |name: &str| !name.contains('/') && ObjectKey::stored_group(&group, name) == group;
        for resource in list.resources.iter().filter(|resource| is_stored_here(&resource.name)) {
            let has_scale = list.resources.iter().any(|other| other.name == format!("{}/scale", resource.name));
            let ty = WatchedType {
                group: group.clone(),
                version: version.clone(),
                resource: resource.name.clone(),
                replicas: if has_scale { vec!["spec".into(), "replicas".into()] } else { vec![] },
                definition: String::new(),
            };
            let can = |verb: &str| resource.verbs.iter().any(|own| own == verb);
            let is_known = served.built_in.iter().any(|known| known.name() == ty.name());
            if is_built_in(&group) && can("watch") && !is_known {
                served.built_in.push(ty);
            } else if !is_built_in(&group)
                && rules.covers_type(&group, &ty.resource)
                && ["create", "update", "delete"].into_iter().any(can)
            {
                served.others.insert(ty.name());
            }
        }
    }
    Ok(served)
}

async fn keep_watches(watcher: &Watcher, rules: &Rules, mut custom: watch::Receiver<Custom>) -> Infallible {
    _ = custom.wait_for(Option::is_some).await;
    let mut watches = Watches::new(watcher.clone());
    let mut served: Option<Served> = None;
    let mut unwatched = BTreeSet::new();
    let mut next_look = Instant::now();
    loop {
        let defined = custom.borrow_and_update().clone().unwrap_or_default();
        let is_first = served.is_none();
        if Instant::now() >= next_look {
            let found = discover(&watcher.api, rules, &defined).await;
            next_look = Instant::now() + if found.is_ok() { LOOK_AGAIN } else { RETRY };
            served =
                found.inspect_err(|failure| tracing::warn!("cannot discover the types: {failure}")).ok().or(served);
        }
        if let Some(served) = &served {
            let all = served.built_in.iter().chain(defined.values());
            let types: HashMap<_, _> =
                all.filter(|ty| rules.covers_type(&ty.group, &ty.resource)).map(|ty| (ty.name(), ty)).collect();
            let others: BTreeSet<_> =
                served.others.iter().filter(|name| !defined.contains_key(*name)).cloned().collect();
            let tell = |name: &String, news| watcher.inbox.send(News::Type(name.clone(), news));
            unwatched.difference(&others).for_each(|name| tell(name, TypeNews::Absent));
            others.difference(&unwatched).for_each(|name| tell(name, TypeNews::Unwatched));
            unwatched = others;
            if is_first {
                watcher.inbox.send(News::Discovered(types.keys().cloned().collect()));
            }
            watches.set(&types, !is_first);
        }
        tokio::select! {
            _ = custom.changed() => {}
            () = sleep_until(next_look) => {}
        }
    }
}

/// Watches every type that the rules cover, as types come and go.
pub async fn watch_all(watcher: &Watcher, rules: &Rules) -> Infallible {
    let (sender, custom) = watch::channel(None);
    tokio::select! {
        never = follow_definitions(watcher, &sender) => never,
        never = keep_watches(watcher, rules, custom) => never,
    }
}
