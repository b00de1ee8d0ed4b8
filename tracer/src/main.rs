fn main() -> std::process::ExitCode {
    whodid::cli::main("whodid")
}
