//! Who is in a range that the pools are to give up, and keeping others out of it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::time::Duration;

use ipnetwork::IpNetwork;
use tokio::time::{Instant, sleep};
use tortie_datastore::model::Block;
use tortie_datastore::{Error as StoreError, Store, Stored};
use tortie_ipam::{Error as IpamError, covers, fence_block, overlap};

use crate::cluster::Datastore;
use crate::error::Result;
use crate::ipam::booking::{Booking, Usage, each_block};
use crate::output::{Progress, counted};

const MOST_NAMED: usize = 20;
const MOST_ROUNDS: usize = 50;
const RESERVE_PATIENCE: Duration = Duration::from_secs(10);
const RESERVE_PAUSE: Duration = Duration::from_millis(200);

/// All of `whole` that lies in none of `kept`.
pub struct Range {
    pub whole: IpNetwork,
    pub kept: Vec<IpNetwork>,
}

/// Its `Display` is a line for each holder.
#[derive(Default)]
pub struct Occupants {
    holders: BTreeMap<IpAddr, String>,
    /// They are not in the way: each node's agent takes another.
    pub tunnels: usize,
    /// Each agent gives its own back once no pool offers them.
    reserved: BTreeMap<IpAddr, String>,
    /// Kept only while nobody is in the way.
    blocks: Vec<Stored<Block>>,
}

impl Range {
    fn touches(&self, cidr: IpNetwork) -> bool {
        overlap(self.whole, cidr) && !self.kept.iter().any(|kept| covers(*kept, cidr))
    }

    /// Also the pods whose addresses another IPAM gave out, which the pool still routes.
    pub async fn occupants(&self, datastore: &Datastore) -> Result<Occupants> {
        let mut occupants = self.booked(&datastore.store).await?;
        if let Some(cluster) = datastore.pods_cluster() {
            let note = |name, pod: crate::cluster::PodFacts| {
                for address in pod.addresses_in_use().iter().filter(|address| self.touches((**address).into())) {
                    occupants.holders.entry(*address).or_insert_with(|| format!("pod {name} on {}", pod.node));
                }
            };
            cluster.each_pod(note).await?;
        }
        Ok(occupants)
    }

    pub async fn booked(&self, store: &Store) -> Result<Occupants> {
        let mut found = Occupants::default();
        let note = |cidr: IpNetwork, block: Result<Stored<Block>, StoreError>| {
            let Ok(stored) = block else {
                return drop(found.holders.insert(cidr.ip(), format!("whoever is in the corrupt block {cidr}")));
            };
            for booking in Booking::all_in(&stored.value) {
                match booking.usage {
                    Usage::Tunnel => found.tunnels += 1,
                    Usage::Reserve => drop(found.reserved.insert(booking.address(), booking.to_string())),
                    _ => drop(found.holders.insert(booking.address(), booking.to_string())),
                }
            }
            found.blocks.extend(found.holders.is_empty().then_some(stored));
        };
        each_block(store, |cidr| self.touches(cidr), note).await?;
        Ok(found)
    }

    /// Once no pool offers the range, shuts out the ADDs that began before, and returns those that were quicker.
    pub async fn fence(&self, store: &Store) -> Result<Occupants> {
        let mut is_fenced = false;
        for _ in 0..MOST_ROUNDS {
            let occupants = self.booked_once_reserves_are_back(store).await?;
            if is_fenced || !occupants.is_empty() {
                return Ok(occupants);
            }
            is_fenced = true;
            let progress = Progress::start("Closing blocks", Some(occupants.blocks.len()));
            for block in occupants.blocks {
                match fence_block(store, block).await {
                    Err(IpamError::Store(StoreError::Conflict(_))) => is_fenced = false,
                    outcome => outcome?,
                }
                progress.advance(1);
            }
        }
        Err(IpamError::Contention.into())
    }

    /// A reserve that stays is in the way, as its agent may be cut off and handing it out.
    async fn booked_once_reserves_are_back(&self, store: &Store) -> Result<Occupants> {
        let deadline = Instant::now() + RESERVE_PATIENCE;
        loop {
            let mut found = self.booked(store).await?;
            if found.reserved.is_empty() || !found.is_empty() {
                return Ok(found);
            }
            if Instant::now() >= deadline {
                let advice = "start its agent, or use ipam release if none runs";
                found.holders.extend(found.reserved.iter().map(|(address, it)| (*address, format!("{it}; {advice}"))));
                return Ok(found);
            }
            sleep(RESERVE_PAUSE).await;
        }
    }
}

impl Occupants {
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    pub fn count(&self) -> String {
        counted(self.holders.len(), "address")
    }
}

impl Display for Occupants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = || self.holders.iter().take(MOST_NAMED);
        let width = named().map(|(address, _)| address.to_string().len()).max().unwrap_or(0);
        named().try_for_each(|(address, holder)| write!(f, "\n  {address:width$}  {holder}"))?;
        match self.holders.len().saturating_sub(MOST_NAMED) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more; see endpoint list"),
        }
    }
}
