//! Keeps the kernel's routes, neighbours and forwarding entries in step with the blocks and nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ipnetwork::IpNetwork;
use tortie_topology::{Planner, Slot, Target};

use super::kernel::Kernel;
use super::ledger::Ledger;
use crate::cluster::BlockFacts;
use crate::error::Error;

type Blocks = BTreeMap<IpNetwork, BlockFacts>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Block(IpNetwork),
    Node(Rc<str>),
}

pub struct Table {
    ledger: Ledger<Source>,
    /// The nodes that each block's routes lead to, and the reverse.
    nodes_of: BTreeMap<IpNetwork, Box<[Rc<str>]>>,
    blocks_of: BTreeMap<Rc<str>, Vec<IpNetwork>>,
}

impl Table {
    pub fn new(present: BTreeMap<Slot, Target>) -> Self {
        Self { ledger: Ledger::new(present), nodes_of: BTreeMap::new(), blocks_of: BTreeMap::new() }
    }

    /// Works out afresh what these blocks and nodes call for.
    pub fn plan<'a>(
        &mut self,
        planner: &Planner<'_>,
        all: &Blocks,
        mut blocks: BTreeSet<IpNetwork>,
        nodes: impl IntoIterator<Item = &'a String>,
    ) {
        for node in nodes {
            self.ledger.want(Source::Node(node.as_str().into()), planner.for_node(node));
            blocks.extend(self.blocks_of.get(node.as_str()).into_iter().flatten());
        }
        for cidr in blocks {
            self.index(cidr, all.get(&cidr));
            self.ledger.want(
                Source::Block(cidr),
                all.get(&cidr).map(|block| planner.for_block(cidr, block)).unwrap_or_default(),
            );
        }
    }

    fn index(&mut self, cidr: IpNetwork, block: Option<&BlockFacts>) {
        for node in self.nodes_of.remove(&cidr).unwrap_or_default() {
            let Some(blocks) = self.blocks_of.get_mut(&node) else { continue };
            blocks.retain(|other| *other != cidr);
            if blocks.is_empty() {
                self.blocks_of.remove(&node);
            }
        }
        let Some(block) = block else { return };
        let nodes: Box<[Rc<str>]> = block.nodes().collect::<BTreeSet<_>>().into_iter().map(Rc::from).collect();
        nodes.iter().for_each(|node| self.blocks_of.entry(node.clone()).or_default().push(cidr));
        self.nodes_of.insert(cidr, nodes);
    }

    /// Returns how many it wrote, or the first failure after trying the rest. The next call tries those again.
    pub async fn write(&mut self, kernel: &Kernel) -> Result<usize, Error> {
        let changes = self.ledger.changes();
        let mut outcome = Ok(changes.len());
        for (slot, target) in changes {
            match kernel.write(slot, target).await {
                Ok(()) => self.ledger.record(slot, target),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    pub fn holds(&self, slot: Slot, target: Option<Target>) -> bool {
        self.ledger.holds(slot, target)
    }

    pub fn len(&self) -> usize {
        self.ledger.len()
    }
}
