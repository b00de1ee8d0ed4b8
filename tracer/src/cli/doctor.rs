use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    capture::ebpf::{Check, plan::Plan},
    render::words::escape,
};

/// Say whether the agent would work here, and what to change if not
///
/// It attaches to nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo whodid doctor
  whodid doctor --binary ./kube-apiserver")]
pub struct Args {
    /// Check this process [default: every API server that runs here]
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// Check an executable for x86-64 or arm64, on any machine and as any user
    #[arg(long, value_name = "FILE", conflicts_with = "pid")]
    binary: Option<PathBuf>,
    /// Also check the servers with this file name, as the agent's flag finds them; repeatable
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pid", "binary"])]
    also_trace: Vec<String>,
}

#[derive(Default)]
struct Report {
    checks: Vec<Check>,
    /// What would not stop tracing, or is not about what was asked.
    warnings: Vec<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut report = Report::default();
        match &self.binary {
            Some(path) => report.add_file(path),
            None => report.add_processes(self.pid, self.also_trace)?,
        }
        // Failures go last, where they stay on the screen.
        report.checks.sort_by_key(|check| check.outcome.is_err());
        let mut out = io::stdout().lock();
        for Check { subject, outcome } in &report.checks {
            let (mark, detail) = outcome.as_ref().map_or_else(|problem| ("FAIL", problem), |found| ("ok", found));
            writeln!(out, "{mark:<4}  {}: {}", escape(subject), escape(detail))?;
        }
        report.warnings.iter().try_for_each(|warning| writeln!(out, "WARN  {}", escape(warning)))?;
        let (yes, no) = match self.binary {
            Some(_) => ("This executable can be traced.", "this executable cannot be traced"),
            None => ("Tracing would work here.", "tracing would not work here"),
        };
        match report.checks.iter().filter(|check| check.outcome.is_err()).count() {
            0 => Ok(writeln!(out, "{yes}")?),
            failed => anyhow::bail!("{no}: {failed} of {} checks failed", report.checks.len()),
        }
    }
}

/// Opening a pipe would wait for a writer.
fn open_regular(path: &Path) -> Result<File> {
    anyhow::ensure!(path.metadata()?.is_file(), "it is not a regular file; name the server's executable");
    Ok(File::open(path)?)
}

impl Report {
    fn add_file(&mut self, path: &Path) {
        let plan = open_regular(path).and_then(|file| Plan::make(&file, None));
        #[cfg(target_os = "linux")]
        if let Some(plan) =
            plan.as_ref().ok().filter(|plan| Some(plan.architecture) == crate::gobin::Architecture::NATIVE)
        {
            let host = crate::capture::ebpf::host::checks();
            match Check::require_all(&host) {
                Ok(()) => self.add_load(plan, host),
                Err(error) => self.warnings.push(format!("tracing would not work on this machine: {error}")),
            }
        }
        self.add_plan(path.display().to_string(), plan, "");
    }

    #[cfg(target_os = "linux")]
    fn add_load(&mut self, plan: &Plan, host: Vec<Check>) {
        self.checks.extend(host);
        let can_load = Check::require_all(&plan.checks).is_ok();
        self.checks.extend(can_load.then(|| crate::capture::ebpf::check_load(plan)));
    }

    #[cfg(target_os = "linux")]
    fn add_processes(&mut self, pid: Option<u32>, also_trace: Vec<String>) -> Result<()> {
        use crate::capture::ebpf::{Discovery, Server, host};

        self.checks = host::checks();
        let can_load = Check::require_all(&self.checks).is_ok();
        let pids = match pid {
            Some(pid) => vec![pid],
            None => Discovery::new(also_trace).scan()?.iter().map(|process| process.pid).collect(),
        };
        let mut servers: Vec<_> = pids.into_iter().map(|pid| (pid, Server::open(pid))).collect();
        servers
            .retain(|(_, server)| pid.is_some() || server.as_ref().map_or(true, |server| server.settings.may_serve()));
        if servers.is_empty() {
            let remedy =
                "none is visible; run this as root on a control-plane node (in a pod, with hostPID), or give --binary";
            self.checks.push(Check { subject: "API server".into(), outcome: Err(remedy.into()) });
        }
        for (pid, server) in servers {
            let is_declared = server.as_ref().is_ok_and(|server| server.settings.is_declared);
            let plan = server.and_then(|server| server.plan());
            if let Some(plan) = plan.as_ref().ok().filter(|_| can_load) {
                self.add_load(plan, vec![]);
            }
            self.add_plan(format!("process {pid}"), plan, if is_declared { "" } else { "the executable of " });
        }
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    fn add_processes(&mut self, _: Option<u32>, _: Vec<String>) -> Result<()> {
        anyhow::bail!("the agent runs on Linux only; run this on a control-plane node, or give --binary")
    }

    /// `hedge` goes before the words for a server, for a process that need not be one.
    fn add_plan(&mut self, subject: String, plan: Result<Plan>, hedge: &str) {
        let describe = |plan: &Plan| {
            let kind = if plan.is_aggregated { ", which is found only with --also-trace or --pid" } else { "" };
            format!("{hedge}an API server built with {} for {}{kind}", plan.go_version, plan.architecture)
        };
        self.checks.push(Check { subject, outcome: plan.as_ref().map(describe).map_err(|error| format!("{error:#}")) });
        let Ok(plan) = plan else { return };
        self.checks.extend(plan.checks);
        if !plan.uses_etcd {
            self.warnings.push("records would lack effects: it stores nothing in etcd".into());
        }
        for check in plan.write_path_checks.into_iter().filter(|_| !plan.is_aggregated) {
            match check.outcome {
                Ok(_) => self.checks.push(check),
                Err(problem) => {
                    self.warnings.push(format!("each read would pass three probes: {}: {problem}", check.subject))
                }
            }
        }
        for (feature, check) in plan.feature_checks {
            match check.outcome {
                Ok(_) => self.checks.push(check),
                Err(problem) => {
                    self.warnings.push(format!("records would lack {feature}: {}: {problem}", check.subject))
                }
            }
        }
    }
}
