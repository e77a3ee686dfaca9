//! What is wrong with the cluster as a whole, seen from a node and from outside.

use serde_json::json;
use tortie_tests::{Datastore, Site};

use super::scene::{Diagnosis, Pair, Patient, eventually};
use crate::running::{ctl, ran};

#[test]
fn a_full_pool_is_a_fault_until_another_serves_its_pods() {
    let site = Site::new(Datastore::Etcd);
    let mut patient = Patient::new(site.node.clone());
    patient.install(site.etcd().config());
    site.objects().put_pool("tiny", json!({"cidr": "10.9.0.0/30"}));
    let outside = || ctl(&site, "doctor --skip-nodes -o json");
    let mut pods = Vec::from(["a", "b", "c"].map(|name| patient.pod(name)));
    outside().ends(0, &[]);

    pods.push(patient.pod("d"));
    for report in [outside(), patient.examine()] {
        report.finds(&["pool-space"], &["pool \"tiny\" is 100% full, with 4 of 4", "tortiectl pool resize"]);
    }
    site.objects().put_pool("zoned", json!({"cidr": "10.10.0.0/24", "nodeSelector": "zone == 'far'"}));
    outside().finds(&["pool-space"], &["tiny"]);
    site.objects().put_pool("more", json!({"cidr": "10.11.0.0/24"}));
    outside().ends(0, &[]);
}

#[test]
fn a_pool_that_overlaps_another_the_nodes_or_the_services_is_named_with_what_it_overlaps() {
    let pair = Pair::new(&[]);
    let outside = |flags: &str| {
        let mut command = pair.b.tortiectl();
        command.env("ETCD_ENDPOINTS", pair.etcd.endpoints().join(","));
        ran(&mut command, format!("doctor --skip-nodes -o json {flags}").trim(), "")
    };
    outside("").ends(0, &[]);
    outside("--service-cidrs 10.240.0.0/12").finds(&["pool-overlap"], &["overlaps the Service range 10.240.0.0/12"]);

    pair.objects().put_pool("inner", json!({"cidr": "10.244.255.0/24"}));
    outside("").finds(&["pool-overlap"], &["\"inner\" (10.244.255.0/24) overlaps pool \"four\"", "pool disable"]);
    pair.objects().put_pool("inner", json!({"cidr": "198.18.1.128/25"}));
    let clash = "the nodes' network 198.18.1.0/24, which node \"node-b\" is on";
    outside("").finds(&["pool-overlap"], &[clash]);
    let on_node = eventually(|| pair.a.examine(), &["pool-overlap", "agent"]);
    on_node.finds(&["agent", "pool-overlap"], &["the agent is not ready: pools: ", clash]);
}

#[test]
fn calicos_own_policies_in_etcd_are_a_fault_unless_felix_runs() {
    let site = Site::new(Datastore::Etcd);
    let mut patient = Patient::new(site.node.clone());
    patient.install(site.etcd().config());
    let put = |path: &str| site.etcd().put(&format!("/calico/resources/v3/projectcalico.org/{path}"), "{}");
    put("networkpolicies/shop/knp.default.web");
    patient.examine().ends(0, &[]);

    put("networkpolicies/shop/default.db");
    put("globalnetworkpolicies/default.deny");
    let named = ["NetworkPolicy \"default.db\" in \"shop\"", "GlobalNetworkPolicy \"default.deny\"", "rewrite each"];
    patient.examine().finds(&["calico-policies"], &named);
    ctl(&site, "doctor --skip-nodes").ends(3, &["1 check could not run"]);

    // Only its name is looked at.
    site.node.run("cp /bin/sleep /var/lib/calico-node");
    let mut felix = site.node.command("sh");
    felix.args(["-c", "exec /var/lib/calico-node 600"]);
    let _felix = site.node.spawn(felix);
    eventually(|| patient.examine(), &[]);
}
