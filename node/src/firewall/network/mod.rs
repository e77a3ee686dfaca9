//! Keeps the table that follows the cluster: outgoing NAT and the tunnel filter.

mod table;

use std::convert::Infallible;
use std::sync::Mutex;

use ipnetwork::IpNetwork;
use tortie_nftables::Keeper;
use tortie_nftables::conntrack::{Filter, Flow};

use super::REPAIR_PAUSE;
use super::meters::KernelCounter;
use super::stale::{self, IsLocal};
use crate::agent::Agent;
use crate::cluster::Changes;
use crate::error::Error;
use crate::retry::time_to_retry;
use crate::routing::{Layout, RoutedPool};

pub const TABLE: &str = "tortie";
const PART: &str = "firewall";

struct Network<'a> {
    agent: &'a Agent,
    keeper: Keeper,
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
    let mut network = Network { agent, keeper: Keeper::open(TABLE)?, is_suspect: false, swept: Vec::new() };
    let (mut layouts, mut changes) = (agent.routing.layout(), agent.cluster.subscribe());
    let mut monitor = network.keeper.monitor()?;
    loop {
        let layout = layouts.borrow_and_update().clone();
        let mut has_failed = false;
        if let Some(layout) = layout {
            let outcome = network.step(&layout).await;
            agent.health.report(PART, &outcome);
            has_failed = outcome.is_err();
        }
        tokio::select! {
            _ = layouts.changed() => {}
            () = peers_changed(&mut changes) => {}
            () = monitor.tampered() => network.is_suspect = true,
            () = time_to_retry(has_failed) => {}
        }
    }
}

async fn peers_changed(changes: &mut Changes) {
    loop {
        let dirty = changes.next().await;
        if dirty.pools || !dirty.nodes.is_empty() {
            return;
        }
    }
}

impl Network<'_> {
    async fn step(&mut self, layout: &Layout) -> Result<(), Error> {
        self.keeper.apply(table::build(layout, peers(self.agent)))?;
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

/// All who may send tunnel packets.
fn peers(agent: &Agent) -> Vec<IpNetwork> {
    let view = agent.cluster.view();
    let mut peers = agent.settings.firewall.tunnel_peers.clone();
    if peers.is_empty() {
        let listed = view.felix(&agent.name, |felix| felix.external_nodes_list.clone()).unwrap_or_default();
        peers.extend(listed.iter().filter_map(|text| tortie_ipam::parse_cidr(text)));
    }
    let nodes = view.nodes().values().flat_map(|node| node.addresses().chain(node.internal_ips.iter().copied()));
    peers.extend(nodes.map(IpNetwork::from));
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
