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

    /// Logs a problem once, however often it is reported, and returns whether it is news.
    pub fn fail(&self, part: &'static str, problem: impl Display) -> bool {
        let problem = problem.to_string();
        let is_news = self.problems.borrow_mut().insert(part, problem.clone()).as_ref() != Some(&problem);
        if is_news {
            log::warn!("{part}: {problem}");
        }
        is_news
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
            Err(problem) => drop(self.fail(part, problem)),
        }
    }

    pub(super) fn problems(&self) -> Vec<String> {
        self.problems.borrow().iter().map(|(part, problem)| format!("{part}: {problem}")).collect()
    }
}
