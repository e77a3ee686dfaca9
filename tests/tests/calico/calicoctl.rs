//! Calico's command line reads what Tortie wrote.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::cluster::Plugin::{Calico, Tortie};
use crate::peer::NGINX_LINK;
use crate::server::Store;
use crate::stored::handle;

beside_calico!(
    ipam_show_counts_our_addresses_and_names_their_pods,
    ipam_check_finds_no_problem_until_there_is_a_leak,
    get_workloadendpoints_describes_our_pod,
    calico_uses_and_edits_a_pool_that_we_made,
    our_del_spares_an_address_that_calicoctl_released_and_calico_gave_out_again,
);

const POOLS: [(&str, u8); 2] = [("10.48.0.0/29", 29), ("fd00:48::/125", 125)];

fn ipam_show_counts_our_addresses_and_names_their_pods(cluster: &Cluster) {
    cluster.create_pools(&POOLS);
    let node = &cluster.a;
    let pod = cluster.dual_stack_pod(node, "web");
    let addresses = cluster.add(Tortie, node, &pod).ips();
    cluster.add(Tortie, node, &cluster.pod(node, "other")).ok();

    let table = cluster.calicoctl("ipam show --show-blocks");
    let rows: Vec<_> = table.lines().map(|row| row.replace(' ', "")).collect();
    for grouping in ["IPPool", "Block"] {
        for usage in ["10.48.0.0/29|8|2(25%)|6(75%)", "fd00:48::/125|8|1(12%)|7(88%)"] {
            assert!(rows.contains(&format!("|{grouping}|{usage}|")), "{table}");
        }
    }
    for address in addresses {
        let details = cluster.calicoctl(&format!("ipam show --ip={address}"));
        for fact in ["is in use", "pod: web", "namespace: default", "node: node-a", &handle(&pod)] {
            assert!(details.contains(fact), "{details}");
        }
    }
}

fn ipam_check_finds_no_problem_until_there_is_a_leak(cluster: &Cluster) {
    cluster.create_pools(&POOLS);
    let (a, b) = (&cluster.a, &cluster.b);
    let gone = cluster.dual_stack_pod(a, "gone");
    cluster.add(Tortie, a, &gone).ok();
    for (plugin, node, name) in [(Tortie, a, "ours"), (Calico, a, "theirs"), (Tortie, b, "borrower")] {
        cluster.add(plugin, node, &cluster.dual_stack_pod(node, name)).ok();
    }
    cluster.del(Tortie, a, &gone);

    let report = cluster.calicoctl("ipam check --show-problem-ips");
    let clean = ["record 6 allocations", "Found 6 workload IPs", "Found 0 handles mentioned", "found 0 problems"];
    assert!(clean.iter().all(|line| report.contains(line)) && !report.contains("multiple owners"), "{report}");

    // An address with no endpoint, which is what a leak looks like.
    let unpublished = json!({"type": "tortie-ipam"});
    let leaked = cluster.call(Tortie, a, "ADD", unpublished).pod(&cluster.pod(a, "leak")).run().ip();
    let report = cluster.calicoctl("ipam check --show-problem-ips");
    assert!(report.contains(&format!("{leaked} leaked")) && report.contains("found 1 problems"), "{report}");
}

fn get_workloadendpoints_describes_our_pod(cluster: &Cluster) {
    cluster.create_pools(&POOLS);
    let (node, pod) = (&cluster.a, cluster.nginx());
    let result = cluster.add(Tortie, node, &pod).ok();
    assert_eq!(result["interfaces"][0]["name"], NGINX_LINK);

    let [endpoint] = <[Value; 1]>::try_from(cluster.calicoctl_get("workloadendpoints")).unwrap();
    assert_eq!(endpoint["metadata"]["name"], "node--a-k8s-nginx-eth0");
    assert_eq!(endpoint["metadata"]["labels"]["app"], "nginx");
    let spec = &endpoint["spec"];
    assert_eq!(spec["ipNetworks"], json!([result["ips"][0]["address"], result["ips"][1]["address"]]));
    assert_eq!(spec["profiles"], json!(["kns.default", "ksa.default.web"]));
    assert_eq!(spec["ports"][0]["name"], "http");
    assert_eq!([&spec["interfaceName"], &spec["containerID"]], [NGINX_LINK, &pod.container_id]);

    // kube-controllers updates a stored endpoint when its pod's labels change, and Calico validates the whole of it.
    if cluster.store == Store::Etcd {
        cluster.calicoctl("label workloadendpoints node--a-k8s-nginx-eth0 tier=front");
        assert_eq!(cluster.calicoctl_get("workloadendpoints")[0]["metadata"]["labels"]["tier"], "front");
    }
    cluster.del(Tortie, node, &pod);
    cluster.assert_no_pods();
}

fn calico_uses_and_edits_a_pool_that_we_made(cluster: &Cluster) {
    let (a, b) = (&cluster.a, &cluster.b);
    let ranges = json!({"ipam": {"ranges": [[{"subnet": "10.48.0.0/24"}], [{"subnet": "fd00:48::/120"}]]}});
    let (ours, theirs) = (cluster.pod(a, "ours"), cluster.dual_stack_pod(b, "theirs"));
    let our_ips = cluster.call(Tortie, a, "ADD", ranges).pod(&ours).run().ips();
    let their_ips = cluster.add(Calico, b, &theirs).ips();
    cluster.assert_booked(&[
        (our_ips[0], &ours),
        (our_ips[1], &ours),
        (their_ips[0], &theirs),
        (their_ips[1], &theirs),
    ]);

    let pools = cluster.calicoctl_get("ippools");
    assert_eq!(pools.len(), 2);
    for pool in pools {
        let name = pool["metadata"]["name"].as_str().unwrap();
        cluster.calicoctl(&format!(r#"patch ippool {name} --patch={{"spec":{{"disabled":true}}}}"#));
    }
    cluster.add(Tortie, a, &cluster.pod(a, "late")).fails(11, &[]);
}

fn our_del_spares_an_address_that_calicoctl_released_and_calico_gave_out_again(cluster: &Cluster) {
    cluster.create_pools(&[("10.48.0.0/32", 32)]);
    let (a, b) = (&cluster.a, &cluster.b);
    let (ours, theirs) = (cluster.pod(a, "ours"), cluster.pod(b, "theirs"));
    let address = cluster.add(Tortie, a, &ours).ip();
    cluster.calicoctl(&format!("ipam release --ip={address} --force"));
    assert_eq!(cluster.add(Calico, b, &theirs).ip(), address);
    cluster.del(Tortie, a, &ours);
    cluster.assert_booked(&[(address, &theirs)]);
}
