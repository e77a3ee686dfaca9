//! The nodes that this agent saw go from the datastore. Every agent keeps them, since any may come to lead.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::Instant;

use super::{Chores, wake_at};

const TIDY_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Departures(RefCell<BTreeSet<String>>);

impl Departures {
    pub fn contains(&self, node: &str) -> bool {
        self.0.borrow().contains(node)
    }
}

pub async fn follow(chores: &Chores<'_>) -> Infallible {
    let (mut changes, mut tidy_at) = (chores.agent.cluster.subscribe(), None);
    loop {
        let changed = tokio::select! {
            dirty = changes.next() => Some(dirty.nodes),
            () = wake_at(tidy_at) => None,
        };
        let (view, mut gone) = (chores.agent.cluster.view(), chores.departures.0.borrow_mut());
        match changed {
            Some(nodes) => nodes.into_iter().for_each(|node| {
                if view.nodes().contains_key(&node) {
                    gone.remove(&node)
                } else {
                    gone.insert(node)
                };
            }),
            // Once a node holds nothing, its name is free for a host that never has a Node.
            None => {
                let holders: BTreeSet<&str> = view.blocks().values().flat_map(|block| block.nodes()).collect();
                gone.retain(|node| holders.contains(node.as_str()));
                tidy_at = None;
            }
        }
        tidy_at = tidy_at.or_else(|| (!gone.is_empty()).then(|| Instant::now() + TIDY_AFTER));
    }
}
