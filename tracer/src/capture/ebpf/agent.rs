//! Keeps a trace on every API server, and reports the time between them as gaps.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use uuid::Uuid;

use super::{Check, Discovery, Server, host, trace::Trace};
use crate::{
    capture::Recorder,
    diff::Values,
    record::{End, Gap, GapCause, Guarantees, Origin, Proof, Record, Source, Stretch, Time},
    shutdown::Shutdown,
};

/// The probes sit inside the server, behind authentication and in front of etcd.
const GUARANTEES: Guarantees = Guarantees {
    every_client: true,
    refusals_and_reads: true,
    authenticated_user: true,
    stored_writes: Proof::Always,
    // Each trace says this for itself.
    changed_fields: false,
};

/// A server takes over a second to start, so the quick scan finds it before its first request.
const QUICK_SCAN: Duration = Duration::from_millis(200);
const SLOW_SCAN: Duration = Duration::from_secs(3);
/// For this long after one of several servers exits, a new one counts as its restart.
const RESTART_WINDOW: Duration = Duration::from_secs(600);
/// The pause between two attempts on a server that could not be traced.
const RETRY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Options {
    /// Empty to find the servers.
    pub pids: Vec<u32>,
    pub map_sizes: Vec<(String, u32)>,
    /// `None` to copy no object out of the server.
    pub changes: Option<Values>,
}

enum Message {
    Stop,
    /// A trace is over, with the time until which it saw its server or with what went wrong.
    Ended {
        pid: u32,
        until: Result<Time>,
    },
}

/// A server that runs and could not be traced.
struct Untraced {
    /// An empty stretch, which tells coverage that there is such a server.
    marker: Stretch,
    /// Its time before this is in a gap already.
    unreported_since: Time,
    last_attempt: Instant,
}

struct Agent {
    recorder: Recorder,
    shutdown: Shutdown,
    options: Options,
    messages: Sender<Message>,
    stop: Arc<AtomicBool>,
    started: Time,
    /// `None` if the servers were named.
    discovery: Option<Discovery>,
    traces: HashMap<u32, JoinHandle<()>>,
    /// When each server that has not come back was last traced, oldest first.
    vacancies: VecDeque<Time>,
    untraced: HashMap<u32, Untraced>,
    /// Servers that could not be opened in the last scan. Once is no failure: a process may be coming or going.
    unopened: HashSet<u32>,
}

/// Returns at shutdown, or when every server named in `options` has exited.
pub fn run(options: &Options, recorder: Recorder, shutdown: &Shutdown) -> Result<()> {
    host::forbid_core_dumps().context("cannot turn core dumps off")?;
    let (messages, inbox) = mpsc::channel();
    let sender = messages.clone();
    shutdown.on_request(move || _ = sender.send(Message::Stop));
    let mut agent = Agent {
        recorder,
        shutdown: shutdown.clone(),
        options: options.clone(),
        messages,
        stop: Arc::default(),
        started: Time::now(),
        discovery: options.pids.is_empty().then(Discovery::default),
        traces: HashMap::new(),
        vacancies: VecDeque::new(),
        untraced: HashMap::new(),
        unopened: HashSet::new(),
    };
    let outcome = agent.attach_named(&options.pids).and_then(|()| agent.keep_tracing(&inbox));
    agent.finish();
    outcome
}

impl Agent {
    fn keep_tracing(&mut self, inbox: &Receiver<Message>) -> Result<()> {
        self.follow(false)?;
        if self.traces.is_empty() {
            self.vacancies.push_back(self.started);
            tracing::warn!(
                "waiting for an API server that can be traced; in a pod, whodid needs hostPID and a control-plane node"
            );
        }
        while self.discovery.is_some() || !self.traces.is_empty() {
            self.report_health();
            let is_settled = self.vacancies.is_empty() && self.unopened.is_empty();
            match inbox.recv_timeout(if is_settled { SLOW_SCAN } else { QUICK_SCAN }) {
                Ok(Message::Stop) => break,
                Ok(Message::Ended { pid, until }) => {
                    self.traces.remove(&pid);
                    self.vacancies.push_back(until.with_context(|| format!("tracing process {pid} failed"))?);
                    tracing::info!("no longer tracing process {pid}: it has exited");
                }
                Err(_) => {}
            }
            self.follow(true)?;
        }
        Ok(())
    }

    fn report_health(&self) {
        let Recorder { metrics, readiness, .. } = &self.recorder;
        metrics.attached.set(self.traces.len() as i64);
        metrics.untraceable.set(self.untraced.len() as i64);
        readiness.set(if !self.untraced.is_empty() {
            Err("an API server cannot be traced; the log says why")
        } else if self.traces.is_empty() {
            Err("no API server is traced")
        } else {
            Ok(())
        });
    }

    fn gap(&self, from: Time, to: Time, cause: GapCause, reason: &str) {
        let pipeline = &self.recorder.pipeline;
        pipeline.submit(Record::Gap(Gap::new(pipeline.node(), from, to, cause, reason)));
    }

    fn untraced_gap(&self, pid: u32, from: Time, to: Time) {
        self.gap(from, to, GapCause::Untraceable, &format!("the API server in process {pid} could not be traced"));
    }

    /// A stretch for a process that begins now. `server` is `None` if the process cannot be opened.
    fn new_stretch(&self, pid: u32, server: Option<&Server>) -> Stretch {
        let address = server.map(|server| server.settings.address.to_string().into());
        let origin = Origin { source: Source::Ebpf, server: address, pid: Some(pid), ..Origin::default() };
        let authority = server.and_then(|server| server.settings.authority.clone());
        let stretch = self.recorder.pipeline.new_stretch(origin, authority, GUARANTEES);
        Stretch { searching_since: self.discovery.is_some().then_some(self.started), ..stretch }
    }

    fn attach_named(&mut self, pids: &[u32]) -> Result<()> {
        let mut pids = pids.to_vec();
        pids.sort_unstable();
        pids.dedup();
        let failed = |pid: &u32| format!("cannot trace process {pid}");
        // If one is wrong, none is touched.
        let open = |pid: &u32| {
            let server = Server::open(*pid)?;
            let plan = server.plan()?;
            Check::require_all(&plan.checks).map(|()| (server, plan))
        };
        let servers = pids.iter().map(|pid| open(pid).with_context(|| failed(pid))).collect::<Result<Vec<_>>>()?;
        let mut traces = vec![];
        for (pid, (server, plan)) in pids.iter().zip(servers) {
            let stretch = self.new_stretch(*pid, Some(&server));
            traces.push(
                Trace::attach(server, plan, stretch, &self.recorder, &self.options).with_context(|| failed(pid))?,
            );
        }
        pids.iter().zip(traces).try_for_each(|(pid, trace)| self.spawn(*pid, trace))
    }

    /// Attaches to each server that has no trace. `is_late` is false for those that were there first.
    fn follow(&mut self, is_late: bool) -> Result<()> {
        let Some(discovery) = &mut self.discovery else { return Ok(()) };
        let servers = discovery.scan().context("cannot list processes")?;
        for (pid, gone) in self.untraced.extract_if(|pid, _| !servers.contains(pid)).collect::<Vec<_>>() {
            let now = Time::now();
            self.untraced_gap(pid, gone.unreported_since, now);
            let last = Stretch { id: Uuid::now_v7(), from: now, to: now, end: Some(End::ServerExited), ..gone.marker };
            self.recorder.pipeline.vouch(&last);
        }
        if !self.traces.is_empty() {
            self.vacancies.retain(|since| Time::now().since(*since) < RESTART_WINDOW);
        }
        let unopened_before = std::mem::take(&mut self.unopened);
        for pid in servers {
            let was_just_tried = self.untraced.get(&pid).is_some_and(|known| known.last_attempt.elapsed() < RETRY);
            if self.traces.contains_key(&pid) || was_just_tried {
                continue;
            }
            match Server::open(pid) {
                Ok(server) => self.try_to_trace(pid, server, is_late)?,
                Err(error) if unopened_before.contains(&pid) => {
                    self.note_untraced(pid, self.new_stretch(pid, None), self.started, &error)
                }
                Err(_) => _ = self.unopened.insert(pid),
            }
        }
        Ok(())
    }

    fn try_to_trace(&mut self, pid: u32, server: Server, is_late: bool) -> Result<()> {
        let unseen_since = server.started.max(self.started);
        let stretch = self.new_stretch(pid, Some(&server));
        let plan = server.plan();
        let attach = |plan| Trace::attach(server, plan, stretch.clone(), &self.recorder, &self.options);
        let trace = match plan.and_then(attach) {
            Ok(trace) => trace,
            Err(error) => {
                self.note_untraced(pid, stretch, unseen_since, &error);
                return Ok(());
            }
        };
        self.untraced.remove(&pid);
        let attached = trace.stretch.from;
        match self.vacancies.pop_front() {
            Some(since) => {
                self.gap(since.min(unseen_since), attached, GapCause::ServerDown, "the API server was down or starting")
            }
            None if is_late => {
                self.gap(unseen_since, attached, GapCause::ServerStarting, "a new API server was starting")
            }
            None => {}
        }
        self.spawn(pid, trace)
    }

    /// Reports the first failure in the log and in coverage, and the time between later ones as gaps.
    fn note_untraced(&mut self, pid: u32, stretch: Stretch, unseen_since: Time, error: &anyhow::Error) {
        let now = Time::now();
        let untraced = match self.untraced.remove(&pid) {
            Some(known) => {
                self.untraced_gap(pid, known.unreported_since, now);
                Untraced { unreported_since: now, last_attempt: Instant::now(), ..known }
            }
            None => {
                tracing::error!("cannot trace process {pid}: {error:#}");
                let marker = Stretch { from: unseen_since, to: unseen_since, end: Some(End::Stopped), ..stretch };
                self.recorder.pipeline.vouch(&marker);
                Untraced { marker, unreported_since: unseen_since, last_attempt: Instant::now() }
            }
        };
        self.untraced.insert(pid, untraced);
    }

    fn spawn(&mut self, pid: u32, mut trace: Trace) -> Result<()> {
        self.recorder.pipeline.vouch(&trace.stretch);
        let stop = self.stop.clone();
        let messages = self.messages.clone();
        let thread = self.shutdown.spawn(&format!("trace-{pid}"), move || {
            let until = trace.run(&stop).map(|()| trace.stretch.to);
            // Detaching takes a while, and the next server may be up by then.
            _ = messages.send(Message::Ended { pid, until });
        })?;
        self.traces.insert(pid, thread);
        self.report_health();
        tracing::info!("ready: tracing the API server in process {pid}");
        Ok(())
    }

    fn finish(mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let now = Time::now();
        if let Some(since) = self.vacancies.front().filter(|_| self.discovery.is_some() && self.traces.is_empty()) {
            self.gap(*since, now, GapCause::NoServer, "no API server was traced");
        }
        for (pid, untraced) in &self.untraced {
            self.untraced_gap(*pid, untraced.unreported_since, now);
        }
        for (_, thread) in self.traces.drain() {
            _ = thread.join();
        }
    }
}
