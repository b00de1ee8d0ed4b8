//! What the first sentence of a history says about each person in it, and whether that is so.

use super::{
    etcd::{Change, Op},
    question::Answer,
    truth::{CLOCK_ERROR, Deed},
    workload::USERS,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Created,
    Changed,
    /// Asked for the deletion, and the server took that up. Removing the last finalizer is not this.
    Deleted,
    Removed,
    WasRefused,
    StoredNothing,
    /// Any other wording, which at least means that they sent a request for the object.
    Tried,
}

#[derive(Debug)]
pub struct Claim<'a> {
    pub user: &'static str,
    pub act: Act,
    /// The time of day that follows the name, such as `04:18:33`.
    clock: Option<&'a str>,
    /// Who is said to have made the object again after this act, which was then on the object just before theirs.
    recreator: Option<&'a str>,
}

fn act(before: &str, after: &str) -> Act {
    let before = before.to_lowercase();
    match () {
        () if before.ends_with("created by ") => Act::Created,
        () if before.ends_with("changed by ") => Act::Changed,
        () if before.ends_with("deleted by ") || after.starts_with(" deleted it") => Act::Deleted,
        () if before.ends_with("removed by ") || after.starts_with(" removed it") => Act::Removed,
        () if before.ends_with("refused: ") => Act::WasRefused,
        () if before.contains("nothing changed") || before.contains("nothing was deleted") => Act::StoredNothing,
        () => Act::Tried,
    }
}

pub fn claims(headline: &str) -> Vec<Claim<'_>> {
    let mentions = USERS.into_iter().flat_map(|user| headline.match_indices(user).map(move |(at, _)| (at, user)));
    let claim = |(at, user): (usize, &'static str)| {
        let after = &headline[at + user.len()..];
        let words = after.strip_prefix(" at ").unwrap_or_default().split([' ', ',', '.', ';']);
        let clock = words.take(3).find(|word| word.matches(':').count() == 2);
        let before = &headline[..at];
        let recreation = before.strip_suffix(" after ").and_then(|before| before.split_once("Recreated by "));
        let recreator = recreation.and_then(|(_, rest)| rest.split([' ', ',']).next());
        Claim { user, act: act(before, after), clock, recreator }
    };
    mentions.map(claim).collect()
}

impl Act {
    fn describes(self, deed: &Deed, change: &Change) -> bool {
        match self {
            Self::Created => change.op == Op::Created,
            Self::Changed => change.op == Op::Updated && !deed.asks_deletion(),
            Self::Deleted => deed.asks_deletion(),
            Self::Removed => change.op == Op::Deleted,
            Self::WasRefused | Self::StoredNothing | Self::Tried => false,
        }
    }
}

/// The request that next created an object of the name that `change` was made to.
fn next_creation<'a>(deeds: &'a [Deed], change: &Change) -> Option<&'a Deed> {
    let is_recreation = |other: &Change| {
        other.op == Op::Created
            && other.revision > change.revision
            && (&other.resource, &other.namespace, &other.name) == (&change.resource, &change.namespace, &change.name)
    };
    let recreations = deeds.iter().filter(|deed| deed.changes.iter().any(is_recreation));
    recreations.min_by_key(|deed| deed.request.revisions.start)
}

impl Claim<'_> {
    /// `superseded` are writes that the answer must know of: it may not pass an older one off as the last.
    pub fn is_true(&self, answer: &Answer, deeds: &[Deed], superseded: &[(&Deed, &Change)]) -> bool {
        let alike = superseded.iter().filter(|(deed, change)| self.act.describes(deed, change));
        let newest = alike.map(|(_, change)| change.revision).max().unwrap_or(0);
        let is_of_the_right_life = |change: &Change| {
            self.recreator.is_none_or(|recreator| {
                next_creation(deeds, change)
                    .is_some_and(|next| next.request.user == recreator && answer.question.overlaps(&next.request))
            })
        };
        let bears_out = |deed: &Deed| {
            let mut changes = deed.changes.iter().filter(|change| answer.question.is_about(&change.name));
            match self.act {
                Act::WasRefused => deed.request.status >= 400,
                Act::StoredNothing => deed.request.name.is_none() || changes.next().is_none(),
                Act::Tried => true,
                act => changes.any(|change| {
                    act.describes(deed, change) && change.revision >= newest && is_of_the_right_life(change)
                }),
            }
        };
        deeds.iter().any(|deed| {
            let request = &deed.request;
            let time_of_day = |time: jiff::Timestamp| time.strftime("%H:%M:%S").to_string();
            let was_open_at = |clock: &str| {
                let (from, to) = (request.began - CLOCK_ERROR, request.acknowledged + CLOCK_ERROR);
                let mut seconds = (from.as_second()..=to.as_second()).flat_map(jiff::Timestamp::from_second);
                seconds.any(|second| time_of_day(second) == clock)
            };
            request.user == self.user
                && request.began < answer.received
                && answer.question.concerns(request)
                && bears_out(deed)
                && self.clock.is_none_or(was_open_at)
        })
    }
}
