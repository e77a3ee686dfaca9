//! A node's own blocks: reading them, and repairing what a crash or a reboot left in them.

use std::collections::BTreeSet;

use ipnetwork::IpNetwork;
use tortie_datastore::Store;
use tortie_datastore::model::{AffinityState, Block, IpamConfig};

use crate::query::Blocks;
use crate::search::Searcher;
use crate::survey::Affinities;
use crate::{Error, Holder, Host, Need, Release, block, claim, release};

/// However fast pods come and go, the cooldown must not let one node claim the whole pool.
const MOST_EMPTY_BLOCKS: usize = 8;

pub(crate) struct OwnBlocks<'a> {
    pub holder: &'a Holder,
    pub affinities: &'a Affinities,
    /// May hold other nodes' blocks too.
    pub blocks: Blocks,
}

impl<'a> OwnBlocks<'a> {
    /// Reads the node's blocks that could meet a need, and the `extra` ones.
    pub async fn read(
        store: &Store,
        holder: &'a Holder,
        affinities: &'a Affinities,
        needs: &[Need],
        mut extra: BTreeSet<IpNetwork>,
    ) -> Result<Self, Error> {
        extra.extend(affinities.keys().filter(|cidr| needs.iter().any(|need| need.touches(**cidr))));
        Ok(Self { holder, affinities, blocks: Blocks::read(store, extra).await? })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        let all = self.blocks.found.values().map(|stored| &stored.value);
        all.filter(|found| block::node(found) == Some(&self.holder.node))
    }

    /// Returns whether it wrote anything, in which case what was read is out of date.
    pub async fn repair(&self, store: &Store, host: &impl Host, needs: &[Need]) -> Result<bool, Error> {
        Ok(self.repair_affinities(store, needs).await? || self.reclaim_earlier_boots(store, host).await?)
    }

    pub async fn repair_affinities(&self, store: &Store, needs: &[Need]) -> Result<bool, Error> {
        let mut wrote = false;
        for (cidr, affinity) in self.affinities.iter().filter(|(cidr, _)| !self.blocks.corrupt.contains_key(cidr)) {
            if !needs.iter().any(|need| need.touches(*cidr)) {
                continue;
            }
            let own = self.blocks.found.get(cidr).map(|stored| (stored, block::node(&stored.value)));
            match (own, affinity.value.state) {
                // The claim may be under way in another process. If it is not, the next search carries it on.
                (None, AffinityState::Pending) => continue,
                (Some((stored, node)), state) if node == Some(&self.holder.node) => {
                    if state == AffinityState::Confirmed {
                        continue;
                    }
                    claim::resume(store, &self.holder.node, stored, Some(affinity)).await?;
                }
                _ => drop(store.commit(&[affinity.delete()]).await?),
            }
            wrote = true;
        }
        Ok(wrote)
    }

    /// No pod outlives a boot, and this needs no record on the node, which a power cut may have lost.
    async fn reclaim_earlier_boots(&self, store: &Store, host: &impl Host) -> Result<bool, Error> {
        let mut releases: Vec<Release> = Vec::new();
        for found in self.blocks.found.values().map(|stored| &stored.value) {
            for (address, _) in block::owners(found).filter(|(_, owner)| self.holder.outlived(owner)) {
                let Some(dead) = block::allocation(found, address) else { continue };
                if !host.is_live(address).await.map_err(Error::Host)? {
                    host.reclaiming(&dead).await;
                    releases.push(dead.release());
                }
            }
        }
        release(store, &releases).await?;
        Ok(!releases.is_empty())
    }

    /// Whether a new block might spare an address that is cooling down, as far as can be told without a read.
    pub fn may_claim_for_cooldown(&self, config: &IpamConfig, need: &Need) -> bool {
        let empty = self.iter().filter(|own| need.touches(own.cidr) && block::is_empty(own)).count();
        let (searcher, known) = (self.searcher(config, need, false), Vec::from_iter(self.blocks.found.keys().copied()));
        empty < MOST_EMPTY_BLOCKS
            && searcher.claims_barred.is_none()
            && searcher.unclaimed_among(need, &known).is_some()
    }

    pub fn searcher(&self, config: &IpamConfig, need: &Need, scatter: bool) -> Searcher<'a> {
        let count =
            self.iter().filter(|own| need.sources.iter().any(|source| source.cidr.contains(own.cidr.ip()))).count();
        let claims_barred = if need.fixed.is_some() {
            None
        } else if !config.auto_allocate_blocks {
            Some("the node may claim no block: turn autoAllocateBlocks on in the IPAM config")
        } else if (1..=count).contains(&config.max_blocks_per_host) {
            Some("the node has all the blocks it may have: raise maxBlocksPerHost in the IPAM config")
        } else {
            None
        };
        let affine = self.affinities.keys().copied().collect();
        Searcher { node: &self.holder.node, affine, claims_barred, may_borrow: !config.strict_affinity, scatter }
    }
}
