//! What the agents do beside the plugin. No lease holds them back here: any number run at once, however stale.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use ipnetwork::IpNetwork;
use tortie_datastore::Store;
use tortie_ipam::{Estate, Reclaimed, Strays, Tunnel};

/// Which nodes are deleted just now.
pub type Deleted = Rc<RefCell<BTreeSet<String>>>;

#[derive(Clone, PartialEq)]
pub enum Job {
    /// One at a time for each node, which has one agent.
    Tunnel(String),
    Other,
}

pub enum Done {
    Tunnel(String, IpAddr),
    Did(&'static str),
    Nothing,
}

pub async fn take_tunnel(store: Store, node: String, last: Option<IpAddr>) -> Done {
    match tortie_ipam::tunnel_address(&store, &node, Tunnel::Vxlan, &[], last).await {
        Ok(Some(address)) => Done::Tunnel(node, address),
        _ => Done::Nothing,
    }
}

pub async fn drop_tunnel(store: Store, node: String) -> Done {
    let outcome = tortie_ipam::release_tunnel_address(&store, &node, Tunnel::Vxlan).await;
    outcome.map_or(Done::Nothing, |()| Done::Did("tunnel address released"))
}

/// With no `deleted`, it acts on a verdict from before it read the blocks.
pub async fn reclaim(store: Store, node: String, blocks: BTreeSet<IpNetwork>, deleted: Option<Deleted>) -> Done {
    let mut done = Reclaimed::default();
    if let Ok(estate) = Estate::read(&store, &node, blocks).await
        && deleted.is_none_or(|deleted| deleted.borrow().contains(&node))
    {
        drop(estate.reclaim(&store, &mut done).await);
    }
    if done.addresses > 0 { Done::Did("deleted node's addresses reclaimed") } else { Done::Nothing }
}

pub async fn give_up(store: Store, node: String, cidr: IpNetwork, sequence_number: u64) -> Done {
    match tortie_ipam::give_up_block(&store, &node, cidr, sequence_number).await {
        Ok(true) => Done::Did("empty block given up"),
        _ => Done::Nothing,
    }
}

pub async fn sweep_twice(store: Store) -> Done {
    let (mut strays, mut done) = (Strays::default(), Reclaimed::default());
    for _ in 0..2 {
        drop(strays.sweep(&store, &mut done).await);
    }
    if done == Reclaimed::default() { Done::Nothing } else { Done::Did("strays swept") }
}
