//! Loads the probes on a kernel that is locked down for confidentiality.
//!
//! Such a kernel forbids reads of its own memory, and allows the reads of a process's that the probes make.
//! aya takes it for one from before 5.5, and turns each read into the old `bpf_probe_read`, which is forbidden too.
//! So here the programs go to the kernel as they were compiled. aya still makes the maps, and attaches.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use aya::{Ebpf, maps::Map, programs::UProbe};
use aya_obj::Object;

use crate::sys::bpf;

/// Whether aya would rewrite the probes' reads.
pub fn is_in_force() -> bool {
    !aya::features().bpf_probe_read_kernel()
}

/// The programs of an object, ready for the kernel.
pub struct Programs {
    object: Object,
    types: OwnedFd,
}

impl Programs {
    /// `ebpf` was made from the same `bytes`, and has all its maps until the programs are loaded.
    pub fn link(bytes: &[u8], ebpf: &Ebpf) -> Result<Self> {
        let mut object = Object::parse(bytes)?;
        let features = aya::features().btf().context("the kernel takes no BTF")?;
        let types = object.fixup_and_sanitize_btf(features)?.context("the probes have no BTF")?;
        let types = bpf::load_types(&types.to_bytes()).context("the kernel refused the probes' BTF")?;

        let definitions = std::mem::take(&mut object.maps);
        let maps = definitions.iter().map(|(name, definition)| {
            let descriptor = ebpf.map(name).and_then(descriptor_of).with_context(|| format!("no map is {name}"))?;
            Ok((name.as_str(), descriptor, definition))
        });
        let code_sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(maps.collect::<Result<Vec<_>>>()?.into_iter(), &code_sections)?;
        object.relocate_calls(&code_sections)?;
        Ok(Self { object, types })
    }

    pub fn load(&self, name: &str) -> Result<UProbe> {
        let program = self.object.programs.get(name).context("it is missing")?;
        let function = self.object.functions.get(&program.function_key()).context("it has no code")?;
        bpf::load_probe(name, &program.license, function, self.types.as_fd())
    }
}

/// `None` for a kind of map that the probes do not have.
fn descriptor_of(map: &Map) -> Option<RawFd> {
    let (Map::Array(data) | Map::HashMap(data) | Map::LruHashMap(data) | Map::ProgramArray(data) | Map::RingBuf(data)) =
        map
    else {
        return None;
    };
    Some(data.fd().as_fd().as_raw_fd())
}
