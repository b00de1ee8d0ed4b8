//! What an event's bodies prove of a write. Only their metadata is read.
//!
//! An answer looks the same after a patch and after a no-op, and after the first and the second request to delete.
//! Such a write gets a possible effect, which still has the object's uid and owners.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    diff::{Differ, Values, Versions, schema::Schema},
    k8s::{self, actor::Actor, deletion::MAY_LINGER},
    record::{Effect, Intent, ObjectKey, Op, Owner, Request, Time, Verb},
};

/// A collection delete keeps this many of its objects.
const MOST_EFFECTS: usize = 20_000;

/// Both are JSON, or what a provider has put in its place.
pub struct Bodies<'a> {
    pub asked: Option<&'a str>,
    pub answer: Option<&'a str>,
    /// The query asked for a dry run.
    pub is_dry_run: bool,
}

/// A custom resource may have anything under these names, so all but `metadata` are read only where they apply.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Body<'a> {
    kind: Option<String>,
    api_version: Option<String>,
    metadata: Option<Meta>,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    details: Option<&'a RawValue>,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    /// GKE's numbers may have come through protobuf, which has only floats.
    generation: Option<f64>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<f64>,
    finalizers: Option<Vec<IgnoredAny>>,
    owner_references: Option<Vec<Owner>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeleteOptions {
    dry_run: Option<Vec<IgnoredAny>>,
    orphan_dependents: Option<bool>,
    propagation_policy: Option<String>,
    /// An Eviction has its options here.
    delete_options: Option<Box<Self>>,
}

/// A JSON patch is a list, which serde would read as a struct's fields in their order.
fn object<'a, T: Deserialize<'a>>(json: &'a str) -> Option<T> {
    json.trim_start().starts_with('{').then(|| serde_json::from_str(json).ok())?
}

fn has_any(list: Option<&Vec<IgnoredAny>>) -> bool {
    list.is_some_and(|list| !list.is_empty())
}

impl Meta {
    fn is_held(&self) -> bool {
        has_any(self.finalizers.as_ref()) || self.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0.0)
    }

    /// Whether the object's deletion was asked for in an earlier second than `time`. The mark is the grace period's end.
    fn was_marked_before(&self, time: Time) -> bool {
        let grace = self.deletion_grace_period_seconds.unwrap_or(0.0);
        self.deletion_timestamp.is_some_and(|mark| mark.plus_micros(((1.0 - grace) * 1e6) as i64) <= time)
    }

    fn effect(&self, op: Op, key: &ObjectKey) -> Effect {
        Effect {
            // A deleted object may have the version of its last change.
            resource_version: self.resource_version.clone().filter(|_| op != Op::Deleted).unwrap_or_default(),
            uid: self.uid.clone().unwrap_or_default(),
            owners: self.owner_references.clone().unwrap_or_default(),
            generation: self.generation.map(|generation| generation as i64),
            ..Effect::new(op, key.clone())
        }
    }
}

impl Body<'_> {
    fn is_status(&self) -> bool {
        self.kind.as_deref() == Some("Status") && self.api_version.as_deref().is_none_or(|version| version == "v1")
    }

    /// Whether a finalizer or a grace period keeps the object from going. A Namespace has finalizers in its spec too.
    fn is_held(&self, key: &ObjectKey) -> bool {
        let in_spec = || {
            let spec = self.spec.and_then(|spec| object::<Meta>(spec.get()));
            self.kind.as_deref() != Some("Namespace") || spec.is_some_and(|spec| spec.is_held())
        };
        self.metadata.as_ref().is_some_and(Meta::is_held) || (key.has_type("", "namespaces") && in_spec())
    }
}

/// What a write did, as far as its bodies show.
enum Shown {
    Stored(Effect),
    NothingStored,
    /// The object is like this now, which this request may have brought about.
    Accepted(Effect),
}

/// Fills in the dry run, a create's name and the effects. `request` has its time, user and status.
pub fn deduce(request: &mut Request, bodies: &Bodies) {
    let intent = request.intent();
    if !intent.is_change() {
        request.dry_run = bodies.is_dry_run && intent != Intent::Connect;
        return;
    }
    let options = bodies.asked.filter(|_| intent != Intent::Write).map(object::<DeleteOptions>);
    request.dry_run = match (&options, intent) {
        // A delete's body, if it has one, takes the place of the query.
        (Some(Some(options)), Intent::Delete) => has_any(options.dry_run.as_ref()),
        (Some(Some(eviction)), _) => {
            bodies.is_dry_run
                || eviction.delete_options.as_ref().is_some_and(|options| has_any(options.dry_run.as_ref()))
        }
        _ => bodies.is_dry_run,
    };
    let asked =
        bodies.asked.filter(|_| intent == Intent::Write).and_then(object::<Body>).and_then(|body| body.metadata);
    let answer = bodies.answer.filter(|_| request.succeeded()).and_then(object::<Body>);
    name_what_is_created(request, asked.as_ref(), answer.as_ref().and_then(|answer| answer.metadata.as_ref()));

    let Some((answer, key)) = answer.zip(request.object.as_ref().map(|object| object.key())) else { return };
    // Options that cannot be read may have asked for a dry run.
    let Some(options) = options.unwrap_or(Some(DeleteOptions::default())) else { return };
    let shown = match request.verb {
        _ if request.dry_run => Some(Shown::NothingStored),
        Verb::DeleteCollection => return swept(request, &key, &answer, &options),
        Verb::Delete => deleted(request, &key, &answer),
        _ => written(request, &key, asked.as_ref(), &answer),
    };
    match shown {
        Some(Shown::Stored(effect)) => request.effects = Some(vec![with_release_status(effect, bodies)]),
        Some(Shown::Accepted(effect)) => request.possible_effects = vec![with_release_status(effect, bodies)],
        Some(Shown::NothingStored) => request.effects = Some(vec![]),
        None => {}
    }
}

fn name_what_is_created(request: &mut Request, asked: Option<&Meta>, answer: Option<&Meta>) {
    let is_create = request.verb == Verb::Create;
    let Some(object) = request.object.as_mut().filter(|object| is_create && object.subresource.is_empty()) else {
        return;
    };
    if let Some(asked) = asked {
        match asked.name.as_ref().filter(|name| !name.is_empty()) {
            Some(name) if object.name.is_empty() => object.name.clone_from(name),
            Some(_) => {}
            None => object.generate_name = asked.generate_name.clone().unwrap_or_default(),
        }
    }
    if let Some(name) =
        answer.and_then(|meta| meta.name.as_ref()).filter(|_| !request.dry_run && object.name.is_empty())
    {
        object.name.clone_from(name);
    }
}

/// The status of a Helm revision is a value of the object, so it comes by way of `diff`.
fn with_release_status(mut effect: Effect, bodies: &Bodies) -> Effect {
    if k8s::split_revision(&effect.object.name).is_some() {
        let mut described = Effect::new(Op::Created, effect.object.clone());
        let versions = Versions { old: None, new: bodies.answer.map(str::as_bytes) };
        _ = Differ { schema: Schema::default(), values: Values::Safe }.describe(&mut described, versions);
        effect.release_status = described.release_status;
    }
    effect
}

/// The answer's metadata, if the answer is the object itself and not a Table or a Status.
fn own_metadata<'b>(answer: &'b Body, key: &ObjectKey) -> Option<&'b Meta> {
    let is_stored = |meta: &&Meta| meta.uid.is_some() && meta.resource_version.is_some();
    answer.metadata.as_ref().filter(|meta| meta.name.as_ref() == Some(&key.name)).filter(is_stored)
}

fn written(request: &Request, key: &ObjectKey, asked: Option<&Meta>, answer: &Body) -> Option<Shown> {
    if request.verb == Verb::Create || request.status == Some(201) {
        // Admission may have given it another name.
        let key = ObjectKey { name: answer.metadata.as_ref()?.name.clone()?, ..key.clone() };
        let effect = own_metadata(answer, &key)?.effect(Op::Created, &key);
        return request.subresource().is_empty().then_some(Shown::Stored(effect));
    }
    let meta = own_metadata(answer, key)?;
    let was_terminating = meta.deletion_timestamp.is_some();
    // The update that takes off the last finalizer removes the object (`ShouldDeleteDuringUpdate`).
    if was_terminating && !answer.is_held(key) {
        return Some(Shown::Stored(Effect { was_terminating, ..meta.effect(Op::Deleted, key) }));
    }
    let effect = Effect { was_terminating, ..meta.effect(Op::Updated, key) };
    // A version in the request is a precondition, so any other in the answer is this request's work.
    let before =
        asked.and_then(|meta| meta.resource_version.as_deref()).filter(|version| !matches!(*version, "" | "0"));
    Some(match before {
        Some(before) if before == effect.resource_version => Shown::NothingStored,
        Some(_) => Shown::Stored(effect),
        None => Shown::Accepted(effect),
    })
}

fn deleted(request: &Request, key: &ObjectKey, answer: &Body) -> Option<Shown> {
    if answer.is_status() {
        let details = answer.details.and_then(|details| object::<Meta>(details.get())).unwrap_or_default();
        return request.subresource().is_empty().then(|| Shown::Stored(details.effect(Op::Deleted, key)));
    }
    let meta = own_metadata(answer, key)?;
    // A kubelet may remove a pod in the very second in which that was asked for.
    let is_kubelet = request.user.as_ref().is_some_and(|user| Actor::named(&user.name) == Actor::Node);
    let was_terminating =
        meta.was_marked_before(request.time) || (is_kubelet && key.has_type("", "pods") && !answer.is_held(key));
    Some(match answer.is_held(key) {
        true => Shown::Accepted(Effect { was_terminating, ..meta.effect(Op::Updated, key) }),
        false => Shown::Stored(Effect { was_terminating, ..meta.effect(Op::Deleted, key) }),
    })
}

/// A collection delete.
fn swept(request: &mut Request, key: &ObjectKey, answer: &Body, options: &DeleteOptions) {
    let is_list = answer.kind.as_ref().is_some_and(|kind| kind.ends_with("List"));
    let items = answer.items.map_or(Ok(vec![]), |items| serde_json::from_str::<Vec<&RawValue>>(items.get()));
    let Some(items) = items.ok().filter(|_| is_list) else { return };
    let policy = options
        .propagation_policy
        .clone()
        .or_else(|| k8s::uri::parameter(&request.query, "propagationPolicy").map(String::from));
    let may_linger = MAY_LINGER.contains(&key.resource.as_str())
        || policy.is_some_and(|policy| policy != "Background")
        || options.orphan_dependents == Some(true)
        || k8s::uri::parameter(&request.query, "orphanDependents").is_some();
    let mut gone = vec![];
    for meta in items.iter().take(MOST_EFFECTS).filter_map(|item| object::<Body>(item.get())?.metadata) {
        let Some(name) = meta.name.clone() else { continue };
        let own = ObjectKey { name, namespace: meta.namespace.clone().unwrap_or_default(), ..key.clone() };
        let effect = Effect { was_terminating: meta.deletion_timestamp.is_some(), ..meta.effect(Op::Deleted, &own) };
        if may_linger || meta.is_held() { &mut request.possible_effects } else { &mut gone }.push(effect);
    }
    if gone.len() + request.possible_effects.len() < items.len() {
        request.mark_truncated("effects");
    }
    request.effects = Some(gone).filter(|gone| !gone.is_empty() || items.is_empty());
}

#[cfg(test)]
mod tests;
