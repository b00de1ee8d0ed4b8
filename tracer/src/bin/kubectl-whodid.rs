//! The same program under the name that makes it `kubectl whodid`.

fn main() -> std::process::ExitCode {
    whodid::cli::main("kubectl whodid")
}
