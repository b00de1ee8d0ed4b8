//! The webhook's coverage. It vouches only up to a canary that came back, and makes a gap of all else.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use uuid::Uuid;

use super::{canary::Fault, rules::TIMEOUT_SECONDS};
use crate::{
    capture::Recorder,
    record::{End, Gap, GapCause, Reach, Record, Stretch, Time},
};

/// A new registration takes a moment to reach every server, and a new pod to get into its Service.
const START_PATIENCE: Duration = Duration::from_secs(5);
/// Losses that follow each other closely make one gap, of at most this length.
const LOSS_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_LOSS: Duration = Duration::from_secs(10);

pub struct Voucher {
    recorder: Recorder,
    /// What every stretch declares, but for the types that are unconfirmed.
    template: Stretch,
    /// `None` before the first canary has come back, and after one has not.
    current: Option<Stretch>,
    /// When the last canary that came back was sent.
    heard: Time,
    /// Calls that were missed or dropped, and have no gap yet.
    loss: Option<Gap>,
    /// The gap since a canary failed. Its end is not known yet.
    outage: Option<Gap>,
    /// Until when each type was not watched.
    unwatched: BTreeMap<String, Time>,
    /// Until when the registration left out more than the rules do.
    narrowed_until: Time,
    has_begun: bool,
}

impl Voucher {
    pub fn new(recorder: Recorder, template: Stretch) -> Self {
        let unwatched = BTreeMap::new();
        Self {
            recorder,
            template,
            current: None,
            heard: Time::MIN,
            loss: None,
            outage: None,
            unwatched,
            narrowed_until: Time::MIN,
            has_begun: false,
        }
    }

    pub fn is_recording(&self) -> bool {
        self.current.is_some()
    }

    pub fn has_loss(&self) -> bool {
        self.loss.is_some()
    }

    /// Since when canaries have failed, if the last one did.
    pub fn failing_since(&self) -> Option<Time> {
        self.outage.as_ref().map(|gap| gap.from)
    }

    fn gap(&self, from: Time, to: Time, cause: GapCause, reason: &str) -> Gap {
        let origin = &self.template.origin;
        Gap { cluster: origin.cluster.clone(), ..Gap::new(&origin.node, from, to, cause, reason) }
    }

    fn submit(&self, gap: Gap) {
        self.recorder.pipeline.submit(Record::Gap(gap));
    }

    pub fn set_watched(&mut self, ty: &str, is_watched: bool, now: Time) {
        if !is_watched {
            self.unwatched.insert(ty.into(), Time::MAX);
        } else if let Some(until) = self.unwatched.get_mut(ty) {
            *until = now.min(*until);
        }
        let count = self.unwatched.values().filter(|until| **until == Time::MAX).count();
        self.recorder.metrics.unwatched_types.set(count.try_into().unwrap_or(i64::MAX));
    }

    pub fn set_narrowed(&mut self, is_narrowed: bool, now: Time) {
        if is_narrowed && self.narrowed_until != Time::MAX {
            tracing::warn!(
                "the webhook's registration leaves out more than its flags say, so answers are incomplete; restore it, \
                 or leave namespaces and types out with the chart's values or the flags"
            );
        }
        self.narrowed_until = if is_narrowed { Time::MAX } else { self.narrowed_until.min(now) };
    }

    /// Calls may have gone unrecorded between `from` and `now`, and `lost` are known to have.
    pub fn lose(&mut self, from: Time, now: Time, cause: GapCause, reason: &str, lost: u64) {
        let Some(stretch) = &self.current else { return };
        // The server waits before it gives up on a call.
        let from = from.minus(Duration::from_secs(TIMEOUT_SECONDS)).min(stretch.to).max(stretch.from);
        let gap = self.gap(from, now, cause, reason).losing(lost);
        match &mut self.loss {
            Some(loss) => loss.absorb(&gap),
            None => self.loss = Some(gap),
        }
    }

    /// A canary that was sent at `sent` has come back. Recording begins if `may_begin`.
    pub fn hear(&mut self, sent: Time, may_begin: bool, now: Time) {
        self.heard = sent;
        let is_over = |loss: &mut Gap| sent >= loss.to.plus(LOSS_PAUSE) || sent.since(loss.from) >= LONGEST_LOSS;
        if let Some(loss) = self.loss.take_if(is_over) {
            tracing::warn!("{}", loss.reason);
            self.submit(Gap { to: sent.max(loss.to), ..loss });
        }
        if self.current.is_some() {
            return;
        } else if !may_begin {
            return self.recorder.readiness.set(Err("the cluster's objects are being listed"));
        }
        if let Some(outage) = self.outage.take().filter(|_| self.has_begun) {
            self.submit(Gap { to: now, ..outage });
        }
        self.begin(now);
        self.recorder.metrics.attached.set(1);
        self.recorder.readiness.set(Ok(()));
        match std::mem::replace(&mut self.has_begun, true) {
            false => tracing::info!("ready: the API server calls the webhook"),
            true => tracing::info!("the API server calls the webhook again"),
        }
    }

    /// A canary has not come back.
    pub fn miss(&mut self, fault: &Fault, now: Time) {
        self.recorder.metrics.attached.set(0);
        self.recorder.readiness.set(Err(&fault.reason));
        let is_starting = !self.has_begun && now.since(self.template.from) < START_PATIENCE;
        if is_starting || self.outage.is_some() {
            return;
        }
        tracing::warn!("{}", fault.reason);
        // The reason is told at once, and the rest of the gap when it is over.
        let mut first = self.gap(
            self.current.as_ref().map_or(self.template.from, |stretch| stretch.to),
            now,
            fault.cause,
            &fault.reason,
        );
        self.loss.take().iter().for_each(|loss| first.absorb(loss));
        self.submit(first);
        self.end(now);
        self.outage = Some(self.gap(now, now, fault.cause, &fault.reason));
    }

    /// What holds from `from` on.
    fn reach(&mut self, from: Time) -> Option<Arc<Reach>> {
        self.unwatched.retain(|_, until| *until > from);
        let rules = self.template.reach.as_deref()?;
        let unconfirmed = self.unwatched.keys().cloned().collect();
        Some(Arc::new(Reach { unconfirmed, narrowed: self.narrowed_until > from, ..rules.clone() }))
    }

    fn begin(&mut self, from: Time) {
        let stretch = Stretch { id: Uuid::now_v7(), from, to: from, reach: self.reach(from), ..self.template.clone() };
        self.recorder.pipeline.vouch(&stretch);
        self.current = Some(stretch);
    }

    fn end(&mut self, to: Time) {
        if let Some(stretch) = self.current.take() {
            self.recorder.pipeline.vouch(&Stretch { to, end: Some(End::Stopped), ..stretch });
        }
    }

    /// Vouches as far as it can. No review that came before `recorded` lacks its record.
    pub fn vouch(&mut self, recorded: Time) {
        let Some(before) = self.current.as_ref().map(|stretch| stretch.to) else { return };
        let to = if self.loss.is_some() { before } else { self.heard.min(recorded).max(before) };
        // What a stretch declares cannot change, so another one takes over. It begins first, so that a reader always finds one.
        let reach = self.reach(before);
        if let Some(earlier) = self.current.take_if(|stretch| to > before && stretch.reach != reach) {
            self.begin(before);
            self.recorder.pipeline.vouch(&Stretch { end: Some(End::Stopped), ..earlier });
        }
        if let Some(stretch) = &mut self.current {
            stretch.to = to;
            self.recorder.pipeline.vouch(stretch);
        }
    }

    /// Every review has its record.
    pub fn finish(mut self, now: Time) {
        let gaps = self.loss.take().into_iter().chain(self.outage.take());
        gaps.for_each(|gap| self.submit(Gap { to: now, ..gap }));
        self.vouch(now);
        if let Some(to) = self.current.as_ref().map(|stretch| stretch.to) {
            self.end(to);
        }
    }
}
