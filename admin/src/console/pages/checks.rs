//! What `check` finds.

use axum::response::Response;
use maud::{Markup, html};

use super::{
    layout::{PAGE_WAIT, Screen},
    parts::{ago, badge, empty, head, notice, prose},
};
use crate::{
    check::report::{Check, Verdict},
    console::{app::Visit, concerns::Tone, problem::Result},
    words::count,
};

pub(super) async fn show(visit: Visit) -> Result<Response> {
    let (findings, admin) = (visit.app.checker.look(PAGE_WAIT).await, &visit.app.admin);
    let last = findings
        .last
        .map(|(at, report)| report.map(|report| (at, report.checks)));
    let body = html! {
        div.title {
            h1 { "Checks" }
            div.buttons { @if findings.is_running { (badge(Tone::Plain, "checking")) } @else { a.button href="checks" { "Check again" } } }
        }
        @match last.transpose()? {
            None => (empty("The checks are running.", html! { "Their findings appear here. A Kafka that is down takes a while to find out." })),
            Some((at, checks)) => { (summary(&checks, ago(at))) (table(checks)) },
        }
        p.muted {
            "These use the console's own logins. " @if !admin.knows_kafka() { "It has no Kafka, so that was not checked. " }
            "For the relay's logins, run " code { (admin.schema().command("check")) } " with its settings. For a service's, add "
            code { "--access outbox,inbox --role ROLE" } "."
        }
    };
    Ok(Screen::new("checks", "Checks")
        .live(findings.is_running)
        .show(&visit, body))
}

fn tone(check: &Check) -> Tone {
    match check.verdict {
        Verdict::Ok => Tone::Good,
        Verdict::Warn => Tone::Warning,
        Verdict::Fail => Tone::Bad,
    }
}

fn summary(checks: &[Check], at: Markup) -> Markup {
    let worst = checks.iter().map(tone).max().unwrap_or(Tone::Good);
    let alike = count(
        checks.iter().filter(|check| tone(check) == worst).count(),
        "check",
    );
    let text = match worst {
        Tone::Bad => format!("{alike} failed"),
        Tone::Warning => format!("{alike} warned, and none failed"),
        _ => format!("All {alike} passed"),
    };
    notice(worst, html! { strong { (text) ". " } "Checked " (at) "." })
}

fn table(mut checks: Vec<Check>) -> Markup {
    checks.sort_by_key(|check| std::cmp::Reverse(tone(check)));
    html! {
        table.card {
            (head(["Verdict", "Check", "Finding"]))
            tbody { @for check in &checks { tr {
                td.short data-label="Verdict" { (badge(tone(check), match check.verdict { Verdict::Ok => "ok", Verdict::Warn => "warning", Verdict::Fail => "failed" })) }
                td.short data-label="Check" { (check.name) }
                td.text data-label="Finding" { span { (prose(&check.message)) } }
            } } }
        }
    }
}
