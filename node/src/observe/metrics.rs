//! The Prometheus registry. Every name gets the prefix `tortie_`.

use std::cell::RefCell;

use prometheus_client::collector::Collector;
use prometheus_client::registry::{Metric, Registry};

/// The labels of one series. The encoder does not escape values, so text from outside goes through [`Metrics::text`].
pub type Labels = Vec<(&'static str, String)>;

pub struct Metrics(RefCell<Registry>);

impl Default for Metrics {
    fn default() -> Self {
        Self(RefCell::new(Registry::with_prefix("tortie")))
    }
}

impl Metrics {
    /// Returns the metric, to be updated. A counter's name gains `_total`, and the help a full stop.
    pub fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.0.borrow_mut().register(name, help, metric.clone());
        metric
    }

    /// For values that are worked out when they are scraped.
    pub fn collect(&self, collector: impl Collector) {
        self.0.borrow_mut().register_collector(Box::new(collector));
    }

    /// Escapes a label's value.
    pub fn text(value: &str) -> String {
        value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
    }

    pub(super) fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0.borrow()).map(|()| text)
    }
}
