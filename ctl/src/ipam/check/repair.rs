//! Mending a fault. Each write holds only if what was judged has not changed.

use std::collections::BTreeSet;

use tortie_bookkeeping::endpoint_key;
use tortie_datastore::model::{Affinity, Endpoint, Handle};
use tortie_datastore::{Change, Error as StoreError, Key, Revision, Store, Write};
use tortie_ipam::{Estate, Reclaimed, parse_cidr};

use super::fault::{Fault, Repair};
use crate::error::{Error, Result};
use crate::ipam::booking::{Booking, Usage};
use crate::ipam::census::Census;
use crate::ipam::here::Here;

/// Returns whether it was mended. If not, something has changed since `census`.
pub async fn repair(store: &Store, here: Option<&Here>, census: &Census, fault: &Fault) -> Result<bool> {
    let commit = async |write| Ok(store.commit(&[write]).await.map(|_| true)?);
    let outcome = match (&fault.repair, here) {
        (Some(Repair::Free(index)), _) => free(store, census, &census.bookings[*index]).await,
        (Some(Repair::FreeHere(index)), Some(here)) if here.retire(&census.bookings[*index]).await? => {
            free(store, census, &census.bookings[*index]).await
        }
        (Some(Repair::ReclaimNode), _) => reclaim_node(store, census, &fault.subject).await,
        (Some(Repair::Delete(key)), _) => {
            commit(Write { key: key.clone(), change: Change::Delete(Revision::new(&fault.version)) }).await
        }
        (Some(Repair::Recreate(key)), _) => commit(recreate(census, key)).await,
        (Some(Repair::FreeHere(_)) | None, _) => Ok(false),
    };
    match outcome {
        Err(Error::Cluster(StoreError::Conflict(_))) => Ok(false),
        outcome => outcome,
    }
}

/// Frees exactly this booking, after its endpoint. Returns false if its block has become corrupt.
pub async fn free(store: &Store, census: &Census, booking: &Booking) -> Result<bool> {
    withdraw(store, census, booking).await?;
    Ok(tortie_ipam::release(store, std::slice::from_ref(&booking.release)).await?.is_empty())
}

/// A newer sandbox of the same pod has the same key, and another container id.
async fn withdraw(store: &Store, census: &Census, booking: &Booking) -> Result<()> {
    let keeps_endpoints = census.on_etcd || !census.is_shared;
    let Some(record) = booking.stand_in().filter(|_| keeps_endpoints) else { return Ok(()) };
    let stored = store.entry(&endpoint_key(&record)).await?.and_then(|entry| entry.parse::<Endpoint>().ok());
    let its_own = stored.filter(|stored| {
        let mut addresses = stored.value.spec.ip_networks.iter().filter_map(|text| parse_cidr(text));
        stored.value.spec.container_id == record.holder.container_id
            && addresses.any(|address| address.ip() == booking.address())
    });
    Ok(store.commit(its_own.map(|stored| stored.delete()).as_slice()).await.map(drop)?)
}

async fn reclaim_node(store: &Store, census: &Census, node: &str) -> Result<bool> {
    let held: Vec<&Booking> = census.bookings.iter().filter(|booking| booking.node == node).collect();
    let owned = census.blocks.iter().filter(|(_, owner)| owner.as_deref() == Some(node)).map(|(block, _)| *block);
    let blocks: BTreeSet<_> = held.iter().map(|booking| booking.release.block).chain(owned).collect();
    let estate = Estate::read(store, node, blocks).await?;
    let was_judged = |release| census.bookings.iter().any(|booking| booking.release == release);
    if !estate.allocations().all(|allocation| was_judged(allocation.release())) {
        return Ok(false);
    }
    for booking in held.iter().filter(|booking| booking.usage != Usage::Other) {
        withdraw(store, census, booking).await?;
    }
    estate.reclaim(store, &mut Reclaimed::default()).await?;
    Ok(true)
}

fn recreate(census: &Census, key: &Key) -> Write {
    let Key::Handle(id) = key else { return Write::create(key.clone(), &Affinity::default()) };
    let mut handle = Handle::default();
    for booking in census.bookings.iter().filter(|booking| booking.release.handle == *id) {
        *handle.block.entry(booking.release.block.to_string()).or_default() += 1;
    }
    Write::create(key.clone(), &handle)
}
