//! Deletes conntrack entries that would keep packets from the rules.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

use nix::sys::socket::SockaddrStorage;
use tortie_nftables::conntrack::{self, Filter, Flow};

use crate::agent::Agent;
use crate::error::Error;

/// Tells whether an address is one of this host's.
pub type IsLocal<'a> = &'a dyn Fn(IpAddr) -> bool;

/// Deletes the flows that match any filter and are stale.
pub async fn clear(
    agent: &Agent,
    filters: Vec<Filter>,
    is_stale: impl Fn(&Flow, IsLocal) -> bool + Send + 'static,
) -> Result<(), Error> {
    if filters.is_empty() {
        return Ok(());
    }
    // Listing them reads every pod's link, and most sweeps never ask.
    let local = LazyLock::new(local_addresses);
    let doomed = move |flow: &Flow| is_stale(flow, &|address| address.is_loopback() || local.contains(&address));
    agent.firewall.meters.flows_cleared.inc_by(conntrack::delete(filters, doomed).await? as u64);
    Ok(())
}

fn local_addresses() -> BTreeSet<IpAddr> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
    };
    let found =
        nix::ifaddrs::getifaddrs().inspect_err(|error| log::warn!("cannot list this host's addresses: {error}"));
    found.into_iter().flatten().filter_map(|entry| ip(entry.address?)).collect()
}
