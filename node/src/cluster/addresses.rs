//! The addresses of all nodes, kept up to date at a cost that follows the change and not the cluster. Pure.

use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Default)]
pub struct NodeAddresses {
    by_node: BTreeMap<Box<str>, Box<[IpAddr]>>,
    /// Nodes may show one address, as when one has just taken over another's.
    counts: BTreeMap<IpAddr, u32>,
}

impl NodeAddresses {
    /// Notes in `changes` each address that now has a node, or no longer has one.
    pub fn set(&mut self, node: &str, addresses: impl Iterator<Item = IpAddr>, changes: &mut BTreeMap<IpAddr, bool>) {
        let addresses: Box<[IpAddr]> = addresses.collect();
        for address in &addresses {
            if *self.counts.entry(*address).and_modify(|count| *count += 1).or_insert(1) == 1 {
                changes.insert(*address, true);
            }
        }
        let before =
            if addresses.is_empty() { self.by_node.remove(node) } else { self.by_node.insert(node.into(), addresses) };
        for address in before.unwrap_or_default() {
            if *self.counts.entry(address).and_modify(|count| *count -= 1).or_default() == 0 {
                self.counts.remove(&address);
                changes.insert(address, false);
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = IpAddr> {
        self.counts.keys().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_changes_always_add_up_to_the_addresses_that_some_node_has() {
        let (mut random, mut addresses) = (fastrand::Rng::with_seed(1), NodeAddresses::default());
        let (mut truth, mut followed) = (BTreeMap::new(), BTreeSet::new());
        for _ in 0..2_000 {
            let (node, mut changes) = (random.char('a'..='d').to_string(), BTreeMap::new());
            let own: Vec<IpAddr> = (0..random.u8(..4)).map(|_| [10, 0, 0, random.u8(..6)].into()).collect();
            addresses.set(&node, own.iter().copied(), &mut changes);
            truth.insert(node, own);
            for (address, is_there) in changes {
                assert!(if is_there { followed.insert(address) } else { followed.remove(&address) });
            }
            assert_eq!(followed, truth.values().flatten().copied().collect());
            assert!(addresses.all().eq(followed.iter().copied()));
        }
    }
}
