use std::io;
use std::net::IpAddr;

use ipnetwork::IpNetwork;

use crate::{Allocation, Family};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Store(#[from] tortie_datastore::Error),
    #[error("no {family} pool applies ({reasons}); create a pool that does, or set ipam.subnet")]
    NoPool { family: Family, reasons: String },
    #[error("pool {name:?} cannot be used: {reason}")]
    UnusablePool { name: String, reason: String },
    #[error(
        "{subnet} overlaps pool {pool:?} ({cidr}) without lying inside it; use that CIDR, another subnet, or delete the pool"
    )]
    PoolOverlap { subnet: IpNetwork, pool: String, cidr: IpNetwork },
    #[error("no free address: {usage}; {fix}")]
    Exhausted { usage: String, fix: &'static str },
    /// With no allocation, the address is live on the node although the datastore does not say so.
    #[error("address {address} is in use by {}; DEL that container, or ask for another address", holder(.allocation))]
    Taken { address: IpAddr, allocation: Option<Box<Allocation>> },
    #[error("address {address} cannot be given out: {reason}")]
    Unassignable { address: IpAddr, reason: String },
    #[error("other writers kept changing the pool or its blocks; try again")]
    Contention,
    #[error("{0}")]
    Host(#[source] io::Error),
}

fn holder(allocation: &Option<Box<Allocation>>) -> String {
    allocation.as_ref().map_or_else(|| "an interface on this node".to_owned(), |found| found.describe_holder())
}
