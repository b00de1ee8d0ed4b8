//! Loads programs, ties them to their sites, and takes them off again.

use std::{collections::BTreeSet, sync::RwLock};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{
        UProbe,
        uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope},
    },
};

use super::{
    loader::{self, AbsentMemory},
    plan::Site,
    process::Server,
};

/// The kernel takes a tenth of a second to remove a link, and makes none meanwhile. If the two took turns, a server
/// that has restarted would wait for its probes until the old ones were gone. So attaching takes this for writing,
/// which goes first, and each removal takes it for reading.
static TURN: RwLock<()> = RwLock::new(());

/// Programs at their sites, for as long as this lives.
#[derive(Default)]
pub struct Links(Vec<(&'static str, UProbeLink)>);

impl Links {
    /// Attaches the programs of `sites`, which [`load`] has put into `ebpf`.
    pub fn attach(ebpf: &mut Ebpf, server: &Server, sites: &[&Site]) -> Result<Self> {
        let link = |site: &&Site| {
            let probe = program(ebpf, site.program)?;
            let point = UProbeAttachPoint { location: site.file_offset.into(), cookie: Some(site.cookie) };
            let id = (probe.attach(point, server.executable_path(), UProbeScope::OneProcess(server.pid)))
                .with_context(|| format!("cannot attach the probe `{}`", site.program))?;
            Ok((site.program, probe.take_link(id)?))
        };
        let _turn = TURN.write();
        sites.iter().map(link).collect::<Result<_>>().map(Self)
    }

    /// Takes out the links of one program.
    pub fn split_off(&mut self, name: &str) -> Self {
        Self(self.0.extract_if(.., |(program, _)| *program == name).collect())
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        for link in self.0.drain(..) {
            let _turn = TURN.read();
            drop(link);
        }
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut UProbe> {
    Ok(ebpf.program_mut(name).context("a probe is missing")?.try_into()?)
}

/// Has the kernel verify them, and gives what they will do: they miss absent memory unless it allows them to wait.
/// `ebpf` was made from `object`, and still has all its maps.
pub fn load(object: &[u8], ebpf: &mut Ebpf, names: &BTreeSet<&str>, wanted: AbsentMemory) -> Result<AbsentMemory> {
    if wanted == AbsentMemory::WaitFor {
        match load_waiting(object, ebpf, names) {
            Ok(loaded) => {
                for (name, probe) in names.iter().zip(loaded) {
                    *program(ebpf, name)? = probe;
                }
                return Ok(AbsentMemory::WaitFor);
            }
            Err(error) => tracing::debug!("the kernel takes no probes that wait for memory: {error:#}"),
        }
    }
    let as_compiled = loader::is_locked_down().then(|| loader::Programs::link(object, ebpf)).transpose()?;
    for name in names {
        let probe = program(ebpf, name)?;
        let outcome = match &as_compiled {
            Some(programs) => programs.load(name, AbsentMemory::Miss).map(|loaded| *probe = loaded),
            None => probe.load().map_err(Into::into),
        };
        outcome.with_context(|| format!("the kernel refused the probe `{name}`"))?;
    }
    Ok(AbsentMemory::Miss)
}

fn load_waiting(object: &[u8], ebpf: &Ebpf, names: &BTreeSet<&str>) -> Result<Vec<UProbe>> {
    let programs = loader::Programs::link(object, ebpf)?;
    names.iter().map(|name| programs.load(name, AbsentMemory::WaitFor)).collect()
}
