//! What Calico's Felix keeps in a node's kernel, laid out by hand. No Felix runs.

use std::net::IpAddr;
use std::process::Command;

use ipnetwork::IpNetwork;

use crate::{Host, run_with_input};

/// One node's end of the tunnel of one family.
#[derive(Clone, Debug)]
pub struct TunnelEnd {
    pub node: String,
    pub outer: IpAddr,
    pub address: IpAddr,
    pub block: IpNetwork,
}

impl TunnelEnd {
    fn mac(&self) -> String {
        let hashed = format!("{}{}", self.node, if self.outer.is_ipv6() { "-v6" } else { "" });
        let digest = run_with_input(&mut Command::new("sha1sum"), hashed);
        (0..5).fold("66".to_owned(), |mac, byte| format!("{mac}:{}", &digest[2 * byte..][..2]))
    }
}

/// The VXLAN link, the blackhole of the node's own block, and the way to its peer's.
pub fn route(host: &Host, own: &TunnelEnd, peer: &TunnelEnd) {
    let (link, flags) = if own.outer.is_ipv4() { ("vxlan.calico", "") } else { ("vxlan-v6.calico", "nodad") };
    let (mac, peer_mac) = (own.mac(), peer.mac());
    host.run(&format!(
        "ip link add {link} address {mac} mtu 1430 up type vxlan id 4096 dstport 4789 local {} dev eth0 nolearning",
        own.outer
    ));
    host.run(&format!(
        "ip address add {} dev {link} {flags}; ip route add blackhole {} proto 80",
        own.address, own.block
    ));
    let TunnelEnd { outer, address, block, .. } = peer;
    host.run(&format!(
        "ip neighbour add {address} dev {link} lladdr {peer_mac} nud permanent
         bridge fdb add {peer_mac} dev {link} dst {outer} self permanent
         ip route add {block} via {address} dev {link} onlink mtu 1430"
    ));
}

/// Its hooks and chains, through a program such as `ip6tables-legacy`. They drop all from a pod that is not admitted.
pub fn filter(host: &Host, iptables: &str, pool: &str) {
    let mark = "-m comment --comment cali:6gwbT8clXdHdC1b1";
    let rules = format!(
        "*filter
:cali-FORWARD -
:cali-from-wl-dispatch -
:cali-to-wl-dispatch -
-I FORWARD {mark} -j cali-FORWARD
-A FORWARD {mark} -m comment --comment accepted -m mark --mark 0x10000/0x10000 -j ACCEPT
-A cali-FORWARD {mark} -i cali+ -j cali-from-wl-dispatch
-A cali-FORWARD {mark} -o cali+ -j cali-to-wl-dispatch
-A cali-from-wl-dispatch {mark} -j DROP
COMMIT
*nat
:cali-POSTROUTING -
:cali-nat-outgoing -
-I POSTROUTING {mark} -j cali-POSTROUTING
-A cali-POSTROUTING {mark} -j cali-nat-outgoing
-A cali-nat-outgoing {mark} -s {pool} ! -d {pool} -j MASQUERADE --random-fully
COMMIT
*raw
:cali-PREROUTING -
-I PREROUTING {mark} -j cali-PREROUTING
-A cali-PREROUTING {mark} -p udp --dport 4789 -j NOTRACK
COMMIT
"
    );
    run_with_input(host.command(format!("{iptables}-restore")).args(["--noflush", "--wait"]), rules);
}

/// What Felix does on hearing of a pod. It fails, unheeded, once the chains are gone.
pub fn admit(host: &Host, iptables: &str, link: &str) {
    host.run(&format!("{iptables} --wait -I cali-from-wl-dispatch -i {link} -j RETURN 2>/dev/null || true"));
}

/// The tables that it has in nftables mode, and the one that it has in any mode.
pub fn add_tables(host: &Host) {
    host.run(
        "for table in 'ip calico' 'ip6 calico' 'arp calico-arp'; do nft \"add table $table; add chain $table c\"; done",
    );
}

/// Each line of the node's rules, links and routes that is Felix's.
pub fn traces(host: &Host) -> Vec<String> {
    let shown = host.run(
        "for kind in nft legacy; do iptables-$kind-save; ip6tables-$kind-save; done 2>/dev/null
         nft list tables 2>/dev/null; ip -brief link; ip -4 route; ip -6 route",
    );
    let is_felixs = |line: &&str| {
        ["cali-", "cali:", "calico", "proto 80"].iter().any(|mark| line.contains(mark))
            || (line.contains(" via ") && line.contains("dev vxlan") && !line.contains("proto 116"))
    };
    shown.lines().filter(is_felixs).map(String::from).collect()
}
