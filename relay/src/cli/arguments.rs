//! Parses the command line. An argument in the wrong place may be a secret, so errors leave it out.

use clap::{
    ArgMatches, Command, Parser,
    error::{ContextKind, ErrorKind},
    parser::ValueSource,
};
use oncebox_admin::Admin;
pub(super) use oncebox_admin::parse_time;

const ADVICE: &str = "It is not shown, since it may hold a password. Put quotes round a value that \
                      has spaces or semicolons; a database goes after --database-url";

/// Like [`Parser::parse`], which exits on an error.
pub(super) fn parse<Cli: Parser>() -> Cli {
    let parsed = Cli::command().try_get_matches().and_then(|matches| {
        refuse_a_database_beside_a_fleet(&matches)?;
        Cli::from_arg_matches(&matches)
    });
    parsed.unwrap_or_else(|error| {
        let message = match (empty_variable(&Cli::command(), &error), discreet(&error)) {
            (Some(name), _) => format!("{name} is empty: give it a value, or unset it\n"),
            (_, Some(problem)) => {
                format!("{problem}. {ADVICE}\n\nFor more information, try '--help'.\n")
            }
            _ => error.exit(),
        };
        clap::Error::raw(error.kind(), message).exit()
    })
}

/// The variable that caused `error` by being empty. clap would name a flag that nobody has typed.
fn empty_variable(command: &Command, error: &clap::Error) -> Option<String> {
    let quoted = |kind| error.get(kind).map(ToString::to_string);
    quoted(ContextKind::InvalidValue).filter(String::is_empty)?;
    let flag = quoted(ContextKind::InvalidArg)?;
    let long = flag.split(' ').next()?.strip_prefix("--")?;
    let mut arguments = command.get_arguments();
    let argument = arguments.find(|argument| argument.get_long() == Some(long));
    let variable = argument.and_then(clap::Arg::get_env);
    match variable.filter(|name| std::env::var_os(name).is_some_and(|value| value.is_empty())) {
        Some(name) => Some(name.display().to_string()),
        None => (command.get_subcommands()).find_map(|inner| empty_variable(inner, error)),
    }
}

/// Whoever types a database means that one, and not the whole fleet. clap's own conflicts would
/// also refuse `DATABASE_URL`, which a shell may hold for other programs.
fn refuse_a_database_beside_a_fleet(matches: &ArgMatches) -> Result<(), clap::Error> {
    let is_typed = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
    if matches.contains_id("outboxes")
        && (is_typed("database_url") || is_typed("database_url_file"))
    {
        return Err(clap::Error::raw(
            ErrorKind::ArgumentConflict,
            "a database cannot be given beside --outboxes or ONCEBOX_OUTBOXES. \
             Pick one from the file with --outbox NAME, or leave the file out\n",
        ));
    }
    Ok(())
}

/// What to say instead of an error that would quote such an argument.
fn discreet(error: &clap::Error) -> Option<String> {
    let quoted = |kind| error.get(kind).map(ToString::to_string);
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_lowercase() || c == '-');
    let stray = match error.kind() {
        ErrorKind::UnknownArgument => quoted(ContextKind::InvalidArg)
            .filter(|argument| !(argument.starts_with('-') && is_name(&argument.to_lowercase())))?,
        ErrorKind::InvalidSubcommand => quoted(ContextKind::InvalidSubcommand).filter(|name| {
            // A word without a near command may be the end of an unquoted password.
            !is_name(name)
                || error.get(ContextKind::SuggestedSubcommand).is_none() && place(name) != Some(1)
        })?,
        _ => {
            quoted(ContextKind::InvalidValue).filter(|value| may_hold_a_secret(value))?;
            let flag = quoted(ContextKind::InvalidArg).unwrap_or_default();
            return Some(format!("invalid value for '{flag}'"));
        }
    };
    Some(match place(&stray) {
        Some(place) => format!("unexpected argument in place {place}"),
        None => "unexpected argument".to_owned(),
    })
}

fn place(argument: &str) -> Option<usize> {
    let arguments: Vec<_> = std::env::args_os().collect();
    arguments.iter().rposition(|given| given == argument)
}

/// Whether `text` looks like a connection string, or like the content of a file of settings.
pub(super) fn may_hold_a_secret(text: &str) -> bool {
    text.contains(['=', '@', ';', '\n']) || text.contains("://")
}

/// For `--reason`.
fn not_blank(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("say why, in a few words"),
        text => Ok(text.to_owned()),
    }
}

#[derive(clap::Args)]
pub(super) struct Why {
    /// Why, for the history
    #[arg(long, value_parser = not_blank)]
    reason: Option<String>,
}

impl Why {
    pub(super) fn on(&self, admin: Admin) -> Admin {
        let reason = self.reason.as_ref();
        reason.map(|reason| admin.because(reason)).unwrap_or(admin)
    }
}
