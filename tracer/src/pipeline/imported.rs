//! What an import hands to the store, and when two of its events are one request.
//!
//! A caller can choose its Audit-ID and send it again, so the id alone never makes two events one.

use std::{sync::Arc, time::Duration};

use ring::digest::{Context, SHA256};

use crate::record::{ObjectRef, Record, Request, Stretch, Time};

/// In `truncated`: the event was cut short.
pub const CUT_EVENT: &str = "event";
/// In `truncated`: the time is that of the event's envelope or neighbour.
pub const CUT_TIME: &str = "time";
/// A log that has no event for longer than this is not taken to cover that time.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(3600);

/// How well an event's time says when its request arrived.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Timing {
    /// It is the arrival, though a table may have cut it to milliseconds.
    Exact,
    /// It may be the time of the answer, or of the logging.
    Near,
    /// It may be the end of a watch or an exec.
    Far,
}

pub struct Imported {
    pub record: Arc<Record>,
    pub timing: Timing,
}

/// A bounded piece of an import.
#[derive(Default)]
pub struct Portion {
    pub records: Vec<Imported>,
    pub coverage: Vec<Stretch>,
}

impl Timing {
    /// How far another event of the same request may be.
    pub fn reach(self) -> Duration {
        match self {
            Self::Exact => Duration::from_millis(1),
            // The server ends an ordinary request after a minute.
            Self::Near => Duration::from_secs(120),
            Self::Far => Duration::from_secs(6 * 3600),
        }
    }
}

/// Gives it an id that is the same in every import of its event.
pub fn identify(request: &mut Request) {
    let user = request.user.as_ref().map_or("", |user| &user.name);
    let cluster = request.origin.cluster.as_deref().unwrap_or_default();
    let mut hash = Context::new(&SHA256);
    hash.update(&request.time.0.to_le_bytes());
    for part in [cluster, &request.audit_id, user, request.verb.as_str(), &request.path, &request.query] {
        hash.update(&part.len().to_le_bytes());
        hash.update(part.as_bytes());
    }
    let bytes = hash.finish().as_ref().first_chunk().copied().unwrap_or_default();
    request.id = uuid::Builder::from_unix_timestamp_millis(millis(request.time).cast_unsigned(), &bytes).into_uuid();
}

fn millis(time: Time) -> i64 {
    time.0.div_euclid(1000)
}

fn is_whole_millisecond(time: Time) -> bool {
    time.0 % 1000 == 0
}

fn agree(a: &str, b: &str) -> bool {
    a == b || a.is_empty() || b.is_empty()
}

/// Whether two records can be of one request, going by who asked for what. Either may lack a create's name.
pub fn ask_the_same(a: &Request, b: &Request) -> bool {
    let is_same_object = |a: &ObjectRef, b: &ObjectRef| {
        (&a.group, &a.resource, &a.subresource) == (&b.group, &b.resource, &b.subresource)
            && agree(&a.namespace, &b.namespace)
            && agree(&a.name, &b.name)
    };
    a.verb == b.verb
        && a.user.as_ref().map(|user| &user.name) == b.user.as_ref().map(|user| &user.name)
        && a.object.as_ref().zip(b.object.as_ref()).map_or_else(|| a.path == b.path, |(a, b)| is_same_object(a, b))
}

/// Whether `new`, whose time is as good as `timing` says, is another stage or copy of `known`.
pub fn is_same_request(known: &Request, new: &Request, timing: Timing) -> bool {
    let is_same_time = match if known.is_truncated(CUT_TIME) { timing.max(Timing::Near) } else { timing } {
        Timing::Exact if is_whole_millisecond(known.time) || is_whole_millisecond(new.time) => {
            millis(known.time) == millis(new.time)
        }
        Timing::Exact => known.time == new.time,
        loose => known.time.since(new.time).max(new.time.since(known.time)) <= loose.reach(),
    };
    // One request has one answer. Two cut events that differ there are two requests.
    let is_same_answer = || timing != Timing::Near || known.status.zip(new.status).is_none_or(|(a, b)| a == b);
    is_same_time
        && known.audit_id == new.audit_id
        && known.origin.cluster.as_ref().zip(new.origin.cluster.as_ref()).is_none_or(|(a, b)| a == b)
        && agree(&known.query, &new.query)
        && ask_the_same(known, new)
        && is_same_answer()
}

/// How much an event says. The fields count in their order.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Worth {
    has_status: bool,
    is_whole: bool,
    has_effects: bool,
    has_possible_effects: bool,
    is_dry_run: bool,
    has_name: bool,
    has_impersonated: bool,
    has_query: bool,
    has_exact_time: bool,
    /// A watch or an exec is recorded when its answer starts.
    earliest_answer: std::cmp::Reverse<Time>,
}

impl Worth {
    fn of(request: &Request) -> Self {
        Self {
            has_status: request.status.is_some(),
            is_whole: !request.is_truncated(CUT_EVENT),
            has_effects: request.effects.is_some(),
            has_possible_effects: !request.possible_effects.is_empty(),
            is_dry_run: request.dry_run,
            has_name: request.object.as_ref().is_some_and(|object| !object.name.is_empty()),
            has_impersonated: request.impersonated.is_some(),
            has_query: !request.query.is_empty(),
            has_exact_time: !is_whole_millisecond(request.time),
            earliest_answer: std::cmp::Reverse(request.duration_micros.map_or(Time::MAX, |_| request.answered())),
        }
    }
}

/// The one record for two events of a request, whichever came first. `None` if `new` adds nothing.
pub fn merge(known: &Request, new: Request, timing: Timing) -> Option<Request> {
    let has_cut_time = known.is_truncated(CUT_TIME) && new.is_truncated(CUT_TIME);
    let time = match (known.is_truncated(CUT_TIME), new.is_truncated(CUT_TIME)) {
        (true, false) => new.time,
        (false, true) => known.time,
        // Exact times differ only where one has been cut to milliseconds.
        _ if timing == Timing::Exact => known.time.max(new.time),
        _ => known.time.min(new.time),
    };
    let cluster = known.origin.cluster.clone().or_else(|| new.origin.cluster.clone());
    let is_better = Worth::of(&new) > Worth::of(known);
    if !is_better && (time, &cluster, has_cut_time) == (known.time, &known.origin.cluster, known.is_truncated(CUT_TIME))
    {
        return None;
    }
    let mut merged = if is_better { new } else { known.clone() };
    if (time, &cluster) != (merged.time, &merged.origin.cluster) {
        // A duration that was counted from a rounded time is not one to keep.
        merged.duration_micros.take_if(|_| time != merged.time);
        merged.time = time;
        merged.origin.cluster = cluster;
        identify(&mut merged);
    }
    merged.truncated.retain(|field| has_cut_time || field != CUT_TIME);
    Some(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(micros: i64, status: Option<u16>, duration: u64, truncated: &[&str]) -> Request {
        let mut request = Request {
            time: Time(micros),
            status,
            duration_micros: status.filter(|_| truncated.is_empty()).map(|_| duration),
            truncated: truncated.iter().map(|field| field.to_string()).collect(),
            ..Request::default()
        };
        identify(&mut request);
        request
    }

    #[test]
    fn any_order_of_a_requests_events_gives_one_record() {
        let received = event(5_000_123, None, 0, &[]);
        let started = event(5_000_123, Some(200), 9, &[]);
        let complete = event(5_000_123, Some(200), 900, &[]);
        let in_a_table = event(5_000_000, Some(200), 0, &[]);
        let cut = event(7_000_000, Some(200), 0, &[CUT_EVENT, CUT_TIME]);
        for (events, expected) in [
            (vec![&received, &started, &complete, &in_a_table, &cut], started.clone()),
            (vec![&received, &cut], event(5_000_123, Some(200), 0, &[CUT_EVENT])),
        ] {
            for start in 0..events.len() {
                for step in 1..events.len() {
                    let mut order = (0..events.len()).map(|n| events[(start + n * step) % events.len()].clone());
                    let first = order.next().unwrap();
                    let merged = order.fold(first, |known, new| merge(&known, new, Timing::Exact).unwrap_or(known));
                    assert_eq!(merged, expected);
                    assert!(events.iter().all(|again| merge(&merged, (*again).clone(), Timing::Exact).is_none()));
                }
            }
        }
    }

    #[test]
    fn of_stages_with_times_of_their_own_the_earliest_counts() {
        let [first, last] =
            [5_000_000, 5_000_400].map(|micros| Request { duration_micros: None, ..event(micros, Some(200), 0, &[]) });
        for (known, new) in [(&first, &last), (&last, &first)] {
            assert_eq!(merge(known, new.clone(), Timing::Far).unwrap_or(known.clone()), first);
        }
    }

    #[test]
    fn an_id_that_is_sent_again_is_another_request() {
        let first = event(5_000_123, Some(200), 9, &[]);
        assert!(is_same_request(&first, &event(5_000_000, Some(200), 0, &[]), Timing::Exact));
        assert!(!is_same_request(&first, &event(5_000_124, Some(200), 9, &[]), Timing::Exact));
        assert!(!is_same_request(&first, &Request { path: "/other".into(), ..first.clone() }, Timing::Exact));
        assert!(!is_same_request(&first, &event(6_000_000, Some(409), 0, &[CUT_TIME]), Timing::Near));
    }
}
