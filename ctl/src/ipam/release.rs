//! `ipam release`: frees addresses on the operator's word.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::net::IpAddr;

use serde::Serialize;
use tortie_datastore::Key;

use super::booking::{Booking, Usage};
use super::census::Census;
use super::check::{abandonment, free};
use super::here::{Here, Life};
use crate::cluster;
use crate::consent::Consent;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, Progress, counted, notice};

#[derive(clap::Args)]
pub struct Options {
    #[arg(required = true, value_name = "ADDRESS", value_parser = super::parse_address)]
    addresses: Vec<IpAddr>,
    /// Free an address that seems to be in use, so that two pods may come to have it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(options: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    let datastore = cluster.store().await?;
    datastore.refuse_if_locked().await?;
    let here = Here::find(cluster, &datastore);
    let census = Census::take(&datastore, here.as_ref(), None).await?;
    let addresses: BTreeSet<IpAddr> = options.addresses.iter().copied().collect();
    refuse_if_corrupt(&census, &addresses)?;
    let bookings: Vec<&Booking> = addresses.iter().flat_map(|address| census.bookings_of(*address)).collect();
    if !options.force {
        refuse_if_in_use(&datastore, &census, &bookings).await?;
    }
    let consent = options.consent;
    if !consent.yes && !consent.dry_run {
        bookings.iter().for_each(|booking| notice(format_args!("{} is booked for {booking}", booking.address())));
    }
    if bookings.iter().any(|booking| booking.usage == Usage::Reserve) {
        notice("an agent that is dead or cut off may have given a reserve's address to a pod; only its node can tell");
    }
    let question = format!("Release {} in {datastore}", counted(bookings.len(), "address"));
    if !bookings.is_empty() && consent.confirm(question)? {
        let progress = Progress::start("Releasing", Some(bookings.len()));
        for booking in &bookings {
            if !free(&datastore.store, &census, booking).await? {
                return Err(corrupt(booking.address()));
            }
            progress.advance(1);
        }
    }
    let released = |booking: &&Booking| Released { address: booking.address(), holder: booking.to_string() };
    format.print(&Report {
        dry_run: consent.dry_run,
        released: bookings.iter().map(released).collect(),
        not_booked: addresses.into_iter().filter(|address| census.bookings_of(*address).is_empty()).collect(),
    })?;
    Ok(Answer::Yes)
}

fn corrupt(address: IpAddr) -> Error {
    Error::Refused(format!("the block of {address} is corrupt; repair it, or restore a backup"))
}

fn refuse_if_corrupt(census: &Census, addresses: &BTreeSet<IpAddr>) -> Result<()> {
    let is_lost = |address: &&IpAddr| {
        census.corrupt.keys().any(|key| matches!(key, Key::Block(cidr) if cidr.contains(**address)))
    };
    addresses.iter().find(is_lost).map_or(Ok(()), |address| Err(corrupt(*address)))
}

async fn refuse_if_in_use(datastore: &cluster::Datastore, census: &Census, bookings: &[&Booking]) -> Result<()> {
    let (reported, mut objections) = (census.reported(), Vec::new());
    for booking in bookings {
        let address = booking.address();
        let user = reported.binary_search_by_key(&address, |(address, _)| *address).ok().map(|at| reported[at].1);
        // The pods were listed while the blocks were read, and this one may be newer than the list.
        let is_new = match (datastore.pods_cluster(), &booking.pod) {
            (Some(cluster), Some(name)) if census.pod_of(booking).is_none() => cluster.pod_facts(name).await?.is_some(),
            _ => false,
        };
        let objection = if is_new { Some(format!("{booking} exists")) } else { objection(census, booking, user) };
        objections.extend(objection.map(|objection| format!("  {address}: {objection}")));
    }
    if objections.is_empty() {
        return Ok(());
    }
    let advice = "delete what has each, or pass --force if you know that it is gone";
    Err(Error::Refused(format!(
        "nothing was released, as these seem to be in use; {advice}\n{}",
        objections.join("\n")
    )))
}

/// `user` is the pod that reports the address, or without Kubernetes the endpoint that has it.
fn objection(census: &Census, booking: &Booking, user: Option<&str>) -> Option<String> {
    let has_node = match &census.nodes {
        Some(_) => census.kubernetes_node(&booking.node).is_some(),
        None => census.stored_nodes.contains_key(&booking.node),
    };
    match (census.life_of(booking), user) {
        (Life::Alive, _) => Some(format!("{booking} has its link up")),
        (Life::Dead(_), _) if user.is_none() || census.nodes.is_none() || census.is_confirmed(booking) => None,
        (_, Some(user)) if census.nodes.is_some() => Some(format!("pod {user} reports it")),
        (_, Some(user)) => Some(format!("{user} has an endpoint with it")),
        _ if !census.is_own_cluster() => {
            Some("no pod reports any address that is booked here, so the kubeconfig may lead to another cluster".into())
        }
        _ if booking.usage == Usage::Container && census.nodes.is_some() => {
            Some(format!("{booking} is no pod, so only its node can tell; run this there"))
        }
        _ if booking.usage == Usage::Tunnel => has_node.then(|| format!("it is {booking}")),
        _ => (census.pod_of(booking).is_some() && abandonment(census, booking).is_none())
            .then(|| format!("{booking} exists")),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    dry_run: bool,
    released: Vec<Released>,
    not_booked: Vec<IpAddr>,
}

#[derive(Serialize)]
struct Released {
    address: IpAddr,
    holder: String,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.dry_run { "Would release" } else { "Released" };
        self.released.iter().try_for_each(|it| writeln!(f, "{verb} {} from {}", it.address, it.holder))?;
        self.not_booked.iter().try_for_each(|address| writeln!(f, "{address} is not booked"))
    }
}
