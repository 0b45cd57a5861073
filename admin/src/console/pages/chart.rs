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
            ("message", |point| Some(point.oldest_message_seconds)),
        ],
    },
    Chart {
        title: "Consumers' lag",
        format: amount,
        lines: &[("offsets to go", |point| Some(point.lag as f64))],
    },
];

pub(super) fn all(series: &Series) -> Markup {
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
    html! { div.charts { @for chart in &CHARTS { (chart.draw(&points)) } } }
}

impl Chart {
    /// Each point comes with its age in seconds.
    fn draw(&self, points: &[(f64, &Point)]) -> Markup {
        let minutes = points
            .first()
            .map_or(1.0, |(age, _)| (age / 60.0).ceil().max(1.0));
        let values = |figure: Figure| {
            points
                .iter()
                .filter_map(move |(age, point)| Some((*age, figure(point)?)))
        };
        let highest = self
            .lines
            .iter()
            .flat_map(|(_, figure)| values(*figure))
            .fold(0.0, |top, (_, value)| value.max(top));
        let top = round_up(highest);
        let path = |figure: Figure| {
            let mut last_age = f64::INFINITY;
            let step = |(age, value): (f64, f64)| {
                let x = WIDTH * (1.0 - age / (minutes * 60.0));
                let y = HEIGHT * (1.0 - value / top);
                match std::mem::replace(&mut last_age, age) - age > GAP_SECONDS {
                    true => format!("M{x:.1} {y:.1}h0"),
                    false => format!("L{x:.1} {y:.1}"),
                }
            };
            values(figure).map(step).collect::<String>()
        };
        let summary = format!(
            "{}: at most {} in the last {minutes} min",
            self.title,
            (self.format)(highest)
        );
        html! {
            figure.card.chart {
                figcaption {
                    h3 { (self.title) }
                    p { @for (place, (name, figure)) in self.lines.iter().enumerate() {
                        span.legend.second[place == 1] {
                            strong { (values(*figure).next_back().map_or("–".to_owned(), |(_, value)| (self.format)(value))) }
                            " " (name)
                        }
                    } }
                }
                p.axis { span { ((self.format)(top)) } }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(summary) {
                    path.grid d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                    @for (place, (_, figure)) in self.lines.iter().enumerate() { path.line.second[place == 1] d=(path(*figure)) {} }
                }
                p.axis { span { (minutes) " min ago" } span { "now" } }
            }
        }
    }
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
