//! Progress on standard error, if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::style::printable;

/// Its line is cleared when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// A bar if the total is known, and otherwise a count.
    pub fn start(task: &str, total: Option<usize>) -> Self {
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total as u64), "{msg} {bar:30} {pos}/{len}"),
            None => (ProgressBar::no_length(), "{msg} {spinner} {pos}"),
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = bar.with_style(style).with_message(printable(&task, false)).with_finish(ProgressFinish::AndClear);
        bar.tick();
        Self(bar)
    }

    pub fn advance(&self, steps: usize) {
        self.0.inc(steps as u64);
    }
}
