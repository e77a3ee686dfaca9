//! `ipam who`: all that is known of one address.

use std::fmt::{self, Display};
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use jiff::Timestamp;
use serde::Serialize;
use tortie_datastore::model::{Block, Reservation};
use tortie_datastore::{Detail, Key, Scope, Store};
use tortie_ipam::{Family, Pool, block_node, enclosing, parse_cidr};

use super::booking::{Booking, Usage};
use crate::cluster::{self, Cluster};
use crate::error::{Answer, Result};
use crate::output::{Format, Tone, notice};

/// A block has at most 2^12 addresses.
const MOST_HOST_BITS: u8 = 12;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = super::parse_address)]
    address: IpAddr,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    address: IpAddr,
    pool: Option<String>,
    block: Option<IpNetwork>,
    block_node: Option<String>,
    reserved_by: Vec<String>,
    holder: Option<Holder>,
    /// The pods whose status has it. `None` if Kubernetes was not asked.
    reported_by: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Holder {
    kind: Usage,
    pod: Option<String>,
    node: String,
    handle: String,
    interface: Option<String>,
    since: Option<Timestamp>,
    #[serde(skip)]
    description: String,
}

impl From<Booking> for Holder {
    fn from(booking: Booking) -> Self {
        let description = booking.to_string();
        let Booking { usage: kind, pod, node, since, release, .. } = booking;
        Self { kind, pod, node, handle: release.handle, interface: release.interface, since, description }
    }
}

pub async fn run(&Options { address }: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    let datastore = cluster.store().await?;
    let store = &datastore.store;
    let booking_in = |block: &Block| Booking::all_in(block).find(|booking| booking.address() == address);
    let block = blocks_around(store, address).await?.into_iter().max_by_key(|block| booking_in(block).is_some());
    let booking = block.as_ref().and_then(booking_in);
    let reported_by = match datastore.pods_cluster() {
        Some(cluster) => reporters(cluster, address, booking.as_ref())
            .await
            .inspect_err(|error| notice(format_args!("note: the pods were not looked at: {error}")))
            .ok(),
        None => None,
    };
    let pools = store.list(Scope::Pools, Detail::Values).await?;
    let pool = pools.iter().filter_map(|entry| Pool::parse(entry).ok()).find(|pool| pool.cidr.contains(address));
    let is_taken = booking.is_some() || reported_by.as_ref().is_some_and(|pods| !pods.is_empty());
    format.print(&Report {
        address,
        pool: pool.map(|pool| pool.name),
        block: block.as_ref().map(|block| block.cidr),
        block_node: block.as_ref().and_then(block_node).map(str::to_owned),
        reserved_by: reservations_of(store, address).await?,
        holder: booking.map(Holder::from),
        reported_by,
    })?;
    Ok(if is_taken { Answer::Yes } else { Answer::No })
}

/// Tries each size of block, which takes no list.
async fn blocks_around(store: &Store, address: IpAddr) -> Result<Vec<Block>> {
    let bits = Family::of(address).bits();
    let keys: Vec<Key> =
        (bits - MOST_HOST_BITS..=bits).filter_map(|size| enclosing(address, size)).map(Key::Block).collect();
    let found = futures_util::future::try_join_all(keys.iter().map(|key| store.get::<Block>(key))).await?;
    Ok(found.into_iter().flatten().map(|stored| stored.value).collect())
}

/// Pages through all pods only if the booked one does not have it.
async fn reporters(cluster: &Cluster, address: IpAddr, booking: Option<&Booking>) -> Result<Vec<String>> {
    if let Some(name) = booking.and_then(|booking| booking.pod.clone())
        && cluster.pod_facts(&name).await?.is_some_and(|pod| pod.addresses.contains(&address) && !pod.has_finished)
    {
        return Ok(vec![name]);
    }
    let mut names = Vec::new();
    cluster.each_pod(|name, pod| names.extend(pod.addresses_in_use().contains(&address).then_some(name))).await?;
    Ok(names)
}

async fn reservations_of(store: &Store, address: IpAddr) -> Result<Vec<String>> {
    let entries = store.list(Scope::Reservations, Detail::Values).await?;
    let all = entries.iter().filter_map(|entry| entry.parse::<Reservation>().ok()).map(|stored| stored.value);
    let has_it = |text: &String| parse_cidr(text).is_some_and(|cidr| cidr.contains(address));
    Ok(all.filter(|it| it.spec.reserved_cidrs.iter().any(has_it)).map(|it| it.metadata.name).collect())
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.holder {
            Some(holder) => writeln!(f, "{} is booked for {}", self.address, Tone::Strong.paint(&holder.description))?,
            None => writeln!(f, "{} is not booked", self.address)?,
        }
        let holder = self.holder.as_ref();
        let is_a_pods = holder.is_some_and(|holder| holder.kind == Usage::Pod);
        let reported = self.reported_by.as_ref().and_then(|pods| match pods.as_slice() {
            [] => is_a_pods.then(|| Tone::Warning.paint("no pod; see ipam check")),
            pods => Some(pods.join(", ")),
        });
        let owner = self.block_node.as_deref().unwrap_or("no node");
        let lines = [
            ("pool", Some(self.pool.clone().unwrap_or_else(|| "none".to_owned()))),
            ("block", self.block.map(|block| format!("{block}, of {owner}"))),
            ("reserved by", Some(self.reserved_by.join(", "))),
            ("handle", holder.map(|holder| holder.handle.clone())),
            ("interface", holder.and_then(|holder| holder.interface.clone())),
            ("since", holder.and_then(|holder| holder.since).map(|time| format!("{time:.0}"))),
            ("reported by", reported),
        ];
        let mut known =
            lines.iter().filter_map(|(label, text)| Some((label, text.as_ref().filter(|it| !it.is_empty())?)));
        known.try_for_each(|(label, text)| writeln!(f, "  {:13}{text}", format!("{label}:")))
    }
}
