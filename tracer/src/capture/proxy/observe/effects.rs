//! What a proxy can know of what was stored. A real update and a no-op return the same body, and
//! so do a real and a dry-run delete, so much stays unknown.

use super::decode::{Document, Meta, Shape};
use crate::{
    k8s::{self, resources::is_review, uri},
    record::{Effect, ObjectRef, Op, Request},
};

/// A collection delete answers with its objects as they were before. These may outlive it,
/// through a grace period or a finalizer that the server adds.
const MAY_LINGER: [&str; 4] = ["pods", "customresourcedefinitions", "replicationcontrollers", "jobs"];

pub enum Asked {
    Nothing,
    Body(Document),
    Unreadable,
}

pub struct Seen<'a> {
    pub sent: bool,
    pub is_local: bool,
    pub query: &'a str,
    pub asked: Asked,
    pub answer: Option<Document>,
}

/// What the request's body should be, if it is worth reading.
pub fn request_shape(request: &Request) -> Option<Shape> {
    match (request.verb.as_str(), request.object.as_ref()?.subresource.as_str()) {
        ("create", "") => Some(Shape::Object),
        ("create", "eviction") => Some(Shape::Eviction),
        ("delete" | "deletecollection", "") => Some(Shape::DeleteOptions),
        _ => None,
    }
}

/// What the answer's body should be, if it is worth reading.
pub fn answer_shape(request: &Request) -> Option<Shape> {
    let is_whole = request
        .object
        .as_ref()
        .is_some_and(|object| object.subresource.is_empty() && !is_review(&object.group, &object.resource));
    match (request.verb.as_str(), request.status?) {
        // The message tells whether it was the impersonation that was refused.
        (_, 403) if request.impersonated.is_some() => Some(Shape::Object),
        (_, _) if !is_whole => None,
        ("create" | "update" | "patch", 201) | ("delete", 200 | 202) => Some(Shape::Object),
        ("deletecollection", 200 | 403) => Some(Shape::List),
        _ => None,
    }
}

/// Fills in the object's name and the effects.
pub fn deduce(request: &mut Request, seen: &Seen) {
    let answered = seen.answer.as_ref().and_then(|answer| answer.objects.first());
    if let Some(object) = request.object.as_mut().filter(|object| request.verb == "create" && object.name.is_empty()) {
        let asked = if let Asked::Body(body) = &seen.asked { body.objects.first() } else { None };
        object.name = asked.and_then(|meta| meta.name.clone()).unwrap_or_default();
        if object.name.is_empty() {
            object.generate_name = asked.and_then(|meta| meta.generate_name.clone()).unwrap_or_default();
        }
        if let Some(name) =
            answered.and_then(|meta| meta.name.clone()).filter(|_| is_dry_run(&request.verb, seen) == Some(false))
        {
            object.name = name;
        }
    }
    let mut possible = vec![];
    request.effects = stored(request, seen, &mut possible).filter(|effects| !effects.is_empty() || possible.is_empty());
    request.possible_effects = possible;
}

/// `None` if the server may have read the request otherwise.
fn is_dry_run(verb: &str, seen: &Seen) -> Option<bool> {
    // Go drops a parameter that it cannot decode, and a whole query that has too many.
    let in_query = uri::parameters(seen.query, "dryRun").any(|value| value == "All");
    if in_query && seen.query.split('&').count() > 1000 {
        return None;
    }
    match &seen.asked {
        // A delete's body, if it has one, takes the place of the query.
        Asked::Body(options) if verb.starts_with("delete") => Some(!options.dry_run.is_empty()),
        Asked::Unreadable if verb.starts_with("delete") => None,
        Asked::Body(eviction) => Some(in_query || !eviction.dry_run.is_empty()),
        Asked::Nothing | Asked::Unreadable => Some(in_query),
    }
}

fn stored(request: &Request, seen: &Seen, possible: &mut Vec<Effect>) -> Option<Vec<Effect>> {
    let nothing = Some(vec![]);
    if !seen.sent {
        return nothing;
    }
    let (status, verb) = (request.status?, request.verb.as_str());
    let Some(object) = &request.object else { return nothing };
    if object.subresource == "proxy" || verb == "proxy" || (k8s::is_channel(&object.subresource) && status < 400) {
        return None;
    }
    if status == 401 || (!k8s::is_write(verb) && seen.is_local) || is_review(&object.group, &object.resource) {
        return nothing;
    }
    if verb == "deletecollection" && status >= 400 {
        // It stops at the first object that fails, so only the authorizer's refusal proves anything.
        let message = &seen.answer.as_ref()?.message;
        return nothing.filter(|_| {
            ["\" cannot deletecollection resource", "\" cannot impersonate resource"]
                .iter()
                .any(|denial| message.contains(denial))
        });
    }
    if status == 403 {
        return nothing;
    }
    if !seen.is_local || !(200..500).contains(&status) {
        return None;
    }
    if status >= 300 || is_dry_run(verb, seen)? {
        return nothing;
    }
    if !object.subresource.is_empty() || object.resource == "bindings" {
        return None;
    }
    let answer = seen.answer.as_ref();
    match (verb, status) {
        ("delete", _) => answer
            .filter(|answer| answer.is_status || answer.objects.first().is_some_and(is_removed))
            .map(|_| vec![effect(Op::Deleted, object, None)]),
        ("deletecollection", _) => {
            let adds_finalizer = match &seen.asked {
                Asked::Body(options) => options.adds_finalizer,
                _ => {
                    uri::parameter(seen.query, "orphanDependents").is_some()
                        || uri::parameter(seen.query, "propagationPolicy").is_some_and(|policy| policy != "Background")
                }
            };
            let may_linger = adds_finalizer || MAY_LINGER.contains(&object.resource.as_str());
            let (gone, unsure): (Vec<_>, Vec<_>) = answer
                .filter(|answer| !answer.is_status)?
                .objects
                .iter()
                .partition(|meta| !may_linger && is_removed(meta));
            possible.extend(unsure.into_iter().map(|meta| effect(Op::Deleted, object, Some(meta))));
            Some(gone.into_iter().map(|meta| effect(Op::Deleted, object, Some(meta))).collect())
        }
        (_, 201) => Some(vec![effect(Op::Created, object, answer.and_then(|answer| answer.objects.first()))])
            .filter(|effects| !effects[0].object.name.is_empty()),
        _ => None,
    }
}

fn is_removed(meta: &Meta) -> bool {
    let is_held = meta.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty())
        || (meta.deletion_timestamp.is_some() && meta.deletion_grace_period_seconds != Some(0));
    !is_held && !meta.is_partial
}

fn effect(op: Op, asked: &ObjectRef, meta: Option<&Meta>) -> Effect {
    let mut effect = Effect { op, object: asked.key(), resource_version: String::new() };
    if let Some(meta) = meta {
        effect.object.name = meta.name.clone().unwrap_or(effect.object.name);
        effect.object.namespace = meta.namespace.clone().unwrap_or(effect.object.namespace);
        // A deleted object carries the version of its last change, not of its deletion.
        effect.resource_version = meta.resource_version.clone().filter(|_| op == Op::Created).unwrap_or_default();
    }
    effect
}
