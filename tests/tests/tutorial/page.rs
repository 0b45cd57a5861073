//! Reads the page's code blocks as steps.

use anyhow::{Context, Result, bail};

/// In a block of output, this stands for any text within a line.
const ANYTHING: &str = "...";

pub(crate) enum Step<'a> {
    /// A `rust` block, whose first line is a comment with the file's path.
    Save { path: &'a str, code: &'a str },
    /// An `sh` block. It runs once, and must succeed.
    Run { commands: &'a str },
    /// An `sh` block whose next block is `text`. It may run many times, so it must change nothing.
    Look { commands: &'a str, output: &'a str },
}

pub(crate) fn steps(page: &str) -> Result<Vec<Step<'_>>> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').context("a block has no lines")?;
        let step = match language {
            "mermaid" => continue,
            "sh" => Step::Run { commands: body },
            "rust" => Step::Save {
                path: (body.lines().next())
                    .and_then(|line| line.strip_prefix("// "))
                    .with_context(|| format!("this block does not start with its path:\n{body}"))?,
                code: body,
            },
            "text" => match steps.pop() {
                Some(Step::Run { commands }) => Step::Look {
                    commands,
                    output: body,
                },
                _ => bail!("no commands come before this output:\n{body}"),
            },
            _ => bail!("a block of {language:?} would not be tested"),
        };
        steps.push(step);
    }
    Ok(steps)
}

/// Compares line by line, whatever the widths of the columns.
pub(crate) fn matches(expected: &str, printed: &str) -> bool {
    let (expected, printed) = (lines(expected), lines(printed));
    expected.len() == printed.len() && expected.iter().zip(&printed).all(line_matches)
}

fn lines(text: &str) -> Vec<String> {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines = text.lines().map(squeeze);
    lines.filter(|line| !line.is_empty()).collect()
}

fn line_matches((expected, printed): (&String, &String)) -> bool {
    let mut parts = expected.split(ANYTHING);
    let rest = parts.next().and_then(|first| printed.strip_prefix(first));
    let rest =
        rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)));
    rest.is_some_and(|rest| rest.is_empty() || expected.ends_with(ANYTHING))
}

#[test]
fn output_must_match_except_for_widths_and_dots() {
    assert!(matches("1  ada ... 1\n", " 1 ada 09:00 1\n\n"));
    assert!(!matches("1 ada ... 1", "1 ada 09:00 2"));
    assert!(!matches("1 | t | 1", "1 | t | 12"));
    assert!(!matches("1 | t | 1", "1 | t | 1\n2 | t | 1"));
}
