//! Keeps the table that follows the cluster: outgoing NAT and the tunnel filter.

mod table;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Mutex;

use ipnetwork::IpNetwork;
use tortie_nftables::Keeper;
use tortie_nftables::conntrack::{Filter, Flow};

use super::REPAIR_PAUSE;
use super::meters::KernelCounter;
use super::stale::{self, IsLocal};
use crate::agent::Agent;
use crate::cluster::{Changes, Dirty, NodeAddresses};
use crate::error::Error;
use crate::retry::time_to_retry;
use crate::routing::{Layout, RoutedPool};

pub const TABLE: &str = "tortie";
const PART: &str = "firewall";

struct Network<'a> {
    agent: &'a Agent,
    keeper: Keeper,
    nodes: NodeAddresses,
    is_suspect: bool,
    /// The pools for which no flow has escaped NAT.
    swept: Vec<RoutedPool>,
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    agent.health.starting(PART);
    agent.metrics.collect(KernelCounter {
        metric: "firewall_tunnel_drops",
        help: "Tunnel packets dropped because no node sent them.",
        table: Mutex::new(Keeper::open(TABLE)?),
        counter: table::DROPS,
    });
    let (keeper, nodes) = (Keeper::open(TABLE)?, NodeAddresses::default());
    let mut network = Network { agent, keeper, nodes, is_suspect: false, swept: Vec::new() };
    let (mut layouts, mut changes) = (agent.routing.layout(), agent.cluster.subscribe());
    layouts.mark_changed();
    let (mut monitor, mut has_failed) = (network.keeper.monitor()?, false);
    loop {
        let dirty = tokio::select! {
            _ = layouts.changed() => None,
            dirty = peers_changed(&mut changes) => Some(dirty),
            () = monitor.tampered() => {
                network.is_suspect = true;
                None
            }
            () = time_to_retry(has_failed) => None,
        };
        let is_only_nodes = dirty.is_some() && !has_failed;
        let moved = network.note_nodes([dirty.unwrap_or_default(), changes.take()]);
        let Some(layout) = layouts.borrow().clone() else { continue };
        let outcome = match moved.filter(|_| is_only_nodes) {
            Some(moved) => {
                network.keeper.update(table::node_changes(network.keeper.table(), moved)).map_err(Error::from)
            }
            None => network.step(&layout).await,
        };
        agent.health.report(PART, &outcome);
        has_failed = outcome.is_err();
    }
}

async fn peers_changed(changes: &mut Changes) -> Dirty {
    loop {
        let dirty = changes.next().await;
        if dirty.pools || !dirty.nodes.is_empty() {
            return dirty;
        }
    }
}

impl Network<'_> {
    /// Returns the addresses that have come and gone, unless the whole table must be looked at.
    fn note_nodes(&mut self, news: [Dirty; 2]) -> Option<BTreeMap<IpAddr, bool>> {
        let (view, mut moved) = (self.agent.cluster.view(), BTreeMap::new());
        for name in news.iter().flat_map(|dirty| &dirty.nodes) {
            let node = view.nodes().get(name).into_iter();
            self.nodes.set(name, node.flat_map(|it| it.addresses().chain(it.internal_ips.iter().copied())), &mut moved);
        }
        drop(view);
        let is_listed_too = other_peers(self.agent).iter().any(|peer| moved.contains_key(&peer.ip()));
        let is_built = !self.keeper.table().chains.is_empty();
        (is_built && !is_listed_too && !news.iter().any(|dirty| dirty.pools)).then_some(moved)
    }

    async fn step(&mut self, layout: &Layout) -> Result<(), Error> {
        let peers = other_peers(self.agent).into_iter().chain(self.nodes.all().map(IpNetwork::from));
        self.keeper.apply(table::build(layout, peers.collect()))?;
        if self.is_suspect {
            self.keeper.repair()?;
            (self.is_suspect, self.swept) = (false, Vec::new());
            log::info!("something else may have changed table inet {TABLE}; it is right again");
            self.agent.firewall.meters.repairs.inc();
            tokio::time::sleep(REPAIR_PAUSE).await;
        }
        if self.swept != layout.pools && layout.pools.iter().any(|pool| pool.nat) {
            let pools = layout.pools.clone();
            stale::clear(self.agent, vec![Filter::All], move |flow, is_local| escaped_nat(flow, &pools, is_local))
                .await?;
        }
        self.swept.clone_from(&layout.pools);
        Ok(())
    }
}

/// Who may send tunnel packets, besides the nodes.
fn other_peers(agent: &Agent) -> Vec<IpNetwork> {
    let view = agent.cluster.view();
    let mut peers = agent.settings.firewall.tunnel_peers.clone();
    if peers.is_empty() {
        let listed = view.felix(&agent.name, |felix| felix.external_nodes_list.clone()).unwrap_or_default();
        peers.extend(listed.iter().filter_map(|text| tortie_ipam::parse_cidr(text)));
    }
    peers
}

/// NAT is decided by a flow's first packet, so a steady sender that began while the rule was missing is never answered.
fn escaped_nat(flow: &Flow, pools: &[RoutedPool], is_local: IsLocal) -> bool {
    let (client, server) = (flow.original.source.ip(), flow.reply.source.ip());
    !flow.is_answered
        && flow.reply.destination.ip() == client
        && pools.iter().any(|pool| pool.nat && pool.cidr.contains(client))
        && !pools.iter().any(|pool| pool.cidr.contains(server))
        && !is_local(server)
}
