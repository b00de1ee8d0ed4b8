//! One server's probes in the kernel. Nothing is pinned, so they go when whodid does, however it ends.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{Array, HashMap, MapData, RingBuf},
};
use bytemuck::Zeroable;
use rustix::time::{ClockId, clock_gettime};
use whodid_ebpf::{control, layout::Layout};

use super::{
    Check,
    contents::{self, ContentsRing},
    links::{self, Links},
    loader::AbsentMemory,
    plan::{BEGIN, Plan},
    process::Server,
};
use crate::{gobin::Architecture, pipeline::policy::Policy, record::Time};

/// The probes for servers of one architecture. They are built by `cargo xtask build-ebpf`.
pub fn object(architecture: Architecture) -> &'static [u8] {
    match architecture {
        Architecture::X86_64 => aya::include_bytes_aligned!("../../../bpf/probes-x86_64.o"),
        Architecture::Arm64 => aya::include_bytes_aligned!("../../../bpf/probes-aarch64.o"),
    }
}

/// This program uses every feature of the kernel that any other does.
const TRIAL_PROGRAM: &str = "fail";

pub struct Probes {
    _links: Links,
    /// Off the read path, the probe that waits for a first request.
    greeter: Links,
    _programs: Ebpf,
    /// What the probes take for the wall clock at zero on their own.
    epoch: Time,
    /// When they began to report, on their own clock.
    pub armed_nanos: u64,
    pub events: RingBuf<MapData>,
    pub contents: ContentsRing,
    control: Array<MapData, u64>,
}

/// Entries by a map's name, in place of those that it was compiled with. For `EVENTS` they are bytes.
pub type MapSizes = [(String, u32)];

/// The probes' loss counters.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Losses {
    pub events: u64,
    pub requests: u64,
    /// Requests whose context could not be followed. Each is among `events` too.
    pub unfollowed: u64,
}

/// The probes' clock.
pub fn monotonic_nanos() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).map_or(0, |time| time.as_nanos() as u64)
}

/// Both clocks at one instant.
pub struct Clocks {
    pub wall: Time,
    pub monotonic_nanos: u64,
}

impl Clocks {
    /// The most by which the two may be read apart.
    pub const ERROR: Duration = Duration::from_micros(100);

    /// A thread that is preempted between the two readings would shift every record, so it reads again.
    pub fn read() -> Self {
        let mut tries = 0;
        loop {
            let clocks = Self { monotonic_nanos: monotonic_nanos(), wall: Time::now() };
            tries += 1;
            if monotonic_nanos().saturating_sub(clocks.monotonic_nanos) < Self::ERROR.as_nanos() as u64 || tries == 4 {
                return clocks;
            }
        }
    }

    /// The wall clock at zero on the probes' clock.
    pub fn epoch(&self) -> Time {
        self.wall.plus_micros(-(self.monotonic_nanos / 1000).cast_signed())
    }
}

fn native_object() -> Result<&'static [u8]> {
    Architecture::NATIVE.map(object).context("there are no probes for this machine's architecture")
}

fn create_maps(layout: &Layout, sizes: &MapSizes) -> Result<Ebpf> {
    // The probes read no kernel types, so the kernel's BTF is not needed.
    let mut loader = EbpfLoader::new();
    if layout.copy_objects != 0 {
        loader.map_max_entries("CONTENTS", contents::RING_BYTES);
    }
    for (name, entries) in sizes {
        loader.map_max_entries(name, *entries);
    }
    loader
        .btf(None)
        .verifier_log_level(VerifierLogLevel::STATS)
        .override_global("LAYOUT", bytemuck::bytes_of(layout), true)
        .load(native_object()?)
        .context("the kernel refused the probes' maps")
}

/// Has the kernel verify one program, before any server is known.
pub fn try_load() -> Result<()> {
    // A map's size does not matter here, and the full ones take megabytes.
    let sizes = ["SCRATCH", "REQUESTS", "NOTES", "OBJECT_TYPES", "WRITER_TYPES"].map(|name| (name.to_owned(), 1));
    let mut ebpf = create_maps(&Layout::zeroed(), &sizes)?;
    links::load(native_object()?, &mut ebpf, &[TRIAL_PROGRAM].into(), AbsentMemory::Miss).map(drop)
}

/// Has the kernel verify the probes, and attaches them to nothing.
pub fn check_load(plan: &Plan) -> Check {
    let load_all = |mut ebpf: Ebpf| {
        let names: Vec<_> = ebpf.programs().map(|(name, _)| name.to_owned()).collect();
        links::load(native_object()?, &mut ebpf, &names.iter().map(String::as_str).collect(), AbsentMemory::WaitFor)
    };
    let outcome = create_maps(&plan.layout(), &[]).and_then(load_all).map(|absent_memory| match absent_memory {
        AbsentMemory::WaitFor => "accepted; the probes wait for memory that the kernel is moving".into(),
        AbsentMemory::Miss => {
            "accepted; the probes miss memory that the kernel is moving, as they do before Linux 7.0".into()
        }
    });
    let remedy =
        "check that the BPF JIT is on and no policy forbids bpf(2); otherwise report this, with the kernel's version";
    Check { subject: "verifier".into(), outcome: outcome.map_err(|error| format!("{error:#}; {remedy}")) }
}

impl Probes {
    /// The probes stay idle until all are in place.
    pub fn attach(
        server: &Server,
        plan: &Plan,
        policy: &Policy,
        sizes: &MapSizes,
        absent_memory: AbsentMemory,
    ) -> Result<Self> {
        Check::require_all(&plan.checks)?;
        ensure!(
            Some(plan.architecture) == Architecture::NATIVE,
            "it is built for {}, and runs under an emulator; run a server that is built for this machine",
            plan.architecture
        );
        let layout = Layout {
            report_reads: policy.wants_reads().into(),
            omits_routine: (*policy == Policy::Writes && !plan.is_on_read_path()).into(),
            ..plan.layout()
        };
        let mut ebpf = create_maps(&layout, sizes)?;
        // Off the read path, the probe at a request's start only waits for a first one.
        let needs_begin = plan.is_on_read_path() || !server.settings.is_declared;
        let sites: Vec<_> = plan.sites().filter(|site| needs_begin || site.program != BEGIN).collect();
        links::load(native_object()?, &mut ebpf, &sites.iter().map(|site| site.program).collect(), absent_memory)?;
        let mut links = Links::attach(&mut ebpf, server, &sites)?;
        let greeter = if plan.is_on_read_path() { Links::default() } else { links.split_off(BEGIN) };
        let mut take = |name: &str| ebpf.take_map(name).with_context(|| format!("the probes have no map {name}"));
        let (events, control) = (RingBuf::try_from(take("EVENTS")?)?, Array::try_from(take("CONTROL")?)?);
        let contents = ContentsRing::new(RingBuf::try_from(take("CONTENTS")?)?);
        let mut object_types = HashMap::<_, u64, u64>::try_from(take("OBJECT_TYPES")?)?;
        for (itab, offset) in &plan.object_types {
            object_types.insert(itab, offset, 0)?;
        }
        let mut writer_types = HashMap::<_, u64, [u32; 5]>::try_from(take("WRITER_TYPES")?)?;
        for (ty, way) in plan.writer_types() {
            writer_types.insert(ty, bytemuck::cast::<_, [u32; 5]>(*way), 0)?;
        }
        let mut probes =
            Self { _links: links, _programs: ebpf, greeter, epoch: Time(0), armed_nanos: 0, events, contents, control };
        probes.set_epoch(Clocks::read().epoch())?;
        probes.armed_nanos = monotonic_nanos();
        probes.control.set(control::TRUST_FROM, probes.armed_nanos, 0)?;
        Ok(probes)
    }

    /// Follows a step of the wall clock. A request's id has its time of receipt, so smaller moves are ignored.
    pub fn set_epoch(&mut self, epoch: Time) -> Result<()> {
        if epoch.since(self.epoch).max(self.epoch.since(epoch)) > 2 * Clocks::ERROR {
            self.epoch = epoch;
            self.control.set(control::EPOCH, epoch.0.wrapping_mul(1000).cast_unsigned(), 0)?;
        }
        Ok(())
    }

    /// Removes what only served [`Self::has_served`].
    pub fn stop_greeting(&mut self) {
        self.greeter = Links::default();
    }

    pub fn disarm(&mut self) -> Result<()> {
        Ok(self.control.set(control::TRUST_FROM, 0, 0)?)
    }

    /// Whether a request has come to the API handler since the probes were attached.
    pub fn has_served(&self) -> Result<bool> {
        Ok(self.control.get(&control::HAS_SERVED, 0)? != 0)
    }

    pub fn losses(&self) -> Result<Losses> {
        Ok(Losses {
            unfollowed: self.control.get(&control::UNFOLLOWED, 0)?,
            requests: self.control.get(&control::LOST_REQUESTS, 0)?,
            events: self.control.get(&control::LOSSES, 0)?,
        })
    }
}
