//! Metrics of the plugin's calls.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tortie_attachments::socket::CallReport;

use crate::observe::{Labels, Metrics};

const COMMANDS: [&str; 5] = ["ADD", "DEL", "CHECK", "GC", "STATUS"];
/// A delegated plugin's codes are passed on, and must not make series without end.
const HIGHEST_CODE: u32 = 999;

pub struct Calls {
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    errors: Family<Labels, Counter>,
}

impl Calls {
    pub fn new(metrics: &Metrics) -> Self {
        let from_1_ms_to_a_minute: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 2.0, 17));
        let durations = Family::new_with_constructor(from_1_ms_to_a_minute);
        Self {
            durations: metrics.register("cni_call_duration_seconds", "How long the plugin's calls took", durations),
            errors: metrics.register("cni_call_errors", "Calls that failed, by CNI error code", Family::default()),
        }
    }

    pub fn count(&self, report: &CallReport) {
        let Some(command) = COMMANDS.into_iter().find(|known| known.eq_ignore_ascii_case(&report.command)) else {
            return;
        };
        let command = ("command", command.to_owned());
        self.durations.get_or_create(&vec![command.clone()]).observe(report.microseconds as f64 / 1e6);
        if let Some(code) = report.code {
            self.errors.get_or_create(&vec![command, ("code", code.min(HIGHEST_CODE).to_string())]).inc();
        }
    }
}
