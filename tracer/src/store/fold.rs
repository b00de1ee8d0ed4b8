//! Folds noise into counts, so that a flood stays visible and takes almost no room.

use std::{collections::BTreeMap, sync::Arc};

use super::minute;
use crate::{
    k8s::resources,
    record::{Client, Folded, ObjectRef, Request, Time, Verb},
};

/// For each minute, this many counts keep the client and what it asked for.
const DETAILED: usize = 8;
/// Up to this many, the others still keep the address.
const WITH_ADDRESS: usize = 24;
const KEPT_TEXT: usize = 256;

#[derive(Clone, Copy)]
enum Detail {
    Client,
    Address,
    Status,
}

/// A count, under the number of its first request.
pub struct Count {
    pub seq: i64,
    pub request: Request,
}

/// The counts of some minutes.
#[derive(Default)]
pub struct Counts(BTreeMap<i64, Vec<Count>>);

/// The fields of `request` that a count at this detail keeps. It has no id and no times.
fn common(request: &Request, detail: Detail) -> Request {
    let mut kept = Request {
        origin: request.origin.clone(),
        status: request.status,
        user: request.user.clone(),
        effects: request.effects.clone(),
        truncated: ["path", "object", "client"].map(String::from).into(),
        ..Request::default()
    };
    if let Detail::Client | Detail::Address = detail {
        kept.refusal = request.refusal.clone();
        kept.client = Client { address: request.client.address, ..Client::default() };
    }
    if let Detail::Client = detail {
        let user_agent = &request.client.user_agent;
        kept.client.user_agent = user_agent[..user_agent.floor_char_boundary(KEPT_TEXT)].into();
        kept.verb = if let Verb::Other(_) = request.verb { Verb::Unknown } else { request.verb.clone() };
        let is_small = |cert: &Arc<crate::record::Certificate>| cert.subject.len() + cert.issuer.len() <= KEPT_TEXT;
        kept.client_cert = request.client_cert.clone().filter(is_small);
        let built_in = request.object.as_ref().and_then(|object| resources::built_in(&object.group, &object.resource));
        kept.object = built_in.map(|ty| ObjectRef {
            group: ty.group.clone(),
            resource: ty.plural.clone(),
            ..ObjectRef::default()
        });
    }
    kept
}

impl Count {
    fn has(&self, common: &Request) -> bool {
        let own = &self.request;
        (&own.client, &own.verb, own.status, &own.object)
            == (&common.client, &common.verb, common.status, &common.object)
            && (&own.client_cert, &own.user, &own.origin) == (&common.client_cert, &common.user, &common.origin)
            && (&own.effects, &own.refusal) == (&common.effects, &common.refusal)
    }
}

impl Counts {
    /// Takes a count that was made earlier, so that more can be added to it.
    pub fn resume(&mut self, count: Count) {
        self.0.entry(minute(count.request.time)).or_default().push(count);
    }

    /// Counts one request, which was over at `end`.
    pub fn add(&mut self, seq: i64, request: &Request, end: Time) {
        let counts = self.0.entry(minute(request.time)).or_default();
        for (detail, most) in
            [(Detail::Client, DETAILED), (Detail::Address, WITH_ADDRESS), (Detail::Status, usize::MAX)]
        {
            let common = common(request, detail);
            if let Some(Count { request: sum, .. }) = counts.iter_mut().find(|count| count.has(&common)) {
                sum.time = sum.time.min(request.time);
                sum.folded = sum.folded.map(|sum| Folded { count: sum.count + 1, until: sum.until.max(end) });
                return;
            } else if counts.len() < most {
                let folded = Some(Folded { count: 1, until: end });
                return counts
                    .push(Count { seq, request: Request { id: request.id, time: request.time, folded, ..common } });
            }
        }
    }

    pub fn into_counts(self) -> impl Iterator<Item = Count> {
        self.0.into_values().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unique_requests_make_few_counts_and_lose_no_number() {
        let mut counts = Counts::default();
        for n in 0..5000_u16 {
            let [high, low] = n.to_be_bytes();
            let user_agent = if n % 2 == 0 { "stale".into() } else { format!("{n}{}", "x".repeat(1000)) };
            let address = Some(if n % 2 == 0 { [10, 0, 0, 1] } else { [10, 1, high, low] }.into());
            let client = Client { address, user_agent, ..Client::default() };
            let request = Request { time: Time(n.into()), status: Some(401), client, ..Request::default() };
            counts.add(n.into(), &request, request.time);
        }
        let requests: Vec<_> = counts.into_counts().map(|count| count.request).collect();
        assert_eq!(requests.len(), WITH_ADDRESS + 1);
        assert_eq!(requests.iter().map(|request| request.folded.unwrap().count).sum::<u64>(), 5000);
        assert_eq!(requests[0].client.user_agent, "stale");
        assert_eq!(requests[0].folded, Some(Folded { count: 2500, until: Time(4998) }));
    }
}
