//! The steps on a node, against the kernel's real tables.

use serde_json::{Value, json};
use tortie_tests::felix::{self, TunnelEnd};
use tortie_tests::{Host, Inspect, Network, SteadyPing, Subnet, addresses_of, binary, snapshot};

use crate::running::{Ran, ran};

const ROOT: &str = "/var/lib/root";
const IPTABLES: [&str; 4] = ["iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy"];

fn step(host: &Host, step: &str) -> Ran {
    let flags = format!("--node-root {ROOT} --conf-dir {ROOT}/conf --pool 10.244.0.0/16 --pool fd00:244::/56");
    ran(&mut host.command(binary("tortiectl")), &format!("migrate from-calico {flags} --on-node {step}"), "")
}

fn write_config(host: &Host, file: &str, network: &str, types: &[&str]) {
    let entry = |name: &&str| json!({"type": name, "capabilities": {"portMappings": true}});
    let config = json!({"name": network, "plugins": types.iter().map(entry).collect::<Vec<_>>()});
    host.write(format!("{ROOT}/conf/{file}"), config.to_string());
    host.write(format!("{ROOT}/run/xtables.lock"), "");
}

#[test]
fn tunnels_and_routes_change_hands_both_ways_and_keep_carrying() {
    let network = Network::new();
    let hosts = ["a", "b"].map(|name| network.join(name, Subnet::Near));
    let end = |index: usize, family: usize| {
        let block = [format!("10.244.{index}.0/26"), format!("fd00:244:0:{index}::/122")][family].clone();
        let block: ipnetwork::IpNetwork = block.parse().unwrap();
        let (node, outer) = (hosts[index].name().to_owned(), addresses_of(&hosts[index])[family]);
        TunnelEnd { node, outer, address: block.iter().nth(1).unwrap(), block }
    };
    for (index, family) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        felix::route(&hosts[index], &end(index, family), &end(1 - index, family));
    }
    let a = &hosts[0];
    write_config(a, "10-calico.conflist", "n", &["calico"]);
    a.run(
        "ip route add 10.244.7.0/26 via 198.18.0.9 dev eth0 onlink proto 80; ip route add blackhole 10.244.8.0/26 proto bird
         ip route add blackhole 10.1.0.0/16 proto bird; ip route add blackhole 10.244.9.0/26",
    );
    let marked = |protocol: &str| a.sh(&format!("ip route show proto {protocol}; ip -6 route show proto {protocol}"));
    let pings = [0, 1].map(|family| SteadyPing::start(a, a, end(1, family).address));
    for _ in 0..2 {
        step(a, "adopt").ends(0, &[]);
        assert_eq!((felix::traces(a), marked("116").matches("metric 2048").count()), (vec![], 6));
    }
    assert_eq!(
        [marked("bird").trim(), marked("boot").lines().find(|it| it.contains("black")).unwrap().trim()],
        ["blackhole 10.1.0.0/16", "blackhole 10.244.9.0/26"]
    );
    step(a, "give-back").ends(0, &[]);
    assert_eq!((marked("116").trim(), marked("80").lines().count()), ("", 6));
    assert!(a.link("vxlan.calico").is_some() && a.link("vxlan-v6.calico").is_some());
    pings.iter().for_each(|ping| ping.let_pass(1));

    // As kernels before 6.2 demand.
    a.block_on(async || {
        let netlink = tortie_wiring::Netlink::open().unwrap();
        for (from, to) in [("vxlan.calico", "vxlan.tortie"), ("vxlan-v6.calico", "vxlan-v6.tortie")] {
            netlink.rename_while_down(&netlink.link_named(from).await.unwrap().unwrap(), to).await.unwrap();
        }
    });
    step(a, "adopt").ends(0, &[]);
    assert_eq!((felix::traces(a), marked("116").lines().count()), (vec![], 6));
    pings.iter().for_each(|ping| ping.let_pass(5));
}

#[test]
fn felixs_rules_go_from_every_kind_of_table_and_all_others_stay_with_their_counters() {
    let host = &Host::new("a");
    write_config(host, "10-tortie.conflist", "n", &["tortie"]);
    for iptables in IPTABLES {
        host.run(&format!(
            "for chain in before zone; do {iptables} -N $chain; {iptables} -A FORWARD -c 7 70 -i $chain -j $chain; done
             {iptables} -A before -o x; {iptables} -A before -c 3 30 -g zone; {iptables} -A zone -p tcp -j REJECT
             {iptables} -P FORWARD DROP; {iptables} -t nat -A POSTROUTING -m comment --comment calico -j MASQUERADE"
        ));
    }
    let others = || {
        let list = |it| host.run(&format!("for table in filter nat; do {it} -t $table -v -S 2>/dev/null; done"));
        IPTABLES.map(list)
    };
    let before = others();
    for iptables in IPTABLES {
        felix::filter(host, iptables, if iptables.contains('6') { "fd00:244::/56" } else { "10.244.0.0/16" });
        host.run(&format!("{iptables} -I zone -j cali-to-wl-dispatch"));
    }
    felix::add_tables(host);
    host.run("nft add table inet calico-fan");
    for _ in 0..2 {
        step(host, "retire").ends(0, &[]);
        assert_eq!(others(), before);
    }
    let left: Vec<_> = felix::traces(host).into_iter().filter(|line| !line.contains("MASQUERADE")).collect();
    assert_eq!(left, ["table inet calico-fan"]);
}

#[test]
fn calicos_config_stands_aside_for_ours_which_takes_over_its_chain() {
    let host = &Host::new("a");
    let folder = || snapshot(&host.path(format!("{ROOT}/conf")));
    write_config(host, "10-calico.conflist", "n", &["calico", "portmap", "bandwidth"]);
    write_config(host, "10-tortie.conflist", "other", &["tortie"]);
    write_config(host, "00-multus.conflist", "n", &["multus"]);
    step(host, "adopt").ends(1, &["00-multus.conflist"]);
    host.run(&format!("rm {ROOT}/conf/00-multus.conflist"));
    let before = folder();
    step(host, "retire").ends(1, &["named \"n\""]);
    assert_eq!(folder(), before);

    write_config(host, "10-tortie.conflist", "n", &["tortie"]);
    for _ in 0..2 {
        step(host, "retire").ends(0, &[]);
        let ours: Value = serde_json::from_str(&host.read(format!("{ROOT}/conf/10-tortie.conflist"))).unwrap();
        let types: Vec<_> = ours["plugins"].as_array().unwrap().iter().map(|entry| &entry["type"]).collect();
        assert_eq!(types, ["tortie", "portmap", "bandwidth"]);
        assert!(ours["plugins"][1]["tortie_kept_for_boot"].is_string() && !folder().contains_key("10-calico.conflist"));
    }
    step(host, "give-back").ends(0, &[]);
    assert_eq!((folder().len(), &folder()["10-calico.conflist"]), (2, &before["10-calico.conflist"]));
}
