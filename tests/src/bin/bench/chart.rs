//! The results as bars, in SVG: one panel for each scenario that compares contenders.

use crate::report::{Outcome, Report};
use crate::sample::{Metric, show};

const WIDTH: usize = 820;
const BARS_LEFT: usize = 250;
const LONGEST_BAR: f64 = 480.0;
const ROW: usize = 22;

pub(crate) fn draw(report: &Report) -> String {
    let (mut body, mut y) = (String::new(), 8);
    let comparisons = report.scenarios.iter().filter(|s| s.contenders.len() > 1);
    for scenario in comparisons {
        panel(scenario, &mut body, &mut y);
    }
    for line in report.setting.lines() {
        y += 16;
        let line = escape(line);
        body += &format!("<text x='12' y='{y}' font-size='11' fill='#57606a'>{line}</text>\n");
    }
    let height = y + 12;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <title>oncebox benchmark</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}

fn panel(scenario: &Outcome, body: &mut String, y: &mut usize) {
    let has = |metric: &Metric| scenario.contenders[0].median.contains_key(metric);
    let (metric, better) = match [Metric::P99, Metric::Buffers].into_iter().find(has) {
        Some(metric) => (metric, "lower"),
        None => (Metric::Rate, "higher"),
    };
    let bars = scenario.contenders.iter();
    let bars: Vec<_> = bars
        .filter_map(|runs| Some((runs.name, *runs.median.get(&metric)?)))
        .collect();
    let longest = bars
        .iter()
        .map(|bar| bar.1)
        .fold(f64::MIN_POSITIVE, f64::max);

    *y += ROW;
    *body += &format!(
        "<text x='12' y='{y}'><tspan font-weight='bold'>{}</tspan> ({}; {better} is better)</text>\n",
        escape(&scenario.title),
        metric.label(),
    );
    for (name, value) in bars {
        *y += ROW;
        let colour = if name.starts_with("oncebox") {
            "#0969da"
        } else {
            "#8c959f"
        };
        let length = (value / longest * LONGEST_BAR).round() as usize;
        let (top, before, after) = (*y - 13, BARS_LEFT - 8, BARS_LEFT + length + 6);
        *body += &format!(
            "<text x='{before}' y='{y}' text-anchor='end'>{}</text>\
             <rect x='{BARS_LEFT}' y='{top}' width='{length}' height='16' fill='{colour}'/>\
             <text x='{after}' y='{y}'>{}</text>\n",
            escape(name),
            show(value),
        );
    }
    *y += ROW / 2;
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
