//! What was measured, and the forms that it is written in. Pure.

use std::time::Duration;

use serde::Serialize;

use super::args::Format;
use crate::report::printable;

#[derive(Default)]
pub struct Samples {
    pub singles: Vec<Duration>,
    pub bursts: Vec<Duration>,
    pub peak_kib: Option<u64>,
    pub requests: Option<f64>,
}

#[derive(Serialize)]
pub struct Figures {
    pub name: String,
    pub add: VerbFigures,
    pub del: VerbFigures,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VerbFigures {
    calls: usize,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    burst_ms: Option<f64>,
    peak_mib: Option<f64>,
    requests: Option<f64>,
}

impl From<Samples> for VerbFigures {
    fn from(samples: Samples) -> Self {
        Self {
            calls: samples.singles.len(),
            p50_ms: percentile(&samples.singles, 50),
            p99_ms: percentile(&samples.singles, 99),
            burst_ms: percentile(&samples.bursts, 50),
            peak_mib: samples.peak_kib.map(|kib| kib as f64 / 1024.0),
            requests: samples.requests,
        }
    }
}

/// By nearest rank, in milliseconds.
fn percentile(times: &[Duration], percent: usize) -> Option<f64> {
    let mut times = times.to_vec();
    times.sort();
    Some(times.get((times.len() * percent).div_ceil(100).checked_sub(1)?)?.as_micros() as f64 / 1000.0)
}

pub fn render(all: &[Figures], pods: u16, format: Format) -> String {
    match format {
        Format::Json => format!("{:#}\n", serde_json::json!({"pods": pods, "networks": all})),
        Format::Table => table(all, pods),
    }
}

fn table(all: &[Figures], pods: u16) -> String {
    let width = all.iter().map(|it| printable(&it.name).chars().count()).max().unwrap_or_default().max("ADD".len());
    let line =
        |first: &str, cells: [String; 5]| format!("{first:width$}{}\n", cells.map(|it| format!("{it:>16}")).concat());
    let heading = |verb: &str| {
        line(verb, ["p50 ms", "p99 ms", &format!("{pods} at once ms"), "peak MiB", "requests"].map(str::to_owned))
    };
    let row = |name: &str, it: &VerbFigures| {
        let cells = [(it.p50_ms, 2), (it.p99_ms, 2), (it.burst_ms, 0), (it.peak_mib, 1), (it.requests, 1)];
        line(
            &printable(name),
            cells.map(|(value, digits)| value.map_or("-".to_owned(), |value| format!("{value:.digits$}"))),
        )
    };
    let (adds, dels): (String, String) = all.iter().map(|it| (row(&it.name, &it.add), row(&it.name, &it.del))).unzip();
    format!("{}{adds}\n{}{dels}", heading("ADD"), heading("DEL"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_nearest_rank() {
        let times: Vec<_> = (1..=200).rev().map(Duration::from_millis).collect();
        assert_eq!([50, 99].map(|percent| percentile(&times, percent)), [Some(100.0), Some(198.0)]);
        assert_eq!([percentile(&times[..1], 99), percentile(&[], 50)], [Some(200.0), None]);
    }
}
