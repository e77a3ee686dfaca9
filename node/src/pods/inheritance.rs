//! The pods that a migration took over from another plugin. They stay on its bridge, which goes with the last of them.

use std::convert::Infallible;
use std::time::Duration;

use ring::digest::{SHA512, digest};
use tokio::time::timeout;
use tortie_attachments::{Inheritance, Record};
use tortie_bookkeeping::Error as BookkeepingError;
use tortie_nftables::foreign::{Author, Ruleset};

use super::Live;
use crate::agent::Agent;
use crate::error::Error;

const LOOK_AGAIN: Duration = Duration::from_secs(2);
const LONGEST_CHAIN_NAME: usize = 28;
const FLANNEL: Author = Author { chain_prefix: "FLANNEL-", comment_prefix: "flanneld " };
const FLANNEL_TABLES: [&str; 2] = ["flannel-ipv4", "flannel-ipv6"];

/// A migration writes the file only while no agent runs.
pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    let (mut records, mut problem) = (agent.pods.subscribe(), None);
    loop {
        let live = records.borrow_and_update().clone();
        if let Some(live) = live {
            match look_after(agent, &live).await {
                Ok(false) => return std::future::pending().await,
                Ok(true) => problem = None,
                Err(error) if problem.replace(error.to_string()) == problem => {}
                Err(error) => log::warn!("cannot clear away what the previous plugin left: {error}"),
            }
        }
        let _ = timeout(LOOK_AGAIN, records.changed()).await;
    }
}

/// Returns whether anything is left to look after.
async fn look_after(agent: &Agent, live: &Live) -> Result<bool, Error> {
    let machine = &agent.pods.machine;
    let Some(mut inheritance) = machine.state.inheritance()? else { return Ok(false) };
    let is_live = |id: &str| live.values().any(|record| record.holder.container_id == id);
    let gone: Vec<_> = inheritance.containers.extract_if(.., |container| !is_live(&container.id)).collect();
    for container in gone.iter().filter(|container| container.has_rules) {
        remove_rules_of(&inheritance.network, &container.id)?;
    }
    if inheritance.boot_id != machine.boot_id || clear_away(agent, &inheritance, live).await? {
        machine.state.set_inheritance(None)?;
        return Ok(false);
    }
    if !gone.is_empty() {
        machine.state.set_inheritance(Some(&inheritance))?;
    }
    Ok(true)
}

/// Returns whether it could. Until it can, the bridge's pods are told that ours are behind the node.
async fn clear_away(agent: &Agent, inheritance: &Inheritance, live: &Live) -> Result<bool, Error> {
    let netlink = &agent.pods.machine.netlink;
    // flannel's NAT serves our pods too, until our own is in place.
    let is_routed = !agent.settings.routing.is_enabled() || *agent.routing.outcome().borrow() == Some(Ok(()));
    let is_due = inheritance.containers.is_empty() && is_routed;
    let is_inherited = |record: &Record| inheritance.containers.iter().any(|it| it.id == record.holder.container_id);
    let ours = live.values().filter(|record| record.host_link.is_some() && !is_inherited(record));
    let is_bridge_gone = async {
        let Some(name) = &inheritance.bridge else { return Ok(true) };
        let Some(bridge) = netlink.link_named(name).await? else { return Ok(true) };
        if is_due && !netlink.has_ports(&bridge).await? {
            log::info!("removing {name}, whose last pod has gone");
            return netlink.delete_link(&bridge).await.map(|()| true);
        }
        netlink.set_neighbour_proxies(&bridge, ours.flat_map(|record| record.addresses.clone())).await.map(|()| false)
    };
    let is_done = is_bridge_gone.await.map_err(BookkeepingError::from)? && is_due;
    if is_done && inheritance.is_flannel {
        let ruleset = Ruleset::open()?;
        ruleset.remove_from_iptables(FLANNEL)?;
        for table in ruleset.tables()?.iter().filter(|table| FLANNEL_TABLES.contains(&table.name.as_str())) {
            ruleset.delete_table(table)?;
        }
        log::info!("removed flannel's rules");
    }
    Ok(is_done)
}

/// Its DEL no longer reaches portmap, and a rule left behind would send a hostPort to the address's next holder.
fn remove_rules_of(network: &str, id: &str) -> Result<(), Error> {
    let ruleset = Ruleset::open()?;
    for (chain, comment) in [("CNI-DN-", "dnat name"), ("CNI-", "name")] {
        let (chain, comment) = (chain_name(chain, network, id), format!("{comment}: \"{network}\" id: \"{id}\""));
        ruleset.remove_from_iptables(Author { chain_prefix: &chain, comment_prefix: &comment })?;
    }
    Ok(())
}

/// As the reference plugins name a container's chains.
fn chain_name(prefix: &str, network: &str, id: &str) -> String {
    let hash = digest(&SHA512, format!("{network}{id}").as_bytes());
    let digits: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    prefix.chars().chain(digits.chars()).take(LONGEST_CHAIN_NAME).collect()
}
