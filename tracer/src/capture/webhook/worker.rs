//! The thread that records: it reads the inbox, feeds the join, and decides when a canary is due.

use std::{
    collections::HashSet,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::{
    attempt::Attempt,
    canary::{Fault, Flight},
    describe::Describer,
    inbox::{Call, News, TypeNews},
    join::Join,
    narrowing::Narrowing,
    rules::Rules,
    voucher::Voucher,
};
use crate::{
    capture::Recorder,
    record::{GapCause, Origin, Record, Request, Stretch, Time},
};

const LOOK_EVERY: Duration = Duration::from_millis(25);
const VOUCH_EVERY: Duration = Duration::from_millis(100);
/// The time between canaries: as a rule, while something is in doubt, and while they fail.
const CANARY_EVERY: Duration = Duration::from_secs(5);
const CANARY_SOON: Duration = Duration::from_millis(200);
const CANARY_WHILE_FAILING: Duration = Duration::from_secs(1);
/// A question is answered only after a canary. One that follows the records would otherwise keep them coming quickly.
const CANARY_WHILE_FOLLOWED: Duration = Duration::from_millis(750);
const LONGEST_QUESTION: Duration = Duration::from_secs(5);
/// Other webhooks' canaries may come between this one's and its outcome.
const REMEMBERED_CANARIES: usize = 256;
const NO_ROOM: &str = "the webhook had no room for some reviews";

pub struct Worker {
    recorder: Recorder,
    origin: Origin,
    describer: Describer,
    join: Join,
    voucher: Voucher,
    /// The types that have not been listed yet. `None` until they have been discovered.
    unlisted: Option<HashSet<String>>,
    /// The last time at which there was no room for a review.
    last_dropped: Time,
    canaries: Canaries,
}

struct Canaries {
    /// Notifying it has one sent.
    trigger: Arc<Notify>,
    /// The names of those whose reviews have come.
    seen: Vec<String>,
    /// When the last one was over. `None` while one is on its way.
    idle_since: Option<Instant>,
    is_wanted: bool,
    awaited_since: Option<Instant>,
}

impl Worker {
    pub fn new(recorder: Recorder, stretch: Stretch, rules: Rules, describer: Describer, trigger: Arc<Notify>) -> Self {
        trigger.notify_one();
        Self {
            origin: stretch.origin.clone(),
            join: Join::new(rules, describer.clone()),
            voucher: Voucher::new(recorder.clone(), stretch),
            recorder,
            describer,
            unlisted: None,
            last_dropped: Time::MIN,
            canaries: Canaries { trigger, seen: vec![], idle_since: None, is_wanted: false, awaited_since: None },
        }
    }

    pub fn run(mut self, inbox: &Receiver<(Time, News)>) {
        let mut vouched = Instant::now();
        loop {
            // The join's clock is the inbox's, so that nothing is overdue only because this thread is behind.
            let now = Time::now();
            let Ok((time, news)) = inbox.try_recv() else {
                self.keep_time(now, &mut vouched);
                thread::sleep(LOOK_EVERY);
                continue;
            };
            if let News::Stop = news {
                self.join.finish(time);
                self.hand_over(time);
                return self.voucher.finish(time);
            }
            self.take(news, time);
            self.keep_time(time, &mut vouched);
        }
    }

    fn keep_time(&mut self, now: Time, vouched: &mut Instant) {
        self.join.advance(now);
        self.hand_over(now);
        if vouched.elapsed() >= VOUCH_EVERY {
            *vouched = Instant::now();
            self.voucher.vouch(self.join.oldest_unrecorded().unwrap_or(now));
            self.send_canary_if_due(now);
        }
    }

    fn take(&mut self, news: News, time: Time) {
        match news {
            News::Review(call) => self.review(call, time),
            News::Dropped => {
                self.last_dropped = time;
                self.drop_review("dropped", NO_ROOM, time);
            }
            News::HeldUp(since) => {
                self.join.note_miss(time);
                let reason = "the webhook was held up for longer than the API server waits for it";
                self.voucher.lose(since, time, GapCause::NotCalled, reason, 0);
            }
            News::Discovered(types) => self.unlisted = Some(types.into_iter().collect()),
            News::Type(name, news) => self.type_news(&name, &news, time),
            News::Listed(objects) => objects.into_iter().for_each(|listed| self.join.add_listed(listed)),
            News::Changed(stored) => self.join.change(&stored, time),
            News::Canary(flight) => self.canary(&flight, time),
            News::Narrowed(narrowing) => {
                self.join.set_narrowed(narrowing == Narrowing::Requests, time);
                self.voucher.set_narrowed(narrowing != Narrowing::Nothing, time);
            }
            News::Closing | News::Stop => self.join.set_called(false),
        }
    }

    fn count_review(&self, result: &'static str) {
        self.recorder.metrics.reviews.get_or_create(&[("result", result)]).inc();
    }

    fn review(&mut self, call: Call, time: Time) {
        let Some(mut attempt) = Attempt::read(&call.body, time, &self.describer) else {
            return self.drop_review("malformed", "the webhook could not read some reviews", time);
        };
        if attempt.is_canary() {
            self.count_review("canary");
            let seen = &mut self.canaries.seen;
            seen.drain(..seen.len().saturating_sub(REMEMBERED_CANARIES));
            return seen.push(attempt.key.name);
        }
        self.count_review("read");
        attempt.request.client.traceparent = call.traceparent;
        self.join.review(attempt);
    }

    fn drop_review(&mut self, result: &'static str, reason: &str, time: Time) {
        self.count_review(result);
        self.recorder.metrics.lose("capture", 1);
        self.join.note_miss(time);
        self.voucher.lose(time, time, GapCause::ReviewsDropped, reason, 1);
    }

    fn type_news(&mut self, name: &str, news: &TypeNews, time: Time) {
        match news {
            TypeNews::Listing { .. } => self.join.begin_list(name),
            TypeNews::Listed(version) => self.join.end_list(name, *version, time),
            TypeNews::Interrupted => self.join.interrupt(name),
            TypeNews::Resumed => self.join.resume(name, time),
            TypeNews::Unwatched | TypeNews::Absent => self.join.stop_watching(name, time),
        }
        match news {
            TypeNews::Listing { is_new: false } | TypeNews::Unwatched => self.voucher.set_watched(name, false, time),
            TypeNews::Listed(_) | TypeNews::Absent => self.voucher.set_watched(name, true, time),
            TypeNews::Listing { is_new: true } | TypeNews::Interrupted | TypeNews::Resumed => {}
        }
        if let (Some(unlisted), TypeNews::Listed(_) | TypeNews::Unwatched | TypeNews::Absent) =
            (&mut self.unlisted, news)
        {
            unlisted.remove(name);
        }
    }

    fn canary(&mut self, flight: &Flight, time: Time) {
        self.canaries.idle_since = Some(Instant::now());
        if std::mem::take(&mut self.canaries.seen).contains(&flight.name) {
            self.join.note_canary(flight.sent);
            self.hand_over(time);
            self.voucher.hear(flight.sent, self.unlisted.as_ref().is_some_and(HashSet::is_empty), time);
            if self.voucher.is_recording() {
                self.join.set_called(true);
            }
        } else {
            // Before the first canary has come back there is nothing that a missed call could be mistaken for.
            if self.join.is_called() {
                self.join.note_miss(time);
                self.hand_over(time);
            }
            // The dropped review may have been the canary's own, and then the network is not to blame.
            let may_be_dropped = flight.fault.cause == GapCause::NotCalled && self.last_dropped >= flight.sent;
            let no_room = Fault { cause: GapCause::ReviewsDropped, reason: NO_ROOM.into() };
            self.voucher.miss(if may_be_dropped { &no_room } else { &flight.fault }, time);
        }
    }

    fn hand_over(&mut self, now: Time) {
        let output = self.join.take_output();
        self.canaries.is_wanted |= output.wants_canary;
        if output.has_missed_call {
            let reason = "the API server stored changes of which the webhook has no review, so they have no caller";
            self.voucher.lose(now, now, GapCause::NotCalled, reason, 0);
        }
        for record in output.records {
            self.recorder.pipeline.submit(Record::Request(Request { origin: self.origin.clone(), ..record }));
        }
    }

    fn send_canary_if_due(&mut self, now: Time) {
        let canaries = &mut self.canaries;
        let is_awaited = self.voucher.is_recording() && self.recorder.pipeline.is_awaited();
        canaries.awaited_since = is_awaited.then(|| canaries.awaited_since.unwrap_or_else(Instant::now));
        let pause = match (self.voucher.failing_since(), canaries.awaited_since) {
            (Some(since), _) if now.since(since) > 12 * CANARY_EVERY => CANARY_EVERY,
            (Some(_), _) => CANARY_WHILE_FAILING,
            _ if canaries.is_wanted || self.voucher.has_loss() || !self.voucher.is_recording() => CANARY_SOON,
            (_, Some(since)) if since.elapsed() > LONGEST_QUESTION => CANARY_WHILE_FOLLOWED,
            (_, Some(_)) => CANARY_SOON,
            (_, None) => CANARY_EVERY,
        };
        if canaries.idle_since.take_if(|since| since.elapsed() >= pause).is_some() {
            canaries.is_wanted = false;
            canaries.trigger.notify_one();
        }
    }
}
