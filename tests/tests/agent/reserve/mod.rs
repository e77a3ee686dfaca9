//! The agent's reserve. See `docs/reserve.md`.

mod kills;
mod outages;
mod serving;
mod yielding;

use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::{Agent, Allocation, Datastore, Kind, Node, Pod, Site, wait_until};

const SIZE: usize = 4;

fn put_pool(site: &Site, cidr: &str) {
    site.objects().put_pool("pool", json!({"cidr": cidr, "blockSize": 28}));
}

/// With no tunnel, every booked address is a pod's or the reserve's.
fn start_agent(site: &Site, variables: &[(&str, &str)]) -> Agent {
    site.agent(&site.node, &[&[("TORTIE_RESERVE", SIZE.to_string().as_str())], variables].concat())
}

/// An agent claims no block before its first pod, so one comes and goes.
fn stocked_agent(site: &Site, config: &Value, variables: &[(&str, &str)]) -> Agent {
    let (agent, first) = (start_agent(site, variables), site.pod("first"));
    site.node.add(config, &first).ok();
    site.node.del(config, &first).ok();
    delete_pod(site, "first");
    wait_until_written(&agent);
    wait_until_stocked(site, &agent, SIZE / 2);
    agent
}

fn delete_pod(site: &Site, name: &str) {
    if site.has_api() {
        site.api().must(
            "DELETE",
            &format!("/api/v1/namespaces/default/pods/{name}?gracePeriodSeconds=0"),
            &Value::Null,
        );
    }
}

/// Until the agent has at least this many, and the datastore shows no other.
#[track_caller]
fn wait_until_stocked(site: &Site, agent: &Agent, least: usize) {
    wait_until("the reserve to fill", || stock(agent) >= least && site.objects().reserved().len() == stock(agent));
}

fn stock(agent: &Agent) -> usize {
    agent.metric("tortie_reserve_addresses", &[]).unwrap() as usize
}

fn orders(agent: &Agent, outcome: &str) -> usize {
    agent.metric("tortie_reserve_orders_total", &[&format!("{outcome:?}")]).unwrap_or_default() as usize
}

#[track_caller]
fn wait_until_written(agent: &Agent) {
    wait_until("the agent's writes", || agent.metric("tortie_reserve_pending_writes", &[]) == Some(0.0));
}

fn reserved(site: &Site) -> Vec<IpAddr> {
    site.objects().reserved().into_iter().map(|it| it.address).collect()
}

fn grants(node: &Node) -> usize {
    node.path(Node::STATE_DIR).join("grants").read_dir().map_or(0, Iterator::count)
}

/// Until these pods, and no others, are booked and published.
#[track_caller]
fn wait_until_reconciled(site: &Site, running: &[(&Pod, IpAddr)]) {
    let mut expected: Vec<_> =
        running.iter().map(|(pod, address)| (*address, format!("pods.{}", pod.container_id))).collect();
    expected.sort();
    let (objects, holder) = (site.objects(), |it: Allocation| (it.address, it.handle));
    wait_until(&format!("exactly {expected:?} to be booked"), || {
        objects.allocations().into_iter().map(holder).eq(expected.clone()) && grants(&site.node) == 0
    });
    wait_until("their handles and endpoints alone", || {
        let has_endpoints = site.datastore != Datastore::Etcd || objects.list(Kind::Endpoint).len() == running.len();
        has_endpoints && objects.handles().len() == running.len()
    });
    for (pod, address) in running.iter().filter(|_| site.has_api()) {
        let (namespace, name) = pod.kubernetes.as_ref().unwrap();
        let object = site.api().get(&format!("/api/v1/namespaces/{namespace}/pods/{name}"));
        assert_eq!(object["metadata"]["annotations"]["cni.projectcalico.org/podIP"], format!("{address}/32"));
    }
}
