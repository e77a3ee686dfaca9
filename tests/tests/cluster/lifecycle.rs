//! From empty nodes to a working network and back, with the plain manifests, on each datastore.

use std::fs;
use std::net::SocketAddr;

use ipnetwork::IpNetwork;
use serde_json::json;
use tortie_tests::cluster::{Cluster, POD_RANGES, Runtime, Subnet, manifest, tortie_image};
use tortie_tests::{Etcd, EtcdOptions, Objects, run_with_input, wait_until};

use crate::reach::{self, Member};
use crate::{agents_traces, cni_folders, doctor, upsets};

const NODES: [(&str, Subnet); 3] =
    [("node-a", Subnet::Near), ("node-b.internal", Subnet::Near), ("node-c", Subnet::Far)];
const PODS: [&str; 3] = ["pod-a", "pod-b", "pod-c"];

#[test]
fn one_apply_networks_the_cluster_on_the_kubernetes_datastore_with_kube_proxy_on_iptables() {
    let Some(cluster) = cluster("iptables") else { return };
    let kubeadm = format!("apiVersion: kubeadm.k8s.io/v1beta4\nnetworking:\n  podSubnet: {}\n", POD_RANGES.join(","));
    cluster.put_system_config_map("kubeadm-config", json!({"ClusterConfiguration": kubeadm}));
    let objects = Objects::Kubernetes(&cluster.api);
    live_and_leave(&cluster, &manifest("tortie.yaml"), &objects, cluster.api.address(), || {});
    assert!(!cluster.api.list("/apis/crd.projectcalico.org/v1/ippools").is_empty(), "uninstall keeps the data");
}

#[test]
fn one_apply_networks_the_cluster_on_etcd_with_kube_proxy_on_nftables() {
    let Some(cluster) = cluster("nftables") else { return };
    let etcd = Etcd::start_with(cluster.hub(), EtcdOptions { tls: true, ..EtcdOptions::default() });
    cluster.put_etcd_secret(&etcd, &etcd.tls().client);
    let kube_proxy = format!("clusterCIDR: {}", POD_RANGES.join(","));
    cluster.put_system_config_map("kube-proxy", json!({"config.conf": kube_proxy}));
    let manifest = manifest("tortie-etcd.yaml").replace("https://etcd.invalid:2379", &etcd.endpoints().join(","));
    live_and_leave(&cluster, &manifest, &Objects::Etcd(&etcd), etcd.address(0), || {
        let rotated = etcd.tls().authority.client("rotated");
        cluster.put_etcd_secret(&etcd, &rotated);
        let key = fs::read(&rotated.key_file).unwrap();
        wait_until("the new key to reach every node", || {
            cluster.nodes.iter().all(|node| fs::read(node.path("/etc/cni/net.d/tortie-tls/etcd-key")).unwrap() == key)
        });
    });
}

fn live_and_leave(
    cluster: &Cluster,
    manifest: &str,
    objects: &Objects,
    datastore: SocketAddr,
    once_running: impl FnOnce(),
) {
    let empty: Vec<_> = cluster.nodes.iter().map(cni_folders).collect();
    for (pod, node) in PODS.iter().zip(&cluster.nodes) {
        Member::create(cluster, pod, node);
    }
    assert_eq!(cluster.ready_nodes(), 0);

    cluster.apply(manifest);
    let members: Vec<_> = PODS.iter().zip(&cluster.nodes).map(|(pod, node)| Member::wait(cluster, pod, node)).collect();
    cluster.wait_for_rollout("tortie");
    assert_booked(objects, &members);
    reach::assert_everything_is_reached(cluster, &members);
    let tool = ["--namespace=kube-system", "exec", "daemonset/tortie", "--", "tortiectl", "--version"];
    assert!(cluster.kubectl(tool).starts_with("tortiectl"));

    doctor::assert_health_and_faults_are_told_apart(cluster);

    once_running();
    upsets::assert_pods_notice_nothing(cluster, &members, datastore);
    reach::assert_everything_is_reached(cluster, &members);
    drop(members);
    cluster.delete_pods(&PODS);
    wait_until("the pods' addresses to be freed", || objects.allocations().iter().all(|it| it.owner["pod"].is_null()));

    assert!(cluster.nodes.iter().all(|node| !agents_traces(node).is_empty()));
    cluster.apply(&self::manifest("tortie-uninstall.yaml"));
    cluster.wait_for_rollout("tortie");
    run_with_input(cluster.api.kubectl().args(["delete", "--filename=-"]), manifest);
    assert_eq!(cluster.nodes.iter().map(cni_folders).collect::<Vec<_>>(), empty);
    assert_eq!(cluster.nodes.iter().flat_map(agents_traces).collect::<Vec<_>>(), [""; 0]);
}

fn assert_booked(objects: &Objects, members: &[Member]) {
    let ranges = POD_RANGES.map(|range| range.parse::<IpNetwork>().unwrap());
    assert!(members.iter().all(|member| ranges.iter().zip(member.addresses).all(|(range, it)| range.contains(it))));
    let mut addresses: Vec<_> = members.iter().flat_map(|member| member.addresses).collect();
    addresses.sort();
    let of_pods = objects.allocations().into_iter().filter(|allocation| allocation.owner["pod"].is_string());
    assert_eq!(of_pods.map(|allocation| allocation.address).collect::<Vec<_>>(), addresses);
}

fn cluster(proxy_mode: &'static str) -> Option<Cluster> {
    let mut cluster = Cluster::start()?;
    cluster.proxy_mode = proxy_mode;
    cluster.add_nodes_on(&NODES, &Runtime::default(), &[tortie_image(), upsets::next_release()]);
    Some(cluster)
}
