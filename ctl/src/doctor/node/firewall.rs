//! Whether the host forwards pods' packets.

use std::fs;

use tortie_ipam::Family;
use tortie_nftables::foreign::{Forward, Ruleset, legacy_forward};
use tortie_topology::forwarding::advice;

use super::network::{Failure, Network};
use crate::doctor::report::Fault;

pub fn examine(network: &Network<'_>) -> Result<Vec<Fault>, Failure> {
    let (layout, chains) = (&network.layout, forward_chains()?);
    if layout.pools.is_empty() && !chains.is_empty() {
        return Err("the host has forward chains, and there is no pool to judge them by".into());
    }
    let obstacles = chains.iter().filter_map(|(forward, is_legacy)| advice::about(forward, *is_legacy, layout));
    let mut faults: Vec<Fault> = obstacles.map(|obstacle| Fault::told(obstacle, "let pods through it")).collect();
    for (family, key) in [(Family::V4, "ipv4/ip_forward"), (Family::V6, "ipv6/conf/all/forwarding")] {
        let is_needed = network.machine.agent.routes && layout.has_pool(family);
        if is_needed && fs::read_to_string(format!("/proc/sys/net/{key}"))?.trim() == "0" {
            let key = key.replace('/', ".");
            let fix = format!("run `sysctl -w net.{key}=1`, and correct the file in /etc/sysctl.d that turns it off");
            faults.push(Fault::new(format!("{family} forwarding is off"), fix));
        }
    }
    Ok(faults)
}

/// Each with whether it is of legacy iptables.
pub fn forward_chains() -> Result<Vec<(Forward, bool)>, tortie_nftables::Error> {
    let mut chains: Vec<_> = Ruleset::open()?.forwards()?.into_iter().map(|forward| (forward, false)).collect();
    chains.retain(|(forward, _)| !forward.table.starts_with("tortie"));
    for family in tortie_nftables::Family::BOTH {
        chains.extend(legacy_forward(family)?.map(|forward| (forward, true)));
    }
    Ok(chains)
}
