//! What it takes to talk to the first release, in both directions. It knew no coverage records,
//! wildcards or actions, and matched a request only by the time of its arrival.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    archive::{Extent, Filter, Name, Pattern, Type},
    k8s::uri,
    record::{End, Gap, GapCause, ObjectKey, Origin, Record, Stretch, TEXT_BYTES, Time},
};

/// Such an agent has stored a request by this long after its arrival: the server allows a minute,
/// and the agent then waits 65 s for one that never answers.
const DELAY: Duration = Duration::from_secs(130);
/// How long before a period a request is looked for that may reach into it.
const LONGEST_REQUEST: Duration = Duration::from_secs(900);

/// The answer to the call `extent`.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OldExtent {
    kept_since: Time,
    watches: Vec<OldStretch>,
    gaps: Vec<Gap>,
    last_seq: i64,
}

#[derive(Deserialize, Serialize)]
struct OldStretch {
    origin: Origin,
    /// The policy's JSON.
    policy: String,
    since: Time,
    /// `None` while it goes on, which its readers take to mean that it has vouched for the present.
    until: Option<Time>,
}

impl OldExtent {
    /// Claims no more than `extent` does for a question put at `asked_at`, in the terms that an old reader knows.
    pub fn of(extent: Extent, asked_at: Time) -> Self {
        let old = |stretch: Stretch| OldStretch {
            policy: stretch.policy.to_string(),
            since: stretch.from,
            until: (stretch.end.is_some() || stretch.to < asked_at).then_some(stretch.to),
            origin: stretch.origin,
        };
        Self {
            kept_since: extent.dropped.iter().map(|dropped| dropped.until).fold(extent.kept_since, Time::max),
            watches: extent.stretches.into_iter().map(old).collect(),
            gaps: extent.gaps,
            last_seq: extent.last_seq,
        }
    }

    pub fn into_extent(self) -> Extent {
        let now = Time::now();
        let stretch = |old: OldStretch| {
            let to = old.until.unwrap_or(now.minus(DELAY).max(old.since));
            Stretch::of_first_release(old.origin, &old.policy, old.since, to, old.until.map(|_| End::Stopped))
        };
        Extent {
            now,
            kept_since: self.kept_since,
            stretches: self.watches.into_iter().map(stretch).collect(),
            gaps: self.gaps.into_iter().map(|gap| Gap { cause: GapCause::of_reason(&gap.reason), ..gap }).collect(),
            last_seq: self.last_seq,
            is_first_release: true,
            ..Extent::default()
        }
    }
}

/// A filter that an old agent understands, and that lets through at least what `filter` does.
pub fn widen(filter: &Filter) -> Filter {
    let is_plain = |text: &str| text.len() <= TEXT_BYTES;
    let plain_or_none = |patterns: &[Pattern]| match patterns.iter().all(|name| name.exact().is_some_and(is_plain)) {
        true => patterns.to_vec(),
        false => vec![],
    };
    let knows_name = |name: &Name| match name {
        Name::Is(name) => is_plain(name),
        Name::Matches(_) => false,
        Name::RevisionOf(_) | Name::Missing => true,
    };
    let mut types: Vec<_> = filter.types.iter().map(|ty| Type::new(&ty.group, &ty.resource)).collect();
    if types.iter().any(|ty| ty.is("", "events")) {
        types.push(Type::new(ObjectKey::EVENTS_GROUP, "events"));
    }
    Filter {
        since: filter.since.map(|since| since.minus(LONGEST_REQUEST)),
        users: plain_or_none(&filter.users),
        namespaces: plain_or_none(&filter.namespaces),
        names: if filter.names.iter().all(knows_name) { filter.names.clone() } else { vec![] },
        types,
        actions: vec![],
        clusters: vec![],
        excluded_users: vec![],
        humans: false,
        without_routine: false,
        fields: vec![],
        families: vec![],
        lacking_changes: false,
        ..filter.clone()
    }
}

/// Adds what an old agent leaves out of a record, where it follows from the rest.
pub fn complete(record: &mut Record) {
    match record {
        Record::Request(request) => request.dry_run = uri::asks_dry_run(&request.query),
        Record::Gap(gap) => gap.cause = GapCause::of_reason(&gap.reason),
        Record::Internal(_) | Record::Coverage(_) => {}
    }
}
