//! How a check ends.

use std::io;

pub type Verdict<T = ()> = Result<T, Stop>;

/// Every end of a check other than a pass, with the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The plugin broke the check's rule.
    Fail(String),
    /// The rule does not bind this plugin or configuration.
    NotApplicable(String),
    /// A step that only leads up to the rule went wrong, so the rule was not tried.
    Blocked(String),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Blocked(format!("a step of the suite's own failed: {error}"))
    }
}

pub trait Step<T> {
    /// Marks a step as preparation: its failure is another check's business.
    fn preparing(self) -> Verdict<T>;
    /// Says in which situation a failure happened.
    fn when(self, situation: &str) -> Verdict<T>;
}

impl<T> Step<T> for Verdict<T> {
    fn preparing(self) -> Self {
        self.map_err(|stop| match stop {
            Stop::Fail(reason) => Stop::Blocked(format!("while preparing: {reason}")),
            other => other,
        })
    }

    fn when(self, situation: &str) -> Self {
        self.map_err(|stop| match stop {
            Stop::Fail(reason) => Stop::Fail(format!("{situation}: {reason}")),
            other => other,
        })
    }
}

pub fn not_applicable<T>(reason: &str) -> Verdict<T> {
    Err(Stop::NotApplicable(reason.to_owned()))
}

/// Fails the check, with a formatted reason, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::verdict::Stop::Fail(format!($($reason)+)));
        }
    };
}
pub(crate) use require;
