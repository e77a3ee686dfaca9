//! How full each block, pool and node is. Pure.

use std::collections::BTreeMap;

use ipnetwork::IpNetwork;
use serde::Serialize;
use tortie_datastore::model::Block;
use tortie_ipam::{Family, Pool, block_node, block_owners, covers};

#[derive(Clone, Debug, Serialize)]
pub struct BlockUse {
    pub cidr: IpNetwork,
    pub pool: Option<String>,
    pub node: Option<String>,
    pub size: usize,
    /// A corrupt block counts as full, since none of its addresses is handed out.
    pub used: usize,
    /// How many of those each other node has borrowed.
    pub lent: BTreeMap<String, usize>,
    pub corrupt: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolUse {
    pub name: String,
    pub cidr: IpNetwork,
    pub block_size: u8,
    /// Why pods get no address from it.
    pub closed: Option<&'static str>,
    pub size: u128,
    pub used: usize,
    pub blocks: usize,
    pub unclaimed_blocks: u128,
}

#[derive(Default, Serialize)]
pub struct NodeUse {
    pub name: String,
    pub blocks: usize,
    /// Of its blocks, like `used`.
    pub size: usize,
    pub used: usize,
    pub lent: usize,
    pub borrowed: usize,
}

/// The number of addresses in a network of this family and prefix length.
pub fn size_of(cidr: IpNetwork, prefix: u8) -> u128 {
    1_u128.checked_shl((Family::of(cidr.ip()).bits() - prefix).into()).unwrap_or(u128::MAX)
}

impl BlockUse {
    /// `None` for a corrupt block.
    pub fn of(cidr: IpNetwork, block: Option<&Block>, pools: &[Pool]) -> Self {
        let node = block.and_then(block_node);
        let mut lent = BTreeMap::new();
        let holders = block.into_iter().flat_map(block_owners).filter_map(|(_, owner)| owner.attribute("node"));
        for borrower in holders.filter(|holder| Some(*holder) != node) {
            *lent.entry(borrower.to_owned()).or_default() += 1;
        }
        let size = u32::try_from(size_of(cidr, cidr.prefix())).unwrap_or(u32::MAX) as usize;
        Self {
            cidr,
            pool: pools.iter().find(|pool| covers(pool.cidr, cidr)).map(|pool| pool.name.clone()),
            node: node.map(str::to_owned),
            size,
            used: size - block.map_or(0, |block| block.unallocated.len()),
            lent,
            corrupt: block.is_none(),
        }
    }

    pub fn concerns(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node) || self.lent.contains_key(node)
    }
}

impl PoolUse {
    /// `blocks` are in order.
    pub fn of(pool: &Pool, blocks: &[BlockUse]) -> Self {
        let inside: Vec<&BlockUse> = blocks.iter().filter(|block| covers(pool.cidr, block.cidr)).collect();
        let (size, block_length) = (size_of(pool.cidr, pool.cidr.prefix()), size_of(pool.cidr, pool.block_size));
        // A block from another block size rules out every place that it touches.
        let widened =
            |block: &&BlockUse| tortie_ipam::enclosing(block.cidr.ip(), block.cidr.prefix().min(pool.block_size));
        let mut taken: Vec<IpNetwork> = inside.iter().filter_map(widened).collect();
        taken.dedup_by(|later, earlier| covers(*earlier, *later));
        let claimed: u128 = taken.iter().map(|cidr| size_of(*cidr, cidr.prefix())).fold(0, u128::saturating_add);
        Self {
            name: pool.name.clone(),
            cidr: pool.cidr,
            block_size: pool.block_size,
            closed: pool.refusal(),
            size,
            used: inside.iter().map(|block| block.used).sum(),
            blocks: inside.len(),
            unclaimed_blocks: size.saturating_sub(claimed) / block_length,
        }
    }
}

impl NodeUse {
    pub fn all(blocks: &[BlockUse]) -> Vec<Self> {
        let mut nodes: BTreeMap<&str, Self> = BTreeMap::new();
        for block in blocks {
            if let Some(name) = &block.node {
                let node = nodes.entry(name).or_default();
                node.blocks += 1;
                node.size += block.size;
                node.used += block.used;
                node.lent += block.lent.values().sum::<usize>();
            }
            block.lent.iter().for_each(|(name, count)| nodes.entry(name).or_default().borrowed += count);
        }
        nodes.into_iter().map(|(name, node)| Self { name: name.to_owned(), ..node }).collect()
    }
}
