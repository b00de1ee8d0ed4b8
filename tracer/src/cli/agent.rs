use std::path::PathBuf;

use anyhow::Result;

use super::{capture, values};
use crate::{capture::ebpf, store};

/// Record the API servers on this machine with eBPF (needs root)
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo whodid agent
  sudo whodid agent --pid 4242 --record all -o json")]
pub struct Args {
    /// Trace this process only; repeatable [default: find API servers, and follow their restarts]
    #[arg(long = "pid", value_name = "N")]
    pids: Vec<u32>,
    /// Also find the servers built on k8s.io/apiserver that have this file name, such as openshift-apiserver; repeatable
    #[arg(long, value_name = "NAME", conflicts_with = "pids", value_parser = program_name)]
    also_trace: Vec<String>,
    /// This cluster's CA certificates; other clusters' servers on this machine are then left alone
    #[arg(long, value_name = "FILE")]
    cluster_ca: Option<PathBuf>,
    /// Kernel memory for events that are not read yet, for each server
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = ring_size)]
    ring_buffer_size: u32,
    /// Shrink one of the probes' maps, to test its overflow
    #[arg(long, value_name = "NAME=N", hide = true, value_parser = map_size)]
    test_map_entries: Vec<(String, u32)>,
    /// Keep an aggregated server's probes off the read path too, to test them there
    #[arg(long, hide = true)]
    test_off_read_path: bool,
    /// Have the probes miss memory that the kernel is moving, to test them as they are before Linux 7.0
    #[arg(long, hide = true)]
    test_no_waiting: bool,
    #[command(flatten)]
    capture: capture::Args,
}

fn program_name(text: &str) -> Result<String, String> {
    match text.is_empty() || text.contains(['/', ',']) {
        true => {
            Err("give one file name with no folder, such as openshift-apiserver, and repeat the flag for more".into())
        }
        false => Ok(text.into()),
    }
}

fn ring_size(text: &str) -> Result<u32, String> {
    let size = u32::try_from(values::size(text)?).ok().filter(|size| (64 << 10..=1 << 30).contains(size));
    Ok(size.ok_or("it must be from 64KiB to 1GiB")?.next_power_of_two())
}

fn map_size(text: &str) -> Result<(String, u32), String> {
    let size = text.split_once('=').and_then(|(name, entries)| Some((name.into(), entries.parse().ok()?)));
    size.ok_or_else(|| "expected a map and a number, such as REQUESTS=16".into())
}

impl Args {
    pub fn run(self) -> Result<()> {
        let map_sizes = [vec![("EVENTS".into(), self.ring_buffer_size)], self.test_map_entries].concat();
        let options = ebpf::Options {
            pids: self.pids,
            also_trace: self.also_trace,
            cluster_ca: self.cluster_ca,
            map_sizes,
            keeps_off_reads: self.test_off_read_path,
            absent_memory: if self.test_no_waiting { ebpf::AbsentMemory::Miss } else { ebpf::AbsentMemory::WaitFor },
            changes: self.capture.changes(),
        };
        // Before the store, whose folder an ordinary user could not create either.
        ebpf::Check::require_all(&ebpf::host::checks())?;
        let data_dir = self.capture.data_dir.clone().unwrap_or_else(|| store::AGENT_FOLDER.into());
        self.capture.start(&data_dir)?.run(|recorder, shutdown| ebpf::run(&options, recorder, shutdown))
    }
}
