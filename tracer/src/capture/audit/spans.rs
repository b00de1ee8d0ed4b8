//! From when to when a log has events, as coverage records.

use std::{collections::BTreeMap, sync::Arc};

use ahash::HashMap;
use uuid::Uuid;

use crate::{
    pipeline::{imported::LONGEST_SILENCE, policy::Policy},
    record::{End, Guarantees, Origin, Proof, Schema, Source, Stretch, Time},
};

/// Stands for the node where a log names none, and for all of a log's nodes in its coverage.
pub fn node_of(source: Source) -> &'static str {
    if source == Source::Audit { "audit-log" } else { "saved-log" }
}

/// The first and the last time in each period of [`LONGEST_SILENCE`] that has any.
type Periods = BTreeMap<i64, (Time, Time)>;

#[derive(Default)]
pub struct Spans(HashMap<(Source, Option<Arc<str>>), Periods>);

/// What a log of such records proves, with no capture's word for more.
fn guarantees(source: Source) -> Guarantees {
    let sees_requests = source != Source::Webhook;
    Guarantees {
        // A log has these as far as its policy does, and that is declared as unknown.
        every_client: source != Source::Proxy,
        refusals_and_reads: sees_requests,
        authenticated_user: sees_requests,
        request_details: sees_requests,
        stored_writes: Proof::Sometimes,
        changed_fields: false,
        every_server: false,
    }
}

impl Spans {
    pub fn note(&mut self, source: Source, cluster: Option<&Arc<str>>, time: Time) {
        let period = time.0.div_euclid(LONGEST_SILENCE.as_micros() as i64);
        let periods = self.0.entry((source, cluster.cloned())).or_default();
        let (first, last) = periods.entry(period).or_insert((time, time));
        *first = time.min(*first);
        *last = time.max(*last);
    }

    /// The store joins those that are close, and gives them their ids. `policy` is the import's own.
    pub fn take(&mut self, policy: &Policy) -> Vec<Stretch> {
        let policy = policy.clone().after_unknown().to_json();
        let mut stretches = vec![];
        for ((source, cluster), periods) in self.0.drain() {
            stretches.extend(periods.into_values().map(|(from, to)| Stretch {
                schema: Schema::default(),
                id: Uuid::nil(),
                origin: Origin { source, cluster: cluster.clone(), node: node_of(source).into(), ..Origin::default() },
                authority: None,
                from,
                to,
                end: Some(End::EndOfLog),
                searching_since: None,
                aggregated: false,
                guarantees: guarantees(source),
                reach: None,
                printed_with: None,
                policy: policy.clone(),
            }));
        }
        stretches
    }
}
