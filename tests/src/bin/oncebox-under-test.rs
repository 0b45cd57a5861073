//! The `oncebox` command, built where the tests can name its path.

fn main() -> std::process::ExitCode {
    oncebox_relay::cli::main()
}
