//! What the checks come to. A node's report travels as JSON to the run that sent for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::output::{Tone, counted, some_of};

const VERSION: u32 = 1;

/// Causes come before what they cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    /// All of a node's checks. It is only ever unchecked.
    Node,
    Config,
    Binaries,
    Token,
    Rbac,
    Datastore,
    NodeName,
    PoolSpace,
    PoolOverlap,
    Leftovers,
    Agent,
    Routes,
    Tunnel,
    Mtu,
    Forwarding,
    CalicoPolicies,
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub cause: String,
    pub fix: String,
}

impl Fault {
    pub fn new(cause: impl Display, fix: impl Display) -> Self {
        Self { cause: cause.to_string(), fix: fix.to_string() }
    }

    /// From one of Tortie's own messages, which end in their fix where they know one.
    pub fn told(message: impl Display, otherwise: &str) -> Self {
        let message = message.to_string();
        let is_outside_brackets = |(_, fix): &(&str, &str)| fix.matches('(').count() == fix.matches(')').count();
        let (cause, fix) = message.rsplit_once("; ").filter(is_outside_brackets).unwrap_or((&message, otherwise));
        Self::new(cause, fix)
    }
}

/// The faults that a check found, or why it could not run.
pub type Verdict = Result<Vec<Fault>, String>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    /// Empty if it concerns the whole cluster.
    pub nodes: Vec<String>,
    #[serde(flatten)]
    pub fault: Fault,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unchecked {
    pub check: Check,
    pub nodes: Vec<String>,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    version: u32,
    /// Those that were examined.
    pub nodes: Vec<String>,
    pub passed: BTreeSet<Check>,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

impl Default for Report {
    fn default() -> Self {
        Self { version: VERSION, nodes: vec![], passed: BTreeSet::new(), findings: vec![], unchecked: vec![] }
    }
}

impl Report {
    /// A check may be recorded in parts, and passes only if all of them do.
    pub fn record(&mut self, check: Check, verdict: Verdict) {
        self.passed.insert(check);
        match verdict {
            Ok(faults) => faults.into_iter().for_each(|fault| self.find(check, fault, None)),
            Err(reason) => self.skip(check, reason, None),
        }
        self.settle();
    }

    pub fn record_skipped(&mut self, checks: &[Check], reason: &str) {
        checks.iter().for_each(|check| self.record(*check, Err(reason.to_owned())));
    }

    pub fn has_found(&self, check: Check) -> bool {
        self.findings.iter().any(|finding| finding.check == check)
    }

    /// What several nodes have in common is told once.
    pub fn add_node(&mut self, node: &str, outcome: Result<Self, String>) {
        match outcome {
            Ok(report) if report.version == VERSION => {
                self.nodes.push(node.to_owned());
                self.passed.extend(report.passed);
                report.findings.into_iter().for_each(|it| self.find(it.check, it.fault, Some(node)));
                report.unchecked.into_iter().for_each(|it| self.skip(it.check, it.reason, Some(node)));
            }
            Ok(_) => self.skip(Check::Node, "its image is of another release; use that tortiectl".into(), Some(node)),
            Err(reason) => self.skip(Check::Node, reason, Some(node)),
        }
        self.settle();
    }

    fn find(&mut self, check: Check, fault: Fault, node: Option<&str>) {
        let nodes = Vec::from_iter(node.map(str::to_owned));
        let is_same =
            |it: &&mut Finding| it.check == check && it.fault == fault && it.nodes.is_empty() == node.is_none();
        match self.findings.iter_mut().find(is_same) {
            Some(known) => known.nodes.extend(nodes),
            None => self.findings.push(Finding { check, nodes, fault }),
        }
    }

    fn skip(&mut self, check: Check, reason: String, node: Option<&str>) {
        let nodes = Vec::from_iter(node.map(str::to_owned));
        match self.unchecked.iter_mut().find(|it| it.check == check && it.reason == reason) {
            Some(known) => known.nodes.extend(nodes),
            None => self.unchecked.push(Unchecked { check, nodes, reason }),
        }
    }

    fn settle(&mut self) {
        self.findings.sort_by_key(|finding| finding.check);
        self.unchecked.sort_by_key(|unchecked| unchecked.check);
        for check in self.findings.iter().map(|it| it.check).chain(self.unchecked.iter().map(|it| it.check)) {
            self.passed.remove(&check);
        }
    }
}

fn joined(checks: impl IntoIterator<Item = Check>) -> String {
    checks.into_iter().map(|check| check.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |nodes: &[String]| if nodes.is_empty() { String::new() } else { format!(" on {}", some_of(nodes)) };
        for Finding { check, nodes, fault: Fault { cause, fix } } in &self.findings {
            writeln!(f, "{} {check}{}\n  cause: {cause}\n  fix:   {fix}\n", Tone::Bad.paint("FAULT"), place(nodes))?;
        }
        let mut by_reason = BTreeMap::<_, Vec<Check>>::new();
        self.unchecked.iter().for_each(|it| by_reason.entry((&it.nodes, &it.reason)).or_default().push(it.check));
        for ((nodes, reason), checks) in by_reason {
            writeln!(f, "{} {}{}\n  {reason}\n", Tone::Warning.paint("NOT CHECKED"), joined(checks), place(nodes))?;
        }
        if !self.passed.is_empty() {
            writeln!(f, "{} {}", Tone::Good.paint("PASSED"), joined(self.passed.iter().copied()))?;
        }
        let examined = match &self.nodes[..] {
            [only] => format!("node {only}"),
            nodes => counted(nodes.len(), "node"),
        };
        write!(f, "Examined {examined}, and found {}.", counted(self.findings.len(), "fault"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_node(verdict: Verdict) -> Result<Report, String> {
        let mut report = Report::default();
        report.record(Check::NodeName, verdict);
        report.record(Check::Mtu, Ok(vec![]));
        Ok(serde_json::from_value(serde_json::json!(report)).unwrap())
    }

    #[test]
    fn a_check_passes_only_if_it_does_on_every_node_and_a_shared_fault_is_told_once() {
        let mut report = Report::default();
        report.add_node("a", of_node(Ok(vec![Fault::new("wrong", "mend it")])));
        report.add_node("b", of_node(Ok(vec![Fault::new("wrong", "mend it")])));
        report.add_node("c", of_node(Ok(vec![])));
        report.add_node("d", Err("it is down".into()));
        let text: String = report.to_string().chars().filter(char::is_ascii).collect();
        assert_eq!(
            text,
            "FAULT node-name on a, b\n  cause: wrong\n  fix:   mend it\n\nNOT CHECKED node on d\n  it is down\n\n\
             PASSED mtu\nExamined 3 nodes, and found 1 fault."
        );
    }

    #[test]
    fn a_message_is_split_at_its_fix_and_never_inside_brackets() {
        assert_eq!(Fault::told("down (a; b); start it", "look"), Fault::new("down (a; b)", "start it"));
        assert_eq!(Fault::told("down (a; b)", "look"), Fault::new("down (a; b)", "look"));
    }
}
