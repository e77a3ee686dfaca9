//! Makes a new network namespace look like a node: an `eth0`, default routes that lead nowhere, forwarding on.

use std::fs;
use std::path::Path;

use super::SCRATCH;
use crate::kernel::Netns;

struct Family {
    address: &'static str,
    gateway: &'static str,
    everywhere: &'static str,
    forwarding_switch: &'static str,
}

/// The addresses are from the ranges set aside for documentation.
const FAMILIES: [Family; 2] = [
    Family {
        address: "203.0.113.2/30",
        gateway: "203.0.113.1",
        everywhere: "0.0.0.0/0",
        forwarding_switch: "/proc/sys/net/ipv4/ip_forward",
    },
    Family {
        address: "2001:db8:ffff:ffff::2/64",
        gateway: "2001:db8:ffff:ffff::1",
        everywhere: "::/0",
        forwarding_switch: "/proc/sys/net/ipv6/conf/all/forwarding",
    },
];

pub fn build(host: &Netns) -> anyhow::Result<()> {
    host.raise("lo")?;
    let uplink = host.add_dead_end("eth0", &Netns::create(format!("{SCRATCH}/outside"))?)?;
    // A kernel may lack IPv6.
    for family in FAMILIES.iter().filter(|family| Path::new(family.forwarding_switch).exists()) {
        fs::write(family.forwarding_switch, "1")?;
        host.add_address(&uplink, family.address.parse()?)?;
        host.add_route(family.everywhere.parse()?, family.gateway.parse()?)?;
    }
    Ok(())
}
