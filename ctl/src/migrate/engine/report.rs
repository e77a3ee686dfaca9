//! The plan, and how far the nodes have come.

use std::fmt::{self, Display};

use serde::Serialize;
use tortie_bookkeeping::objects::Node;

use super::node::{self, Side};
use crate::output::{Table, Tone, counted};

#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// What will be done, in order.
    pub steps: Vec<String>,
    pub warnings: Vec<String>,
    /// Each stops the migration, and says how to clear it.
    pub blockers: Vec<String>,
}

#[derive(Serialize)]
pub struct Report {
    from: &'static str,
    goal: Side,
    #[serde(flatten)]
    pub plan: Plan,
    nodes: Vec<NodeState>,
    faults: Vec<String>,
    /// Every node has reached the goal, and no fault was found.
    pub done: bool,
    #[serde(skip)]
    has_run: bool,
}

#[derive(Serialize)]
struct NodeState {
    name: String,
    network: Side,
    moving: bool,
}

impl Report {
    pub fn new(from: &'static str, goal: Side, plan: Plan, nodes: &[Node]) -> Self {
        Self { from, goal, plan, nodes: nodes.iter().map(state).collect(), faults: vec![], done: false, has_run: false }
    }

    pub fn ended(self, nodes: &[Node], faults: Vec<String>) -> Self {
        let done = faults.is_empty() && nodes.iter().all(|node| node::is_settled(node, self.goal));
        Self { nodes: nodes.iter().map(state).collect(), faults, done, has_run: true, ..self }
    }

    fn name(&self, side: Side) -> &str {
        match side {
            Side::Previous => self.from,
            Side::Neither => "neither",
            Side::Tortie => "Tortie",
        }
    }
}

fn state(node: &Node) -> NodeState {
    let network = Side::of(node).unwrap_or(Side::Previous);
    NodeState { name: node.metadata.name.clone(), network, moving: node::is_moving(node) }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Tone::Strong.paint("Plan"))?;
        self.steps.iter().try_for_each(|step| write!(f, "\n  - {step}"))?;
        self.warnings.iter().try_for_each(|text| write!(f, "\n{} {text}", Tone::Warning.paint("warning:")))?;
        self.blockers.iter().try_for_each(|text| write!(f, "\n{} {text}", Tone::Bad.paint("blocked:")))
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["NODE", "NETWORK", "STATE"]);
        for NodeState { name, network, moving } in &self.nodes {
            table.row(&[name, &self.name(*network), &if *moving { "moving" } else { "settled" }]);
        }
        if !self.has_run {
            return write!(f, "{}\n\n{table}\nNothing was changed.", self.plan);
        }
        writeln!(f, "{table}")?;
        self.faults.iter().try_for_each(|fault| writeln!(f, "{} {fault}", Tone::Bad.paint("fault:")))?;
        let left = self.nodes.iter().filter(|node| node.network != self.goal || node.moving).count();
        match (left, self.faults.len()) {
            (0, 0) => write!(f, "{} Every node runs {}.", Tone::Good.paint("Done."), self.name(self.goal)),
            (0, faults) => write!(f, "Not done: mend {}, and run this again.", counted(faults, "fault")),
            _ => write!(f, "Not done: {} still to move. Run this again without --node.", counted(left, "node")),
        }
    }
}
