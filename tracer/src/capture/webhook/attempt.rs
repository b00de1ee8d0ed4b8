//! Reads an AdmissionReview: who asked for what. Objects are compared here, and then let go.

use std::{ops::Not, sync::Arc};

use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{
    describe::Describer,
    manager,
    rules::CANARY_PREFIX,
    version::{Fields, Version},
};
use crate::record::{ChangeOp, Effect, ObjectKey, ObjectRef, Op, Request, Review, Time, User, Verb};

/// A delete's old object is kept for a moment if it is no larger, to tell what marking it changed.
pub const KEPT_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request: Asked<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Asked<'a> {
    operation: Operation,
    resource: Resource,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    namespace: String,
    user_info: User,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
    #[serde(borrow)]
    options: Option<Fields<'a>>,
    dry_run: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Deserialize)]
struct Resource {
    #[serde(default)]
    group: String,
    version: String,
    resource: String,
}

/// What a review would store.
#[derive(Clone, Debug)]
pub enum Deed {
    Create(Version),
    Update(Version),
    Scale {
        from: i64,
        to: i64,
    },
    Delete,
    Evict {
        grace_seconds: Option<i64>,
    },
    Bind {
        node: String,
    },
    /// A dry run, an exec, a request for a token and the like.
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    /// The stored object that it is aimed at.
    pub key: ObjectKey,
    /// Its record, but for what came of it.
    pub request: Request,
    pub deed: Deed,
    /// The version that it is based on. An eviction and a binding name none, and a Scale has only its uid and number.
    pub old: Option<Version>,
    /// What it would store, as far as the review tells.
    pub effect: Effect,
    /// The JSON of a delete's old object.
    pub old_json: Option<Box<str>>,
    /// It asks for the object to stay as it is.
    pub is_no_op: bool,
}

/// An object in a review.
#[derive(Default)]
struct Body<'a> {
    json: Option<&'a str>,
    fields: Fields<'a>,
    metadata: Fields<'a>,
}

impl<'a> Body<'a> {
    fn of(raw: Option<&'a RawValue>) -> Self {
        let Some((raw, fields)) = raw.and_then(|raw| Some((raw, Fields::of(raw)?))) else { return Self::default() };
        Self { json: Some(raw.get()), metadata: fields.below("metadata"), fields }
    }

    fn version(&self, key: &ObjectKey) -> Option<Version> {
        self.json.map(|_| Version::read(key, &self.fields, &self.metadata, &["spec", "replicas"]))
    }

    /// A Scale leaves zero out.
    fn replicas(&self) -> i64 {
        self.fields.below("spec").get("replicas").unwrap_or(0)
    }
}

/// The path that a request for `object` has. A review does not say.
pub fn path(verb: &Verb, object: &ObjectRef) -> String {
    let is_of_collection = *verb == Verb::DeleteCollection || (*verb == Verb::Create && object.subresource.is_empty());
    let namespace = object.stored_namespace();
    let parts = [
        if object.group.is_empty() { "api" } else { "apis" },
        &object.group,
        &object.version,
        if namespace.is_empty() { "" } else { "namespaces" },
        namespace,
        &object.resource,
        if is_of_collection { "" } else { &object.name },
        &object.subresource,
    ];
    parts.iter().filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()
}

fn verb(asked: &Asked) -> Verb {
    match asked.operation {
        Operation::Connect if asked.sub_resource == "proxy" => Verb::Proxy,
        Operation::Create | Operation::Connect => Verb::Create,
        Operation::Update => Verb::Update,
        // The server asks about each object of a collection, and names none.
        Operation::Delete if asked.name.is_empty() => Verb::DeleteCollection,
        Operation::Delete => Verb::Delete,
    }
}

fn deed(operation: Operation, subresource: &str, key: &ObjectKey, old: &Body, new: &Body) -> Option<Deed> {
    Some(match (operation, subresource) {
        (Operation::Create, "") => Deed::Create(new.version(key)?),
        (Operation::Create, "eviction") => {
            Deed::Evict { grace_seconds: new.fields.below("deleteOptions").get("gracePeriodSeconds") }
        }
        (Operation::Create, "binding") => Deed::Bind { node: new.fields.below("target").text("name") },
        (Operation::Create | Operation::Connect, _) => Deed::Nothing,
        (Operation::Update, "scale") => Deed::Scale { from: old.replicas(), to: new.replicas() },
        (Operation::Update, _) => Deed::Update(new.version(key)?),
        (Operation::Delete, _) => Deed::Delete,
    })
}

impl Attempt {
    /// `None` if `json` is no review. The parser's error is dropped, since it may quote an object.
    pub fn read(json: &[u8], time: Time, describer: &Describer) -> Option<Self> {
        let asked = serde_json::from_slice::<Envelope>(json).ok()?.request;
        let verb = verb(&asked);
        let (old, new) = (Body::of(asked.old_object), Body::of(asked.object));
        let is_create = asked.operation == Operation::Create && asked.sub_resource.is_empty();
        let Resource { group, version, resource } = asked.resource;
        let named = [asked.name, new.metadata.text("name"), old.metadata.text("name")];
        let name = named.into_iter().find(|name| !name.is_empty()).unwrap_or_default();
        let prefix = new.metadata.text("generateName");
        let generate_name = if is_create && name.starts_with(&prefix) { prefix } else { String::new() };
        let (subresource, namespace) = (asked.sub_resource, asked.namespace);
        let object = ObjectRef { group, version, resource, subresource, namespace, name, generate_name };

        // This type is the older way to bind a pod.
        let is_binding = object.key().has_type("", "bindings");
        let key = if is_binding { ObjectKey { resource: "pods".into(), ..object.key() } } else { object.key() };
        let subresource = if is_binding { "binding" } else { &object.subresource };
        let deed = deed(asked.operation, subresource, &key, &old, &new)?;
        // An eviction can ask for a dry run in its body alone.
        let options_dry_run = || new.fields.below("deleteOptions").get::<Vec<String>>("dryRun");
        let dry_run = asked.dry_run == Some(true)
            || (matches!(deed, Deed::Evict { .. }) && options_dry_run().is_some_and(|stages| !stages.is_empty()));
        let deed = if dry_run { Deed::Nothing } else { deed };

        let mut user = asked.user_info;
        user.drop_opaque_extras();
        let mut request = Request {
            id: Uuid::now_v7(),
            time,
            path: path(&verb, &object),
            verb,
            dry_run,
            review: Some(Review::Admitted),
            user: user.name.is_empty().not().then(|| Arc::new(user)),
            object: Some(object),
            ..Request::default()
        };
        let named_manager = asked.options.and_then(|options| options.get::<String>("fieldManager"));
        let effect = effect(&deed, &key, &old, &new, describer);
        let field_manager = named_manager.or_else(|| manager::of_write(&old.metadata, &new.metadata)).or_else(|| {
            effect.listed_changes().iter().find(|change| change.op == ChangeOp::Changed)?;
            manager::of_repeated_write(&old.metadata, &new.metadata, request.subresource())
        });
        request.client.field_manager = field_manager.unwrap_or_default();

        let old_version = old.version(&key);
        let is_held = old_version.as_ref().is_some_and(|old| old.state.is_terminating && old.has_finalizers);
        let is_delete = matches!(deed, Deed::Delete);
        Some(Self {
            effect,
            is_no_op: match deed {
                Deed::Update(_) => old.json == new.json,
                Deed::Scale { from, to } => from == to,
                _ => is_delete && is_held,
            },
            old_json: old
                .json
                .filter(|json| is_delete && describer.is_on() && json.len() <= KEPT_BYTES)
                .map(Into::into),
            old: old_version,
            key,
            request,
            deed,
        })
    }

    /// Whether it is this webhook's canary or another's.
    pub fn is_canary(&self) -> bool {
        self.request.dry_run && self.key.has_type("", "configmaps") && self.key.name.starts_with(CANARY_PREFIX)
    }

    /// Whether it takes the last finalizer off an object that is being deleted. That stores nothing, and removes whichever version is there.
    pub fn removes_any_version(&self) -> bool {
        matches!(&self.deed, Deed::Update(new) if new.is_due_for_removal())
    }

    /// The old version, unless the review has only a Scale in its place.
    pub fn sighting(&self) -> Option<&Version> {
        self.old.as_ref().filter(|old| old.state.number > 0 && self.request.subresource() != "scale")
    }
}

fn effect(deed: &Deed, key: &ObjectKey, old: &Body, new: &Body, describer: &Describer) -> Effect {
    match deed {
        Deed::Create(_) => describer.effect(Op::Created, key, None, new.json),
        Deed::Update(_) => describer.effect(Op::Updated, key, old.json, new.json),
        Deed::Delete => describer.effect(Op::Deleted, key, old.json, None),
        Deed::Evict { .. } => Effect::new(Op::Deleted, key.clone()),
        // The scheduler's condition changes too.
        Deed::Bind { node } => {
            let change = describer.safe_change("spec.nodeName".into(), None, node.as_str().into());
            let changes = change.map(|change| vec![change]);
            Effect { changes_cut: changes.is_some(), changes, ..Effect::new(Op::Updated, key.clone()) }
        }
        // A watched custom type has this under a path of its own.
        Deed::Scale { from, to } => {
            let change = describer.safe_change("spec.replicas".into(), Some((*from).into()), (*to).into());
            let changes = change.map(|change| if from == to { vec![] } else { vec![change] });
            Effect { changes, ..Effect::new(Op::Updated, key.clone()) }
        }
        Deed::Nothing => Effect::new(Op::Updated, key.clone()),
    }
}
