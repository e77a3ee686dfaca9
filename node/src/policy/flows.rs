//! Ends established connections that the rules no longer allow.
//!
//! Those of an address that its pod has given up are always looked at, or its next owner could carry one on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use tokio::sync::Notify;
use tokio::time::sleep;
use tortie_nftables::conntrack::{self, Filter, Flow};
use tortie_policy::{Direction, Guard, Link, Planner, Protocol, Update};

use super::Mode;
use crate::agent::Agent;
use crate::error::Error;

/// Each look walks the kernel's whole table, so a busy cluster's changes are gathered for this long.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Suspects {
    addresses: RefCell<BTreeSet<IpAddr>>,
    every_guarded_pod: Cell<bool>,
    found: Notify,
}

impl Suspects {
    pub fn note(&self, agent: &Agent, update: &Update) {
        let may_forbid_more = update.layout_changed || !update.removed.is_empty();
        let everything = agent.settings.policy.ends_flows && may_forbid_more;
        if agent.policy.mode == Mode::Enforce && (everything || !update.vacated.is_empty()) {
            self.add(update.vacated.iter().copied(), everything);
        }
    }

    fn add(&self, addresses: impl IntoIterator<Item = IpAddr>, every_guarded_pod: bool) {
        self.addresses.borrow_mut().extend(addresses);
        self.every_guarded_pod.set(self.every_guarded_pod.get() || every_guarded_pod);
        self.found.notify_one();
    }
}

pub async fn run(agent: &Agent) -> Infallible {
    let (policy, suspects) = (&agent.policy, &agent.policy.suspects);
    loop {
        suspects.found.notified().await;
        let (vacated, every_guarded_pod) = (suspects.addresses.take(), suspects.every_guarded_pod.take());
        let mut addresses = vacated.clone();
        if every_guarded_pod {
            policy.with_enforcer(|enforcer| addresses.extend(guarded(&enforcer.planner).into_keys()));
        }
        let outcome = end_forbidden(agent, &addresses, &vacated).await;
        agent.health.report("policy's connections", &outcome);
        match outcome {
            Ok(ended) => _ = policy.metrics.ended_flows.inc_by(ended as u64),
            Err(_) => suspects.add(vacated, every_guarded_pod),
        }
        sleep(PAUSE).await;
    }
}

async fn end_forbidden(
    agent: &Agent,
    addresses: &BTreeSet<IpAddr>,
    vacated: &BTreeSet<IpAddr>,
) -> Result<usize, Error> {
    let mut flows = conntrack::list(addresses.iter().copied().map(Filter::Address).collect()).await?;
    if flows.is_empty() {
        return Ok(0);
    }
    let own = node_addresses()?;
    agent.policy.with_enforcer(|enforcer| {
        let links = guarded(&enforcer.planner);
        flows.retain(|flow| {
            is_forbidden(&enforcer.planner, &links, &own, flow) && !is_spared(&enforcer.planner, vacated, flow)
        });
    });
    Ok(conntrack::delete_flows(flows).await?)
}

fn guarded(planner: &Planner) -> BTreeMap<IpAddr, &Link> {
    let links =
        planner.layout().links.values().filter(|link| link.ingress != Guard::Open || link.egress != Guard::Open);
    links.flat_map(|link| link.addresses.iter().map(move |address| (*address, link))).collect()
}

/// As the rules see it: after the destination's translation and before the source's.
fn is_forbidden(planner: &Planner, links: &BTreeMap<IpAddr, &Link>, node: &BTreeSet<IpAddr>, flow: &Flow) -> bool {
    let (client, server) = (flow.original.source.ip(), flow.reply.source);
    let service = (Protocol::from(flow.original.protocol.0), server.port());
    let forbids = |(direction, address): (Direction, IpAddr)| {
        links.get(&address).is_some_and(|link| !planner.permits(link, direction, (client, server.ip()), service))
    };
    let is_from_node = client.is_loopback() || node.contains(&client);
    !is_from_node && [(Direction::Egress, client), (Direction::Ingress, server.ip())].into_iter().any(forbids)
}

/// A sandbox that outlives its Pod has no labels to be judged by, and keeps its connections while its peers last.
fn is_spared(planner: &Planner, vacated: &BTreeSet<IpAddr>, flow: &Flow) -> bool {
    let ends = [flow.original.source.ip(), flow.reply.source.ip()];
    !ends.iter().any(|end| vacated.contains(end)) && ends.iter().any(|end| planner.is_orphan(*end))
}

fn node_addresses() -> Result<BTreeSet<IpAddr>, Error> {
    let interfaces = getifaddrs().map_err(|errno| Error::io("list this node's addresses")(errno.into()))?;
    let addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    Ok(addresses.collect())
}
