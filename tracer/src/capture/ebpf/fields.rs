//! Copies the fields of events into a request's record.

use std::{net::SocketAddr, sync::Arc};

use ahash::HashMap;
use whodid_ebpf::{credential::Flaw, event::Tag};

use super::event::ProbeEvent;
use crate::{
    k8s::{request_info::RequestInfo, status, uri},
    record::{Certificate, CredentialFlaw, ObjectRef, Refusal, Request, User},
};

/// Parsing a certificate costs more than the rest of a record. This bounds the cache's keys, and is room for the
/// kubelets of the largest clusters.
const CERTIFICATE_BYTES: usize = 4 << 20;
/// Records share their identities, which saves most of their allocations. This bounds the cache's keys.
const IDENTITY_BYTES: usize = 2 << 20;

/// Reads events' fields, and remembers the identities and certificates that come again and again.
#[derive(Default)]
pub struct FieldReader {
    /// The key is every byte of a user's fields.
    users: HashMap<Box<[u8]>, Arc<User>>,
    user_bytes: usize,
    key: Vec<u8>,
    /// The key is the whole certificate, which is quicker to compare than to digest.
    certificates: HashMap<Box<[u8]>, Arc<Certificate>>,
    certificate_bytes: usize,
}

/// The tags of one identity: name, UID, group, extra key and extra value.
const AUTHENTICATED: [Tag; 5] = [Tag::UserName, Tag::UserUid, Tag::UserGroup, Tag::UserExtraKey, Tag::UserExtraValue];
const IMPERSONATED: [Tag; 5] = [Tag::AsName, Tag::AsUid, Tag::AsGroup, Tag::AsExtraKey, Tag::AsExtraValue];

fn read_user(event: &ProbeEvent, [name, uid, group, extra_key, extra_value]: [Tag; 5]) -> User {
    let mut user = User { name: event.text(name).into(), uid: event.text(uid).into(), ..User::default() };
    let mut key = String::new();
    for (tag, value) in &event.fields {
        let text = || String::from_utf8_lossy(value).into_owned();
        if *tag == group {
            user.groups.push(text());
        } else if *tag == extra_key {
            key = text();
            user.extra.insert(key.clone(), vec![]);
        } else if *tag == extra_value {
            user.extra.entry(key.clone()).or_default().push(text());
        }
    }
    user
}

impl FieldReader {
    pub fn caller(&mut self, request: &mut Request, event: &ProbeEvent) {
        request.verb = event.text(Tag::Verb).as_ref().into();
        if event.bytes(Tag::Resource).is_some() {
            request.object = Some(ObjectRef {
                group: event.text(Tag::Group).into(),
                version: event.text(Tag::Version).into(),
                resource: event.text(Tag::Resource).into(),
                subresource: event.text(Tag::Subresource).into(),
                namespace: event.text(Tag::Namespace).into(),
                name: event.text(Tag::Name).into(),
                generate_name: String::new(),
            });
        }
        // This stands in for the URI until the response brings it.
        if request.status.is_none() {
            request.path = uri::encode_path(&event.text(Tag::Path));
        }
        request.user = (event.header.depth > 1).then(|| self.user(event, AUTHENTICATED)).flatten();
        request.impersonated = (event.header.depth > 2).then(|| self.user(event, IMPERSONATED)).flatten();
    }

    fn user(&mut self, event: &ProbeEvent, tags: [Tag; 5]) -> Option<Arc<User>> {
        if event.is_cut(tags[0]) && event.bytes(tags[0]).is_none() {
            return None;
        }
        self.key.clear();
        for (tag, value) in event.fields.iter().filter(|(tag, _)| tags.contains(tag)) {
            // With its length, no value can pose as several.
            self.key.extend([*tag as u16, value.len() as u16].map(u16::to_le_bytes).as_flattened());
            self.key.extend_from_slice(value);
        }
        if let Some(known) = self.users.get(&*self.key) {
            return Some(known.clone());
        }
        self.user_bytes += self.key.len() + 128;
        if self.user_bytes > IDENTITY_BYTES {
            self.users.clear();
            self.user_bytes = 0;
        }
        Some(self.users.entry(self.key[..].into()).or_insert(Arc::new(read_user(event, tags))).clone())
    }

    pub fn object(request: &mut Request, event: &ProbeEvent) {
        if let Some(object) = &mut request.object {
            object.name = event.text(Tag::Name).into();
            if object.name.is_empty() {
                object.generate_name = event.text(Tag::GenerateName).into();
            }
        }
    }

    pub fn refusal(event: &ProbeEvent) -> Option<Refusal> {
        let credential = Flaw::most_telling(event.header.code).map(|flaw| match flaw {
            Flaw::Expired => CredentialFlaw::TokenExpired,
            Flaw::NotYetValid => CredentialFlaw::TokenNotYetValid,
            Flaw::Invalidated => CredentialFlaw::TokenInvalidated,
            Flaw::Audience => CredentialFlaw::TokenAudience,
            Flaw::Signature => CredentialFlaw::TokenSignature,
            Flaw::Certificate => CredentialFlaw::CertificateInvalid,
            Flaw::Unknown => CredentialFlaw::TokenUnknown,
        });
        Refusal { credential, ..status::refusal(&event.text(Tag::Reason), &event.text(Tag::Message)) }.if_any()
    }

    /// A webhook may be called several times for one request.
    pub fn mutation(request: &mut Request, event: &ProbeEvent) {
        let name = event.text(Tag::Webhook);
        if !name.is_empty() && !request.mutated_by.iter().any(|known| *known == name) {
            request.mutated_by.push(name.into());
        }
    }

    /// `has_caller` says whether the server's own verb and object have come.
    pub fn response(&mut self, request: &mut Request, event: &ProbeEvent, has_caller: bool) {
        request.status = Some(event.header.code);
        request.method = event.text(Tag::Method).into();
        request.audit_id = event.text(Tag::AuditId).into();
        let uri = event.text(Tag::Uri);
        let (path, query) = uri::split(&uri);
        request.path = path.into();
        request.query = query.into();
        // A delete can ask for a dry run in its body too, and the probes do not read that.
        request.dry_run = uri::asks_dry_run(query);
        if event.is_cut(Tag::Uri) {
            request.mark_truncated(if query.is_empty() { "path" } else { "query" });
        }
        if !has_caller {
            RequestInfo { verb: request.verb, object: request.object } =
                RequestInfo::parse(&request.method, path, query);
        }

        let client = &mut request.client;
        let peer = event.text(Tag::RemoteAddr).parse::<SocketAddr>().ok();
        client.address = peer.map(|peer| peer.ip().to_canonical());
        client.port = peer.map(|peer| peer.port());
        client.user_agent = event.text(Tag::UserAgent).into();
        client.kubectl_command = event.text(Tag::KubectlCommand).into();
        client.kubectl_session = event.text(Tag::KubectlSession).into();
        client.traceparent = event.text(Tag::Traceparent).into();
        client.set_forwarded(&event.text(Tag::ForwardedFor), &event.text(Tag::RealIp));
        let whole = event.bytes(Tag::Certificate).filter(|_| !event.is_cut(Tag::Certificate));
        request.client_cert = whole.map(|der| self.certificate(der));
    }

    fn certificate(&mut self, der: &[u8]) -> Arc<Certificate> {
        if let Some(known) = self.certificates.get(der) {
            return known.clone();
        }
        self.certificate_bytes += der.len() + 128;
        if self.certificate_bytes > CERTIFICATE_BYTES {
            self.certificates.clear();
            self.certificate_bytes = 0;
        }
        self.certificates.entry(der.into()).or_insert(Arc::new(Certificate::from_der(der))).clone()
    }
}

/// Names in `truncated` what the event lacks.
pub fn note_cuts(request: &mut Request, event: &ProbeEvent) {
    if event.header.cut == 0 {
        return;
    }
    for tag in Tag::ALL.iter().filter(|tag| event.is_cut(**tag)) {
        request.mark_truncated(match tag {
            Tag::Verb => "verb",
            Tag::Group | Tag::Version | Tag::Namespace | Tag::Resource | Tag::Subresource => "object",
            Tag::Name | Tag::GenerateName => "object.name",
            Tag::UserName => "user",
            Tag::UserUid => "user.uid",
            Tag::UserGroup => "user.groups",
            Tag::UserExtraKey | Tag::UserExtraValue => "user.extra",
            Tag::AsName => "impersonated",
            Tag::AsUid => "impersonated.uid",
            Tag::AsGroup => "impersonated.groups",
            Tag::AsExtraKey | Tag::AsExtraValue => "impersonated.extra",
            Tag::Method => "method",
            Tag::RemoteAddr => "client.address",
            Tag::Certificate => "clientCert",
            Tag::AuditId => "auditId",
            Tag::UserAgent => "client.userAgent",
            Tag::ForwardedFor | Tag::RealIp => "client.forwardedFor",
            Tag::KubectlCommand => "client.kubectlCommand",
            Tag::KubectlSession => "client.kubectlSession",
            Tag::Traceparent => "client.traceparent",
            Tag::Key => "effects",
            Tag::Webhook => "mutatedBy",
            // No known reason is that long, and only the start of a message is ever wanted.
            Tag::Reason | Tag::Message => continue,
            // The URI takes the path's place, and says for itself which part is short.
            Tag::Path | Tag::Uri => continue,
        });
    }
}
