//! Traces one server, on a thread of its own.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Result;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use whodid_ebpf::event::Kind;

use super::{
    Options,
    assemble::Assembler,
    attachment::Attachment,
    blind_spots::{BlindSpot, BlindSpots},
    event::{Constants, ProbeEvent},
    probes::{Clocks, Losses, Probes, monotonic_nanos},
    process::Server,
};
use crate::{
    capture::Recorder,
    diff::Differ,
    record::{End, Gap, GapCause, Guarantees, Proof, Record, Stretch, Time},
};

/// The kernel wakes a reader only once it has caught up, and the server's thread pays for that.
/// A nap after each batch keeps wake-ups rare.
const NAP: Duration = Duration::from_millis(100);
/// The longest wait on an idle server. A question waits this long for the trace to vouch.
const IDLE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// The most events between two looks at the clock and the loss counters.
const BATCH: usize = 8192;
/// Under lasting overload, one gap is reported for each such stretch.
const GAP_SPAN: Duration = Duration::from_secs(1);
/// A transaction that began before the probes were attached has ended within this time.
const EARLIER_WRITES: Duration = Duration::from_secs(60);

pub struct Trace {
    server: Server,
    probes: Probes,
    constants: Constants,
    assembler: Assembler,
    recorder: Recorder,
    blind_spots: BlindSpots,
    attached: Time,
    reported: Losses,
    /// How many events did not decode.
    garbled: u64,
    /// Every loss before this time has been reported.
    accounted: Time,
    /// Every event from before this time has been read.
    read_until: Time,
    pub stretch: Stretch,
}

impl Trace {
    /// `stretch` has the server's origin, and begins when the probes were in place.
    pub fn new(
        attachment: Attachment,
        stretch: Stretch,
        recorder: &Recorder,
        options: &Options,
        blind_spots: &BlindSpots,
    ) -> Result<Self> {
        let Attachment { server, plan, probes, since } = attachment;
        for (feature, check) in &plan.feature_checks {
            if let Err(problem) = &check.outcome {
                tracing::warn!(
                    "the records of process {} will lack {feature}: {}: {problem}",
                    server.pid,
                    check.subject
                );
            }
        }
        if !plan.uses_etcd {
            tracing::warn!("the records of process {} will lack effects: it stores nothing in etcd", server.pid);
        }
        let differ = plan.schema.zip(options.changes).map(|(schema, values)| Differ { schema, values });
        let guarantees = Guarantees {
            stored_writes: if plan.uses_etcd { Proof::Always } else { Proof::Sometimes },
            changed_fields: differ.is_some(),
            ..stretch.guarantees
        };
        let mut assembler = Assembler::new(stretch.origin.clone(), &server.settings.etcd_prefix, differ);
        assembler.armed_nanos = probes.armed_nanos;
        if plan.is_aggregated {
            assembler.allow_for_other_storage();
        }
        Ok(Self {
            constants: Constants { file: server.executable.try_clone()?, segments: plan.constants, bias: plan.bias },
            assembler,
            recorder: recorder.clone(),
            blind_spots: blind_spots.clone(),
            server,
            probes,
            attached: since,
            reported: Losses::default(),
            garbled: 0,
            accounted: since,
            read_until: since,
            stretch: Stretch { from: since, to: since, guarantees, ..stretch },
        })
    }

    /// Returns when `stop` is set or the server is gone. The stretch has then ended.
    pub fn run(&mut self, stop: &AtomicBool) -> Result<()> {
        self.probes.stop_greeting();
        let mut last_seen_alive = self.attached;
        while !stop.load(Ordering::Relaxed) {
            let now = Time::now();
            if !self.server.is_unchanged() {
                break;
            }
            last_seen_alive = now;
            let count = self.drain(false)?;
            let oldest_open = self.assembler.oldest_open().map_or(now, |arrival| arrival.minus(Clocks::ERROR));
            self.vouch(oldest_open.min(self.read_until).min(self.accounted), None);
            if count < BATCH {
                let is_settling = self.assembler.is_settling();
                if count > 0 || is_settling {
                    self.probes.contents.nap(NAP);
                }
                if !is_settling {
                    self.wait(&IDLE)?;
                }
            }
        }
        let (until, end) = match self.server.is_unchanged() {
            true => (Time::now(), End::Stopped),
            false => (last_seen_alive, End::ServerExited),
        };
        self.probes.disarm()?;
        while self.drain(true)? == BATCH {}
        self.vouch(until, Some(end));
        Ok(())
    }

    fn vouch(&mut self, until: Time, end: Option<End>) {
        // A write whose start the probes missed has no record, so the stretch can begin only after it.
        if let Some(missed) =
            self.assembler.unpaired_commit.take().filter(|at| at.since(self.attached) < EARLIER_WRITES)
        {
            self.stretch.from = self.stretch.from.max(missed.plus_micros(1));
        }
        self.stretch.to = until.max(self.stretch.from);
        self.stretch.end = end;
        self.recorder.pipeline.vouch(&self.stretch);
    }

    /// Waits for an event or for the server's exit, and says whether an event is there.
    fn wait(&self, limit: &Timespec) -> Result<bool> {
        let mut waits =
            [PollFd::new(&self.probes.events, PollFlags::IN), PollFd::new(&self.server.exit, PollFlags::IN)];
        match poll(&mut waits, Some(limit)) {
            Ok(_) => Ok(waits[0].revents().contains(PollFlags::IN)),
            Err(Errno::INTR) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    /// Handles up to [`BATCH`] events, and says how many there were.
    fn drain(&mut self, is_last: bool) -> Result<usize> {
        let now = Clocks::read();
        self.assembler.epoch = now.epoch();
        self.probes.set_epoch(now.epoch())?;
        let mut count = 0;
        let mut newest_nanos = None;
        while count < BATCH
            && let Some(bytes) = self.probes.events.next()
        {
            count += 1;
            match ProbeEvent::decode(&bytes, Some(&self.constants)) {
                Some(event) => {
                    newest_nanos = Some(event.header.time);
                    if event.kind == Kind::TxnStart && self.stretch.guarantees.changed_fields {
                        self.probes.contents.read_all_until(event.header.time, &mut self.assembler.describer.copies);
                    }
                    self.assembler.add(&event);
                }
                None => self.garbled += 1,
            }
            self.assembler.records.drain(..).for_each(|record| self.recorder.pipeline.submit(record));
        }
        self.recorder.metrics.probe_events.inc_by(count as u64);
        // A probe that is preempted while it writes an event hides the later ones, so an empty read proves nothing.
        let is_empty = count < BATCH && !self.wait(&Timespec::default())?;
        let read_until_nanos = if is_empty { Some(now.monotonic_nanos) } else { newest_nanos };
        self.read_until = read_until_nanos.map_or(self.read_until, |nanos| self.assembler.wall(nanos));
        // The copies of writes that never reached etcd must not fill the buffer.
        self.probes.contents.read_until(read_until_nanos.unwrap_or(0), &mut self.assembler.describer.copies);
        match read_until_nanos {
            _ if is_last && count < BATCH => self.assembler.finish_all(monotonic_nanos()),
            Some(nanos) => self.assembler.expire(nanos),
            None => {}
        }
        self.assembler.records.drain(..).for_each(|record| self.recorder.pipeline.submit(record));
        self.assembler
            .describer
            .unread
            .drain()
            .for_each(|(cause, count)| self.recorder.metrics.lack_changes(cause, count));
        self.account(now.wall, is_last)?;
        Ok(count)
    }

    /// Reports lost events and blind spots as gaps. `now` is from before the counters are read, so no
    /// loss can fall between two gaps.
    fn account(&mut self, now: Time, is_last: bool) -> Result<()> {
        let mut losses = self.probes.losses()?;
        losses.events += self.garbled;
        let has_news = losses != self.reported || !self.assembler.blind_spots.is_empty();
        if has_news && !is_last && now >= self.accounted && now.since(self.accounted) < GAP_SPAN {
            return Ok(());
        }
        for (spot, first) in std::mem::take(&mut self.assembler.blind_spots) {
            self.blind_spots.report(spot, self.server.pid.get(), &first.example);
            self.gap(first.time.min(self.accounted), GapCause::NotUnderstood, spot.reason(), 0);
        }
        let unfollowed = losses.unfollowed - self.reported.unfollowed;
        if unfollowed > 0 {
            self.blind_spots.report(BlindSpot::Context, self.server.pid.get(), "");
            self.gap(self.accounted, GapCause::NotUnderstood, BlindSpot::Context.reason(), 0);
        }
        let dropped = (losses.events - self.reported.events).saturating_sub(unfollowed);
        let lost = losses.requests - self.reported.requests;
        if dropped > 0 || lost > 0 {
            let reason = format!("the probes dropped {dropped} events; the ring buffer was full or memory unreadable");
            self.gap(self.accounted, GapCause::EventsDropped, &reason, lost);
            self.recorder.metrics.lose("capture", lost);
        }
        self.reported = losses;
        self.accounted = now;
        Ok(())
    }

    /// Submits a gap that ends now.
    fn gap(&self, from: Time, cause: GapCause, reason: &str, lost: u64) {
        let origin = &self.stretch.origin;
        let gap = Gap::new(&origin.node, from, Time::now(), cause, reason).losing(lost);
        self.recorder.pipeline.submit(Record::Gap(Gap { cluster: origin.cluster.clone(), ..gap }));
    }
}
