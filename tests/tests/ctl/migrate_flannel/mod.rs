//! `migrate from-flannel` on flannel's etcd keys. The suite `migrations` has it on the Kubernetes API.

mod kubelets;
pub mod stage;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tortie_tests::flannel::{self, Share};
use tortie_tests::{Datastore, Host, Inspect, Kind, SteadyPing, run, wait_until};
use tortie_wiring::Netlink;

use self::stage::{BIN_DIR, Stage};
use crate::running::ctl;

const PREFIX: &str = "/coreos.com/network";

fn share(host: &Host, index: usize) -> Share {
    let (network, subnet) = ("10.9.0.0/16".parse().unwrap(), format!("10.9.{}.0/24", index + 5).parse().unwrap());
    Share { network, subnet, public_ip: host.address().into(), mac: format!("8a:00:00:00:00:0{index}") }
}

/// Returns the command, too.
fn flannel_on_etcd() -> (Stage, String) {
    let mut stage = Stage::new(Datastore::Etcd, |_| Vec::new(), json!({}));
    let (etcd, shares) = (stage.site.etcd(), [0, 1].map(|index| share(stage.node(index), index)));
    etcd.put(&format!("{PREFIX}/config"), r#"{"Network": "10.9.0.0/16", "Backend": {"Type": "vxlan"}}"#);
    let granted = run(etcd.etcdctl().args(["lease", "grant", "86400"]));
    for (index, Share { subnet, public_ip, mac, .. }) in shares.iter().enumerate() {
        let lease = json!({"PublicIP": public_ip, "BackendType": "vxlan", "BackendData": {"VNI": 1, "VtepMAC": mac}});
        let key = format!("{PREFIX}/subnets/{}-24", subnet.ip());
        run(etcd.etcdctl().args(["put", &key, &lease.to_string(), "--lease", granted.split(' ').nth(1).unwrap()]));
        stage.restart[index] = flannel::start_up(&shares[index..=index], &shares[1 - index..=1 - index]);
        stage.node(index).run(&stage.restart[index]);
        flannel::install_plugin(&stage.node(index).path(BIN_DIR));
        stage.write_config(index, "10-flannel.conflist", &flannel::conflist());
    }
    let command = format!("from-flannel --flannel-etcd-endpoints {}", etcd.endpoints().join(","));
    (stage, command)
}

fn assert_the_plan_stops_on_obstacles(stage: &mut Stage, command: &str) {
    let stray = format!("{PREFIX}/subnets/10.9.99.0-24");
    stage.site.etcd().put(&stray, r#"{"PublicIP": "192.0.2.9"}"#);
    stage.migrate(&format!("{command} --yes")).ends(1, &["agent.env.FELIX_VXLANPORT=8472", &stray]);
    stage.site.etcd().delete_prefix(&stray);
    stage.set(&[("FELIX_VXLANVNI", "1"), ("FELIX_VXLANPORT", "8472")]);
    stage.migrate(&format!("{command} --flannel-etcd-prefix /other --yes")).ends(2, &["no key /other/config"]);
    stage.migrate(&format!("{command} --node nowhere --yes")).ends(2, &["nowhere"]);
    let plan = stage.migrate(&format!("{command} --dry-run -o json")).ends(0, &["10.9.0.0/16"]).json();
    assert_eq!((&plan["done"], &plan["nodes"][1]["network"]), (&json!(false), &json!("previous")));
    assert!(stage.site.etcd().list("/calico").is_empty());
    assert_eq!(stage.site.api().get("/api/v1/nodes/node-a")["metadata"]["labels"], Value::Null);
}

#[test]
fn flannel_on_etcd_is_taken_over_and_given_back_through_a_kill_at_every_step() {
    let (mut stage, command) = flannel_on_etcd();
    assert_the_plan_stops_on_obstacles(&mut stage, &command);
    let (node, booked) = (stage.node(0), || stage.site.objects().booked());
    let host_port = json!({"portMappings": [{"hostPort": 8080, "containerPort": 80, "protocol": "tcp"}]});
    let (old, served, far) = (stage.start(0, "old"), stage.start_with(0, "served", host_port), stage.start(1, "far"));
    let pings = SteadyPing::start(node, &old.sandbox, far.addresses[0]);

    stage.migrate(&format!("{command} --yes --node node-a")).ends(1, &["adopted 2 pods", "1 node still to move"]);
    let keys = run(stage.site.etcd().etcdctl().args(["get", "--prefix", PREFIX, "--write-out=json"]));
    assert!(!keys.contains("\"lease\""), "flannel's keys would expire: {keys}");
    let late = stage.call_with(0, "add", &flannel::conflist(), &node.sandbox()).run();
    assert!(late.stderr.contains("last_reserved_ip.0"), "flannel still gives out addresses: {}", late.stdout);

    // A pod with a /24 and one of ours, on the same node and across the two networks.
    let new = stage.start(0, "new");
    assert_eq!(old.sandbox.addresses("eth0"), ["10.9.5.2/24"]);
    assert_eq!(new.sandbox.addresses("eth0"), ["10.9.5.4/32"]);
    [&old, &far].iter().for_each(|other| new.assert_talks_with(other));

    assert!(booked().contains(&served.addresses[0]) && node.run("iptables-save").contains("--dport 8080"));
    stage.stop(&served);
    assert!(!booked().contains(&served.addresses[0]), "the DEL of flannel's pod has freed nothing");
    wait_until("portmap's rules to go", || !node.run("iptables-save").contains("CNI-DN-"));

    let steps = stage.migrate_under_kills(&command);
    assert!(steps.contains("step: node-b: handing over"), "{steps:?}");
    ctl(&stage.site, "ipam check").ends(0, &[]);
    assert!(stage.site.objects().list(Kind::IpamConfig).is_empty());
    pings.assert_nothing_lost();

    let pings = SteadyPing::start(node, &new.sandbox, far.addresses[0]);
    assert!(node.run("iptables-save").contains("FLANNEL") && node.link("cni0").is_some());
    stage.stop(&old);
    // The ADD that failed at the fence has left its link on the bridge, as a runtime's DEL would not.
    node.run("for port in $(ls /sys/class/net/cni0/brif); do ip link delete $port; done");
    wait_until("flannel to be gone", || !node.run("iptables-save; ip link").to_lowercase().contains("flannel"));
    assert!(node.link("cni0").is_none());

    stage.migrate_under_kills(&format!("{command} --rollback"));
    pings.assert_nothing_lost();
    assert_eq!(stage.config_names(0), ["10-flannel.conflist"]);
    assert_eq!(node.run("ip route show protocol 116; nft list tables inet"), "");
    assert_eq!((booked(), stage.site.objects().list(Kind::Pool).len()), (vec![], 0));
    ctl(&stage.site, "ipam check").ends(0, &[]);
    let again = stage.start(0, "again");
    [&new, &far].iter().for_each(|other| again.assert_talks_with(other));
    assert_eq!(stage.reserved(0, "cbr0"), BTreeSet::from([new.addresses[0], again.addresses[0]]));
    stage.stop(&new);
    assert_eq!(stage.reserved(0, "cbr0"), BTreeSet::from([again.addresses[0]]));
}

#[test]
fn a_kernel_that_renames_only_links_that_are_down_loses_nothing_of_the_tunnel() {
    let lan = tortie_tests::Lan::new();
    let host = lan.join("node");
    let dual = |index: usize| {
        let (network, subnet) = ("fd09::/48".parse().unwrap(), format!("fd09:0:0:{index}::/64").parse().unwrap());
        let public_ip = format!("fd01::{index}").parse().unwrap();
        [share(&host, index), Share { network, subnet, public_ip, ..share(&host, index) }]
    };
    host.run(&flannel::start_up(&dual(1), &dual(2)));
    let state = |link: &str| {
        let shown = format!("ip route show dev {link}; ip -6 route show dev {link}; bridge fdb show dev {link}");
        (host.run(&format!("{shown}; ip neighbour show dev {link} nud permanent")), host.addresses(link))
    };
    for (from, to) in [("flannel.1", "four"), ("flannel-v6.1", "six")] {
        let before = state(from);
        host.block_on(async || {
            let netlink = Netlink::open().unwrap();
            netlink.rename_while_down(&netlink.link_named(from).await.unwrap().unwrap(), to).await.unwrap();
        });
        assert_eq!(state(to), before);
    }
}
