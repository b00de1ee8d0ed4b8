//! Keeps a trace on every API server, and reports the time between them as gaps.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    Check, Discovery, Server,
    attachment::Attachment,
    blind_spots::BlindSpots,
    discover::Found,
    loader::AbsentMemory,
    membership::{Membership, Newcomer, Place},
    process::FileId,
    settings::ServerSettings,
    trace::Trace,
    untraced::Untraced,
    vacancies::{Seat, Vacancies},
};
use crate::{
    capture::Recorder,
    diff::Values,
    record::{Gap, GapCause, Guarantees, Origin, Proof, Record, Source, Stretch, Time},
    shutdown::Shutdown,
};

/// The probes sit inside the server, behind authentication and in front of etcd.
const GUARANTEES: Guarantees = Guarantees {
    every_client: true,
    refusals_and_reads: true,
    authenticated_user: true,
    // Each trace says these two for itself.
    stored_writes: Proof::Always,
    changed_fields: false,
    every_server: false,
    request_details: true,
};

/// A server takes over a second to start, so the quick scan finds it before its first request.
const QUICK_SCAN: Duration = Duration::from_millis(200);
const SLOW_SCAN: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Options {
    /// Empty to find the servers.
    pub pids: Vec<u32>,
    /// The names of programs that are to be found too.
    pub also_trace: Vec<String>,
    pub cluster_ca: Option<PathBuf>,
    pub map_sizes: Vec<(String, u32)>,
    /// For tests: an aggregated server's probes leave the read path too.
    pub keeps_off_reads: bool,
    /// The probes wait only where the kernel allows it.
    pub absent_memory: AbsentMemory,
    /// `None` to copy no object out of the server.
    pub changes: Option<Values>,
}

enum Message {
    Stop,
    /// The wait for a process's first request is over. The attachment comes back if there was one.
    Waited {
        pid: u32,
        attachment: Result<Option<Box<Attachment>>>,
        arrival: Arrival,
    },
    /// A trace is over, with the time until which it saw its server or with what went wrong.
    Ended {
        pid: u32,
        until: Result<Time>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    /// The process was there when the agent started.
    First,
    Later,
}

/// A server that is being traced.
struct Traced {
    thread: JoinHandle<()>,
    stop: Arc<AtomicBool>,
    settings: ServerSettings,
    seat: Seat,
    is_home: bool,
}

struct Agent {
    recorder: Recorder,
    shutdown: Shutdown,
    options: Options,
    messages: Sender<Message>,
    /// Ends the waits for a first request.
    stop: Arc<AtomicBool>,
    started: Time,
    /// `None` if the servers were named.
    discovery: Option<Discovery>,
    membership: Membership,
    blind_spots: BlindSpots,
    traces: HashMap<u32, Traced>,
    /// The processes that have the probes in place, and have not served yet.
    waiting: HashMap<u32, JoinHandle<()>>,
    /// Other clusters' servers, which are left alone.
    guests: HashSet<u32>,
    vacancies: Vacancies,
    untraced: Untraced,
    /// Servers that could not be opened in the last scan. Once is no failure: a process may be coming or going.
    unopened: HashSet<u32>,
}

/// Returns at shutdown, or when every server named in `options` has exited.
pub fn run(options: &Options, recorder: Recorder, shutdown: &Shutdown) -> Result<()> {
    crate::capture::forbid_core_dumps().context("cannot turn core dumps off")?;
    let (messages, inbox) = mpsc::channel();
    let sender = messages.clone();
    shutdown.on_request(move || _ = sender.send(Message::Stop));
    let mut agent = Agent {
        membership: Membership::new(options.cluster_ca.clone(), recorder.pipeline.cluster_name(), &recorder.earlier),
        untraced: Untraced::new(recorder.pipeline.clone()),
        recorder,
        shutdown: shutdown.clone(),
        options: options.clone(),
        messages,
        stop: Arc::default(),
        started: Time::now(),
        discovery: options.pids.is_empty().then(|| Discovery::new(options.also_trace.clone())),
        blind_spots: BlindSpots::default(),
        traces: HashMap::new(),
        waiting: HashMap::new(),
        guests: HashSet::new(),
        vacancies: Vacancies::default(),
        unopened: HashSet::new(),
    };
    let outcome = agent.attach_named(&options.pids).and_then(|()| agent.keep_tracing(&inbox));
    outcome.and(agent.finish(&inbox))
}

impl Agent {
    fn keep_tracing(&mut self, inbox: &Receiver<Message>) -> Result<()> {
        self.follow(Arrival::First)?;
        if self.traces.is_empty() {
            self.vacancies.open(self.started, None);
        }
        if self.traces.is_empty() && self.waiting.is_empty() {
            tracing::warn!(
                "waiting for an API server that can be traced; in a pod, whodid needs hostPID and a control-plane node"
            );
        }
        while self.discovery.is_some() || !self.traces.is_empty() || !self.waiting.is_empty() {
            self.report_health();
            let is_settled = self.vacancies.oldest().is_none() && self.unopened.is_empty();
            match inbox.recv_timeout(if is_settled { SLOW_SCAN } else { QUICK_SCAN }) {
                Ok(Message::Stop) => break,
                Ok(Message::Waited { pid, attachment, arrival }) => self.end_wait(pid, attachment, arrival)?,
                Ok(Message::Ended { pid, until }) => {
                    self.end_trace(pid, until.with_context(|| format!("tracing process {pid} failed"))?)
                }
                Err(_) => {}
            }
            self.follow(Arrival::Later)?;
        }
        Ok(())
    }

    fn end_trace(&mut self, pid: u32, until: Time) {
        if let Some(exited) = self.traces.remove(&pid).filter(|traced| !traced.stop.load(Ordering::Relaxed)) {
            self.vacancies.open(until, Some(exited.seat));
            tracing::info!("no longer tracing process {pid}: it has exited");
        }
    }

    /// The cluster's own server is now known, so the next scan places anew what was placed without it.
    fn reconsider(&mut self) {
        self.guests.clear();
        for (pid, traced) in self.traces.iter().filter(|(_, traced)| traced.seat.is_aggregated || !traced.is_home) {
            let place = self.place(&traced.settings, traced.seat.is_aggregated);
            if matches!(place, Place::Guest { .. }) || self.membership.name_in(&place) != traced.seat.cluster {
                tracing::info!("process {pid} was recorded under another cluster's name, which ends now");
                traced.stop.store(true, Ordering::Relaxed);
            }
        }
    }

    fn report_health(&self) {
        let Recorder { metrics, readiness, .. } = &self.recorder;
        metrics.attached.set(self.traces.len() as i64);
        metrics.untraceable.set(self.untraced.count() as i64);
        readiness.set(if self.untraced.count() > 0 {
            Err("an API server cannot be traced; the log says why")
        } else if self.traces.is_empty() {
            Err("no API server is traced")
        } else {
            self.blind_spots.recent().map_or(Ok(()), |spot| Err(spot.reason()))
        });
    }

    /// `cluster` is `None` for a gap in every cluster on the node.
    fn gap(&self, cluster: Option<Arc<str>>, from: Time, to: Time, cause: GapCause, reason: &str) {
        let pipeline = &self.recorder.pipeline;
        pipeline.submit(Record::Gap(Gap { cluster, ..Gap::new(pipeline.node(), from, to, cause, reason) }));
    }

    fn place(&self, settings: &ServerSettings, is_aggregated: bool) -> Place {
        let is_home_up = self.traces.values().any(|traced| traced.is_home && !traced.seat.is_aggregated);
        let newcomer = Newcomer { settings, is_aggregated, is_home_up };
        if self.discovery.is_some() { self.membership.place(newcomer) } else { self.membership.place_named(newcomer) }
    }

    /// A stretch for a process that begins now. `server` is `None` if the process cannot be opened.
    fn new_stretch(&self, pid: u32, server: Option<&Server>, is_aggregated: bool) -> Stretch {
        let address = server.map(|server| server.settings.address.to_string().into());
        let origin = Origin { source: Source::Ebpf, server: address, pid: Some(pid), ..Origin::default() };
        let place = server.map(|server| self.place(&server.settings, is_aggregated));
        let authority = match &place {
            Some(Place::Home { authority }) => authority.clone(),
            _ => server.and_then(|server| server.settings.authority.clone()),
        };
        let mut stretch = self.recorder.pipeline.new_stretch(origin, authority, GUARANTEES);
        if let Some(name) = place.and_then(|place| self.membership.name_in(&place)) {
            stretch.origin.cluster = Some(name);
        }
        let searching_since = self.discovery.is_some().then_some(self.started);
        Stretch { searching_since, aggregated: is_aggregated, ..stretch }
    }

    fn attach(&self, server: Server, plan: super::plan::Plan) -> Result<Attachment> {
        Attachment::new(server, plan, self.recorder.pipeline.policy(), &self.options)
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
        let attach = |(pid, (server, plan))| self.attach(server, plan).with_context(|| failed(pid));
        let mut attachments = pids.iter().zip(servers).map(attach).collect::<Result<Vec<_>>>()?;
        // An aggregated server takes its cluster from a main one.
        attachments.sort_by_key(|attachment| attachment.plan.is_aggregated);
        attachments.into_iter().try_for_each(|attachment| self.take_on(attachment, Arrival::First))
    }

    /// Attaches to each process that may be a server and has no probes.
    fn follow(&mut self, arrival: Arrival) -> Result<()> {
        let Some(discovery) = &mut self.discovery else { return Ok(()) };
        let found = discovery.scan().context("cannot list processes")?;
        let is_running = |pid: &u32| found.iter().any(|process| process.pid == *pid);
        self.guests.retain(is_running);
        self.untraced.retire(is_running);
        if !self.traces.is_empty() {
            self.vacancies.forget_old();
        }
        let unopened_before = std::mem::take(&mut self.unopened);
        let mut servers = vec![];
        for process @ Found { pid, .. } in found {
            let is_known = self.traces.contains_key(&pid) || self.waiting.contains_key(&pid);
            if is_known || self.guests.contains(&pid) || self.untraced.was_just_tried(pid) {
                continue;
            }
            match Server::open(pid) {
                Ok(server) if server.settings.may_serve() => servers.push((process, server)),
                Ok(_) => {}
                Err(error) if unopened_before.contains(&pid) => {
                    let stretch = self.new_stretch(pid, None, process.is_aggregated);
                    self.untraced.note(process, stretch, self.started, &error)
                }
                Err(_) => _ = self.unopened.insert(pid),
            }
        }
        // The likeliest to be the cluster's own goes first, since the others are placed by it.
        servers.sort_by_cached_key(|(process, Server { settings, started, .. })| {
            (process.is_aggregated, !self.membership.is_surely_home(settings), !settings.is_on_host, *started)
        });
        servers.into_iter().try_for_each(|(process, server)| self.try_to_trace(process, server, arrival))
    }

    /// Notes a server that is to be left alone, and says whether it is one.
    fn turn_away(&mut self, server: &Server, is_aggregated: bool) -> bool {
        let Place::Guest { reason } = self.place(&server.settings, is_aggregated) else { return false };
        tracing::info!("leaving process {} alone as another cluster's: {reason}", server.pid);
        self.guests.insert(server.pid.get());
        true
    }

    fn try_to_trace(&mut self, process: Found, server: Server, arrival: Arrival) -> Result<()> {
        if self.turn_away(&server, process.is_aggregated) {
            return Ok(());
        }
        let unseen_since = server.started.max(self.started);
        let is_declared = server.settings.is_declared;
        let stretch = self.new_stretch(process.pid, Some(&server), process.is_aggregated);
        match server.plan().and_then(|plan| self.attach(server, plan)) {
            Ok(attachment) => {
                self.untraced.forget(process.pid);
                self.take_on(attachment, arrival)
            }
            Err(error) => {
                // With no probes nothing shows which of an executable's processes serves, so the oldest stands for all.
                let has_exited = FileId::run_by(process.pid) != Some(process.file);
                if is_declared || !(has_exited || self.untraced.has_sibling(process)) {
                    self.untraced.note(process, stretch, unseen_since, &error);
                } else {
                    self.guests.insert(process.pid);
                }
                Ok(())
            }
        }
    }

    fn take_on(&mut self, attachment: Attachment, arrival: Arrival) -> Result<()> {
        match attachment.server.settings.is_declared {
            true => self.start_trace(attachment, arrival),
            false => self.wait_for(attachment, arrival),
        }
    }

    fn wait_for(&mut self, attachment: Attachment, arrival: Arrival) -> Result<()> {
        let pid = attachment.server.pid.get();
        tracing::info!("process {pid} has an API server's executable, and counts as one from its first request on");
        let stop = self.stop.clone();
        let messages = self.messages.clone();
        let thread = self.shutdown.spawn(&format!("wait-{pid}"), move || {
            let attachment = attachment.wait_until_it_serves(&stop).map(|serves| serves.then(|| attachment.into()));
            _ = messages.send(Message::Waited { pid, attachment, arrival });
        })?;
        self.waiting.insert(pid, thread);
        Ok(())
    }

    fn end_wait(&mut self, pid: u32, attachment: Result<Option<Box<Attachment>>>, arrival: Arrival) -> Result<()> {
        self.waiting.remove(&pid);
        let Some(mut attachment) = attachment.with_context(|| format!("watching process {pid} failed"))? else {
            return Ok(());
        };
        // It has now opened its port and written its certificates.
        attachment.server.read_settings_again();
        if self.turn_away(&attachment.server, attachment.plan.is_aggregated) {
            return Ok(());
        }
        self.start_trace(*attachment, arrival)
    }

    /// Reports the time for which a server that came after the agent was not traced.
    fn account_for_start(&mut self, seat: &Seat, attachment: &Attachment, arrival: Arrival) {
        let vacancy = self.vacancies.fill(seat);
        if arrival == Arrival::First {
            return;
        }
        let unseen_since = attachment.server.started.max(self.started);
        let cluster = seat.cluster.clone();
        match vacancy {
            Some(vacancy) => {
                let from = vacancy.since.min(unseen_since);
                self.gap(cluster, from, attachment.since, GapCause::ServerDown, "the API server was down or starting")
            }
            None => {
                let reason = "a new API server was starting";
                self.gap(cluster, unseen_since, attachment.since, GapCause::ServerStarting, reason)
            }
        }
    }

    fn start_trace(&mut self, attachment: Attachment, arrival: Arrival) -> Result<()> {
        let server = &attachment.server;
        let pid = server.pid.get();
        let is_aggregated = attachment.plan.is_aggregated;
        let stretch = self.new_stretch(pid, Some(server), is_aggregated);
        let settings = server.settings.clone();
        let place = self.place(&settings, is_aggregated);
        if !is_aggregated {
            self.membership.explain(pid, &settings, &place);
            self.membership.settle(&settings, &place);
        }
        let seat = Seat::of(&stretch);
        self.account_for_start(&seat, &attachment, arrival);

        let mut trace = Trace::new(attachment, stretch, &self.recorder, &self.options, &self.blind_spots)?;
        self.recorder.pipeline.vouch(&trace.stretch);
        let stop = Arc::<AtomicBool>::default();
        let (own_stop, messages) = (stop.clone(), self.messages.clone());
        let thread = self.shutdown.spawn(&format!("trace-{pid}"), move || {
            let until = trace.run(&own_stop).map(|()| trace.stretch.to);
            // Detaching takes a while, and the next server may be up by then.
            _ = messages.send(Message::Ended { pid, until });
        })?;
        let is_home = matches!(place, Place::Home { .. });
        self.traces.insert(pid, Traced { thread, stop, settings, seat, is_home });
        if is_home && !is_aggregated && self.discovery.is_some() {
            self.reconsider();
        }
        self.report_health();
        tracing::info!("ready: tracing the API server in process {pid}");
        Ok(())
    }

    fn finish(mut self, inbox: &Receiver<Message>) -> Result<()> {
        self.stop.store(true, Ordering::Relaxed);
        // A first request that came just now is in its probes' buffer, and still gets its record.
        self.waiting.drain().for_each(|(_, thread)| _ = thread.join());
        let last_waits = inbox.try_iter().try_for_each(|message| match message {
            Message::Waited { pid, attachment, arrival } => self.end_wait(pid, attachment, arrival),
            Message::Stop | Message::Ended { .. } => Ok(()),
        });
        self.traces.values().for_each(|traced| traced.stop.store(true, Ordering::Relaxed));
        let now = Time::now();
        if let Some(vacancy) = self.vacancies.oldest().filter(|_| self.discovery.is_some() && self.traces.is_empty()) {
            self.gap(None, vacancy.since, now, GapCause::NoServer, "no API server was traced");
        }
        self.untraced.finish(now);
        self.traces.drain().for_each(|(_, traced)| _ = traced.thread.join());
        last_waits
    }
}
