//! Loads programs and ties them to their sites.
//!
//! The kernel takes a tenth of a second to remove a link. From Linux 6.10 one link can hold all the sites of a
//! program, and a hit also gets to the program sooner. aya makes only the older kind, which holds one site.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CString,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{
        UProbe,
        uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope},
    },
};
use rustix::io::Errno;

use super::{
    as_compiled::{self, Programs},
    plan::{BEGIN, Site},
    process::Server,
};
use crate::sys::bpf::{self, LinkKind, Sites};

/// One program at its sites, for as long as this lives.
#[expect(dead_code, reason = "the descriptors are only held")]
pub enum Link {
    Shared { program: OwnedFd, link: OwnedFd },
    Single(Vec<UProbeLink>),
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut UProbe> {
    Ok(ebpf.program_mut(name).context("a probe is missing")?.try_into()?)
}

/// Loads them for links of one site each. `ebpf` was made from `object`, and still has all its maps.
pub fn load(object: &[u8], ebpf: &mut Ebpf, names: BTreeSet<&str>) -> Result<()> {
    let as_compiled = as_compiled::is_locked_down().then(|| Programs::link(object, ebpf)).transpose()?;
    for name in names {
        let probe = program(ebpf, name)?;
        let outcome = match &as_compiled {
            Some(programs) => (programs.load(name, LinkKind::Single))
                .and_then(|loaded| bpf::into_probe(name, &loaded))
                .map(|loaded| *probe = loaded),
            None => probe.load().map_err(Into::into),
        };
        outcome.with_context(|| format!("the kernel refused the probe `{name}`"))?;
    }
    Ok(())
}

/// Whether the kernel has links of many sites that follow a whole process. The first ones followed one thread, and
/// the change that mended this also made a negative process id invalid (commit 46ba0e49b642). libbpf asks the same.
fn can_share(programs: &Programs) -> bool {
    let Ok(program) = programs.load(BEGIN, LinkKind::Shared) else { return false };
    let error_for = |pid: i32| {
        let sites = Sites { path: c"/", offsets: &[0], cookies: &[0], pid };
        bpf::link_sites(program.as_fd(), &sites).err().as_ref().and_then(io::Error::raw_os_error)
    };
    error_for(0) == Some(Errno::BADF.raw_os_error()) && error_for(-1) == Some(Errno::INVAL.raw_os_error())
}

/// Loads the programs of `sites`, and attaches them. `ebpf` is as for [`load`].
pub fn attach(
    object: &[u8],
    ebpf: &mut Ebpf,
    server: &Server,
    sites: &[&Site],
) -> Result<BTreeMap<&'static str, Link>> {
    let mut by_program = BTreeMap::<_, Vec<&Site>>::new();
    sites.iter().for_each(|site| by_program.entry(site.program).or_default().push(site));
    let shared = Programs::link(object, ebpf).ok().filter(can_share);
    if shared.is_none() {
        load(object, ebpf, by_program.keys().copied().collect())?;
    }
    let attach = |(name, sites): (&'static str, Vec<&Site>)| {
        let link = match &shared {
            Some(programs) => attach_shared(programs, name, server, &sites),
            None => attach_singly(program(ebpf, name)?, server, &sites),
        };
        Ok((name, link.with_context(|| format!("cannot attach the probe `{name}`"))?))
    };
    by_program.into_iter().map(attach).collect()
}

fn attach_shared(programs: &Programs, name: &str, server: &Server, sites: &[&Site]) -> Result<Link> {
    let program = programs.load(name, LinkKind::Shared).context("the kernel refused it; `whodid doctor` says why")?;
    let (offsets, cookies): (Vec<_>, Vec<_>) = sites.iter().map(|site| (site.file_offset, site.cookie)).unzip();
    let path = CString::new(server.executable_path().into_os_string().into_vec())?;
    let sites = Sites { path: &path, offsets: &offsets, cookies: &cookies, pid: server.pid.get().try_into()? };
    let link = bpf::link_sites(program.as_fd(), &sites)?;
    Ok(Link::Shared { program, link })
}

fn attach_singly(program: &mut UProbe, server: &Server, sites: &[&Site]) -> Result<Link> {
    let attach = |site: &&Site| {
        let point = UProbeAttachPoint { location: site.file_offset.into(), cookie: Some(site.cookie) };
        let id = program.attach(point, server.executable_path(), UProbeScope::OneProcess(server.pid))?;
        Ok(program.take_link(id)?)
    };
    sites.iter().map(attach).collect::<Result<_>>().map(Link::Single)
}
