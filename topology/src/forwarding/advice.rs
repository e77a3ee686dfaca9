//! Names what blocks pods, and the commands that let them through. Pure.

use ipnetwork::IpNetwork;
use tortie_nftables::Family;
use tortie_nftables::foreign::Forward;

use super::judge::{blocked_at, blocks_pods};
use crate::{Layout, POD_LINK_PREFIX, TunnelKind};

const PROBLEM: &str = "blocks forwarded packets, and makes no exception for pods";

/// `is_legacy` says that it is no part of nftables.
pub fn about(forward: &Forward, is_legacy: bool, layout: &Layout) -> Option<String> {
    let is_seen = |pool: &IpNetwork| forward.family.is_none_or(|family| family == Family::of(pool.ip()));
    let pools: Vec<_> = layout.pools.iter().map(|pool| pool.cidr).filter(is_seen).collect();
    if pools.is_empty() || !blocks_pods(forward, &pools) {
        return None;
    }
    let (culprit, fix) = if forward.table == "firewalld" {
        ("firewalld".to_owned(), for_firewalld(&pools, layout))
    } else if is_legacy || super::is_iptables(forward) {
        for_iptables(forward, is_legacy)?
    } else {
        for_nftables(forward)
    };
    Some(format!("{culprit} {PROBLEM}; on this node, run: {fix}"))
}

fn for_firewalld(pools: &[IpNetwork], layout: &Layout) -> String {
    let sources: String = pools.iter().map(|pool| format!(" --add-source={pool}")).collect();
    let mut commands = vec![format!("firewall-cmd --permanent --zone=trusted{sources}")];
    commands.extend(layout.tunnels.iter().map(|tunnel| match tunnel.kind {
        TunnelKind::Ipip => "firewall-cmd --permanent --add-protocol=4".to_owned(),
        _ => format!("firewall-cmd --permanent --add-port={}/udp", layout.port),
    }));
    commands.dedup();
    format!("{} && firewall-cmd --reload", commands.join(" && "))
}

fn for_iptables(forward: &Forward, is_legacy: bool) -> Option<(String, String)> {
    let name = if forward.family == Some(Family::V6) { "ip6tables" } else { "iptables" };
    let program = format!("{name}-{}", if is_legacy { "legacy" } else { "nft" });
    let number = blocked_at(forward)? + 1;
    let fix = ["-i", "-o"].map(|side| format!("{program} -I FORWARD {number} {side} {POD_LINK_PREFIX}+ -j ACCEPT"));
    Some((format!("the FORWARD chain of {program}"), fix.join(" && ")))
}

fn for_nftables(forward: &Forward) -> (String, String) {
    let family = forward.family.map_or("inet", |family| if family == Family::V4 { "ip" } else { "ip6" });
    // The kernel takes any bytes for a name, and this is pasted into a shell.
    let plain =
        |name: &str| name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"_-./".contains(letter), "_");
    let chain = format!("{family} {} {}", plain(&forward.table), plain(&forward.chain));
    let fix =
        ["iifname", "oifname"].map(|side| format!("nft 'insert rule {chain} {side} \"{POD_LINK_PREFIX}*\" accept'"));
    (format!("the nftables chain {chain}"), fix.join(" && "))
}
