//! What commands print. Users' text never reaches the terminal unescaped.

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use oncebox_admin::{Admin, Contents, ErrorKind, Progress};
pub(super) use oncebox_admin::{age, count, exact_timestamp, printable, timestamp};

/// The command worked, and found something wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Findings(pub(super) String);

/// Prints a line. A reader that has gone, such as `head`, is no error.
pub(super) fn print(text: impl fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.to_string().trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// One line of an event's details.
pub(super) fn print_field(name: &str, value: &str) -> Result<()> {
    print(format_args!("{name:<15} {}", printable(value)))
}

/// The last lines of an event's details.
pub(super) fn print_contents(contents: &Contents) -> Result<()> {
    for (name, value) in &contents.headers {
        print_field(
            "header",
            &format!("{}: {}", printable(name), whole(value.as_deref())),
        )?;
    }
    print_field("payload", &whole(contents.payload.as_deref()))
}

/// Columns without borders, so that ids are easy to copy. Cells are escaped.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(printable)));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// A key or other value, in full.
pub(super) fn whole(bytes: Option<&[u8]>) -> String {
    bytes.map_or("(none)".into(), printable)
}

/// A key or other value, cut to fit a table's cell.
pub(super) fn cell(bytes: Option<&[u8]>) -> String {
    const WIDTH: usize = 48;
    match bytes {
        Some(bytes) if bytes.len() > WIDTH => printable(&bytes[..WIDTH]) + "...",
        _ => whole(bytes),
    }
}

/// The rough time since a moment.
pub(super) fn age_of(time: SystemTime) -> String {
    age(time.elapsed().unwrap_or_default().as_secs_f64())
}

/// Names the consumers that exist on standard error, if none has this name.
pub(super) async fn hint_at_consumers(admin: &Admin, name: Option<&str>) {
    // Only a hint: the command itself will tell of any other trouble.
    if let Some(name) = name
        && let Err(error) = admin.check_consumer(name).await
        && error.kind() == ErrorKind::NotFound
    {
        eprintln!("hint: {}", printable(error.to_string()));
    }
}

/// Shows progress on standard error: as a bar on a terminal, and elsewhere as a line now and then.
pub(super) fn progress(what: &'static str) -> impl FnMut(Progress) + Send {
    const LINE_INTERVAL: Duration = Duration::from_secs(2);
    let (mut bar, mut last_line, mut last_done) = (None, Instant::now(), None);
    move |step: Progress| {
        let bar = bar.get_or_insert_with(|| bar_of(what, step.total));
        bar.update(|state| {
            state.set_len(step.total);
            state.set_pos(step.done);
        });
        if last_line.elapsed() >= LINE_INTERVAL && last_done != Some(step.done) {
            (last_line, last_done) = (Instant::now(), Some(step.done));
            if !io::stderr().is_terminal() {
                eprintln!("{what}: {} of {}", step.done, step.total);
            }
        }
    }
}

/// A bar on standard error, only on a terminal, until it is dropped.
pub(super) fn bar_of(what: &'static str, total: impl TryInto<u64>) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left");
    ProgressBar::new(total.try_into().unwrap_or_default())
        .with_message(what)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}
