//! Keeps a trace on every API server, and reports the time between them as gaps.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{Check, Discovery, Server, trace::Trace};
use crate::{
    capture::Recorder,
    metrics::METRICS,
    record::{Gap, Record, Time},
    shutdown::Shutdown,
};

/// A server takes over a second to start, so the quick scan finds it before its first request.
const QUICK_SCAN: Duration = Duration::from_millis(200);
const SLOW_SCAN: Duration = Duration::from_secs(3);
/// For this long after one of several servers exits, a new one counts as its restart.
const RESTART_WINDOW: Duration = Duration::from_secs(600);
/// Between attempts on a server that could not be traced.
const RETRY: Duration = Duration::from_secs(30);

pub struct Options {
    /// Empty to find the servers.
    pub pids: Vec<u32>,
    pub map_sizes: Vec<(String, u32)>,
}

enum Message {
    Stop,
    Ended { pid: u32, until: Time },
}

struct Agent {
    recorder: Recorder,
    map_sizes: Vec<(String, u32)>,
    messages: Sender<Message>,
    stop: Arc<AtomicBool>,
    started: Time,
    traces: HashMap<u32, JoinHandle<()>>,
    /// When each server that has not come back was last traced, oldest first.
    vacancies: VecDeque<Time>,
    /// Servers that could not be traced: since when they go unseen, and the last attempt.
    refused: HashMap<u32, (Time, Instant)>,
}

/// Returns at shutdown, or when every server named in `options` has exited.
pub fn run(options: &Options, recorder: Recorder, shutdown: &Shutdown) -> Result<()> {
    let (messages, inbox) = mpsc::channel();
    let sender = messages.clone();
    shutdown.on_request(move || _ = sender.send(Message::Stop));
    let (traces, vacancies, refused) = Default::default();
    let mut agent = Agent {
        recorder,
        map_sizes: options.map_sizes.clone(),
        messages,
        stop: Arc::default(),
        started: Time::now(),
        traces,
        vacancies,
        refused,
    };

    let mut discovery = options.pids.is_empty().then(Discovery::default);
    match &mut discovery {
        Some(discovery) => agent.follow(discovery, false)?,
        None => agent.attach_named(&options.pids)?,
    }
    if agent.traces.is_empty() {
        agent.vacancies.push_back(agent.started);
        tracing::warn!(
            "waiting for an API server that can be traced; in a pod, whodid needs hostPID and a control-plane node"
        );
    }
    while discovery.is_some() || !agent.traces.is_empty() {
        METRICS.attached.set(agent.traces.len() as i64);
        METRICS.untraceable.set(agent.refused.len() as i64);
        match inbox.recv_timeout(if agent.vacancies.is_empty() { SLOW_SCAN } else { QUICK_SCAN }) {
            Ok(Message::Stop) => break,
            Ok(Message::Ended { pid, until }) => {
                tracing::info!("no longer tracing process {pid}: it has exited");
                agent.traces.remove(&pid);
                agent.vacancies.push_back(until);
            }
            Err(_) => {}
        }
        if let Some(discovery) = &mut discovery {
            agent.follow(discovery, true)?;
        }
    }
    agent.finish(discovery.is_some());
    Ok(())
}

impl Agent {
    fn gap(&self, from: Time, to: Time, reason: String) {
        self.recorder.pipeline.submit(Record::Gap(Gap::new(&self.recorder.node, from, to, reason, None)));
    }

    fn attach_named(&mut self, pids: &[u32]) -> Result<()> {
        let mut pids = pids.to_vec();
        pids.sort_unstable();
        pids.dedup();
        let failed = |pid: &u32| format!("cannot trace process {pid}");
        // If one is wrong, none is touched.
        let open = |pid: &u32| {
            Server::open(*pid)
                .and_then(|server| Ok((server.plan()?, server)))
                .and_then(|(plan, server)| Check::require_all(&plan.checks).map(|()| (server, plan)))
        };
        let servers = pids.iter().map(|pid| open(pid).with_context(|| failed(pid))).collect::<Result<Vec<_>>>()?;
        let attach = |(pid, (server, plan))| {
            Trace::attach(server, plan, &self.recorder, &self.map_sizes).with_context(|| failed(pid))
        };
        let traces = pids.iter().zip(servers).map(attach).collect::<Result<Vec<_>>>()?;
        pids.iter().zip(traces).try_for_each(|(pid, trace)| self.spawn(*pid, trace))
    }

    /// Attaches to each server that has no trace. `late` is false for those that were there first.
    fn follow(&mut self, discovery: &mut Discovery, late: bool) -> Result<()> {
        let servers = discovery.scan().context("cannot list processes")?;
        for (pid, (since, _)) in self.refused.extract_if(|pid, _| !servers.contains(pid)).collect::<Vec<_>>() {
            self.gap(since, Time::now(), untraceable(pid));
        }
        if !self.traces.is_empty() {
            self.vacancies.retain(|since| Time::now().since(*since) < RESTART_WINDOW);
        }
        for pid in servers {
            if self.traces.contains_key(&pid)
                || self.refused.get(&pid).is_some_and(|(_, tried)| tried.elapsed() < RETRY)
            {
                continue;
            }
            // A process that cannot even be opened is just coming or going.
            let Ok(server) = Server::open(pid) else { continue };
            let unseen_since = server.started.max(self.started);
            let attached = server.plan().and_then(|plan| Trace::attach(server, plan, &self.recorder, &self.map_sizes));
            let refused_since = self.refused.remove(&pid).map(|(since, _)| since);
            match attached {
                Ok(trace) => {
                    match self.vacancies.pop_front() {
                        Some(since) => self.gap(
                            since.min(unseen_since),
                            trace.watch.since,
                            "the API server was down or starting".into(),
                        ),
                        None if late => {
                            self.gap(unseen_since, trace.watch.since, "a new API server was starting".into())
                        }
                        None => {}
                    }
                    self.spawn(pid, trace)?;
                }
                Err(error) => {
                    let now = Time::now();
                    match refused_since {
                        Some(since) => self.gap(since, now, untraceable(pid)),
                        None => tracing::error!("cannot trace process {pid}: {error:#}"),
                    }
                    self.refused.insert(pid, (refused_since.map_or(unseen_since, |_| now), Instant::now()));
                }
            }
        }
        Ok(())
    }

    fn spawn(&mut self, pid: u32, mut trace: Trace) -> Result<()> {
        self.recorder.pipeline.watched(&trace.watch);
        let (stop, messages) = (self.stop.clone(), self.messages.clone());
        let thread = thread::Builder::new().name(format!("trace-{pid}")).spawn(move || {
            let until = trace.run(&stop).unwrap_or_else(|error| {
                tracing::error!("tracing process {pid} failed: {error:#}");
                trace.watch.until
            });
            // Detaching takes a while, and the next server may be up by then.
            _ = messages.send(Message::Ended { pid, until });
        })?;
        self.traces.insert(pid, thread);
        METRICS.attached.set(self.traces.len() as i64);
        tracing::info!("ready: tracing the API server in process {pid}");
        Ok(())
    }

    fn finish(mut self, following: bool) {
        self.stop.store(true, Ordering::Relaxed);
        let now = Time::now();
        if let Some(since) = self.vacancies.front().filter(|_| following && self.traces.is_empty()) {
            self.gap(*since, now, "no API server was traced".into());
        }
        for (pid, (since, _)) in &self.refused {
            self.gap(*since, now, untraceable(*pid));
        }
        for (_, thread) in self.traces.drain() {
            _ = thread.join();
        }
    }
}

fn untraceable(pid: u32) -> String {
    format!("the API server in process {pid} could not be traced")
}
