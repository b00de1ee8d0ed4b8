//! Traces one server, on a thread of its own.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::Result;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::{
    assemble::Assembler,
    event::{Constants, Event},
    plan::Plan,
    probes::{Losses, MapSizes, Probes, monotonic_nanos},
    process::Server,
};
use crate::{
    capture::Recorder,
    metrics::METRICS,
    record::{Gap, Origin, Record, Source, Time, Watch},
};

/// The kernel wakes a reader only once it has caught up, and the server's thread pays for that.
/// A nap after each batch keeps wake-ups rare.
const NAP: Duration = Duration::from_millis(100);
/// The longest wait on an idle server.
const IDLE: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
/// How often the sinks hear that the trace goes on.
const BEAT: Duration = Duration::from_millis(400);
/// The most events between two looks at the clock and the loss counters.
const BATCH: usize = 8192;
/// Under lasting overload, one gap is reported for each such stretch.
const GAP_SPAN: Duration = Duration::from_secs(1);

pub struct Trace {
    server: Server,
    probes: Probes,
    constants: Constants,
    assembler: Assembler,
    recorder: Recorder,
    reported: Losses,
    /// Events that did not decode.
    garbled: u64,
    /// Every loss before this time has been reported.
    accounted: Time,
    pub watch: Watch,
    /// When the watch was last reported.
    beat: Time,
}

impl Trace {
    pub fn attach(server: Server, plan: Plan, recorder: &Recorder, sizes: &MapSizes) -> Result<Self> {
        let probes = Probes::attach(&server, &plan, recorder.pipeline.policy().wants_reads(), sizes)?;
        let since = Time::now();
        let origin = Origin { source: Source::Ebpf, node: recorder.node.clone(), pid: Some(server.pid.get()) };
        Ok(Self {
            constants: Constants { file: server.executable.try_clone()?, segments: plan.constants, bias: plan.bias },
            assembler: Assembler::new(origin.clone(), server.etcd_prefix.clone(), recorder.redaction),
            recorder: recorder.clone(),
            server,
            probes,
            reported: Losses::default(),
            garbled: 0,
            accounted: since,
            watch: Watch { origin, since, until: since, goes_on: true },
            beat: Time(0),
        })
    }

    /// Returns when `stop` is set or the server is gone, with the time until which it was traced.
    pub fn run(&mut self, stop: &AtomicBool) -> Result<Time> {
        let mut until = self.watch.since;
        while !stop.load(Ordering::Relaxed) {
            let now = Time::now();
            if !self.server.is_unchanged() {
                break;
            }
            until = now;
            if self.drain(false)? {
                if now.since(self.beat).max(self.beat.since(now)) >= BEAT {
                    self.beat = now;
                    self.watch.until =
                        self.assembler.oldest_open().unwrap_or(now).min(now).min(self.accounted).max(self.watch.since);
                    self.recorder.pipeline.watched(&self.watch);
                }
                thread::sleep(NAP);
                let mut waits =
                    [PollFd::new(&self.probes.events, PollFlags::IN), PollFd::new(&self.server.exit, PollFlags::IN)];
                match poll(&mut waits, Some(&IDLE)) {
                    Ok(_) | Err(Errno::INTR) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        if self.server.is_unchanged() {
            until = Time::now();
        }
        self.probes.disarm()?;
        while !self.drain(true)? {}
        self.recorder.pipeline.watched(&Watch { until, goes_on: false, ..self.watch.clone() });
        Ok(until)
    }

    /// Handles one batch, and says whether that emptied the ring buffer.
    fn drain(&mut self, last: bool) -> Result<bool> {
        let (nanos, now) = (monotonic_nanos(), Time::now());
        self.assembler.epoch = now.plus_micros(-(nanos / 1000).cast_signed());
        let (mut count, mut seen_until) = (0, 0);
        while count < BATCH
            && let Some(bytes) = self.probes.events.next()
        {
            count += 1;
            match Event::decode(&bytes, Some(&self.constants)) {
                Some(event) => {
                    seen_until = event.header.time;
                    self.assembler.add(&event);
                }
                None => self.garbled += 1,
            }
            self.assembler.records.drain(..).for_each(|record| self.recorder.pipeline.submit(record));
        }
        let emptied = count < BATCH;
        self.assembler.expire(match (emptied, last) {
            (true, true) => u64::MAX,
            (true, false) => nanos,
            (false, _) => seen_until,
        });
        self.assembler.records.drain(..).for_each(|record| self.recorder.pipeline.submit(record));
        self.account(now, last)?;
        Ok(emptied)
    }

    /// `now` is from before the counters are read, so no loss can fall between two gaps.
    fn account(&mut self, now: Time, last: bool) -> Result<()> {
        let mut losses = self.probes.losses()?;
        losses.events += self.garbled;
        if losses != self.reported {
            if !last && now >= self.accounted && now.since(self.accounted) < GAP_SPAN {
                return Ok(());
            }
            let reason = format!(
                "the probes dropped {} events; the ring buffer was full or memory unreadable",
                losses.events - self.reported.events
            );
            let lost = Some(losses.requests - self.reported.requests).filter(|lost| *lost > 0);
            self.recorder.pipeline.submit(Record::Gap(Gap::new(
                &self.recorder.node,
                self.accounted,
                Time::now(),
                reason,
                lost,
            )));
            METRICS.lose("capture", lost.unwrap_or(0));
            self.reported = losses;
        }
        self.accounted = now;
        Ok(())
    }
}
