//! From etcd to the Kubernetes API and back, with the shipped manifest's rights and nothing more.

use serde_json::Value;
use tortie_tests::cluster::{Cluster, POD_RANGES, Runtime, Subnet, manifest, tortie_image};
use tortie_tests::{Authority, Etcd, EtcdOptions, Inspect, Kind, Objects, output_with_input, wait_until};

use crate::rig::{self, Pings, Resident};

const NODES: [(&str, Subnet); 2] = [("node-a", Subnet::Near), ("node-b.internal", Subnet::Far)];
const THERE: &str = "migrate datastore --to kubernetes --yes";
const BACK: &str = "migrate datastore --to etcdv3 --yes";

#[test]
fn a_cluster_moves_to_kubernetes_and_back_under_pings_and_churn_though_each_move_is_killed() {
    let Some(mut cluster) = Cluster::start() else { return };
    cluster.add_nodes_on(&NODES, &Runtime::default(), &[tortie_image()]);
    let etcd = Etcd::start_with(cluster.hub(), EtcdOptions { tls: true, ..EtcdOptions::default() });
    cluster.put_etcd_secret(&etcd, &etcd.tls().client);
    let kube_proxy = format!("clusterCIDR: {}", POD_RANGES.join(","));
    cluster.put_system_config_map("kube-proxy", serde_json::json!({"config.conf": kube_proxy}));
    cluster.apply(&manifest("tortie-etcd.yaml").replace("https://etcd.invalid:2379", &etcd.endpoints().join(",")));
    let residents = Resident::on_each_node(&cluster, "resident");
    cluster.wait_for_rollout("tortie");
    let (pings, before) = (Pings::between(&residents), tunnels(&cluster));
    let moved = |arguments: &str, left: Objects, datastore: &str| {
        let is_reached = |address| residents[0].reaches(address);
        let frozen = cluster.during_churn(is_reached, || {
            ["locked", "pointed"].iter().for_each(|step| rig::kill_at(&cluster, arguments, step));
            let frozen = left.list(Kind::Block);
            eprintln!("{}", rig::ctl(&cluster, arguments));
            frozen
        });
        assert_eq!(left.list(Kind::Block), frozen);
        wait_until("every node's config to name the new store alone", || {
            configs(&cluster).all(|it| {
                it["datastore_type"] == datastore && it["etcd_endpoints"].is_null() != (datastore == "etcdv3")
            })
        });
        rig::assert_ipam_is_clean(&cluster);
        pings.assert_nothing_lost();
        assert_eq!(tunnels(&cluster), before);
    };

    moved(THERE, Objects::Etcd(&etcd), "kubernetes");
    assert_nodes_that_cannot_follow_stop_the_move(&cluster, &etcd);
    moved(BACK, Objects::Kubernetes(&cluster.api), "etcdv3");
    residents.iter().for_each(|resident| resident.assert_undisturbed(&cluster));
    wait_until("the agents to publish the endpoints", || {
        Objects::Etcd(&etcd).list(Kind::Endpoint).len() == residents.len()
    });
    // As in any upgrade, a pod must not start while its node's agent is being replaced.
    let mut failures = cluster.sandbox_failures();
    eprintln!("{failures:#?}");
    failures.retain(|failure| !(failure.contains("(add)") && failure.contains("agent")));
    assert_eq!(failures, [""; 0]);
}

/// The nodes are given a certificate that etcd does not trust, and `tortiectl` a good one.
fn assert_nodes_that_cannot_follow_stop_the_move(cluster: &Cluster, etcd: &Etcd) {
    let (good, stranger) = (&etcd.tls().client, Authority::new());
    cluster.put_etcd_secret(etcd, &stranger.client("stranger"));
    let mut command = rig::tortiectl(cluster, &format!("{BACK} --node-timeout 3"));
    let output =
        output_with_input(command.env("ETCD_CERT_FILE", &good.cert_file).env("ETCD_KEY_FILE", &good.key_file), b"");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        said.contains("2 nodes could not follow") && !said.contains("locked") && !said.contains("has not answered"),
        "{said}"
    );
    cluster.put_etcd_secret(etcd, good);
}

fn configs(cluster: &Cluster) -> impl Iterator<Item = Value> {
    let text =
        |node: &tortie_tests::cluster::Machine| std::fs::read(node.path("/etc/cni/net.d/10-tortie.conflist")).unwrap();
    cluster.nodes.iter().map(move |node| serde_json::from_slice::<Value>(&text(node)).unwrap()["plugins"][0].take())
}

fn tunnels(cluster: &Cluster) -> Vec<(Value, Value, Vec<String>)> {
    cluster.nodes.iter().flat_map(|node| ["vxlan.tortie", "vxlan-v6.tortie"].map(|name| node.identity(name))).collect()
}
