//! Line charts, drawn here as SVG.

use std::time::SystemTime;

use maud::{Markup, html};

use crate::{
    console::series::{Point, Series},
    text::age,
    words::number,
};

const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 100.0;
/// Two samples that lie further apart are not joined: the sampler had no answer in between.
const GAP_SECONDS: f64 = 45.0;

type Figure = fn(&Point) -> Option<f64>;

struct Chart {
    title: &'static str,
    format: fn(f64) -> String,
    /// The second is dashed.
    lines: &'static [(&'static str, Figure)],
}

const CHARTS: [Chart; 4] = [
    Chart {
        title: "Events a second",
        format: amount,
        lines: &[
            ("published", |point| point.published_per_second),
            ("staged", |point| point.staged_per_second),
        ],
    },
    Chart {
        title: "Backlog",
        format: amount,
        lines: &[("events in the outbox", |point| Some(point.pending as f64))],
    },
    Chart {
        title: "Age of the oldest",
        format: age,
        lines: &[
            ("event", |point| Some(point.oldest_event_seconds)),
            ("message", |point| point.oldest_message_seconds),
        ],
    },
    Chart {
        title: "Consumers' lag",
        format: amount,
        lines: &[("offsets to go", |point| Some(point.lag? as f64))],
    },
];

/// `current` is the last point, unless that is stale.
pub(super) fn all(series: &Series, current: Option<&Point>) -> Markup {
    let now = SystemTime::now();
    let age_of = |point: &Point| {
        now.duration_since(point.at)
            .unwrap_or_default()
            .as_secs_f64()
    };
    let points: Vec<_> = series
        .0
        .iter()
        .map(|point| (age_of(point), point))
        .collect();
    html! { div.charts { @for chart in &CHARTS { (chart.draw(&points, current)) } } }
}

impl Chart {
    /// Each point comes with its age in seconds.
    fn draw(&self, points: &[(f64, &Point)], current: Option<&Point>) -> Markup {
        let minutes = points
            .first()
            .map_or(1.0, |(age, _)| (age / 60.0).ceil().max(1.0));
        let values = |figure: Figure| points.iter().map(move |(age, point)| (*age, figure(point)));
        let all = self.lines.iter().flat_map(|(_, figure)| values(*figure));
        let highest = all.filter_map(|(_, value)| value).reduce(f64::max);
        let top = round_up(highest.unwrap_or(0.0));
        let shown = |value: Option<f64>| value.map_or("unknown".to_owned(), self.format);
        let summary = format!(
            "{}: the most in the last {minutes} min is {}",
            self.title,
            shown(highest)
        );
        html! {
            figure.card.chart {
                figcaption {
                    h3 { (self.title) }
                    p { @for (place, (name, figure)) in self.lines.iter().enumerate() {
                        span.legend.second[place == 1] {
                            strong { (shown(current.and_then(figure))) }
                            " " (name)
                        }
                    } }
                }
                p.axis { span { ((self.format)(top)) } }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(summary) {
                    path.grid d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                    @for (place, (_, figure)) in self.lines.iter().enumerate() { path.line.second[place == 1] d=(path(values(*figure), minutes * 60.0, top)) {} }
                }
                p.axis { span { (minutes) " min ago" } span { "now" } }
            }
        }
    }
}

/// A line through values, each with its age. It breaks where one is unknown.
fn path(values: impl Iterator<Item = (f64, Option<f64>)>, seconds: f64, top: f64) -> String {
    let mut last_age = None;
    let step = |(age, value): (f64, Option<f64>)| {
        let before = std::mem::replace(&mut last_age, value.map(|_| age));
        let (x, y) = (WIDTH * (1.0 - age / seconds), HEIGHT * (1.0 - value? / top));
        Some(
            match before.is_some_and(|before| before - age <= GAP_SECONDS) {
                true => format!("L{x:.1} {y:.1}"),
                false => format!("M{x:.1} {y:.1}h0"),
            },
        )
    };
    values.filter_map(step).collect()
}

fn amount(value: f64) -> String {
    match value < 10.0 && value.fract() > 0.0 {
        true => format!("{value:.1}"),
        false => number(value.round() as u64),
    }
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|step| step * power)
        .into_iter()
        .find(|top| *top >= value)
        .unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_breaks_where_a_value_is_unknown() {
        let values = [
            (6.0, Some(1.0)),
            (4.0, Some(1.0)),
            (2.0, None),
            (0.0, Some(2.0)),
        ];
        let path = super::path(values.into_iter(), 6.0, 2.0);
        assert_eq!(path, "M0.0 50.0h0L100.0 50.0M300.0 0.0h0");
    }
}
