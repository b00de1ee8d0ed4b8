//! One sink's queue and thread.

use std::{
    io, mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::gauge::Gauge;

use crate::{
    metrics::METRICS,
    record::{Gap, Record, Time, Watch},
    sink::{Batch, Sink},
};

/// By [`Record::weight`]. The batch being written may hold as much again.
const QUEUE_BYTES: usize = 12 << 20;
/// After a failure, the pause before the sink is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// Records come in bursts, so even the first after a quiet time waits this long for the others.
const GATHER: Duration = Duration::from_millis(5);
/// With no records to go along with, a watch that goes on is written only this often.
const QUIET_BEAT: Duration = Duration::from_secs(2);

pub struct Outlet {
    name: &'static str,
    wants_watches: bool,
    /// These get what this sink does not.
    pub fallbacks: Vec<Arc<Self>>,
    /// Records that are queued or being written.
    waiting: Gauge,
    queue: Mutex<Queue>,
    changed: Condvar,
}

type Records = Vec<Arc<Record>>;

#[derive(Default)]
struct Queue {
    records: Records,
    watches: Vec<Watch>,
    is_watch_due: bool,
    last_taken: Option<Instant>,
    bytes: usize,
    overflow: Loss,
    closing: bool,
    closed: bool,
}

/// All that was queued.
struct Backlog {
    records: Records,
    weight: usize,
    /// The gap for what did not fit.
    overflow: Option<Arc<Record>>,
    watches: Vec<Watch>,
    is_last: bool,
}

/// Empty while the sink works.
#[derive(Default)]
struct Failure {
    cause: Option<String>,
    missed: Loss,
}

/// Records that did not reach the sink.
#[derive(Default)]
struct Loss {
    span: Option<(Time, Time)>,
    count: u64,
}

impl Loss {
    fn add(&mut self, record: &Record) {
        let (from, to) = self.span.unwrap_or((record.time(), record.end()));
        self.span = Some((from.min(record.time()), to.max(record.end())));
        self.count += if let Record::Gap(gap) = record { gap.lost.unwrap_or(0) } else { 1 };
    }

    fn take(&mut self, node: &Arc<str>, reason: impl FnOnce() -> String) -> Option<Arc<Record>> {
        let Self { span, count } = mem::take(self);
        span.map(|(from, to)| Arc::new(Record::Gap(Gap::new(node, from, to, reason(), (count > 0).then_some(count)))))
    }
}

impl Outlet {
    pub fn start(node: Arc<str>, sink: Box<dyn Sink>, fallbacks: Vec<Arc<Self>>) -> io::Result<Arc<Self>> {
        let waiting = sink.signal().map(|signal| METRICS.export_queue(signal)).unwrap_or_default();
        let outlet = Arc::new(Self {
            name: sink.name(),
            wants_watches: sink.wants_watches(),
            fallbacks,
            waiting,
            queue: Mutex::default(),
            changed: Condvar::new(),
        });
        let own = outlet.clone();
        thread::Builder::new().name(outlet.name.into()).spawn(move || {
            own.run(&node, sink);
            own.queue.lock().closed = true;
            own.changed.notify_all();
        })?;
        Ok(outlet)
    }

    pub fn push(&self, record: &Arc<Record>, weight: usize) {
        let mut queue = self.queue.lock();
        if queue.bytes >= QUEUE_BYTES {
            return self.miss(&mut queue.overflow, record);
        }
        self.waiting.inc();
        queue.bytes += weight;
        queue.records.push(record.clone());
        if queue.records.len() == 1 || (queue.bytes - weight..=queue.bytes).contains(&(QUEUE_BYTES / 2)) {
            self.changed.notify_all();
        }
    }

    fn miss(&self, loss: &mut Loss, record: &Arc<Record>) {
        loss.add(record);
        METRICS.lose(self.name, u64::from(!matches!(**record, Record::Gap(_))));
        for fallback in &self.fallbacks {
            fallback.push(record, record.weight());
        }
    }

    pub fn watched(&self, watch: &Watch) {
        if self.wants_watches {
            let mut queue = self.queue.lock();
            queue.watches.retain(|older| (older.since, &older.origin) != (watch.since, &watch.origin));
            queue.watches.push(watch.clone());
            let is_news = !watch.goes_on || watch.until.since(watch.since) < QUIET_BEAT;
            if is_news || queue.last_taken.is_none_or(|taken| taken.elapsed() >= QUIET_BEAT) {
                queue.is_watch_due = true;
                self.changed.notify_all();
            }
        }
    }

    pub fn close(&self) {
        self.queue.lock().closing = true;
        self.changed.notify_all();
    }

    pub fn wait(&self, deadline: Instant) {
        let mut queue = self.queue.lock();
        if self.changed.wait_while_until(&mut queue, |queue| !queue.closed, deadline).timed_out() {
            tracing::warn!(
                "the {} output is blocked, so {} records did not reach it",
                self.name,
                self.waiting.get().cast_unsigned() + queue.overflow.count
            );
        }
    }

    /// Waits until there is something to write and it is time to, and empties the queue.
    fn take(&self, node: &Arc<str>, interval: Duration, is_failing: bool) -> Backlog {
        let mut queue = self.queue.lock();
        if !is_failing {
            self.changed
                .wait_while(&mut queue, |queue| queue.records.is_empty() && !queue.is_watch_due && !queue.closing);
        }
        // A write costs far more than a record, and most of all on a core that the server has just had.
        let rest = queue.last_taken.map_or(Duration::ZERO, |taken| interval.saturating_sub(taken.elapsed()));
        self.changed.wait_while_for(
            &mut queue,
            |queue| !queue.closing && (is_failing || queue.bytes < QUEUE_BYTES / 2),
            if is_failing { RETRY } else { rest.max(GATHER) },
        );
        (queue.is_watch_due, queue.last_taken) = (false, Some(Instant::now()));
        Backlog {
            records: mem::take(&mut queue.records),
            weight: mem::take(&mut queue.bytes),
            overflow: queue.overflow.take(node, || format!("the {} output was too slow", self.name)),
            watches: mem::take(&mut queue.watches),
            is_last: queue.closing,
        }
    }

    fn run(&self, node: &Arc<str>, mut sink: Box<dyn Sink>) {
        let mut failure = Failure::default();
        loop {
            let backlog = self.take(node, sink.interval(), failure.cause.is_some());
            let (earlier, last) = split(backlog.records, backlog.weight, sink.batch_weight());
            for records in earlier {
                self.write(node, &mut *sink, &mut failure, Batch { records, watches: vec![] }, None);
            }
            // A watch vouches for all that came before it.
            let batch = Batch { records: last, watches: backlog.watches };
            self.write(node, &mut *sink, &mut failure, batch, backlog.overflow);
            if backlog.is_last {
                break;
            }
        }
        if failure.missed.count > 0 {
            tracing::warn!("{} records did not reach the {} output", failure.missed.count, self.name);
        }
    }

    /// Writes `batch`, and after it this sink's own gaps.
    fn write(
        &self,
        node: &Arc<str>,
        sink: &mut dyn Sink,
        Failure { cause, missed }: &mut Failure,
        mut batch: Batch,
        overflow: Option<Arc<Record>>,
    ) {
        let count = batch.records.len();
        let reason = || format!("the {} output failed: {}", self.name, cause.as_deref().unwrap_or_default());
        batch.records.extend(missed.take(node, reason).into_iter().chain(overflow));
        match sink.write(&batch) {
            Ok(()) if cause.take().is_some() => tracing::info!("the {} output works again", self.name),
            Ok(()) => {}
            Err(error) => {
                let (records, own_gaps) = batch.records.split_at(count);
                records.iter().for_each(|record| self.miss(missed, record));
                own_gaps.iter().for_each(|gap| missed.add(gap));
                if cause.replace(format!("{error:#}")).is_none() {
                    tracing::error!("the {} output failed, and what it misses becomes a gap: {error:#}", self.name);
                }
            }
        }
        self.waiting.dec_by(count as i64);
    }
}

/// The earlier pieces and the last, each within `most` by weight. `total` is the weight of all.
fn split(records: Records, total: usize, most: usize) -> (Vec<Records>, Records) {
    if total <= most {
        return (vec![], records);
    }
    let (mut pieces, mut piece, mut weight) = (vec![], vec![], 0);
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

    /// Writes when the test says how the write ends.
    struct Gated(mpsc::Receiver<bool>, mpsc::Sender<Vec<Arc<Record>>>);

    impl Sink for Gated {
        fn name(&self) -> &'static str {
            "gate"
        }

        fn write(&mut self, batch: &Batch) -> anyhow::Result<()> {
            self.1.send(batch.records.clone())?;
            anyhow::ensure!(self.0.recv()?, "no space");
            Ok(())
        }
    }

    #[test]
    fn overflow_and_failure_become_counted_gaps() {
        let ((verdict, verdicts), (written, batches)) = (mpsc::channel(), mpsc::channel());
        let outlet = Outlet::start("n".into(), Box::new(Gated(verdicts, written)), vec![]).unwrap();
        let push = |time| {
            outlet.push(&Arc::new(Record::Request(Request { time: Time(time), ..Request::default() })), QUEUE_BYTES)
        };
        push(1);
        assert_eq!(batches.recv().unwrap().len(), 1);
        (2..=5).for_each(push);
        verdict.send(false).unwrap();

        let batch = batches.recv().unwrap();
        let gap =
            |from, to, reason: &str, lost| Record::Gap(Gap::new(&"n".into(), Time(from), Time(to), reason, Some(lost)));
        assert_eq!(*batch[1], gap(1, 1, "the gate output failed: no space", 1));
        assert_eq!(batch[0].time(), Time(2));
        assert_eq!(*batch[2], gap(3, 5, "the gate output was too slow", 3));
    }
}
