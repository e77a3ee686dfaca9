//! Giving a node the range and the tunnel address that it had under another network. Both can be repeated.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_datastore::model::{AffinityState, Block};
use tortie_datastore::{Key, Store, Write};

use crate::address::span;
use crate::handle::HandleEdit;
use crate::{Error, Family, Tunnel, block, claim, enclosing, survey};

/// Claims every block of `range`, which must be no smaller than one.
pub async fn claim_range(store: &Store, node: &str, range: IpNetwork, block_size: u8) -> Result<(), Error> {
    let (family, (first, last)) = (Family::of(range.ip()), span(range));
    let affinities = survey::affinities(store, node).await?;
    let starts = (first..=last).step_by(1 << family.bits().saturating_sub(block_size).min(12));
    for cidr in starts.filter_map(|start| enclosing(family.address(start), block_size)) {
        let affinity = affinities.get(&cidr);
        match store.get::<Block>(&Key::Block(cidr)).await? {
            None => claim::claim(store, node, cidr, affinity).await?,
            Some(stored) if block::node(&stored.value) != Some(node) => {
                let reason = format!("its block {cidr} does not belong to {node}; free that block");
                return Err(Error::Unassignable { address: cidr.ip(), reason });
            }
            Some(_) if affinity.is_some_and(|found| found.value.state == AffinityState::Confirmed) => {}
            Some(stored) => claim::resume(store, node, &stored, affinity).await?,
        }
    }
    Ok(())
}

/// Books the first address of one of the node's blocks for its tunnel.
pub async fn book_tunnel_address(store: &Store, node: &str, tunnel: Tunnel, cidr: IpNetwork) -> Result<(), Error> {
    let (address, id): (IpAddr, _) = (cidr.network(), tunnel.handle(node));
    let unassignable = |reason: &str| Error::Unassignable { address, reason: reason.to_owned() };
    let mut stored = store.get::<Block>(&Key::Block(cidr)).await?.ok_or_else(|| unassignable("it has no block"))?;
    if block::allocation(&stored.value, address).is_some_and(|found| found.owner.handle() == Some(&id)) {
        return Ok(());
    }
    block::take(&mut stored.value, address, tunnel.owner(node)).ok_or_else(|| unassignable("it is taken; free it"))?;
    block::advance(&mut stored.value);
    let mut handle = HandleEdit::read(store, &id).await?;
    handle.recount(cidr, Some(&stored.value));
    // The handle goes first: it may count too many addresses, never too few.
    let writes: Vec<Write> = handle.into_write().into_iter().chain([stored.update()]).collect();
    Ok(store.commit(&writes).await.map(drop)?)
}
