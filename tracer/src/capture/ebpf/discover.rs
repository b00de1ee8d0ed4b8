//! Finds API servers among all processes, by the functions in their executables.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
};

use super::{
    plan::SERVER_FUNCTIONS,
    process::{FileId, executable_link},
};
use crate::{gobin, sys};

#[derive(Default)]
pub struct Discovery {
    /// The verdict on each process in the last scan. It goes when the process does, since an
    /// upgrade may reuse both the path and the inode.
    seen: HashMap<(u32, FileId), bool>,
}

impl Discovery {
    /// The PIDs of the API servers that run now.
    pub fn scan(&mut self) -> io::Result<Vec<u32>> {
        let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let running: Vec<(u32, FileId)> = pids.filter_map(|pid| Some((pid, FileId::run_by(pid)?))).collect();
        // A file that one known process still runs cannot have changed.
        let mut files: HashMap<FileId, bool> =
            running.iter().filter_map(|process| Some((process.1, *self.seen.get(process)?))).collect();
        self.seen = (running.into_iter())
            .filter_map(|(pid, file)| {
                let verdict = files.get(&file).copied().or_else(|| is_server(pid, file))?;
                files.insert(file, verdict);
                Some(((pid, file), verdict))
            })
            .collect();
        let mut servers: Vec<u32> =
            self.seen.iter().filter(|(_, is_server)| **is_server).map(|((pid, _), _)| *pid).collect();
        servers.sort_unstable();
        Ok(servers)
    }
}

/// `None` if the process has ended, or has gone on to another executable as a container's first does.
fn is_server(pid: u32, expected: FileId) -> Option<bool> {
    let file = File::open(executable_link(pid)).ok()?;
    if FileId::of(&file.metadata().ok()?) != expected {
        return None;
    }
    Some(gobin::mentions_functions(&sys::map_executable(&file).ok()?, SERVER_FUNCTIONS))
}
