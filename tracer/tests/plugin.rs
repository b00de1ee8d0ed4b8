//! The second program. The end-to-end tests of an optimised build link the first one under its name.

use std::process::Command;

#[test]
fn kubectl_whodid_is_the_same_program_under_kubectls_name() {
    let help = Command::new(env!("CARGO_BIN_EXE_kubectl-whodid")).args(["log", "--help"]).output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    assert!(help.contains("Usage: kubectl whodid log") && help.contains("--agent-namespace"), "{help}");
}
