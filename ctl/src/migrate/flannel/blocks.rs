//! Without `usePodCidr`: keeping each node to its flannel subnet, since flannel's nodes route nothing else to it.

use std::collections::BTreeSet;

use ipnetwork::IpNetwork;
use tortie_datastore::model::{IpamConfig, Reservation, ReservationSpec};
use tortie_datastore::{Key, Store, Write};
use tortie_ipam::{Range, Tunnel, book_tunnel_address, claim_range, enclosing};

use crate::error::Result;
use crate::migrate::adoption::shared_state;

const RESERVATION: &str = "flannel-subnets";

/// No node claims, borrows or gives back a block.
fn confinement() -> IpamConfig {
    IpamConfig { strict_affinity: true, auto_allocate_blocks: false, ..IpamConfig::default() }
}

pub async fn confine_nodes(store: &Store) -> Result<()> {
    if store.entry(&Key::IpamConfig).await?.is_none() {
        store.commit(&[Write::create(Key::IpamConfig, &confinement())]).await?;
    }
    Ok(())
}

/// A config that the operator has written since stays.
pub async fn free_nodes(store: &Store) -> Result<()> {
    let stored = store.get::<IpamConfig>(&Key::IpamConfig).await?;
    match stored.filter(|stored| stored.value.strict_affinity && !stored.value.auto_allocate_blocks) {
        Some(stored) => Ok(store.commit(&[stored.delete()]).await.map(drop)?),
        None => Ok(()),
    }
}

/// The bridge's pods could not talk to a pod that had their subnet's own address, its gateway's or its broadcast.
pub async fn reserve_edges(store: &Store, subnets: impl Iterator<Item = IpNetwork>) -> Result<()> {
    let key = Key::Reservation(RESERVATION.to_owned());
    let (stored, revision) = store.get::<Reservation>(&key).await?.map(|it| (it.value, it.revision)).unzip();
    let mut reservation = stored.unwrap_or_else(|| Reservation::new(RESERVATION, ReservationSpec::default()));
    let edges = subnets.filter_map(|subnet| Range::whole(subnet, None));
    let edges = edges.flat_map(|range| [range.subnet.network(), range.gateway, range.subnet.broadcast()]);
    let mut all: BTreeSet<_> = edges.map(|address| IpNetwork::from(address).to_string()).collect();
    all.extend(reservation.spec.reserved_cidrs);
    reservation.spec.reserved_cidrs = all.into_iter().collect();
    Ok(store.commit(&[Write::replace(key, &reservation, revision)]).await.map(drop)?)
}

pub async fn unreserve_edges(store: &Store) -> Result<()> {
    shared_state::delete(store, Key::Reservation(RESERVATION.to_owned())).await
}

pub async fn give_subnet(store: &Store, node: &str, subnet: IpNetwork, has_tunnel: bool) -> Result<()> {
    let pools = shared_state::pools(store).await?;
    let size = pools.iter().find(|pool| pool.cidr.contains(subnet.ip())).map_or(subnet.prefix(), |it| it.block_size);
    claim_range(store, node, subnet, size).await?;
    match enclosing(subnet.network(), size).filter(|_| has_tunnel) {
        Some(first) => Ok(book_tunnel_address(store, node, Tunnel::Vxlan, first).await?),
        None => Ok(()),
    }
}
