//! flannel: the real programs where `FLANNEL_BIN` has them, and otherwise scripts that leave what they would.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnetwork::IpNetwork;
use serde_json::{Value, json};

use crate::write_executable;

/// Delegates to `bridge`, and replays that config on DEL.
const PLUGIN: &str = r#"#!/bin/sh
saved=/var/lib/cni/flannel/$CNI_CONTAINERID
bridge() { (PATH=$CNI_PATH; exec bridge) <"$saved"; }
case $CNI_COMMAND in
  VERSION) echo '{"cniVersion": "0.3.1", "supportedVersions": ["0.3.1"]}' ;;
  ADD) mkdir -p "${saved%/*}" && cp /run/flannel/delegate.json "$saved" && bridge ;;
  DEL) [ ! -e "$saved" ] || { bridge && rm "$saved"; } ;;
esac
"#;

/// What one node has in one family.
#[derive(Clone, Debug)]
pub struct Share {
    pub network: IpNetwork,
    pub subnet: IpNetwork,
    pub public_ip: IpAddr,
    pub mac: String,
}

/// `flanneld` or the plugin `flannel`.
pub fn real(program: &str) -> Option<PathBuf> {
    let named = PathBuf::from(std::env::var_os("FLANNEL_BIN")?);
    Some(if named.is_dir() { named.join(program) } else { named.with_file_name(program) }).filter(|it| it.is_file())
}

pub fn install_plugin(folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    match real("flannel") {
        Some(plugin) => drop(std::fs::copy(plugin, folder.join("flannel")).unwrap()),
        None => write_executable(&folder.join("flannel"), PLUGIN),
    }
}

pub fn conflist() -> Value {
    let flannel = json!({"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}});
    let portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    json!({"name": "cbr0", "cniVersion": "0.3.1", "plugins": [flannel, portmap]})
}

/// What `flanneld --ip-masq` does as it starts with the VXLAN backend, as shell lines. `peers` are of both families.
pub fn start_up(own: &[Share], peers: &[Share]) -> String {
    let ranges: Vec<_> = own.iter().map(|share| json!([{"subnet": share.subnet}])).collect();
    let routes: Vec<_> = own.iter().map(|share| json!({"dst": share.network})).collect();
    let delegate = json!({
        "cniVersion": "0.3.1", "name": "cbr0", "type": "bridge", "mtu": 1450, "ipMasq": false,
        "isGateway": true, "isDefaultGateway": true, "hairpinMode": true,
        "ipam": {"type": "host-local", "ranges": ranges, "routes": routes},
    });
    let mut script = format!("mkdir -p /run/flannel; echo '{delegate}' >/run/flannel/delegate.json\n");
    let mut variables = "FLANNEL_MTU=1450\nFLANNEL_IPMASQ=true".to_owned();
    for share in own {
        let (infix, Share { network, subnet, .. }) = (if share.subnet.is_ipv4() { "" } else { "IPV6_" }, share);
        let gateway = format!("{}/{}", subnet.iter().nth(1).unwrap(), subnet.prefix());
        variables += &format!("\nFLANNEL_{infix}NETWORK={network}\nFLANNEL_{infix}SUBNET={gateway}");
        script += &(tunnel(share, peers) + &rules(share));
    }
    format!("{script}echo '{variables}' >/run/flannel/subnet.env\n")
}

fn tunnel(Share { subnet, public_ip, mac, .. }: &Share, peers: &[Share]) -> String {
    let (link, address) = (if subnet.is_ipv4() { "flannel.1" } else { "flannel-v6.1" }, subnet.network());
    let made = format!("address {mac} mtu 1450 up type vxlan id 1 local {public_ip} dev eth0 dstport 8472 nolearning");
    let to_peer = |Share { subnet, public_ip, mac, .. }: &Share| {
        format!(
            "ip neighbour replace {0} lladdr {mac} dev {link} nud permanent
             bridge fdb replace {mac} dev {link} dst {public_ip} self permanent
             ip route replace {subnet} via {0} dev {link} onlink\n",
            subnet.network()
        )
    };
    let peers: String = peers.iter().filter(|peer| peer.subnet.is_ipv4() == subnet.is_ipv4()).map(to_peer).collect();
    format!("ip link show {link} || ip link add {link} {made}\nip address replace {address} dev {link}\n{peers}")
}

fn rules(Share { network, subnet, .. }: &Share) -> String {
    let iptables = if subnet.is_ipv4() { "iptables" } else { "ip6tables" };
    format!(
        r#"{iptables} -t nat -S | grep -q FLANNEL || {iptables}-restore --noflush <<RULES
*nat
:FLANNEL-POSTRTG - [0:0]
-A POSTROUTING -m comment --comment "flanneld masq" -j FLANNEL-POSTRTG
-A FLANNEL-POSTRTG -s {network} -d {network} -j RETURN
-A FLANNEL-POSTRTG ! -s {network} -d {subnet} -j RETURN
-A FLANNEL-POSTRTG -s {network} -j MASQUERADE
-A FLANNEL-POSTRTG -d {network} -j MASQUERADE
COMMIT
*filter
:FLANNEL-FWD - [0:0]
-A FORWARD -m comment --comment "flanneld forward" -j FLANNEL-FWD
-A FLANNEL-FWD -s {network} -j ACCEPT
-A FLANNEL-FWD -d {network} -j ACCEPT
COMMIT
RULES
"#
    )
}
