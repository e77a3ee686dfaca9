//! `migrate from-host-local`, from bridges that a router joins to Tortie's own tunnels.

use serde_json::json;
use tortie_tests::Inspect;

use crate::flannel::{pod_cidrs, there_and_back, two_nodes};

#[test]
fn host_local_hands_over_and_takes_back_under_running_pods() {
    let Some(cluster) = two_nodes() else { return };
    for node in &cluster.nodes {
        let cidrs = pod_cidrs(&cluster, node);
        for (cidr, address) in cidrs.iter().zip(node.addresses()) {
            cluster.hub().run(&format!("ip route add {cidr} via {address}"));
        }
        let ipam = json!({"type": "host-local", "ranges": cidrs.map(|subnet| [json!({"subnet": subnet})])});
        let bridge = json!({"type": "bridge", "isDefaultGateway": true, "ipam": ipam});
        let config = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
        // The runtime notices a rename, and not a new file.
        std::fs::write(node.path("/etc/cni/net.d/new"), config.to_string()).unwrap();
        std::fs::rename(node.path("/etc/cni/net.d/new"), node.path("/etc/cni/net.d/10-bridge.conflist")).unwrap();
    }
    cluster.install_chart(json!({"nodeSelector": {"tortie/network": "tortie"}, "pool": {"usePodCidr": true}}));
    there_and_back(&cluster, "migrate from-host-local --yes", |node| node.link("cni0").is_none());
}
