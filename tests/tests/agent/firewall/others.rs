//! The host's other firewalls.

use serde_json::json;
use tortie_tests::probe::{Endpoint, Family, Protocol};
use tortie_tests::{Datastore, Site, wait_for, wait_until};

use super::scene::{POOLS, Scene};

const OURS: &str = "-A FORWARD -i cali+ -m comment --comment \"tortie: let pods through\" -j ACCEPT
-A FORWARD -o cali+ -m comment --comment \"tortie: let pods through\" -j ACCEPT";

#[test]
fn pods_are_let_through_iptables_after_its_other_rules_and_before_its_last_word() {
    let scene = Scene::new(1);
    let node = &scene.nodes[0];
    let pods = ["client", "server"].map(|name| scene.pod(0, name));
    let [client, server] = pods.each_ref().map(|it| Endpoint::pod(&it.pod, &it.ips));
    for (family, program) in [(Family::V4, "iptables-nft"), (Family::V6, "ip6tables-nft")] {
        let expect = |change: &str, rules: &[&str]| {
            node.run(&change.replace("IPT", program));
            let listed = || node.run(&format!("{program} -S FORWARD"));
            wait_until(&format!("{rules:?} after {change}"), || listed().lines().skip(1).eq(rules.join("\n").lines()));
            assert!(client.flow(&server, family, Protocol::Tcp, 81).passes(), "{change}");
        };
        let (own, jump) = ("-A FORWARD -p udp -j DROP", "-A FORWARD -j last");
        expect("IPT -P FORWARD DROP", &[OURS]);
        expect(&format!("IPT {own}"), &[own, OURS]);
        assert!(!client.flow(&server, family, Protocol::Udp, 81).passes());
        expect("IPT-save >/run/saved; IPT-restore </run/saved; IPT -D FORWARD 1", &[OURS]);
        expect("IPT -P FORWARD ACCEPT", &[]);
        expect(&format!("IPT -N last; IPT {jump}; IPT -A last -j REJECT"), &[OURS, jump]);
        expect("IPT -D FORWARD 1", &[OURS, jump]);
    }
    assert!(!scene.agents[0].log().contains("blocks forwarded"));
}

#[test]
fn any_other_firewall_that_blocks_pods_is_reported_with_a_fix_that_works() {
    let scene = Scene::on(Site::in_kubernetes(Datastore::Etcd), 1);
    let (node, agent) = (&scene.nodes[0], &scene.agents[0]);
    let pods = ["client", "server"].map(|name| scene.pod(0, name));
    let [client, server] = pods.each_ref().map(|it| Endpoint::pod(&it.pod, &it.ips));
    let passes = || Family::BOTH.map(|family| client.flow(&server, family, Protocol::Tcp, 81).passes());
    let obstacles =
        |count: f64| wait_until("the metric", || agent.metric("tortie_firewall_obstacles", &[]) == Some(count));
    let has_legacy = std::path::Path::new("/proc/net/ip6_tables_names").exists();
    let mut culprits = vec!["inet filter forward"];
    if has_legacy {
        assert_eq!(node.run("cat /proc/net/ip_tables_names"), "", "the agent must not create the table");
        node.run("iptables-legacy -P FORWARD DROP; iptables-legacy -A FORWARD -s 192.0.2.0/24 -j ACCEPT");
        node.run("ip6tables-legacy -N last; ip6tables-legacy -A last -j REJECT; ip6tables-legacy -A FORWARD -j last");
        culprits.extend(["iptables-legacy", "ip6tables-legacy"]);
    } else {
        eprintln!("skipped legacy iptables: the kernel has not loaded it");
    }
    node.run(
        "nft 'add table inet filter; add chain inet filter forward { type filter hook forward priority 0; policy drop; }
              add table inet firewalld; add chain inet firewalld zones
              add chain inet firewalld filter_FORWARD { type filter hook forward priority 10; }
              add rule inet firewalld filter_FORWARD ct state established,related accept
              add rule inet firewalld filter_FORWARD jump zones
              add rule inet firewalld filter_FORWARD reject with icmpx admin-prohibited'",
    );
    obstacles(culprits.len() as f64 + 1.0);
    assert_eq!(passes(), [false; 2]);
    let fix_for = |culprit: &str| {
        let events = || scene.site.api().list("/api/v1/events?fieldSelector=reason=PodTrafficBlocked");
        let event = wait_for("an Event", || {
            events().into_iter().find(|it| it.to_string().contains(&format!("{culprit} blocks")))
        });
        let message = event["message"].as_str().unwrap();
        assert!(agent.log().contains(message) && event["involvedObject"]["name"] == json!(node.name()));
        message.split_once("run: ").unwrap().1.to_owned()
    };
    culprits.iter().for_each(|culprit| _ = node.run(&fix_for(culprit)));
    let [v4, v6] = POOLS;
    let for_firewalld = fix_for("firewalld");
    assert!(for_firewalld.contains(&format!("--add-source={v4} --add-source={v6}")), "{for_firewalld}");
    node.run(&format!(
        "nft 'add rule inet firewalld zones ip saddr {v4} accept; add rule inet firewalld zones ip6 saddr {v6} accept'"
    ));
    obstacles(0.0);
    assert_eq!(passes(), [true; 2]);
}
