//! Logs, which go to standard error.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

use super::output::printable;

/// Below these levels tokio-postgres logs payloads, and the others log what a login sends or signs.
const ALWAYS: &str = "tokio_postgres=warn,aws=error,hyper=warn,ureq=warn";
const DEFAULT_FILTER: &str = "info,refinery_core=warn";

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logs")]
pub(super) struct Args {
    /// How to write logs. RUST_LOG chooses what to log
    #[arg(
        long,
        env = "ONCEBOX_LOG_FORMAT",
        global = true,
        value_enum,
        ignore_case = true,
        default_value_t,
        value_name = "FORMAT"
    )]
    log_format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl Args {
    pub(super) fn install(&self) {
        let wanted = std::env::var("RUST_LOG")
            .ok()
            .filter(|filter| !filter.is_empty());
        let filter = EnvFilter::new(format!(
            "{},{ALWAYS}",
            wanted.as_deref().unwrap_or(DEFAULT_FILTER)
        ));
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(stderr);
        // A program that wraps this command may have installed its own.
        let _ = match self.log_format {
            Format::Text => logs
                .with_target(false)
                .with_ansi(stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
                .try_init(),
            Format::Json => logs.json().flatten_event(true).try_init(),
        };
    }

    /// Tells of the error that ends the command. Our errors quote their causes themselves.
    pub(super) fn report(&self, error: &anyhow::Error) {
        match self.log_format {
            Format::Text => eprintln!("error: {}", printable(error.to_string())),
            Format::Json => tracing::error!(%error, "the command failed"),
        }
    }
}
