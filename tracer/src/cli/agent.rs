use anyhow::Result;
use bytesize::ByteSize;

use super::capture;
use crate::capture::ebpf;

/// Record the API servers on this machine with eBPF (needs root)
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo whodid agent
  sudo whodid agent --pid 4242 --record all -o json")]
pub struct Args {
    /// Trace this process only; repeatable [default: find API servers, and follow their restarts]
    #[arg(long = "pid", value_name = "N")]
    pids: Vec<u32>,
    /// Kernel memory for events that are not read yet, for each server
    #[arg(long, value_name = "SIZE", default_value = "8MiB", value_parser = ring_size)]
    ring_buffer_size: u32,
    #[command(flatten)]
    capture: capture::Args,
}

fn ring_size(text: &str) -> Result<u32, String> {
    let size = text.parse::<ByteSize>()?;
    if !(ByteSize::kib(64)..=ByteSize::gib(1)).contains(&size) {
        return Err("it must be from 64KiB to 1GiB".into());
    }
    Ok((size.as_u64() as u32).next_power_of_two())
}

impl Args {
    pub fn run(self) -> Result<()> {
        let options = ebpf::Options { pids: self.pids, ring_bytes: self.ring_buffer_size };
        self.capture.run(|recorder, shutdown| ebpf::run(&options, recorder, shutdown))
    }
}
