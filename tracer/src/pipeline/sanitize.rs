//! Redacts and cuts a request, whichever capture made it, so that no output gets a secret or a field without bound.

use std::sync::Arc;

use crate::{
    k8s::{self, uri::Redaction},
    record::{Certificate, Client, Effect, Internal, ObjectRef, Owner, Request, TEXT_BYTES, User, Verb},
};

const URI_PART_BYTES: usize = 4096;
/// An effect's name may be longer than the request's, so that it tells two long names apart.
const STORED_NAME_BYTES: usize = 2048;
/// The most groups, extras, values of one extra, and forwarding addresses.
const LIST_ITEMS: usize = 256;
/// The most owners of one object.
const OWNERS: usize = 32;
/// The most callers who may have made one change.
const CANDIDATES: usize = 16;
/// For one user's groups together, and for the extras together.
const LIST_BYTES: usize = 32 << 10;

/// Cuts `text` at `limit` bytes, and says whether that changed it.
fn cut(text: &mut String, limit: usize) -> bool {
    let is_long = text.len() > limit;
    if is_long {
        *text = text[..text.floor_char_boundary(limit)].to_owned();
    }
    is_long
}

fn cut_each<'a>(texts: impl IntoIterator<Item = &'a mut String>) -> bool {
    texts.into_iter().fold(false, |was_cut, text| cut(text, TEXT_BYTES) | was_cut)
}

/// Keeps the first items, as many as `room` has bytes for.
fn cut_list(list: &mut Vec<String>, room: &mut usize) -> bool {
    let was_cut = cut_each(list.iter_mut());
    let fits = |item: &&String| room.checked_sub(item.len()).map(|left| *room = left).is_some();
    let kept = list.iter().take(LIST_ITEMS).take_while(fits).count();
    list.drain(kept..).count() > 0 || was_cut
}

/// The names of the fields that were cut.
#[derive(Default)]
struct Cuts(Vec<String>);

impl Cuts {
    fn note(&mut self, field: &str, was_cut: bool) {
        if was_cut {
            self.0.push(field.into());
        }
    }

    fn text(&mut self, field: &str, text: &mut String) {
        self.note(field, cut(text, TEXT_BYTES));
    }

    fn object(&mut self, object: &mut ObjectRef) {
        let ObjectRef { group, version, resource, subresource, namespace, name, generate_name } = object;
        self.note("object.name", cut_each([name, generate_name]));
        self.note("object", cut_each([group, version, resource, subresource, namespace]));
    }

    fn client(&mut self, client: &mut Client) {
        let Client {
            address: _,
            port: _,
            user_agent,
            forwarded_for,
            kubectl_command,
            kubectl_session,
            traceparent,
            field_manager,
        } = client;
        self.text("client.userAgent", user_agent);
        self.text("client.kubectlCommand", kubectl_command);
        self.text("client.kubectlSession", kubectl_session);
        self.text("client.traceparent", traceparent);
        self.text("client.fieldManager", field_manager);
        self.note("client.forwardedFor", forwarded_for.len() > LIST_ITEMS);
        forwarded_for.truncate(LIST_ITEMS);
    }

    /// Its changes come from `diff`, which has kept them within their limits.
    fn effect(&mut self, effect: &mut Effect) {
        let key = &mut effect.object;
        let others = [&mut key.group, &mut key.resource, &mut key.namespace, &mut effect.resource_version];
        let of_object = [&mut effect.uid, &mut effect.release_status];
        self.note("effects", cut(&mut key.name, STORED_NAME_BYTES) | cut_each(others) | cut_each(of_object));
        self.note("owners", effect.owners.len() > OWNERS);
        if effect.owners.len() > OWNERS {
            effect.owners.sort_by_key(|owner| !owner.controller);
            effect.owners.truncate(OWNERS);
        }
        for Owner { api_version, kind, name, uid, controller: _ } in &mut effect.owners {
            self.note("owners", cut_each([api_version, kind, name, uid]));
        }
    }

    fn user(&mut self, field: &str, user: &mut Arc<User>) {
        if user.has_opaque_extras() {
            Arc::make_mut(user).drop_opaque_extras();
        }
        // Records share their users, so one that is well within every limit is not copied.
        let bytes = user.listed_texts().map(|text| 4 + text.len()).sum::<usize>();
        if user.name.len() + user.uid.len() + bytes <= TEXT_BYTES {
            return;
        }
        let User { name, uid, groups, extra } = Arc::make_mut(user);
        self.text(field, name);
        self.text(&format!("{field}.uid"), uid);
        self.note(&format!("{field}.groups"), cut_list(groups, &mut { LIST_BYTES }));
        let mut room = LIST_BYTES;
        let mut was_cut = false;
        for (mut key, mut values) in std::mem::take(extra) {
            was_cut |= cut(&mut key, TEXT_BYTES);
            match room.checked_sub(key.len()).filter(|_| extra.len() < LIST_ITEMS) {
                Some(left) => {
                    room = left;
                    was_cut |= cut_list(&mut values, &mut room);
                    extra.insert(key, values);
                }
                None => was_cut = true,
            }
        }
        self.note(&format!("{field}.extra"), was_cut);
    }

    fn certificate(&mut self, certificate: &mut Arc<Certificate>) {
        if certificate.subject.len().max(certificate.issuer.len()).max(certificate.serial.len()) > TEXT_BYTES {
            let Certificate { subject, issuer, serial, sha256: _, not_after: _ } = Arc::make_mut(certificate);
            self.note("clientCert", cut_each([subject, issuer, serial]));
        }
    }
}

/// Every cut field is named in `truncated`.
pub fn sanitize(request: &mut Request, redaction: Redaction) {
    if request.client.field_manager.is_empty() {
        request.client.field_manager = k8s::field_manager(request);
    }
    // The pattern names every field, so that no new one is missed.
    #[rustfmt::skip]
    let Request {
        audit_id, method, path, query, verb, object, user, impersonated, client_cert, client, effects, possible_effects,
        mutated_by, refusal, candidates,
        schema: _, id: _, time: _, duration_micros: _, folded: _, origin: _, dry_run: _, status: _, truncated: _,
        review: _, replaces: _,
    } = request;
    let mut cuts = Cuts::default();
    // Redaction comes first, since it can lengthen a query, and a cut could hide what it looks for.
    (*path, *query) = redaction.apply(path, query);
    cuts.note("path", cut(path, URI_PART_BYTES));
    cuts.note("query", cut(query, URI_PART_BYTES));
    cuts.text("auditId", audit_id);
    cuts.text("method", method);
    if verb.as_str().len() > TEXT_BYTES {
        let mut text = verb.to_string();
        cuts.text("verb", &mut text);
        *verb = Verb::Other(text.into());
    }
    object.iter_mut().for_each(|object| cuts.object(object));
    user.iter_mut().for_each(|user| cuts.user("user", user));
    impersonated.iter_mut().for_each(|user| cuts.user("impersonated", user));
    cuts.note("candidates", candidates.len() > CANDIDATES);
    candidates.truncate(CANDIDATES);
    candidates.iter_mut().for_each(|user| cuts.user("candidates", user));
    client_cert.iter_mut().for_each(|certificate| cuts.certificate(certificate));
    cuts.client(client);
    cuts.note("mutatedBy", cut_list(mutated_by, &mut { LIST_BYTES }));
    cuts.note("refusal", cut_each(refusal.iter_mut().flat_map(|refusal| [&mut refusal.reason, &mut refusal.by])));
    effects.iter_mut().flatten().chain(possible_effects).for_each(|effect| cuts.effect(effect));
    cuts.0.iter().for_each(|field| request.mark_truncated(field));
}

/// The same for a stored change that has no request.
pub fn sanitize_internal(internal: &mut Internal) {
    let mut cuts = Cuts(std::mem::take(&mut internal.truncated));
    internal.effects.iter_mut().chain(&mut internal.possible_effects).for_each(|effect| cuts.effect(effect));
    cuts.0.sort_unstable();
    cuts.0.dedup();
    internal.truncated = cuts.0;
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::record::{Op, Record, Refusal};

    fn longest_text(value: &Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(longest_text).max().unwrap_or(0),
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| key.len().max(longest_text(value))).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    #[test]
    fn every_field_is_cut_named_and_weighed() {
        let long = || "é".repeat(30_000);
        let extra = (0..300).map(|n| (format!("{n}{}", long()), vec![long(); 2])).collect();
        let user = Arc::new(User { name: long(), uid: long(), groups: vec![long(); 300], extra });
        let object: ObjectRef = {
            let [group, version, resource, subresource, namespace, name, generate_name] =
                std::array::from_fn(|_| long());
            ObjectRef { group, version, resource, subresource, namespace, name, generate_name }
        };
        let [user_agent, kubectl_command, kubectl_session, traceparent] = std::array::from_fn(|_| long());
        let forwarded_for = vec![[10, 0, 0, 1].into(); 300];
        let mut request = Request {
            audit_id: long(),
            method: long(),
            path: long(),
            query: format!("labelSelector={}", long()),
            verb: long().as_str().into(),
            user: Some(user.clone()),
            impersonated: Some(user),
            client_cert: Some(Arc::new(Certificate { subject: long(), issuer: long(), ..Certificate::default() })),
            client: Client {
                user_agent,
                forwarded_for,
                kubectl_command,
                kubectl_session,
                traceparent,
                ..Client::default()
            },
            mutated_by: vec![long(); 3],
            refusal: Some(Refusal { reason: long(), by: long(), credential: None }),
            possible_effects: vec![Effect {
                uid: long(),
                owners: vec![Owner { name: long(), ..Owner::default() }; 300],
                ..Effect::new(Op::Created, object.key())
            }],
            object: Some(object),
            ..Request::default()
        };
        sanitize(&mut request, Redaction::On);
        assert_eq!(request.truncated.len(), 25, "{:?}", request.truncated);
        let record = Record::Request(request);
        let json = serde_json::to_value(&record).unwrap();
        assert_eq!(longest_text(&json), URI_PART_BYTES);
        assert!(json.to_string().len() < record.weight() && record.weight() < 256 << 10, "{}", record.weight());
    }
}
