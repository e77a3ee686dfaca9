//! Giving back this node's empty blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use ipnetwork::IpNetwork;
use tokio::time::Instant;
use tortie_datastore::Error as StoreError;
use tortie_ipam::{Error, covers, give_up_block, parse_cidr};

use super::{Chores, wake_at};
use crate::cluster::{Dirty, View};
use crate::observe::Subject;

#[derive(Clone, Copy)]
struct Own {
    sequence_number: u64,
    /// When it will have been empty and untouched for long enough. None while it is in use.
    due: Option<Instant>,
}

pub async fn run(chores: &Chores<'_>) -> Infallible {
    let mut changes = chores.agent.cluster.subscribe();
    let mut blocks: BTreeMap<IpNetwork, Own> = BTreeMap::new();
    let mut next = None;
    loop {
        tokio::select! {
            biased;
            dirty = changes.next() => {
                if !note(chores, &mut blocks, &dirty) {
                    continue;
                }
            }
            () = wake_at(next.map(|(due, _, _)| due)) => {
                let Some((_, cidr, sequence_number)) = next else { continue };
                give_back(chores, cidr, sequence_number).await;
                // If it is gone, the watch will say so before then.
                blocks.insert(cidr, Own { sequence_number, due: Some(Instant::now() + chores.options.empty_block) });
            }
        }
        let view = chores.agent.cluster.view();
        let states = blocks.iter().map(|(cidr, own)| (*cidr, own.due.is_none(), is_open(&view, *cidr)));
        let spare = spare(&states.collect::<Vec<_>>());
        next = spare.iter().filter_map(|cidr| Some((blocks[cidr].due?, *cidr, blocks[cidr].sequence_number))).min();
    }
}

/// Returns whether the change concerns this node's blocks.
fn note(chores: &Chores<'_>, blocks: &mut BTreeMap<IpNetwork, Own>, dirty: &Dirty) -> bool {
    let (view, mut concerned) = (chores.agent.cluster.view(), dirty.pools || dirty.kubernetes_node);
    for cidr in &dirty.blocks {
        concerned |= blocks.remove(cidr).is_some();
        if let Some(block) = view.blocks().get(cidr).filter(|block| block.node.as_ref() == Some(&chores.agent.name)) {
            let due = (block.in_use == 0).then(|| Instant::now() + chores.options.empty_block);
            blocks.insert(*cidr, Own { sequence_number: block.sequence_number, due });
            concerned = true;
        }
    }
    concerned
}

/// Whether the node's pods may yet be given addresses from the block.
fn is_open(view: &View, block: IpNetwork) -> bool {
    let mut pod_cidrs = view.kubernetes_node().into_iter().flat_map(|node| node.pod_cidrs());
    view.pools().any(|pool| covers(pool.cidr, block) && pool.refusal().is_none())
        || pod_cidrs.any(|cidr| parse_cidr(cidr).is_some_and(|cidr| covers(cidr, block)))
}

/// Of blocks that are each in use or not, and open or not: the empty ones, but for a family's last open block, which
/// saves the next pod a claim.
fn spare(blocks: &[(IpNetwork, bool, bool)]) -> BTreeSet<IpNetwork> {
    let kept = [true, false].map(|ipv4| {
        let open = blocks.iter().filter(|(cidr, _, open)| *open && cidr.is_ipv4() == ipv4);
        open.min_by_key(|(cidr, in_use, _)| (!in_use, *cidr)).map(|(cidr, ..)| *cidr)
    });
    let spare = blocks.iter().filter(|(cidr, in_use, _)| !in_use && !kept.contains(&Some(*cidr)));
    spare.map(|(cidr, ..)| *cidr).collect()
}

async fn give_back(chores: &Chores<'_>, cidr: IpNetwork, sequence_number: u64) {
    let agent = chores.agent;
    match give_up_block(&agent.store, &agent.name, cidr, sequence_number).await {
        Ok(true) => {
            chores.tally.count("empty_block", 1);
            agent.events.normal(Subject::ThisNode, "BlockReleased", format!("gave back the empty block {cidr}"));
        }
        Ok(false) | Err(Error::Store(StoreError::Conflict(_))) => {}
        Err(error) => {
            chores.tally.failures.inc();
            log::warn!("cannot give back the empty block {cidr}: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spare_of(blocks: &[(&str, bool, bool)]) -> Vec<String> {
        let blocks: Vec<_> =
            blocks.iter().map(|(cidr, in_use, open)| (cidr.parse().unwrap(), *in_use, *open)).collect();
        spare(&blocks).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_node_keeps_one_open_block_of_each_family() {
        let (low, high, six) = ("10.0.0.0/26", "10.0.0.64/26", "fd00::/122");
        assert_eq!(spare_of(&[(low, false, true), (high, false, true), (six, false, true)]), [high]);
        assert_eq!(spare_of(&[(low, false, true), (high, true, true)]), [low]);
        assert_eq!(spare_of(&[(low, true, false), (high, false, true), (six, false, false)]), [six]);
    }
}
