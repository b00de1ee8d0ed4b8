//! whodid at work on a real control plane, in the terminal or in the browser.

mod incident;
mod questions;
mod screenshots;

use std::{
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use lab::{
    capture,
    scene::{Mode, Scene},
    ui::Ui,
};
use signal_hook::consts::{SIGINT, SIGTERM};

#[derive(clap::Args)]
pub struct Args {
    /// Stage an incident, and show it in the browser
    #[arg(long)]
    ui: bool,
    /// Only print the page's address
    #[arg(long, requires = "ui")]
    no_open: bool,
    /// Save each view there, at two widths and in both themes, and end. It needs Chromium and ChromeDriver
    #[arg(long, value_name = "DIR", requires = "ui")]
    screenshots: Option<PathBuf>,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        capture::binary()?;
        println!("Starting etcd, kube-apiserver and the controllers, with audit logging off.");
        if self.ui { self.in_the_browser() } else { questions::run() }
    }

    fn in_the_browser(&self) -> Result<()> {
        if !lab::can_trace() {
            println!(
                "Without root there is no eBPF. This demo uses the webhook, which sees no addresses and few refusals."
            );
        }
        let mode = if lab::can_trace() { Mode::Agent } else { Mode::Webhook };
        let scene = Scene::start(mode, "-o none --cluster-name demo")?;
        let _controllers = scene.cluster.controllers("*")?;
        let incident = incident::stage(&scene)?;

        // It keeps the user's environment, which a browser needs.
        let mut command = Command::new(capture::binary()?);
        command
            .args(["ui", "-n", "shop", "--since", &incident.began.to_string(), "--data-dir"])
            .arg(&scene.capture.data_dir);
        command.args((self.no_open || self.screenshots.is_some()).then_some("--no-open"));
        let mut ui = Ui::start(&mut command, &scene.cluster.base.fresh_path("ui.log"))?;
        if let Some(folder) = &self.screenshots {
            return screenshots::take(&scene, &ui, &incident, folder);
        }
        // The servers and their folder go only if this function returns.
        let is_stopped = Arc::new(AtomicBool::new(false));
        [SIGINT, SIGTERM]
            .iter()
            .try_for_each(|signal| signal_hook::flag::register(*signal, is_stopped.clone()).map(drop))?;
        eprintln!("\nready: {}", ui.address);
        println!("Who took the shop down, and why does the worker keep restarting? Ctrl-C ends the demo.");
        println!("To join in, turn on Live and use kubectl with --kubeconfig {}", scene.kubeconfig.display());
        while !is_stopped.load(Ordering::Relaxed) {
            ui.process.check_alive()?;
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }
}
