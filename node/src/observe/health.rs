//! Readiness: what each part of the agent has to complain of.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;

const STARTING: &str = "it is starting";

#[derive(Default)]
pub struct Health {
    problems: RefCell<BTreeMap<&'static str, String>>,
}

impl Health {
    /// Keeps the agent unready until `part` first succeeds. A task calls this before it first waits.
    pub fn starting(&self, part: &'static str) {
        self.problems.borrow_mut().insert(part, STARTING.to_owned());
    }

    /// Logs a problem once, however often it is reported.
    pub fn fail(&self, part: &'static str, problem: impl Display) {
        let problem = problem.to_string();
        if !self.has(part, &problem) {
            log::warn!("{part}: {problem}");
            self.problems.borrow_mut().insert(part, problem);
        }
    }

    /// Whether this is the problem that `part` last reported.
    pub fn has(&self, part: &str, problem: &str) -> bool {
        self.problems.borrow().get(part).is_some_and(|known| known == problem)
    }

    pub fn pass(&self, part: &'static str) {
        if let Some(problem) = self.problems.borrow_mut().remove(part) {
            log::info!("{part}: {}", if problem == STARTING { "ready" } else { "recovered" });
        }
    }

    /// [`Self::pass`] or [`Self::fail`].
    pub fn report<T, E: Display>(&self, part: &'static str, outcome: &Result<T, E>) {
        match outcome {
            Ok(_) => self.pass(part),
            Err(problem) => self.fail(part, problem),
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.borrow().iter().map(|(part, problem)| format!("{part}: {problem}")).collect()
    }
}
