//! The reference portmap, bandwidth and tuning plugins, after ours.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::fixtures::*;

#[test]
fn portmap_bandwidth_and_tuning_work_on_our_result() {
    for version in ["0.3.1", "1.0.0"] {
        let site = Site::new(Datastore::Local);
        let (node, pod) = (&site.node, site.pod("nginx"));
        let list = json!({"cniVersion": version, "name": "pods", "plugins": [
            site.ipv4(json!({"cniVersion": null, "name": null})),
            {"type": "portmap", "snat": true, "capabilities": {"portMappings": true}},
            {"type": "bandwidth", "capabilities": {"bandwidth": true}},
            {"type": "tuning", "sysctl": {"net.ipv4.conf.IFNAME.arp_notify": "1"}},
        ]});
        let capabilities = json!({
            "portMappings": [{"hostPort": 8080, "containerPort": 80, "protocol": "tcp"}],
            "bandwidth": {"ingressRate": 8_000_000, "ingressBurst": 800_000, "egressRate": 8_000_000, "egressBurst": 800_000},
        });
        let cnitool = |verb| node.cnitool(verb, &list, &pod).env("CAP_ARGS", capabilities.to_string()).run();
        let address = cnitool("add").ip();

        // Replies come in on the pod's link, and requests on the uplink, whose forwarding is the operator's to set.
        node.run(&format!(
            "echo 1 >/proc/sys/net/ipv4/conf/eth0/forwarding; ip route add default via {}",
            site.hub().address()
        ));
        let server = pod.enter(|| TcpListener::bind((address, 80))).unwrap();
        site.hub()
            .enter(|| TcpStream::connect_timeout(&(node.address(), 8080).into(), Duration::from_secs(20)))
            .unwrap();
        assert_eq!(server.accept().unwrap().1.ip(), site.hub().address());
        assert!(node.run(&format!("tc qdisc show dev {NGINX_LINK}")).contains("rate 8Mbit"));
        assert_eq!(pod.sysctl("ipv4/conf/eth0/arp_notify"), "1");

        if version == "1.0.0" {
            cnitool("check").ok();
        }
        cnitool("del").ok();
        assert_eq!(node.links(), ["eth0"]);
        assert!(!node.run("iptables -t nat -S").contains("8080"));
        site.assert_clean();
    }
}

#[test]
fn check_passes_after_tuning_has_changed_the_mac_and_the_mtu() {
    let site = Site::new(Datastore::Local);
    let (node, pod) = (&site.node, site.pod("web"));
    let tuning = json!({"type": "tuning", "mac": "02:00:00:00:00:77", "mtu": 1300});
    let list =
        json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [site.ipv4(json!({"cniVersion": null})), tuning]});
    let address = node.cnitool("add", &list, &pod).run().ip();
    assert_eq!(pod.link("eth0").unwrap()["address"], "02:00:00:00:00:77");
    assert!(node.pings(address));
    node.cnitool("check", &list, &pod).run().ok();
    node.cnitool("del", &list, &pod).run().ok();
    site.assert_clean();
}
