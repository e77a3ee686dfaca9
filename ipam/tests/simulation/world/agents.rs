//! The part of the scheduler that deletes nodes and runs their agents' chores.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use ipnetwork::IpNetwork;
use tortie_datastore::model::Block;
use tortie_datastore::{Key, Scope, Store};
use tortie_ipam::block_node;

use super::{Checked, Sabotage, World, take_any};
use crate::chores::{self, Done, Job};

const MOST_CHORES_AT_ONCE: usize = 3;

pub struct Chore {
    job: Job,
    work: Pin<Box<dyn Future<Output = Done>>>,
}

impl World {
    pub(super) fn store(&self) -> Store {
        Store::new(self.client.clone())
    }

    fn any_node(&mut self) -> String {
        format!("node-{}", self.rng.usize(..self.boots.len()))
    }

    fn start(&mut self, job: Job, work: impl Future<Output = Done> + 'static) {
        self.chores.push(Chore { job, work: Box::pin(work) });
    }

    /// The machine goes, with its pods and all its records. Another may take its name at any moment.
    pub(super) fn delete_node(&mut self) {
        self.count("node deleted");
        let index = self.rng.usize(..self.boots.len());
        let node = format!("node-{index}");
        self.reserves[index] = Default::default();
        self.calls.retain(|call| call.record.holder.node != node);
        self.records.retain(|record| record.holder.node != node);
        self.chores.retain(|chore| chore.job != Job::Tunnel(node.clone()));
        self.tunnels.remove(&node);
        self.ever_deleted.insert(node.clone());
        self.deleted.borrow_mut().insert(node);
    }

    pub(super) fn revive_node(&mut self) {
        let node = self.rng.choice(self.deleted.borrow().iter().cloned().collect::<Vec<_>>());
        if node.is_some_and(|node| self.deleted.borrow_mut().remove(&node)) {
            self.count("node re-created");
        }
    }

    pub(super) fn crash_chore(&mut self) {
        take_any(&mut self.rng, &mut self.chores);
    }

    pub(super) fn start_chore(&mut self) {
        if self.chores.len() >= MOST_CHORES_AT_ONCE {
            return;
        }
        // An agent's verdict may be of any age, so the node may have come back.
        let deleted = self.rng.choice(self.ever_deleted.iter().cloned().collect::<Vec<_>>());
        match (self.rng.u8(..16), deleted) {
            (0..8, Some(node)) => self.start_reclaim(node),
            (8, _) => self.start(Job::Other, chores::sweep_twice(self.store())),
            (9..12, _) => self.start_giving_up(),
            _ => self.start_tunnel(),
        }
    }

    pub(super) fn blocks(&self) -> Vec<Block> {
        self.objects.all(&Scope::Blocks).map(|entry| entry.parse::<Block>().unwrap().value).collect()
    }

    fn start_reclaim(&mut self, node: String) {
        let blocks: BTreeSet<IpNetwork> = self.blocks().iter().map(|block| block.cidr).collect();
        let deleted = (self.sabotage != Some(Sabotage::ReclaimOnOldEvidence)).then(|| self.deleted.clone());
        self.start(Job::Other, chores::reclaim(self.store(), node, blocks, deleted));
    }

    fn start_giving_up(&mut self) {
        let Some(block) = self.rng.choice(self.blocks()) else { return };
        let node = block_node(&block).unwrap_or_default().to_owned();
        self.start(Job::Other, chores::give_up(self.store(), node, block.cidr, block.sequence_number));
    }

    /// The agent stops using its address while it asks, since the answer may be another.
    fn start_tunnel(&mut self) {
        let node = self.any_node();
        let job = Job::Tunnel(node.clone());
        if self.deleted.borrow().contains(&node) || self.chores.iter().any(|chore| chore.job == job) {
            return;
        }
        let last = self.tunnels.remove(&node);
        if last.is_some() && self.rng.bool() {
            self.start(job, chores::drop_tunnel(self.store(), node));
        } else {
            self.start(job, chores::take_tunnel(self.store(), node, last));
        }
    }

    pub(super) fn poll_chores(&mut self) {
        for mut chore in std::mem::take(&mut self.chores) {
            match chore.work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending => self.chores.push(chore),
                Poll::Ready(Done::Tunnel(node, address)) => {
                    self.count("tunnel address given");
                    self.tunnels.insert(node, address);
                }
                Poll::Ready(Done::Did(event)) => self.count(event),
                Poll::Ready(Done::Nothing) => {}
            }
        }
    }

    /// With no more faults, each node that was ever deleted goes for good, and the others stop tunnelling.
    pub(super) async fn settle_nodes(&mut self) -> Checked {
        self.tunnels.clear();
        self.deleted.replace(self.ever_deleted.clone());
        for node in (0..self.boots.len()).map(|node| format!("node-{node}")) {
            if self.ever_deleted.contains(&node) {
                self.start_reclaim(node.clone());
            } else {
                self.start(Job::Other, chores::drop_tunnel(self.store(), node.clone()));
            }
            self.finish_calls().await?;
            if self.ever_deleted.contains(&node) && self.blocks().iter().any(|block| block_node(block) == Some(&node)) {
                return Err(format!("leaked a block of {node}"));
            }
        }
        Ok(())
    }

    pub(super) async fn sweep(&mut self) -> Checked {
        self.start(Job::Other, chores::sweep_twice(self.store()));
        self.finish_calls().await?;
        let affinity = |block: &Block| Some(Key::Affinity { node: block_node(block)?.to_owned(), block: block.cidr });
        let wanted: BTreeSet<Key> = self.blocks().iter().filter_map(affinity).collect();
        let stray = self.objects.all(&Scope::AllAffinities).find(|entry| !wanted.contains(&entry.key));
        stray.map_or(Ok(()), |entry| Err(format!("leaked {}", entry.key)))
    }
}
