//! The agent and its node's pods: the socket, reclaiming, and restores.

mod reclaiming;
mod restore;
mod socket;

use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::{Agent, Node, Site, wait_until};

/// With no tunnel and no reserve, every booked address is a pod's as soon as its ADD returns.
fn start_agent(site: &Site, node: &Node) -> Agent {
    site.agent(
        node,
        &[
            ("TORTIE_ROUTING", "false"),
            ("TORTIE_POLICY", "off"),
            ("TORTIE_RESERVE", "0"),
            ("TORTIE_ORPHAN_GRACE_SECONDS", "1"),
        ],
    )
}

/// The config of a site that has been given a pool.
fn pooled(site: &Site) -> Value {
    site.objects().put_pool("pool", json!({"cidr": "10.244.0.0/24", "blockSize": 26}));
    site.config(json!({}))
}

#[track_caller]
fn wait_until_booked(site: &Site, expected: &[IpAddr]) {
    let mut expected = expected.to_vec();
    expected.sort();
    wait_until(&format!("exactly {expected:?} to be booked"), || site.objects().booked() == expected);
}

#[track_caller]
fn wait_for_metric(agent: &Agent, name: &str, labels: &[&str], expected: u32) {
    wait_until(&format!("{name} {labels:?} to be {expected}"), || agent.metric(name, labels) == Some(expected.into()));
}

#[track_caller]
fn wait_for_event(site: &Site, reason: &str, address: IpAddr) {
    let is_it =
        |event: &Value| event["reason"] == reason && event["message"].as_str().unwrap().contains(&address.to_string());
    wait_until(&format!("an Event {reason} of {address}"), || site.api().list("/api/v1/events").iter().any(is_it));
}
