//! A mirror of the pools, blocks and nodes, kept by watches. During an outage it keeps what it last saw.

mod addresses;
mod changes;
mod follow;
mod moving;
mod view;

use std::cell::{Ref, RefCell};

pub use addresses::NodeAddresses;
pub use changes::{Changes, Dirty};
pub use follow::follow;
pub use moving::{Destination, wait_for_move};
pub use tortie_topology::{BlockFacts, Peer, Tenant};
pub use tortie_wiring::Mac;
pub use view::{KubernetesNode, View};

#[derive(Default)]
pub struct Cluster {
    view: RefCell<View>,
    subscribers: changes::Subscribers,
    /// The datastore has been seen not to forward to another.
    is_in_place: tokio::sync::watch::Sender<bool>,
    /// Counts the changes to what an ADD goes by: pools, reservations, the lock, and this node's own Node.
    pub ipam_changes: tokio::sync::watch::Sender<u64>,
}

impl Cluster {
    /// Must be dropped before the next `await`.
    pub fn view(&self) -> Ref<'_, View> {
        self.view.borrow()
    }

    pub fn note_ipam_change(&self) {
        self.ipam_changes.send_modify(|count| *count += 1);
    }

    /// The first answer covers all that is known already. Check [`View::is_synced`] before acting on what is absent.
    pub fn subscribe(&self) -> Changes {
        let view = self.view();
        self.subscribers.add(Dirty {
            pools: true,
            blocks: view.blocks().keys().copied().collect(),
            nodes: view.nodes().keys().cloned().collect(),
            kubernetes_node: true,
            resynced: view.is_synced(),
        })
    }
}
