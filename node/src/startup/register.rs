//! Books the tunnels' addresses, and keeps the node's object saying how to reach its pods.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;

use tortie_connect::DatastoreType;
use tortie_datastore::model::{Node, NodeSpec};
use tortie_datastore::{Error as StoreError, Key, Write};
use tortie_ipam::{Family, Range, Tunnel, is_locked, parse_cidr, release_tunnel_address, tunnel_address};

use super::publication::Publication;
use crate::agent::Agent;
use crate::cluster::{Dirty, Tenant};
use crate::error::Error;
use crate::retry::time_to_retry;
use crate::routing::{Layout, TunnelKind};

/// What the datastore last said of each tunnel's address, unless the last question failed.
type Booked = BTreeMap<TunnelKind, IpAddr>;

const PART: &str = "registration";

pub async fn run(agent: &Agent) -> Infallible {
    agent.health.starting(PART);
    let (mut changes, mut layouts) = (agent.cluster.subscribe(), agent.routing.layout());
    while !agent.cluster.view().is_synced() {
        changes.next().await;
    }
    if agent.settings.routing.is_enabled() {
        let _ = layouts.wait_for(Option::is_some).await;
    }
    let mut booked = Booked::new();
    loop {
        let layout = layouts.borrow_and_update().clone();
        let outcome = register(agent, layout.as_ref(), &mut booked).await;
        let is_race = matches!(outcome, Err(Error::Store(StoreError::Conflict(_))));
        if !is_race {
            agent.health.report(PART, &outcome);
        }
        tokio::select! {
            () = async { while !concerns_us(agent, &changes.next().await) {} } => {}
            _ = layouts.changed() => {}
            () = time_to_retry(outcome.is_err()) => {}
        }
    }
}

fn concerns_us(agent: &Agent, dirty: &Dirty) -> bool {
    let view = agent.cluster.view();
    let is_lost = |address: IpAddr| {
        dirty.blocks.iter().any(|block| block.contains(address)) && !view.books(address, Tenant::TunnelOf(&agent.name))
    };
    let has_lost_address = view.nodes().get(&agent.name).is_some_and(|own| {
        !agent.settings.routing.use_pod_cidr
            && TunnelKind::ALL.iter().filter_map(|kind| kind.address_of(own)).any(is_lost)
    });
    dirty.pools || dirty.resynced || dirty.kubernetes_node || dirty.nodes.contains(&agent.name) || has_lost_address
}

/// The node's address is published even if a tunnel's cannot be had.
async fn register(agent: &Agent, layout: Option<&Layout>, last: &mut Booked) -> Result<(), Error> {
    let (kubernetes, is_known) = {
        let view = agent.cluster.view();
        (view.kubernetes_node().cloned(), view.has_looked_for_kubernetes_node())
    };
    if is_known && kubernetes.is_none() {
        return Err(no_node(agent));
    }
    if is_locked(&agent.store).await? {
        return Err(Error::Refused(
            "the datastore is locked; set datastoreReady to true in ClusterInformation".to_owned(),
        ));
    }
    let is_etcd = agent.settings.connection.datastore() == DatastoreType::Etcd;
    let mut publication = Publication { kubernetes: kubernetes.filter(|_| is_etcd), ..Publication::default() };
    let mut booked = Ok(());
    if let Some(layout) = layout {
        let is_needed =
            |family: Family| family == Family::V4 || layout.has_pool(family) || agent.settings.routing.asks_for_ipv6();
        let addresses = layout.uplinks.iter().map(|uplink| uplink.address);
        publication.addresses = addresses.filter(|address| is_needed(Family::of(address.ip()))).collect();
        for kind in TunnelKind::ALL {
            match address_for(agent, layout, kind, last.remove(&kind)).await {
                Ok(address) => {
                    last.extend(address.map(|address| (kind, address)));
                    publication.tunnels.push((kind, address));
                }
                Err(error) => booked = booked.and(Err(error)),
            }
        }
        let is_bare = |kind: &TunnelKind| publication.tunnels.contains(&(*kind, None));
        let unaddressed = layout.tunnels.iter().map(|tunnel| tunnel.kind).filter(is_bare).collect();
        let is_lasting =
            |error: &&Error| matches!(error, Error::Refused(_) | Error::Ipam(tortie_ipam::Error::Exhausted { .. }));
        agent.routing.settle_addresses(unaddressed, booked.as_ref().err().filter(is_lasting).map(Error::to_string));
    }
    publish(agent, &publication, is_etcd).await?;
    booked
}

async fn address_for(
    agent: &Agent,
    layout: &Layout,
    kind: TunnelKind,
    last: Option<IpAddr>,
) -> Result<Option<IpAddr>, Error> {
    let usage = match kind {
        TunnelKind::Vxlan => Tunnel::Vxlan,
        TunnelKind::VxlanV6 => Tunnel::VxlanV6,
        TunnelKind::Ipip => Tunnel::Ipip,
    };
    if !layout.pools.iter().any(|pool| pool.tunnel == Some(kind)) {
        release_tunnel_address(&agent.store, &agent.name, usage).await?;
        return Ok(None);
    }
    if !agent.settings.routing.use_pod_cidr {
        return Ok(tunnel_address(&agent.store, &agent.name, usage, &pods_addresses(agent).await, last).await?);
    }
    let problem = || format!("this node has no {} pod CIDR; give it one, or unset USE_POD_CIDR", kind.family());
    in_pod_cidr(agent, kind).map(Some).ok_or_else(|| Error::Refused(problem()))
}

async fn pods_addresses(agent: &Agent) -> Vec<IpAddr> {
    let live = agent.pods.subscribe().wait_for(Option::is_some).await.ok().and_then(|live| live.clone());
    live.iter().flat_map(|records| records.values()).flat_map(|record| record.addresses.iter().copied()).collect()
}

/// Two addresses that host-local never hands out: flannel's choice for VXLAN, and Calico's for IPIP.
fn in_pod_cidr(agent: &Agent, kind: TunnelKind) -> Option<IpAddr> {
    let view = agent.cluster.view();
    let in_kubernetes =
        view.kubernetes_node().into_iter().flat_map(|node| node.pod_cidrs()).filter_map(|cidr| parse_cidr(cidr));
    let published = view.nodes().get(&agent.name).into_iter().flat_map(|own| own.pod_cidrs.iter().copied());
    let cidr = in_kubernetes.chain(published).find(|cidr| Family::of(cidr.ip()) == kind.family())?;
    if kind == TunnelKind::Ipip { Range::whole(cidr, None).map(|range| range.gateway) } else { Some(cidr.network()) }
}

async fn publish(agent: &Agent, publication: &Publication, may_create: bool) -> Result<(), Error> {
    let key = Key::Node(agent.name.clone());
    let entry = agent.store.entry(&key).await?;
    if entry.is_none() && !may_create {
        return Err(no_node(agent));
    }
    // All that a corrupt object held of ours can be written afresh.
    let stored = entry.as_ref().and_then(|entry| entry.parse::<Node>().inspect_err(|error| log::warn!("{error}")).ok());
    let stored = stored.map(|stored| stored.value);
    let mut node = stored.clone().unwrap_or_else(|| Node::new(&agent.name, NodeSpec::default()));
    publication.apply(&mut node);
    if stored.as_ref() != Some(&node) {
        agent.store.commit(&[Write::replace(key, &node, entry.map(|entry| entry.revision))]).await?;
        log::info!("published this node");
    }
    Ok(())
}

fn no_node(agent: &Agent) -> Error {
    Error::Refused(format!(
        "Kubernetes has no Node {:?}; set NODENAME to the name that the kubelet registers",
        agent.name
    ))
}
