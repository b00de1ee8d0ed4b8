//! Development tasks: `cargo xtask --help`.

mod bench;
mod cross;
mod demo;
mod dist;
mod ebpf;
mod executable;
mod fuzz;
mod image;
mod install;
mod next;
mod oci;
mod soak;
mod vm;

use std::{env, process::Command};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Start a real control plane with audit logging off, and find out who recreates a Secret
    Demo(demo::Args),
    /// Run all tests
    Test {
        /// Build as yourself, and run the tests as root so that they can load probes
        #[arg(long)]
        sudo: bool,
        /// Test the optimised, static whodid of the image
        #[arg(long)]
        optimised: bool,
        /// Passed to the test harness, such as a name to filter by
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Rebuild the probes in tracer/bpf
    BuildEbpf {
        /// Lint the probes, and fail if the committed object differs
        #[arg(long)]
        check: bool,
    },
    /// Install whodid in each way that a user can, and trace a server with it
    InstallTest(install::Args),
    /// Build all that a release consists of. Nothing is published
    Dist(dist::Args),
    /// Check the packaged crates and the release workflow
    CheckRelease,
    /// Build the container image, with no Docker engine
    Image(image::Args),
    /// Render deploy/whodid.yaml from the chart
    Manifest,
    /// Install the chart on a real kubelet, in a VM
    VmTest(vm::Args),
    /// Check the agent against a server that is built with Go 1.27
    NextTest,
    /// Check the agent against that server on arm64, in a VM
    ArmTest(vm::arm::Args),
    /// Measure what whodid costs
    Bench(bench::Args),
    /// Run the agent under long, mixed load, and check every record against the audit log
    Soak(soak::Args),
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(args) => args.run(),
        Task::Test { sudo, optimised, arguments } => {
            optimised.then(lab::capture::use_optimised).transpose()?;
            test(sudo, &arguments)
        }
        Task::BuildEbpf { check } => ebpf::build(check),
        Task::InstallTest(args) => args.run(),
        Task::Dist(args) => args.run(),
        Task::CheckRelease => dist::check(),
        Task::Image(args) => args.run(),
        Task::Manifest => Ok(std::fs::write(lab::workspace().join("deploy/whodid.yaml"), lab::helm::manifest()?)?),
        Task::VmTest(args) => args.run(),
        Task::NextTest => next::run(),
        Task::ArmTest(args) => args.run(),
        Task::Fuzz(args) => args.run(),
        Task::Soak(args) => args.run(),
        Task::Bench(args) => args.run(),
    }
}

fn test(sudo: bool, arguments: &[String]) -> Result<()> {
    let mut command = lab::cargo();
    command.args(["test", "--locked", "--workspace", "--no-fail-fast", "--"]).args(arguments);
    command.env("WHODID_BIN", lab::capture::binary()?).env("WHODID_LAB_CACHE", lab::packages::cache()?);
    // A failure's cause then stands beside the test's name, also in a log that is cut short.
    command.env("RUST_TEST_NOCAPTURE", "1");
    if env::var_os("RUST_TEST_THREADS").is_none() {
        // Each test has a control plane of its own, and spends part of its time waiting.
        command.env("RUST_TEST_THREADS", (std::thread::available_parallelism()?.get() + 1).min(8).to_string());
    }
    if sudo {
        std::fs::create_dir_all(lab::packages::cache()?)?;
        command.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo --preserve-env");
    }
    run(&mut command)
}

fn run(command: &mut Command) -> Result<()> {
    let name =
        format!("{} {}", command.get_program().display(), command.get_args().next().unwrap_or_default().display());
    let status = command.status().with_context(|| format!("cannot run `{name}`"))?;
    ensure!(status.success(), "`{name}` ended with {status}");
    Ok(())
}

/// Runs this task again, in an optimised build of this program.
fn rerun_optimised() -> Result<()> {
    run(Command::new(lab::capture::build("xtask", lab::capture::Profile::Optimised)?).args(env::args_os().skip(1)))
}

fn home(variable: &str, default: &str) -> Result<std::path::PathBuf> {
    env::var_os(variable)
        .map(Into::into)
        .or_else(|| Some(env::home_dir()?.join(default)))
        .with_context(|| format!("set {variable}"))
}
