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

use super::{lockdown, plan::Site, process::Server};

/// The kernel takes a tenth of a second to remove a link, and makes none meanwhile. If the two took turns, a server
/// that has restarted would wait for its probes until the old ones were gone. So attaching takes this for writing,
/// which goes first, and each removal takes it for reading.
static TURN: RwLock<()> = RwLock::new(());

/// Programs at their sites, for as long as this lives.
#[derive(Default)]
pub struct Links(Vec<(&'static str, UProbeLink)>);

impl Links {
    /// Loads the programs of `sites`, and attaches them. `ebpf` is as for [`load`].
    pub fn attach(object: &[u8], ebpf: &mut Ebpf, server: &Server, sites: &[&Site]) -> Result<Self> {
        load(object, ebpf, sites.iter().map(|site| site.program).collect())?;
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

/// Has the kernel verify them. `ebpf` was made from `object`, and still has all its maps.
pub fn load(object: &[u8], ebpf: &mut Ebpf, names: BTreeSet<&str>) -> Result<()> {
    let as_compiled = lockdown::is_in_force().then(|| lockdown::Programs::link(object, ebpf)).transpose()?;
    for name in names {
        let probe = program(ebpf, name)?;
        let outcome = match &as_compiled {
            Some(programs) => programs.load(name).map(|loaded| *probe = loaded),
            None => probe.load().map_err(Into::into),
        };
        outcome.with_context(|| format!("the kernel refused the probe `{name}`"))?;
    }
    Ok(())
}
