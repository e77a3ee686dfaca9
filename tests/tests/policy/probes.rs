//! The probes themselves, against rules that the test writes.

use serde_json::json;
use tortie_tests::probe::{Endpoint, Family, Fate, Protocol, probe};
use tortie_tests::{Datastore, Site, wait_until};

#[test]
fn a_probe_tells_a_dropped_packet_from_a_dropped_answer_and_conntrack_follows_it() {
    let site = Site::new(Datastore::Local);
    let ranges = json!([[{"subnet": "10.244.0.0/24"}], [{"subnet": "fd00:244::/64"}]]);
    let config = site.config(json!({"ipam": {"ranges": ranges}}));
    let [client, server] = ["client", "server"].map(|name| {
        let pod = site.pod(name);
        Endpoint::pod(&pod, &site.node.add(&config, &pod).ips())
    });
    wait_until("IPv6", || client.flow(&server, Family::V6, Protocol::Udp, 80).passes());
    site.node.run(
        "nft 'table inet test { chain forward { type filter hook forward priority 0; policy drop;
            th sport 81 drop; ct state established accept; ct state new th dport 80-81 accept; }; }'",
    );

    let fates = [(80, Fate::Answered), (81, Fate::OneWay), (82, Fate::Dropped)];
    let (mut flows, mut expected) = (Vec::new(), Vec::new());
    for (family, protocol) in Family::BOTH.into_iter().flat_map(|family| Protocol::ALL.map(|each| (family, each))) {
        for (port, fate) in fates {
            flows.push(client.flow(&server, family, protocol, port));
            expected.push(fate);
        }
    }
    for _ in 0..100 {
        assert_eq!(probe(&flows), expected);
    }
}
