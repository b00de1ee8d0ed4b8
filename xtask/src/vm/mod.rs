//! The chart, the image and the plugin on a real kubelet, in a VM.

pub mod arm;
mod clock;
mod debian;
mod guest;
mod initramfs;
mod install;
mod node;
mod qemu;
mod streams;
mod webhook;

use std::{path::PathBuf, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use lab::cluster::Base;

use self::{debian::Kernel, guest::Guest, node::Node};
use crate::image;

#[derive(clap::Args)]
pub struct Args {
    /// Which of Debian's kernels to boot [default: each in turn]
    #[arg(long)]
    kernel: Vec<Kernel>,
    /// An archive from `cargo xtask image`, with its default name [default: build one]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
}

type Step = fn(&mut Node) -> Result<()>;

/// Each builds on those before it.
const STEPS: [(&str, Step); 14] = [
    ("the node is up", |node| node.join()),
    ("in webhook mode the server calls the pod through its Service", webhook::chart),
    ("the plugin finds it, and names the pod that recreates a Secret", webhook::the_secret_that_comes_back),
    ("helm installs an agent that becomes ready", install::chart),
    ("the plugin names the pod that recreates a Secret", install::the_secret_that_comes_back),
    ("only readers may ask", install::readers),
    ("exec, cp, logs and port-forward pass the proxy, and both modes record them", streams::through_the_proxy),
    ("the example proxy serves callers", streams::example_proxy),
    ("changes and refusals are read, and the kubelet is not blamed", install::changes_and_causes),
    ("the kernel is locked down for confidentiality from here on", install::lock_down),
    ("the agent follows a restart of the API server", install::server_restart),
    ("an agent that cannot trace says why, and the history outlives its pod", install::agent_restart),
    ("no write is lost when the clock steps", clock::steps),
    ("no probe is left after helm uninstall", install::removal),
];

impl Args {
    pub fn run(&self) -> Result<()> {
        let image = self.image.clone().map_or_else(|| image::build(image::NAME, None, None), Ok)?;
        lab::capture::use_optimised()?;
        for kernel in if self.kernel.is_empty() { Kernel::value_variants() } else { &self.kernel } {
            let (base, folder) = (Base::start()?, tempfile::tempdir()?);
            let guest = Guest::build(&base, folder.path(), *kernel, &image)?;
            println!("Booting {}", guest.kernel.file_name().unwrap_or_default().display());
            let (start, mut node) = (Instant::now(), Node::boot(&base, folder.path(), &guest)?);
            for (claim, step) in STEPS {
                step(&mut node)
                    .inspect_err(|_| eprintln!("{}", node.report()))
                    .with_context(|| format!("not so: {claim}"))?;
                println!("ok  {:>4} s  {claim}", start.elapsed().as_secs());
            }
        }
        Ok(())
    }
}

/// `text` has each of `parts`.
fn says(text: &str, parts: &[&str]) -> Result<()> {
    for part in parts {
        ensure!(text.contains(part), "there is no `{part}` in:\n{text}");
    }
    Ok(())
}
