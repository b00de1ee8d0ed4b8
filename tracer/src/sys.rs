//! The only `unsafe` outside the probes.
#![expect(unsafe_code, reason = "mapping a file has no safe form")]

use std::{fs::File, io};

use memmap2::Mmap;

/// Maps an executable, so that only the parts that are read take memory.
pub fn map_executable(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is sound while nobody writes to the file. The kernel refuses writes to a
    // running executable (ETXTBSY), and the mapping is dropped as soon as its tables are read.
    unsafe { Mmap::map(file) }
}
