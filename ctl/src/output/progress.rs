//! Progress on standard error, if that is a terminal.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::style::printable;

/// Tasks that run side by side get a line each.
static LINES: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Takes the bars off the terminal while something else is written to it.
pub fn pausing<T>(write: impl FnOnce() -> T) -> T {
    LINES.suspend(write)
}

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
        let bar = LINES.add(bar);
        bar.tick();
        Self(bar)
    }

    pub fn advance(&self, steps: usize) {
        self.0.inc(steps as u64);
    }
}
