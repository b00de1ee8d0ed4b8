//! What many records share, such as their callers, and its form on disk.

use std::{
    hash::{Hash, Hasher},
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Result, bail};
use uuid::Uuid;

use super::disk;
use crate::record::{Certificate, Client, End, Guarantees, Origin, Proof, Reach, Schema, Source, Stretch, Time, User};

#[derive(Clone, Default)]
pub struct Identity {
    pub user: Option<Arc<User>>,
    pub impersonated: Option<Arc<User>>,
    pub certificate: Option<Arc<Certificate>>,
}

#[derive(Clone, Default)]
pub struct Sender {
    pub origin: Origin,
    pub address: Option<IpAddr>,
    pub user_agent: String,
    pub forwarded_for: Vec<IpAddr>,
    pub kubectl_command: String,
}

#[derive(Clone)]
pub enum Part {
    Identity(Identity),
    Sender(Sender),
    /// From [`declaration`].
    Declaration(String),
}

/// A part as a record has it, so that a known one is found with no copy made.
#[derive(Clone, Copy)]
pub enum PartRef<'a> {
    Identity {
        user: &'a Option<Arc<User>>,
        impersonated: &'a Option<Arc<User>>,
        certificate: &'a Option<Arc<Certificate>>,
    },
    Sender(&'a Origin, &'a Client),
    Declaration(&'a str),
}

impl PartRef<'_> {
    pub fn to_part(self) -> Part {
        match self {
            Self::Identity { user, impersonated, certificate } => Part::Identity(Identity {
                user: user.clone(),
                impersonated: impersonated.clone(),
                certificate: certificate.clone(),
            }),
            Self::Sender(origin, client) => Part::Sender(Sender {
                origin: origin.clone(),
                address: client.address,
                user_agent: client.user_agent.clone(),
                forwarded_for: client.forwarded_for.clone(),
                kubectl_command: client.kubectl_command.clone(),
            }),
            Self::Declaration(json) => Part::Declaration(json.into()),
        }
    }

    /// Appends bytes that only equal parts share. They are for memory alone, where one run of bytes is quicker to
    /// hash and to compare than many texts.
    pub fn write_key(self, key: &mut Vec<u8>) {
        let mut key = KeyWriter(key);
        match self {
            Self::Identity { user, impersonated, certificate } => {
                (0_u8, user, impersonated, certificate).hash(&mut key)
            }
            Self::Sender(origin, Client { address, user_agent, forwarded_for, kubectl_command, .. }) => {
                (1_u8, origin, address, user_agent, forwarded_for, kubectl_command).hash(&mut key)
            }
            Self::Declaration(json) => (2_u8, json).hash(&mut key),
        }
    }
}

/// Keeps all that [`Hash`] feeds it, which for unequal values differs and is no prefix of the other.
struct KeyWriter<'a>(&'a mut Vec<u8>);

impl Hasher for KeyWriter<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        0
    }
}

fn encode_user(user: &User) -> disk::User {
    let User { name, uid, groups, extra } = user.clone();
    disk::User { name, uid, groups, extra }
}

fn decode_user(disk::User { name, uid, groups, extra }: disk::User) -> Arc<User> {
    Arc::new(User { name, uid, groups, extra })
}

fn encode_certificate(certificate: &Certificate) -> disk::Certificate {
    let Certificate { subject, issuer, serial, sha256, not_after } = certificate.clone();
    disk::Certificate { subject, issuer, serial, sha256, not_after }
}

fn decode_certificate(certificate: disk::Certificate) -> Arc<Certificate> {
    let disk::Certificate { subject, issuer, serial, sha256, not_after } = certificate;
    Arc::new(Certificate { subject, issuer, serial, sha256, not_after })
}

fn encode_origin(Origin { source, cluster, node, server, pid }: &Origin) -> disk::Origin {
    let source = match source {
        Source::Ebpf => "ebpf",
        Source::Proxy => "proxy",
        Source::Webhook => "webhook",
        Source::Audit => "audit",
    };
    disk::Origin {
        source: source.into(),
        cluster: cluster.as_deref().map(String::from),
        node: node.to_string(),
        server: server.as_deref().map(String::from),
        pid: *pid,
    }
}

pub fn decode_origin(disk::Origin { source, cluster, node, server, pid }: disk::Origin) -> Result<Origin> {
    let source = match source.as_str() {
        "ebpf" => Source::Ebpf,
        "proxy" => Source::Proxy,
        "webhook" => Source::Webhook,
        "audit" => Source::Audit,
        _ => bail!("its source is unknown"),
    };
    Ok(Origin { source, cluster: cluster.map(Into::into), node: node.into(), server: server.map(Into::into), pid })
}

impl Part {
    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(&match self.clone() {
            Self::Identity(Identity { user, impersonated, certificate }) => disk::Part::Identity {
                user: user.as_deref().map(encode_user),
                impersonated: impersonated.as_deref().map(encode_user),
                certificate: certificate.as_deref().map(encode_certificate),
            },
            Self::Sender(Sender { origin, address, user_agent, forwarded_for, kubectl_command }) => {
                disk::Part::Sender {
                    origin: encode_origin(&origin),
                    address,
                    user_agent,
                    forwarded_for,
                    kubectl_command,
                }
            }
            Self::Declaration(json) => disk::Part::Declaration(json),
        })?)
    }

    pub fn from_json(json: &str) -> Result<Self> {
        Ok(match serde_json::from_str(json)? {
            disk::Part::Identity { user, impersonated, certificate } => Self::Identity(Identity {
                user: user.map(decode_user),
                impersonated: impersonated.map(decode_user),
                certificate: certificate.map(decode_certificate),
            }),
            disk::Part::Sender { origin, address, user_agent, forwarded_for, kubectl_command } => {
                Self::Sender(Sender {
                    origin: decode_origin(origin)?,
                    address,
                    user_agent,
                    forwarded_for,
                    kubectl_command,
                })
            }
            disk::Part::Declaration(json) => Self::Declaration(json),
        })
    }
}

/// The JSON of what stays the same in a stretch for as long as it goes on.
pub fn declaration(stretch: &Stretch) -> Result<String> {
    let Guarantees {
        every_client,
        refusals_and_reads,
        authenticated_user,
        stored_writes,
        changed_fields,
        every_server,
        request_details,
    } = stretch.guarantees;
    let guarantees = [
        ("every-client", every_client),
        ("refusals-and-reads", refusals_and_reads),
        ("authenticated-user", authenticated_user),
        ("stored-writes", stored_writes == Proof::Always),
        ("changed-fields", changed_fields),
        ("every-server", every_server),
    ];
    Ok(serde_json::to_string(&disk::Declaration {
        origin: encode_origin(&stretch.origin),
        authority: stretch.authority.as_deref().map(String::from),
        searching_since: stretch.searching_since.map(|time| time.0),
        aggregated: stretch.aggregated,
        guarantees: guarantees.iter().filter(|(_, holds)| *holds).map(|(name, _)| name.to_string()).collect(),
        lacks: if request_details { vec![] } else { vec!["request-details".into()] },
        reach: stretch.reach.as_deref().cloned().map(
            |Reach { groups, left_out, left_out_namespaces, unconfirmed, narrowed }| disk::Reach {
                groups,
                left_out,
                left_out_namespaces,
                unconfirmed,
                narrowed,
            },
        ),
        policy: (*stretch.policy).clone(),
    })?)
}

/// The reverse of [`declaration`], with what does change.
pub fn stretch(id: Uuid, declaration: &str, from: Time, to: Time, ended: Option<&str>) -> Result<Stretch> {
    let declaration: disk::Declaration = serde_json::from_str(declaration)?;
    let holds = |name: &str| declaration.guarantees.iter().any(|listed| listed == name);
    Ok(Stretch {
        schema: Schema::default(),
        id,
        from,
        to,
        end: ended.map(|code| code.parse().unwrap_or(End::Stopped)),
        guarantees: Guarantees {
            every_client: holds("every-client"),
            refusals_and_reads: holds("refusals-and-reads"),
            authenticated_user: holds("authenticated-user"),
            stored_writes: if holds("stored-writes") { Proof::Always } else { Proof::Sometimes },
            changed_fields: holds("changed-fields"),
            every_server: holds("every-server"),
            request_details: !declaration.lacks.iter().any(|name| name == "request-details"),
        },
        reach: declaration.reach.map(|disk::Reach { groups, left_out, left_out_namespaces, unconfirmed, narrowed }| {
            Arc::new(Reach { groups, left_out, left_out_namespaces, unconfirmed, narrowed })
        }),
        origin: decode_origin(declaration.origin)?,
        authority: declaration.authority.map(Into::into),
        searching_since: declaration.searching_since.map(Time),
        aggregated: declaration.aggregated,
        policy: Arc::new(declaration.policy),
        printed_with: None,
    })
}
