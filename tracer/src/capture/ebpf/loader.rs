//! Loads the probes in the two ways that aya cannot. aya still makes the maps, and attaches.
//!
//! - As programs that wait for memory. aya takes that from the object, which must also suit older kernels.
//! - As they were compiled, on a kernel that is locked down for confidentiality. Such a kernel forbids reads of its own
//!   memory, and allows the reads of a process's that the probes make. aya takes it for one from before 5.5, and turns
//!   each read into the old `bpf_probe_read`, which is forbidden too.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use aya::{Ebpf, maps::Map, programs::UProbe};
use aya_obj::{
    Object,
    generated::{BPF_CALL, BPF_F_SLEEPABLE, BPF_JMP, bpf_func_id, bpf_insn},
};

use crate::sys::bpf;

/// What a probe does about memory that the kernel is moving, has swapped out, or has not yet read from the executable.
#[derive(Clone, Copy, PartialEq)]
pub enum AbsentMemory {
    /// It waits, as the server's own code would. The kernel allows that beside a tail call from Linux 7.0.
    WaitFor,
    /// The read fails.
    Miss,
}

/// Whether aya would rewrite the probes' reads.
pub fn is_locked_down() -> bool {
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

    pub fn load(&self, name: &str, absent_memory: AbsentMemory) -> Result<UProbe> {
        let program = self.object.programs.get(name).context("it is missing")?;
        let mut function = self.object.functions.get(&program.function_key()).context("it has no code")?.clone();
        let flags = match absent_memory {
            AbsentMemory::WaitFor => {
                make_reads_wait(&mut function.instructions);
                BPF_F_SLEEPABLE
            }
            AbsentMemory::Miss => 0,
        };
        bpf::load_probe(name, &program.license, &function, self.types.as_fd(), flags)
    }
}

/// The two helpers have the same arguments and results (kernel/bpf/helpers.c and kernel/trace/bpf_trace.c).
fn make_reads_wait(instructions: &mut [bpf_insn]) {
    for instruction in instructions {
        // A call of one of the program's own functions has a source register.
        let calls_helper = u32::from(instruction.code) == BPF_JMP | BPF_CALL && instruction.src_reg() == 0;
        if calls_helper && instruction.imm == bpf_func_id::BPF_FUNC_probe_read_user as i32 {
            instruction.imm = bpf_func_id::BPF_FUNC_copy_from_user as i32;
        }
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
