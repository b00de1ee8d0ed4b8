//! The only `unsafe` outside the probes.
#![expect(unsafe_code, reason = "mapping a file and bpf(2) have no safe form")]

use std::{fs::File, io};

use memmap2::Mmap;

/// Maps an executable, so that only the parts that are read take memory.
pub fn map_executable(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is sound while nobody writes to the file. The kernel refuses writes to a
    // running executable (ETXTBSY), and the mapping is dropped as soon as its tables are read.
    unsafe { Mmap::map(file) }
}

/// The two commands of bpf(2) that aya cannot be made to give as the probes need them.
#[cfg(target_os = "linux")]
pub mod bpf {
    use std::{
        ffi::CStr,
        fs, io, mem,
        os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    };

    use anyhow::{Context, Result};
    use aya::programs::{ProbeKind, UProbe, loaded_programs};
    use aya_obj::{
        Function,
        generated::{bpf_attr, bpf_cmd, bpf_prog_type},
    };

    /// The verifier gives up when a signal comes, and asks to be called again.
    const ATTEMPTS: usize = 5;

    pub fn load_types(btf: &[u8]) -> io::Result<OwnedFd> {
        let mut attributes = no_attributes();
        attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
        attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
        // SAFETY: the one pointer is to `btf`, with its length.
        unsafe { load(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
    }

    pub fn load_probe(
        name: &str,
        license: &CStr,
        function: &Function,
        types: BorrowedFd,
        flags: u32,
    ) -> Result<UProbe> {
        let functions = function.func_info.func_info_bytes();
        let mut attributes = no_attributes();
        // SAFETY: every member of the union is made of integers, and all its bytes are set.
        let program = unsafe { &mut attributes.__bindgen_anon_3 };
        let longest_name = program.prog_name.len() - 1;
        for (place, byte) in program.prog_name.iter_mut().zip(name.bytes().take(longest_name)) {
            *place = byte as _;
        }
        program.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        program.prog_flags = flags;
        program.license = license.as_ptr() as u64;
        program.insns = function.instructions.as_ptr() as u64;
        program.insn_cnt = function.instructions.len() as u32;
        program.prog_btf_fd = types.as_raw_fd() as u32;
        program.func_info = functions.as_ptr() as u64;
        program.func_info_rec_size = function.func_info_rec_size as u32;
        program.func_info_cnt = functions.len().checked_div(function.func_info_rec_size).unwrap_or(0) as u32;
        // SAFETY: the pointers are to `license`, `function` and `functions`, with counts that stay within them.
        let loaded = unsafe { load(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }?;
        // aya takes a loaded program only from its own list of them.
        let id = id_of(&loaded)?;
        let info = loaded_programs().flatten().find(|info| info.id() == id).context("the kernel does not list it")?;
        // SAFETY: it is the program that was just loaded, which is meant for a uprobe.
        Ok(unsafe { UProbe::from_program_info(info, name.to_owned().into(), ProbeKind::Entry) }?)
    }

    fn id_of(program: &OwnedFd) -> Result<u32> {
        let path = format!("/proc/self/fdinfo/{}", program.as_raw_fd());
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let id = text.lines().find_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok());
        id.with_context(|| format!("{path} has no prog_id"))
    }

    fn no_attributes() -> bpf_attr {
        // SAFETY: it is made of integers.
        unsafe { mem::zeroed() }
    }

    /// # Safety
    /// `command` gives a new descriptor, and each pointer in `attributes` is valid for it.
    unsafe fn load(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
        for _ in 0..ATTEMPTS {
            // SAFETY: the caller vouches for the pointers, and the size is that of `attributes`.
            let result =
                unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attributes, size_of::<bpf_attr>()) };
            if result >= 0 {
                // SAFETY: the descriptor is new, so nothing else owns it.
                return Ok(unsafe { OwnedFd::from_raw_fd(result as RawFd) });
            }
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error);
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }
}
