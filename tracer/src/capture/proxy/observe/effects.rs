//! What a proxy can know of what was stored. A real update and a no-op return the same body, and
//! so do a real and a dry-run delete, so much stays unknown.

use super::{
    super::{aggregation::Backend, error::Delivery},
    decode::{Document, Meta, Shape},
};
use crate::{
    k8s::{deletion::MAY_LINGER, uri},
    record::{Effect, ObjectRef, Op, Request, Verb},
};

/// Says what the proxy found in a request's body.
pub enum RequestContent {
    /// The body is empty, or is of a kind that tells nothing.
    Nothing,
    Decoded(Document),
    Unreadable,
}

/// What the proxy saw of an exchange, beyond the fields of its record.
pub struct Evidence<'a> {
    pub delivery: Delivery,
    pub backend: Backend,
    /// The query is as the caller sent it, before redaction.
    pub query: &'a str,
    pub content: RequestContent,
    pub answer: Option<Document>,
}

/// Says whether a request asked for a dry run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DryRun {
    Yes,
    No,
    /// The proxy could not read the options, or the server may have read them otherwise.
    Unknown,
}

/// What the request's body should be, if it is worth reading.
pub fn request_shape(request: &Request) -> Option<Shape> {
    let object = request.object.as_ref()?;
    match (&request.verb, object.subresource.as_str()) {
        (Verb::Create, "") => Some(Shape::Object),
        (Verb::Create, "eviction") => Some(Shape::Eviction),
        (Verb::Delete | Verb::DeleteCollection, _) if !object.is_channel() => Some(Shape::DeleteOptions),
        _ => None,
    }
}

/// What the answer's body should be, if it is worth reading.
pub fn answer_shape(request: &Request) -> Option<Shape> {
    let is_whole = request.object.as_ref().is_some_and(|object| object.subresource.is_empty() && !object.is_review());
    let is_of_the_api = request.object.as_ref().is_some_and(|object| !object.is_channel());
    match (&request.verb, request.status?) {
        // The message tells whether it was the authorizer that refused, and whether it refused the impersonation.
        (verb, 403) if request.impersonated.is_some() || verb.is_write() => Some(Shape::Object),
        // It also tells what else refused a write. Another application's errors are not read.
        (verb, 400..) if verb.is_write() && is_of_the_api => Some(Shape::Object),
        (_, _) if !is_whole => None,
        (Verb::Create | Verb::Update | Verb::Patch, 201) | (Verb::Delete, 200 | 202) => Some(Shape::Object),
        (Verb::DeleteCollection, 200) => Some(Shape::List),
        _ => None,
    }
}

/// Reads the request's options as k8s.io/apiserver does. The result is what the caller asked for, whatever
/// the status and the backend: only the API server itself is known to honour it.
pub fn dry_run(request: &Request, evidence: &Evidence) -> DryRun {
    let Some(object) = &request.object else { return DryRun::No };
    // A channel such as `exec` opens whatever its query says.
    if !request.verb.is_write() || object.is_channel() {
        return DryRun::No;
    }
    let in_query = if !uri::parameters(evidence.query, "dryRun").any(|value| value == "All") {
        DryRun::No
    } else if evidence.query.split('&').count() > 1000 {
        // Go drops a whole query that has too many parameters.
        DryRun::Unknown
    } else {
        DryRun::Yes
    };
    match (request_shape(request), &evidence.content) {
        (_, RequestContent::Decoded(options)) if !options.dry_run.is_empty() => DryRun::Yes,
        // A delete's body, if it has one, takes the place of the query.
        (Some(Shape::DeleteOptions), RequestContent::Decoded(_)) => DryRun::No,
        (Some(Shape::DeleteOptions), RequestContent::Unreadable) => DryRun::Unknown,
        // An eviction is a dry run if either its body or its query says so.
        (Some(Shape::Eviction), RequestContent::Unreadable) if in_query == DryRun::No => DryRun::Unknown,
        _ => in_query,
    }
}

/// Fills in the object's name and the effects.
pub fn deduce(request: &mut Request, evidence: &Evidence, dry_run: DryRun) {
    let answered = evidence.answer.as_ref().and_then(|answer| answer.objects.first());
    if let Some(object) =
        request.object.as_mut().filter(|object| request.verb == Verb::Create && object.name.is_empty())
    {
        let asked = if let RequestContent::Decoded(body) = &evidence.content { body.objects.first() } else { None };
        object.name = asked.and_then(|meta| meta.name.clone()).unwrap_or_default();
        if object.name.is_empty() {
            object.generate_name = asked.and_then(|meta| meta.generate_name.clone()).unwrap_or_default();
        }
        if let Some(name) = answered.and_then(|meta| meta.name.clone()).filter(|_| dry_run == DryRun::No) {
            object.name = name;
        }
    }
    let mut possible = vec![];
    request.effects =
        stored(request, evidence, dry_run, &mut possible).filter(|effects| !effects.is_empty() || possible.is_empty());
    request.possible_effects = possible;
}

/// Says whether the authorizer refused the request, which it does before any handler runs.
fn is_denied_by_authorizer(verb: &Verb, status: u16, evidence: &Evidence) -> bool {
    let denies = |action: &str| {
        evidence.answer.as_ref().is_some_and(|answer| answer.message.contains(&format!("\" cannot {action} resource")))
    };
    status == 403 && (denies(verb.as_str()) || denies("impersonate"))
}

/// Says whether the API server gives this status only before it has stored anything. A status that is not
/// listed proves nothing, such as the 406 of an answer that could not be formatted after the write
/// (`transformResponseObject` in k8s.io/apiserver/pkg/endpoints/handlers/response.go).
fn error_precedes_write(verb: &Verb, object: &ObjectRef, status: u16, query: &str) -> bool {
    let is_pod = object.group.is_empty() && object.resource == "pods";
    match (verb, object.subresource.as_str(), status) {
        // A collection delete stops at the first object that fails, and the earlier ones are gone.
        (Verb::DeleteCollection, _, _) => false,
        // An eviction writes the disruption budget and a condition of the pod before its delete can fail.
        (Verb::Create, "eviction", _) => status == 403,
        // A pod with no grace period is first marked and then removed, and admission and the preconditions
        // are checked for each step (`Store.Delete`). Only a 404 is ignored after the first.
        (Verb::Delete, "", _) if is_pod => status == 404,
        // A Scale is made from the stored object, and a failure to make it is a 400.
        (_, "scale", 400) => false,
        // The options of a Table are checked only when the answer is formatted.
        (_, _, 400) => uri::parameter(query, "includeObject").is_none(),
        _ => matches!(status, 300..400 | 403 | 404 | 405 | 409 | 413 | 415 | 422 | 429),
    }
}

/// Gives the effects that are proven, or `None` if they cannot be known.
fn stored(request: &Request, evidence: &Evidence, dry_run: DryRun, possible: &mut Vec<Effect>) -> Option<Vec<Effect>> {
    let nothing = Some(vec![]);
    if evidence.delivery == Delivery::NotSent {
        return nothing;
    }
    let status = request.status?;
    let verb = &request.verb;
    let Some(object) = &request.object else { return nothing };
    if object.subresource == "proxy" || *verb == Verb::Proxy || (object.is_channel() && status < 400) {
        return None;
    }
    if status == 401 || is_denied_by_authorizer(verb, status, evidence) || object.is_review() {
        return nothing;
    }
    if !verb.is_write() {
        return nothing.filter(|_| evidence.backend == Backend::ApiServer || status == 403);
    }
    if evidence.backend == Backend::MaybeAggregated || !(200..500).contains(&status) {
        return None;
    }
    if dry_run == DryRun::Yes {
        return nothing;
    }
    if status >= 300 {
        return nothing.filter(|_| error_precedes_write(verb, object, status, evidence.query));
    }
    if dry_run == DryRun::Unknown {
        return None;
    }
    if !object.subresource.is_empty() || object.resource == "bindings" {
        return None;
    }
    let answer = evidence.answer.as_ref();
    match (verb, status) {
        (Verb::Delete, _) => answer
            .filter(|answer| answer.is_status || answer.objects.first().is_some_and(is_removed))
            .map(|_| vec![effect(Op::Deleted, object, None)]),
        (Verb::DeleteCollection, _) => {
            let adds_finalizer = match &evidence.content {
                RequestContent::Decoded(options) => options.adds_finalizer,
                _ => {
                    uri::parameter(evidence.query, "orphanDependents").is_some()
                        || uri::parameter(evidence.query, "propagationPolicy")
                            .is_some_and(|policy| policy != "Background")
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
    let mut effect = Effect::new(op, asked.key());
    if let Some(meta) = meta {
        effect.object.name = meta.name.clone().unwrap_or(effect.object.name);
        effect.object.namespace = meta.namespace.clone().unwrap_or(effect.object.namespace);
        // A deleted object carries the version of its last change, not of its deletion.
        effect.resource_version = meta.resource_version.clone().filter(|_| op == Op::Created).unwrap_or_default();
    }
    effect
}

#[cfg(test)]
mod tests;
