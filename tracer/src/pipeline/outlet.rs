//! One sink's queue and thread.

use std::{
    io, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use prometheus_client::metrics::gauge::Gauge;

use super::{Batch, Settings, Sink};
use crate::{
    metrics::Metrics,
    record::{Gap, GapCause, Record, Stretch, Time},
    shutdown::Shutdown,
};

/// The queue's size by [`Record::weight`]. The batch being written may hold as much again.
const QUEUE_BYTES: usize = 12 << 20;
/// After a failure, the pause before the sink is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// Records come in bursts, so even the first after a quiet time waits this long for the others.
const GATHER: Duration = Duration::from_millis(5);
/// With no records to go along with, a stretch that goes on is written only this often.
const QUIET_BEAT: Duration = Duration::from_secs(2);

pub struct Outlet {
    name: &'static str,
    tracks_coverage: bool,
    settings: Settings,
    metrics: Metrics,
    /// These get what this sink does not.
    pub fallbacks: Vec<Arc<Self>>,
    /// How many records are queued or being written.
    waiting: Gauge,
    queue: Mutex<Queue>,
    changed: Condvar,
}

type Records = Vec<Arc<Record>>;

#[derive(Default)]
struct Queue {
    records: Records,
    weight: usize,
    overflow: Loss,
    coverage: Vec<Stretch>,
    /// A stretch has begun or ended, which is written without delay.
    has_news: bool,
    /// What the sink said when it was last asked whether someone waits for it.
    is_awaited: bool,
    phase: Phase,
}

#[derive(Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    Closing,
    Closed,
}

/// All that was queued at one moment.
struct Backlog {
    records: Records,
    weight: usize,
    /// The gap for what did not fit.
    overflow: Option<Arc<Record>>,
    coverage: Vec<Stretch>,
    is_last: bool,
}

/// Why the sink fails and what it has missed. It is empty while the sink works.
#[derive(Default)]
struct Failure {
    cause: Option<String>,
    missed: Loss,
    /// Coverage that was not written. It is tried again, after the gap for what was missed.
    coverage: Vec<Stretch>,
}

/// Records that did not reach the sink.
#[derive(Default)]
struct Loss {
    span: Option<(Time, Time)>,
    count: u64,
}

impl Loss {
    fn add(&mut self, record: &Record) {
        self.count += match record {
            // A later coverage record says all that this one did.
            Record::Coverage(_) => return,
            Record::Gap(gap) => gap.lost.unwrap_or(0),
            Record::Request(_) | Record::Internal(_) => record.count(),
        };
        let (from, to) = self.span.unwrap_or((Time::MAX, Time::MIN));
        self.span = Some((from.min(record.time()), to.max(record.end())));
    }

    fn take(&mut self, settings: &Settings, cause: GapCause, reason: impl FnOnce() -> String) -> Option<Arc<Record>> {
        let Self { span, count } = mem::take(self);
        let gap = span.map(|(from, to)| Gap::new(&settings.node, from, to, cause, reason()).losing(count))?;
        Some(Arc::new(Record::Gap(Gap { cluster: settings.cluster.clone(), ..gap })))
    }
}

/// Puts `stretch` in the place of its older state.
fn renew(coverage: &mut Vec<Stretch>, stretch: Stretch) {
    coverage.retain(|older| older.id != stretch.id);
    coverage.push(stretch);
}

impl Outlet {
    pub fn start(
        settings: Settings,
        sink: Box<dyn Sink>,
        fallbacks: Vec<Arc<Self>>,
        metrics: &Metrics,
        shutdown: &Shutdown,
    ) -> io::Result<Arc<Self>> {
        let outlet = Arc::new(Self {
            name: sink.name(),
            tracks_coverage: sink.tracks_coverage(),
            settings,
            metrics: metrics.clone(),
            fallbacks,
            waiting: sink.signal().map(|signal| metrics.export_queue(signal)).unwrap_or_default(),
            queue: Mutex::default(),
            changed: Condvar::new(),
        });
        let own = outlet.clone();
        shutdown.spawn(outlet.name, move || {
            own.run(sink);
            own.queue.lock().phase = Phase::Closed;
            own.changed.notify_all();
        })?;
        Ok(outlet)
    }

    pub fn push(&self, record: &Arc<Record>, weight: usize) {
        // The last quarter is kept from callers with no credential, so that their flood crowds out no real change.
        let is_noise = record.request().is_some_and(|request| request.is_unauthenticated() && !request.succeeded());
        let room = if is_noise { QUEUE_BYTES / 4 * 3 } else { QUEUE_BYTES };
        let mut queue = self.queue.lock();
        if queue.weight >= room {
            return self.miss(&mut queue.overflow, record);
        }
        self.waiting.inc_by(record.is_counted().into());
        queue.weight += weight;
        queue.records.push(record.clone());
        if queue.records.len() == 1 || (queue.weight - weight..=queue.weight).contains(&(QUEUE_BYTES / 2)) {
            self.changed.notify_all();
        }
    }

    fn miss(&self, loss: &mut Loss, record: &Arc<Record>) {
        loss.add(record);
        self.metrics.lose(self.name, record.count());
        for fallback in &self.fallbacks {
            fallback.push(record, record.weight());
        }
    }

    pub fn vouch(&self, stretch: &Stretch) {
        if self.tracks_coverage {
            let mut queue = self.queue.lock();
            renew(&mut queue.coverage, stretch.clone());
            queue.has_news |= stretch.end.is_some() || stretch.from == stretch.to;
            self.changed.notify_all();
        }
    }

    pub fn close(&self) {
        self.queue.lock().phase = Phase::Closing;
        self.changed.notify_all();
    }

    pub fn wait(&self, deadline: Instant) {
        let mut queue = self.queue.lock();
        if self.changed.wait_while_until(&mut queue, |queue| queue.phase != Phase::Closed, deadline).timed_out() {
            tracing::warn!(
                "the {} output is blocked, so {} records did not reach it",
                self.name,
                self.waiting.get().cast_unsigned() + queue.overflow.count
            );
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.queue.lock().is_awaited
    }

    /// Waits until there is something to write and it is time to. A write costs far more than a
    /// record, and most of all on a core that the server has just had, so writes are kept apart.
    fn wait_for_turn(&self, queue: &mut MutexGuard<Queue>, sink: &dyn Sink, last_write: Instant) {
        let mut first_seen = None;
        while queue.phase == Phase::Open && queue.weight < QUEUE_BYTES / 2 && !queue.has_news {
            if !queue.coverage.is_empty() {
                queue.is_awaited = MutexGuard::unlocked(queue, || sink.is_awaited());
                if queue.is_awaited {
                    return;
                }
            }
            // The lock was open for a moment, so all is looked at again before the wait.
            let due = if queue.phase != Phase::Open || queue.has_news {
                return;
            } else if !queue.records.is_empty() {
                Some((last_write + sink.interval()).max(*first_seen.get_or_insert_with(Instant::now) + GATHER))
            } else {
                (!queue.coverage.is_empty()).then_some(last_write + QUIET_BEAT)
            };
            match due {
                Some(due) if self.changed.wait_until(queue, due).timed_out() => return,
                Some(_) => {}
                None => self.changed.wait(queue),
            }
        }
    }

    fn take(&self, sink: &dyn Sink, last_write: Instant, is_failing: bool) -> Backlog {
        let mut queue = self.queue.lock();
        if is_failing {
            self.changed.wait_while_for(&mut queue, |queue| queue.phase == Phase::Open, RETRY);
        } else if !sink.has_chores() {
            self.wait_for_turn(&mut queue, sink, last_write);
        }
        queue.has_news = false;
        let too_slow = || format!("the {} output was too slow", self.name);
        Backlog {
            records: mem::take(&mut queue.records),
            weight: mem::take(&mut queue.weight),
            overflow: queue.overflow.take(&self.settings, GapCause::OutputTooSlow, too_slow),
            coverage: mem::take(&mut queue.coverage),
            is_last: queue.phase != Phase::Open,
        }
    }

    fn run(&self, mut sink: Box<dyn Sink>) {
        let mut failure = Failure::default();
        let mut last_write = Instant::now().checked_sub(QUIET_BEAT).unwrap_or_else(Instant::now);
        loop {
            let backlog = self.take(&*sink, last_write, failure.cause.is_some());
            last_write = Instant::now();
            backlog.records.iter().for_each(|record| self.settings.panic_if_asked(self.name, record));
            let (earlier, last) = split(backlog.records, backlog.weight, sink.batch_weight());
            for records in earlier {
                self.write(&mut *sink, &mut failure, Batch { records, coverage: vec![] }, None);
            }
            // Coverage vouches for all that came before it, so it goes with the last piece.
            let mut coverage = mem::take(&mut failure.coverage);
            backlog.coverage.into_iter().for_each(|stretch| renew(&mut coverage, stretch));
            self.write(&mut *sink, &mut failure, Batch { records: last, coverage }, backlog.overflow);
            if backlog.is_last {
                break;
            }
        }
        if failure.missed.count > 0 {
            tracing::warn!("{} records did not reach the {} output", failure.missed.count, self.name);
        }
    }

    /// Writes `batch` between this sink's own gaps: for what it missed before, and for what did not fit after.
    fn write(&self, sink: &mut dyn Sink, failure: &mut Failure, mut batch: Batch, overflow: Option<Arc<Record>>) {
        let reason = || format!("the {} output failed: {}", self.name, failure.cause.as_deref().unwrap_or_default());
        let missed = failure.missed.take(&self.settings, GapCause::OutputFailed, reason);
        let first = usize::from(missed.is_some());
        let queued = first..first + batch.records.len();
        batch.records.splice(..0, missed);
        batch.records.extend(overflow);
        match sink.write(&batch) {
            Ok(()) if failure.cause.take().is_some() => tracing::info!("the {} output works again", self.name),
            Ok(()) => {}
            Err(error) => {
                let own_gaps = batch.records[..queued.start].iter().chain(&batch.records[queued.end..]);
                own_gaps.for_each(|gap| failure.missed.add(gap));
                batch.records[queued.clone()].iter().for_each(|record| self.miss(&mut failure.missed, record));
                failure.coverage.extend(batch.coverage);
                if failure.cause.replace(format!("{error:#}")).is_none() {
                    tracing::error!("the {} output failed, and what it misses becomes a gap: {error:#}", self.name);
                }
            }
        }
        self.waiting.dec_by(batch.records[queued].iter().filter(|record| record.is_counted()).count() as i64);
    }
}

/// The earlier pieces and the last, each within `most` by weight. `total` is the weight of all.
fn split(records: Records, total: usize, most: usize) -> (Vec<Records>, Records) {
    if total <= most {
        return (vec![], records);
    }
    let mut pieces = vec![];
    let mut piece = vec![];
    let mut weight = 0;
    for record in records {
        weight += record.weight();
        if weight > most && !piece.is_empty() {
            pieces.push(mem::take(&mut piece));
            weight = record.weight();
        }
        piece.push(record);
    }
    (pieces, piece)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::record::Request;

    /// Shows each batch to the test, which then says how the write ends.
    struct Gated {
        written: mpsc::Sender<Records>,
        verdicts: mpsc::Receiver<bool>,
    }

    impl Sink for Gated {
        fn name(&self) -> &'static str {
            "gate"
        }

        fn write(&mut self, batch: &Batch) -> anyhow::Result<()> {
            self.written.send(batch.records.clone())?;
            anyhow::ensure!(self.verdicts.recv()?, "no space");
            Ok(())
        }
    }

    #[test]
    fn overflow_and_failure_become_counted_gaps() {
        let (verdict, verdicts) = mpsc::channel();
        let (written, batches) = mpsc::channel();
        let sink = Box::new(Gated { written, verdicts });
        let outlet =
            Outlet::start(Settings::default(), sink, vec![], &Metrics::default(), &Shutdown::default()).unwrap();
        let push = |time| {
            outlet.push(&Arc::new(Record::Request(Request { time: Time(time), ..Request::default() })), QUEUE_BYTES)
        };
        push(1);
        assert_eq!(batches.recv().unwrap().len(), 1);
        (2..=5).for_each(push);
        verdict.send(false).unwrap();

        let batch = batches.recv().unwrap();
        let gap = |from, to, cause, reason: &str, lost| {
            Record::Gap(Gap::new(&"".into(), Time(from), Time(to), cause, reason).losing(lost))
        };
        assert_eq!(*batch[0], gap(1, 1, GapCause::OutputFailed, "the gate output failed: no space", 1));
        assert_eq!(*batch[2], gap(3, 5, GapCause::OutputTooSlow, "the gate output was too slow", 3));
        assert_eq!(batch[1].time(), Time(2));
    }

    #[test]
    fn a_flood_of_refusals_leaves_room_for_a_real_change() {
        let (verdict, verdicts) = mpsc::channel();
        let (written, batches) = mpsc::channel();
        let sink = Box::new(Gated { written, verdicts });
        let outlet =
            Outlet::start(Settings::default(), sink, vec![], &Metrics::default(), &Shutdown::default()).unwrap();
        let push = |status| {
            let request = Request { status: Some(status), ..Request::default() };
            outlet.push(&Arc::new(Record::Request(request)), QUEUE_BYTES / 8)
        };
        push(200);
        batches.recv().unwrap();
        (0..100).for_each(|_| push(401));
        push(201);
        verdict.send(true).unwrap();
        assert!(batches.recv().unwrap().iter().any(|record| record.request().is_some_and(Request::succeeded)));
    }
}
