//! Records as OTLP export requests. All ids follow from the record, so a repeat can be recognised.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::{
    collector::{logs::v1::ExportLogsServiceRequest, trace::v1::ExportTraceServiceRequest},
    common::v1::{AnyValue, ArrayValue, InstrumentationScope, KeyValueList, any_value::Value},
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber},
    resource::v1::Resource,
    trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span, status::StatusCode},
};
use prost::Message;
use ring::digest::{SHA256, digest};
use uuid::Uuid;

use super::{
    attributes::{Attributes, string},
    config::{Config, Signal},
};
use crate::{
    record::{Effect, Record, Request, Time},
    render,
};

/// Keeps one record well under a collector's usual limit of 4 MiB.
const MOST_EFFECTS: usize = 5000;
const SAMPLED: u32 = 1;

pub struct Encoder {
    signal: Signal,
    resource: Resource,
}

/// What a span and a log record have in common.
struct Facts {
    id: Uuid,
    name: String,
    trace: Vec<u8>,
    parent: Vec<u8>,
    attributes: Attributes,
}

fn hashed(text: &str) -> Uuid {
    Uuid::new_v8(*digest(&SHA256, text.as_bytes()).as_ref().first_chunk().unwrap_or(&[0; 16]))
}

fn nanos(time: Time) -> u64 {
    time.0.max(0).cast_unsigned().saturating_mul(1000)
}

/// The trace and the parent span of a W3C `traceparent`. Its sampling flag is ignored.
fn parent_of(traceparent: &str) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut fields = traceparent.split('-');
    let mut next = |len: usize| {
        fields
            .next()
            .filter(|field| field.len() == 2 * len && *field == field.to_lowercase())
            .and_then(|field| hex::decode(field).ok())
    };
    let (version, trace, parent, _flags) = (next(1)?, next(16)?, next(8)?, next(1)?);
    let is_valid =
        version != [0xff] && (version != [0] || fields.next().is_none()) && trace != [0; 16] && parent != [0; 8];
    is_valid.then_some((trace, parent))
}

impl Facts {
    fn of(record: &Record) -> Self {
        let mut attributes = Attributes(Vec::with_capacity(40));
        let (id, name) = match record {
            Record::Request(request) => (request.id, attributes.request(request)),
            Record::Internal(internal) => {
                attributes.origin(&internal.origin);
                (internal.id, "whodid.internal".into())
            }
            Record::Gap(gap) => {
                attributes.gap(gap);
                (hashed(&format!("{} {} {} {}", gap.node, gap.from, gap.to, gap.reason)), "whodid.gap".into())
            }
            Record::Coverage(stretch) => {
                attributes.coverage(stretch);
                (hashed(&format!("{} {}", stretch.id, stretch.to)), "whodid.coverage".into())
            }
        };
        if record.is_activity() {
            attributes.verdict(record.verdict());
        }
        attributes.list("whodid.truncated", record.truncated());
        attributes.text("whodid.id", &id.to_string());
        attributes.text("whodid.kind", record.kind());
        let is_known = record.request().map_or(!record.effects().is_empty(), |request| request.effects.is_some());
        attributes.number("whodid.effect_count", is_known.then_some(record.effects().len()));

        let client = record.request().map(|request| &request.client);
        let session = client.map(|client| &client.kubectl_session).filter(|session| !session.is_empty());
        let joined = client.and_then(|client| parent_of(&client.traceparent));
        let (trace, parent) = joined.unwrap_or_else(|| (session.map_or(id, |session| hashed(session)).into(), vec![]));
        Self { id, name, trace, parent, attributes }
    }

    /// The random half of the id.
    fn span_id(&self) -> Vec<u8> {
        self.id.as_bytes()[8..].to_vec()
    }
}

/// A request's span ends when its response starts, even if a write of its own came later.
fn span_end(record: &Record) -> u64 {
    nanos(record.request().filter(|request| request.folded.is_none()).map_or_else(|| record.end(), Request::answered))
}

fn span(record: &Record) -> Span {
    let facts = Facts::of(record);
    let end = span_end(record);
    let all = record
        .effects()
        .iter()
        .map(|effect| ("whodid.effect", effect))
        .chain(record.possible_effects().iter().map(|effect| ("whodid.possible_effect", effect)));
    let event = |(name, effect): (&str, &Effect)| span::Event {
        time_unix_nano: effect.time.map_or(end, nanos),
        name: name.into(),
        attributes: Attributes::effect(effect).0,
        dropped_attributes_count: 0,
    };
    let failed =
        matches!(record, Record::Gap(_)) || record.request().is_some_and(|request| request.status >= Some(500));
    Span {
        span_id: facts.span_id(),
        trace_id: facts.trace,
        parent_span_id: facts.parent,
        flags: SAMPLED,
        name: facts.name,
        kind: if record.request().is_some() { span::SpanKind::Server } else { span::SpanKind::Internal }.into(),
        start_time_unix_nano: nanos(record.time()),
        end_time_unix_nano: end,
        attributes: facts.attributes.0,
        dropped_events_count: all.clone().skip(MOST_EFFECTS).count() as u32,
        events: all.take(MOST_EFFECTS).map(event).collect(),
        status: failed.then(|| Status { code: StatusCode::Error.into(), message: String::new() }),
        ..Span::default()
    }
}

fn log(record: &Record) -> LogRecord {
    let mut facts = Facts::of(record);
    facts.attributes.text("log.record.uid", &facts.id.to_string());
    for (key, effects) in [("whodid.effects", record.effects()), ("whodid.possible_effects", record.possible_effects())]
    {
        let entry = |effect| AnyValue {
            value: Some(Value::KvlistValue(KeyValueList { values: Attributes::effect(effect).0 })),
        };
        if !effects.is_empty() {
            facts.attributes.add(
                key,
                Value::ArrayValue(ArrayValue { values: effects.iter().take(MOST_EFFECTS).map(entry).collect() }),
            );
        }
    }
    let (severity, severity_text) =
        if let Record::Gap(_) = record { (SeverityNumber::Warn, "WARN") } else { (SeverityNumber::Info, "INFO") };
    LogRecord {
        time_unix_nano: nanos(record.time()),
        observed_time_unix_nano: nanos(record.end()),
        severity_number: severity.into(),
        severity_text: severity_text.into(),
        event_name: format!("whodid.{}", record.kind()),
        body: Some(string(render::words::escape(&render::line::untimed(record)))),
        span_id: facts.span_id(),
        trace_id: facts.trace,
        flags: SAMPLED,
        attributes: facts.attributes.0,
        dropped_attributes_count: 0,
    }
}

impl Encoder {
    pub fn new(config: &Config, node: &str) -> Self {
        let own = [("k8s.node.name", node), ("service.version", env!("CARGO_PKG_VERSION"))];
        let all: BTreeMap<&str, &str> =
            own.into_iter().chain(config.resource.iter().map(|(key, value)| (key.as_str(), value.as_str()))).collect();
        let mut attributes = Attributes::default();
        all.into_iter().for_each(|(key, value)| attributes.text(key, value));
        Self { signal: config.signal, resource: Resource { attributes: attributes.0, ..Resource::default() } }
    }

    pub fn encode(&self, records: &[&Record]) -> Vec<u8> {
        let scope = Some(InstrumentationScope {
            name: "whodid".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            ..InstrumentationScope::default()
        });
        let (resource, records) = (Some(self.resource.clone()), records.iter().copied());
        match self.signal {
            Signal::Traces => {
                let scope_spans =
                    vec![ScopeSpans { scope, spans: records.map(span).collect(), ..ScopeSpans::default() }];
                ExportTraceServiceRequest {
                    resource_spans: vec![ResourceSpans { resource, scope_spans, ..ResourceSpans::default() }],
                }
                .encode_to_vec()
            }
            Signal::Logs => {
                let scope_logs =
                    vec![ScopeLogs { scope, log_records: records.map(log).collect(), ..ScopeLogs::default() }];
                ExportLogsServiceRequest {
                    resource_logs: vec![ResourceLogs { resource, scope_logs, ..ResourceLogs::default() }],
                }
                .encode_to_vec()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::parent_of;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_a_valid_traceparent_is_joined(trace in "[1-9a-f][0-9a-f]{31}", parent in "[1-9a-f][0-9a-f]{15}", flags in "0[01]", junk in "\\PC{1,3}") {
            let joined = Some((hex::decode(&trace).unwrap(), hex::decode(&parent).unwrap()));
            prop_assert_eq!(&parent_of(&format!("00-{trace}-{parent}-{flags}")), &joined);
            prop_assert_eq!(&parent_of(&format!("01-{trace}-{parent}-{flags}-{junk}")), &joined);
            for bad in [format!("00-{trace}-{parent}-{flags}{junk}"), format!("ff-{trace}-{parent}-01"), format!("00-{:032}-{parent}-01", 0), format!("00-{trace}-{parent}")] {
                prop_assert_eq!(parent_of(&bad), None);
            }
        }
    }
}
