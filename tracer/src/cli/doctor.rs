use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;

use crate::{
    capture::ebpf::{Check, Discovery, Server, check_load, host, plan::Plan},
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
    /// Check an executable that need not be running
    #[arg(long, value_name = "FILE", conflicts_with = "pid")]
    binary: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut checks = host::checks();
        let can_load = Check::require_all(&checks).is_ok();
        let of_process = |pid| (format!("process {pid}"), Server::open(pid).and_then(|server| server.plan()));
        let plans = match (self.binary, self.pid) {
            (Some(path), _) => vec![(
                path.display().to_string(),
                File::open(path).map_err(Into::into).and_then(|file| Plan::make(&file, None)),
            )],
            (None, Some(pid)) => vec![of_process(pid)],
            (None, None) => Discovery::default().scan()?.into_iter().map(of_process).collect(),
        };
        if plans.is_empty() {
            let remedy =
                "none is visible; run this as root on a control-plane node (in a pod, with hostPID), or give --binary";
            checks.push(Check { subject: "API server".into(), outcome: Err(remedy.into()) });
        }
        let mut lacking = vec![];
        for (subject, plan) in plans {
            let outcome = plan.as_ref().map(|plan| format!("an API server built with {}", plan.go_version));
            checks.push(Check { subject, outcome: outcome.map_err(|error| format!("{error:#}")) });
            let Ok(plan) = plan else { continue };
            let loaded = (can_load && Check::require_all(&plan.checks).is_ok()).then(|| check_load(&plan));
            checks.extend(plan.checks.into_iter().chain(loaded));
            for (feature, check) in plan.feature_checks {
                match check.outcome {
                    Ok(_) => checks.push(check),
                    Err(problem) => lacking.push(format!("records would lack {feature}: {}: {problem}", check.subject)),
                }
            }
        }

        // Failures go last, where they stay on the screen.
        checks.sort_by_key(|check| check.outcome.is_err());
        let mut out = io::stdout().lock();
        for Check { subject, outcome } in &checks {
            let (mark, detail) = outcome.as_ref().map_or_else(|problem| ("FAIL", problem), |found| ("ok", found));
            writeln!(out, "{mark:<4}  {}: {}", escape(subject), escape(detail))?;
        }
        lacking.iter().try_for_each(|warning| writeln!(out, "WARN  {}", escape(warning)))?;
        match checks.iter().filter(|check| check.outcome.is_err()).count() {
            0 => Ok(writeln!(out, "Tracing would work here.")?),
            failed => anyhow::bail!("tracing would not work here: {failed} of {} checks failed", checks.len()),
        }
    }
}
