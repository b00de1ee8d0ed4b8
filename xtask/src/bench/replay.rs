//! The agent's own work for each record, on more events than a real server can give.

use std::{io, sync::Arc};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::pki::Authority;
use whodid::{
    capture::ebpf::{
        assemble::Assembler,
        event::{ProbeEvent, encode},
    },
    k8s::uri::Redaction,
    metrics::Metrics,
    pipeline::{Batch, Sink, sanitize},
    record::{Record, Time},
    render::Format,
    store::{Limits, Store},
};
use whodid_ebpf::event::{Header, Kind, RequestId, Tag, TxnOp, TxnOutcome, flag};

use super::{interval::Interval, median, records::Generator, thread_cpu};

/// Requests in one round, and in one write to the store.
const REQUESTS: u64 = 50_000;
const BATCH: usize = 5000;
const EVENTS_A_READ: usize = 400;
const EVENTS_EACH: u64 = 4;
const NANOS_APART: u64 = 1_000_000;

#[derive(Clone, Copy)]
struct Scale {
    connections: u64,
    identities: u64,
    stored: usize,
}

/// The events of one patch. Every other identity has a certificate, and the rest a pod's token.
fn events(number: u64, scale: Scale, certificates: &[Vec<u8>]) -> [Vec<u8>; EVENTS_EACH as usize] {
    let random = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
    let ((namespace, name), connection) = (Generator::object(random % 200_000), random / 200_000 % scale.connections);
    let caller = connection % scale.identities;
    let (path, key) =
        (format!("/api/v1/namespaces/{namespace}/secrets/{name}"), format!("/registry/secrets/{namespace}/{name}"));
    let (user, uid) = (format!("system:serviceaccount:team-{caller}:operator"), format!("{caller:036}"));
    let mut who = vec![
        (Tag::Verb, "patch"),
        (Tag::Version, "v1"),
        (Tag::Namespace, &namespace),
        (Tag::Resource, "secrets"),
        (Tag::Name, &name),
        (Tag::Path, &path),
        (Tag::UserName, &user),
        (Tag::UserGroup, "system:serviceaccounts"),
        (Tag::UserGroup, "system:authenticated"),
    ];
    let extras =
        ["credential-id", "pod-name", "pod-uid", "node-name"].map(|key| format!("authentication.kubernetes.io/{key}"));
    let certificate = certificates.get(caller as usize / 2).filter(|_| caller.is_multiple_of(2));
    for key in extras.iter().take(if certificate.is_some() { 1 } else { extras.len() }) {
        who.extend([(Tag::UserExtraKey, key.as_str()), (Tag::UserExtraValue, &uid)]);
    }
    let address = format!("10.42.{}.{}:{}", caller / 250, caller % 250, 32768 + connection);
    let (uri, audit_id) = (format!("{path}?fieldManager=operator"), uuid::Uuid::new_v4().to_string());
    let http = [
        (Tag::Method, "PATCH"),
        (Tag::RemoteAddr, &address),
        (Tag::Uri, &uri),
        (Tag::UserAgent, "operator/v1.8.2 (linux/amd64) kubernetes/$Format"),
        (Tag::AuditId, &audit_id),
    ];

    let request = RequestId { context: 0xc000 + connection, started: number * NANOS_APART };
    let header =
        Header { request, time: request.started, goroutine: 1, revision: number, depth: 2, ..Header::default() };
    let event = |kind: Kind, code: u16, flags: u16, texts: &[(Tag, &str)]| {
        let mut fields: Vec<_> = texts.iter().map(|(tag, text)| (*tag as u16, text.as_bytes())).collect();
        fields.extend(certificate.filter(|_| kind == Kind::Response).map(|der| (Tag::Certificate as u16, &der[..])));
        let request = if kind == Kind::TxnEnd { RequestId::default() } else { request };
        encode(Header { kind: kind as u16, code, flags, request, ..header }, &fields)
    };
    [
        event(Kind::Caller, 0, 0, &who),
        event(Kind::TxnStart, TxnOp::Update as u16, 0, &[(Tag::Key, &key)]),
        event(Kind::TxnEnd, TxnOutcome::Committed as u16, 0, &[]),
        event(Kind::Response, 200, flag::WROTE | flag::ANSWERED | flag::PROVISIONAL, &http),
    ]
}

struct Replay {
    events: Vec<Vec<u8>>,
    /// Nanoseconds that the passes so far have taken on the probes' clock.
    clock: u64,
    assembler: Assembler,
    store: Store,
    _folder: tempfile::TempDir,
}

impl Replay {
    fn new(scale: Scale) -> Result<Self> {
        let authority = Authority::new("kubernetes")?;
        let certificate = |n| {
            let pem = authority.client(&format!("system:node:worker-{n}"), &["system:nodes"])?.cert;
            Ok(BASE64_STANDARD.decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>())?)
        };
        let certificates = (0..scale.identities / 2).map(certificate).collect::<Result<Vec<_>>>()?;
        let folder = tempfile::tempdir_in(lab::workspace().join("target"))?;
        let (mut store, mut earlier) =
            (Store::open(folder.path(), Limits::NONE, &Metrics::default())?, Generator::default());
        for _ in 0..scale.stored / BATCH {
            store.write(&Batch { records: earlier.by_ref().take(BATCH).collect(), coverage: vec![] })?;
        }
        let events = (1..=REQUESTS).flat_map(|number| events(number, scale, &certificates)).collect();
        let assembler = Assembler::new(Generator::origin(), "/registry", None);
        Ok(Self { events, clock: 0, assembler, store, _folder: folder })
    }

    /// Microseconds of CPU for each record: from events to JSON, and from events to the store.
    fn round(&mut self) -> Result<[f64; 2]> {
        let (mut out, mut batch) = (io::BufWriter::with_capacity(64 << 10, io::sink()), Batch::default());
        let mut costs = [0.0; 2];
        for (is_stored, cost) in [false, true].into_iter().zip(&mut costs) {
            let (start, mut count) = (thread_cpu(), 0);
            self.assembler.epoch = Time::now().plus_micros(-(self.clock / 1000).cast_signed());
            for (index, bytes) in self.events.iter().enumerate() {
                let mut event = ProbeEvent::decode(bytes, None).context("an event did not decode")?;
                // Each pass comes after the last, or its requests would be taken for those.
                event.header.time += self.clock;
                event.header.request.started += self.clock;
                self.assembler.add(&event);
                if index + 1 == self.events.len() {
                    self.assembler.finish_all(event.header.time);
                } else if index % EVENTS_A_READ == 0 {
                    self.assembler.expire(event.header.time);
                }
                for mut record in self.assembler.records.drain(..) {
                    if let Record::Request(request) = &mut record {
                        sanitize(request, Redaction::On);
                    }
                    count += record.effects().len() as u64;
                    Format::Json.write(&mut out, &record)?;
                    batch.records.extend(is_stored.then(|| Arc::new(record)));
                }
                if batch.records.len() >= BATCH || (is_stored && index + 1 == self.events.len()) {
                    self.store.write(&std::mem::take(&mut batch))?;
                }
            }
            self.clock += (REQUESTS + 1) * NANOS_APART;
            ensure!(count == REQUESTS, "there were {count} effects, so the figures mean nothing");
            *cost = (thread_cpu() - start) * 1e6 / REQUESTS as f64;
        }
        Ok(costs)
    }
}

pub fn run(rounds: usize) -> Result<()> {
    let scales = [1, 10].map(|times| Scale {
        connections: 1000 * times,
        identities: 300 * times,
        stored: 100_000 * times as usize,
    });
    let mut replays = [Replay::new(scales[0])?, Replay::new(scales[1])?];
    let costs = (0..rounds).map(|_| Ok([replays[0].round()?, replays[1].round()?])).collect::<Result<Vec<_>>>()?;
    println!("\nReplayed patches of {EVENTS_EACH} events each, on one core (median of {rounds} rounds of {REQUESTS})");
    println!(
        "connections  identities  stored at first  to JSON: records a second         ratio  with the store         ratio"
    );
    for (at, Scale { connections, identities, stored }) in scales.into_iter().enumerate() {
        let [json, both] = [0, 1].map(|kind| 1e6 / median(costs.iter().map(|cost| cost[at][kind])));
        let [json_ratio, ratio] =
            [0, 1].map(|kind| Interval::of(costs.iter().map(|cost| cost[at][kind] / cost[0][kind])));
        println!("{connections:>11}{identities:>12}{stored:>17}{json:>27.0}{json_ratio:14}{both:>16.0}{ratio:14}");
    }
    Ok(())
}
