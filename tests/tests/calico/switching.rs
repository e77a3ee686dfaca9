//! A node changes its plugin under running pods.

use serde_json::json;
use tortie_tests::{Inspect, Pod};

use crate::cluster::Cluster;
use crate::cluster::Plugin::{Calico, DropIn, Tortie};
use crate::server::Store;

beside_calico!(
    each_networks_a_pod_beside_the_others_and_then_deletes_that_one,
    each_frees_the_others_address_when_the_sandbox_is_gone,
    a_late_del_of_the_others_sandbox_spares_the_pods_new_one,
    switching_back_spares_an_address_that_calico_freed_and_gave_out_again,
    gc_frees_only_those_of_calicos_pods_that_the_runtime_does_not_list,
    check_passes_calicos_pod_while_its_address_is_booked,
);

const POOLS: [(&str, u8); 2] = [("10.48.0.0/24", 29), ("fd00:48::/120", 125)];

fn each_networks_a_pod_beside_the_others_and_then_deletes_that_one(cluster: &Cluster) {
    cluster.create_pools(&POOLS);
    let node = &cluster.a;
    for (before, after) in [(DropIn, Calico), (Calico, DropIn), (Tortie, Calico), (Calico, Tortie)] {
        let (old, new) = (cluster.dual_stack_pod(node, "old"), cluster.dual_stack_pod(node, "new"));
        let (old_ips, new_ips) = (cluster.add(before, node, &old).ips(), cluster.add(after, node, &new).ips());
        cluster.assert_booked(&[(old_ips[0], &old), (old_ips[1], &old), (new_ips[0], &new), (new_ips[1], &new)]);
        assert!(old_ips.iter().all(|address| new.pings(*address)), "{after:?}'s pod cannot reach {before:?}'s");

        cluster.del(after, node, &old);
        assert_eq!(old.links(), [""; 0], "{after:?} left the interface of {before:?}");
        cluster.assert_booked(&[(new_ips[0], &new), (new_ips[1], &new)]);
        // On etcd Calico knows nothing of the annotations.
        if cluster.store != Store::Etcd {
            assert_eq!(cluster.annotation("old", "podIPs"), "");
        }
        cluster.del(after, node, &new);
        cluster.assert_no_pods();
    }
    node.assert_clean();
}

fn each_frees_the_others_address_when_the_sandbox_is_gone(cluster: &Cluster) {
    cluster.create_pools(&POOLS);
    let node = &cluster.a;
    for (before, after) in [(Calico, DropIn), (DropIn, Calico)] {
        let pod = cluster.dual_stack_pod(node, "web");
        assert_eq!(cluster.add(before, node, &pod).ips().len(), 2);
        node.reboot();
        cluster.del(after, node, &pod);
        cluster.assert_no_pods();
    }
}

fn a_late_del_of_the_others_sandbox_spares_the_pods_new_one(cluster: &Cluster) {
    cluster.create_pools(&POOLS);
    let node = &cluster.a;
    // In the last, Tortie has a record of a link whose name Calico has since taken.
    for (first, second, deleter) in [(Calico, DropIn, DropIn), (DropIn, Calico, Calico), (DropIn, Calico, DropIn)] {
        let (old, new) = (cluster.pod(node, "web"), cluster.pod(node, "web"));
        cluster.add(first, node, &old).ok();
        let address = cluster.add(second, node, &new).ip();
        cluster.del(deleter, node, &old);

        cluster.assert_booked(&[(address, &new)]);
        assert!(node.pings(address), "{deleter:?} cut off the sandbox of {second:?}");
        let endpoints = cluster.calicoctl_get("workloadendpoints");
        assert_eq!(endpoints[0]["spec"]["ipNetworks"], json!([format!("{address}/32")]));
        cluster.del(deleter, node, &new);
        cluster.assert_no_pods();
    }
}

/// Calico's DEL leaves Tortie's record behind, with an address and a link name that are then used again.
fn switching_back_spares_an_address_that_calico_freed_and_gave_out_again(cluster: &Cluster) {
    cluster.create_pools(&[("10.48.0.0/32", 32), ("10.49.0.0/30", 30)]);
    let node = &cluster.a;
    let [old, new] = [(); 2].map(|()| cluster.annotated(node, "web", "ipv4pools", &["pool-0"]));
    let address = cluster.add(DropIn, node, &old).ip();
    cluster.del(Calico, node, &old);
    assert_eq!(cluster.add(Calico, node, &new).ip(), address);

    let other = cluster.annotated(node, "other", "ipv4pools", &["pool-1"]);
    cluster.add(DropIn, node, &other).ok();
    cluster.del(DropIn, node, &other);
    assert_eq!(node.records(), [""; 0]);
    cluster.assert_booked(&[(address, &new)]);
    assert!(node.pings(address));
    let endpoints = cluster.calicoctl_get("workloadendpoints");
    let endpoint = endpoints.iter().find(|endpoint| endpoint["spec"]["pod"] == "web").unwrap();
    assert_eq!(endpoint["spec"]["ipNetworks"], json!(["10.48.0.0/32"]));
}

fn gc_frees_only_those_of_calicos_pods_that_the_runtime_does_not_list(cluster: &Cluster) {
    cluster.create_pools(&POOLS);
    let (a, b) = (&cluster.a, &cluster.b);
    let (listed, dead, elsewhere) = (cluster.pod(a, "listed"), cluster.pod(a, "dead"), cluster.pod(b, "elsewhere"));
    let kept = [(a, &listed), (b, &elsewhere)].map(|(node, pod)| (cluster.add(Calico, node, pod).ip(), pod));
    cluster.add(Calico, a, &dead).ok();
    dead.destroy();

    let valid = json!([{"containerID": listed.container_id, "ifname": "eth0"}]);
    cluster.call(DropIn, a, "GC", json!({"cniVersion": "1.1.0", "cni.dev/valid-attachments": valid})).run().ok();
    cluster.assert_booked(&kept);
    assert!(a.pings(kept[0].0));
    assert_eq!(
        cluster
            .calicoctl_get("workloadendpoints")
            .iter()
            .filter(|found| found["spec"]["ipNetworks"][0].is_string())
            .count(),
        2
    );
}

/// A runtime may replace a sandbox that fails it.
fn check_passes_calicos_pod_while_its_address_is_booked(cluster: &Cluster) {
    cluster.create_pools(&POOLS);
    let (node, pod) = (&cluster.a, cluster.dual_stack_pod(&cluster.a, "web"));
    let added = cluster.add(Calico, node, &pod);
    let check = cluster.call(DropIn, node, "CHECK", json!({"prevResult": added.ok()})).pod(&pod);
    check.run().ok();
    let address = added.ips()[0].to_string();
    cluster.calicoctl(&format!("ipam release --ip={address} --force"));
    check.run().fails(103, &[&address]);
}

/// Only etcd can hold an endpoint that is no Pod.
#[test]
fn each_deletes_the_others_container_outside_kubernetes() {
    let Some(cluster) = Cluster::with_calico(Store::Etcd) else { return };
    cluster.create_pools(&POOLS);
    let call = |plugin, verb, pod: &Pod| {
        cluster.call(plugin, &cluster.a, verb, json!({"policy": null, "kubernetes": null})).pod(pod).run()
    };
    for (before, after) in [(DropIn, Calico), (Calico, DropIn), (Calico, Tortie), (Tortie, Calico)] {
        let container = cluster.a.sandbox();
        cluster.assert_booked(&[(call(before, "ADD", &container).ip(), &container)]);
        assert_eq!(cluster.calicoctl_get("workloadendpoints").len(), 1);
        call(after, "DEL", &container).ok();
        cluster.assert_no_pods();
    }
}
