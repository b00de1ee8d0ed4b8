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
        Claim { user, act: act(&headline[..at], after), clock }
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

impl Claim<'_> {
    /// `superseded` are writes that the answer must know of: it may not pass an older one off as the last.
    pub fn is_true(&self, answer: &Answer, deeds: &[Deed], superseded: &[(&Deed, &Change)]) -> bool {
        let alike = superseded.iter().filter(|(deed, change)| self.act.describes(deed, change));
        let newest = alike.map(|(_, change)| change.revision).max().unwrap_or(0);
        let bears_out = |deed: &Deed| {
            let mut changes = deed.changes.iter().filter(|change| answer.question.is_about(&change.name));
            match self.act {
                Act::WasRefused => deed.request.status >= 400,
                Act::StoredNothing => deed.request.name.is_none() || changes.next().is_none(),
                Act::Tried => true,
                act => changes.any(|change| act.describes(deed, change) && change.revision >= newest),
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
