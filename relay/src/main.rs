//! The `oncebox` command.

fn main() -> std::process::ExitCode {
    oncebox_relay::cli::main()
}
