//! `calico-ipam -upgrade`, which Calico's manifests run at every start of a node's pod.

use std::fs;
use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::{Call, Host, Inspect, Objects, Outcome, Pod, User};

use crate::cluster::Plugin::DropIn;
use crate::cluster::{Cluster, NETWORK};
use crate::peer::wire_as_calico;
use crate::server::Store;

const SUBNET: &str = "10.48.0.0/29";

fn host_local() -> Value {
    json!({"type": "host-local", "subnet": SUBNET})
}

fn cluster(pool: &str) -> Cluster {
    let cluster = Cluster::new(Store::OurV1);
    Objects::Kubernetes(&cluster.api).put_pool("pods", json!({"cidr": pool, "blockSize": 29}));
    cluster
}

fn upgrade(node: &Host) -> Call {
    Call::bare(node, "calico-ipam").arg("-upgrade").env("KUBERNETES_NODE_NAME", node.name())
}

impl Cluster {
    /// A pod as Calico's plugin leaves it when its IPAM is host-local.
    fn host_local_pod(&self, name: &str, phase: &str) -> (IpAddr, Pod) {
        let pod = self.pod(&self.a, name);
        let config = json!({"cniVersion": "1.0.0", "name": NETWORK, "type": "host-local", "ipam": host_local()});
        let address = self.a.add(&config, &pod).ip();
        wire_as_calico(&self.a, &pod, &format!("cali{name}"), &[&address.to_string()]);
        self.report_status(name, phase, address);
        (address, pod)
    }

    fn report_status(&self, name: &str, phase: &str, address: IpAddr) {
        let status = json!({"status": {"phase": phase, "podIP": address, "podIPs": [{"ip": address}]}});
        self.api.must("PATCH", &format!("/api/v1/namespaces/default/pods/{name}/status"), &status);
    }

    fn upgrade(&self) -> Outcome {
        upgrade(&self.a).env("KUBECONFIG", self.api.kubeconfig(User::Admin)).run()
    }
}

#[track_caller]
fn assert_says(outcome: &Outcome, text: &str) {
    assert!(outcome.status.success() && outcome.stdout.contains(text), "{outcome:?}");
}

#[track_caller]
fn assert_refuses(outcome: &Outcome, text: &str) {
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains(text), "{outcome:?}");
}

#[test]
fn running_pods_addresses_are_booked_once_and_freed_by_their_del() {
    let cluster = cluster(SUBNET);
    let [first, second] = ["first", "second"].map(|name| cluster.host_local_pod(name, "Running"));
    cluster.host_local_pod("finished", "Succeeded").1.destroy();
    cluster.host_local_pod("deleted", "Running").1.destroy();
    cluster.api.must("DELETE", "/api/v1/namespaces/default/pods/deleted?gracePeriodSeconds=0", &Value::Null);

    assert_says(&cluster.upgrade(), "booked 2 ");
    cluster.assert_booked(&[(first.0, &first.1), (second.0, &second.1)]);
    let before = cluster.dump();
    assert_says(&cluster.upgrade(), "booked 0 ");
    assert_eq!(cluster.dump(), before);

    // From another node, since this one would pass over an address for its route alone.
    let rival = cluster.annotated(&cluster.b, "rival", "ipAddrs", &[&first.0.to_string()]);
    cluster.add(DropIn, &cluster.b, &rival).fails(101, &["default/first"]);

    cluster.del(DropIn, &cluster.a, &first.1);
    assert_eq!(first.1.links(), [""; 0]);
    cluster.assert_booked(&[(second.0, &second.1)]);
    cluster.del(DropIn, &cluster.a, &second.1);
    cluster.assert_no_pods();
}

#[test]
fn del_frees_the_booking_of_a_pod_that_tortie_added_with_host_local() {
    let cluster = cluster(SUBNET);
    let pod = cluster.pod(&cluster.a, "web");
    let address = cluster.call(DropIn, &cluster.a, "ADD", json!({"ipam": host_local()})).pod(&pod).run().ip();
    cluster.report_status("web", "Running", address);
    assert_says(&cluster.upgrade(), "booked 1 ");
    cluster.del(DropIn, &cluster.a, &pod);
    cluster.assert_no_pods();
}

/// After a reboot the runtime's DEL can come first, while the Pod's status still has the old address.
#[test]
fn an_address_is_not_booked_again_after_its_del() {
    let cluster = cluster(SUBNET);
    let (_, pod) = cluster.host_local_pod("web", "Running");
    assert_says(&cluster.upgrade(), "booked 1 ");
    cluster.a.reboot();
    cluster.del(DropIn, &cluster.a, &pod);
    assert_says(&cluster.upgrade(), "");
    cluster.assert_no_pods();
}

#[test]
fn a_pod_whose_status_has_no_address_yet_is_booked_too() {
    let cluster = cluster(SUBNET);
    let pod = cluster.pod(&cluster.a, "web");
    let address = cluster.call(DropIn, &cluster.a, "ADD", json!({"ipam": host_local()})).pod(&pod).run().ip();
    assert_says(&cluster.upgrade(), "booked 1 ");
    cluster.assert_booked(&[(address, &pod)]);
}

#[test]
fn in_a_pod_it_uses_the_service_account() {
    let cluster = cluster(SUBNET);
    let (address, pod) = cluster.host_local_pod("web", "Running");
    let (account, server) = ("/var/run/secrets/kubernetes.io/serviceaccount", cluster.api.address());
    cluster.a.write(format!("{account}/ca.crt"), fs::read(cluster.api.authority().ca_file()).unwrap());
    let call = upgrade(&cluster.a)
        .env("KUBERNETES_SERVICE_HOST", server.ip().to_string())
        .env("KUBERNETES_SERVICE_PORT", server.port().to_string());

    cluster.a.write(format!("{account}/token"), User::Nobody.token());
    assert_refuses(&call.run(), "pods");
    cluster.a.write(format!("{account}/token"), User::Admin.token());
    assert_says(&call.run(), "booked 1 ");
    cluster.assert_booked(&[(address, &pod)]);
}

#[test]
fn an_address_in_no_pool_is_named_and_is_booked_once_there_is_one() {
    let cluster = cluster("10.49.0.0/24");
    let (address, pod) = cluster.host_local_pod("web", "Running");
    assert_refuses(&cluster.upgrade(), &address.to_string());
    assert_refuses(&upgrade(&cluster.a).without("KUBERNETES_NODE_NAME").run(), "KUBERNETES_NODE_NAME");
    cluster.assert_booked(&[]);

    Objects::Kubernetes(&cluster.api).put_pool("old", json!({"cidr": SUBNET, "blockSize": 29}));
    assert_says(&cluster.upgrade(), "booked 1 ");
    cluster.assert_booked(&[(address, &pod)]);
}

#[test]
fn an_address_that_another_pod_has_booked_is_an_error_that_names_it() {
    let cluster = cluster(SUBNET);
    let (address, _) = cluster.host_local_pod("web", "Running");
    let rival = cluster.annotated(&cluster.b, "rival", "ipAddrs", &[&address.to_string()]);
    cluster.add(DropIn, &cluster.b, &rival).ok();
    assert_refuses(&cluster.upgrade(), "default/rival");
    cluster.assert_booked(&[(address, &rival)]);
}

#[test]
fn a_node_that_never_used_host_local_needs_no_server() {
    assert_says(&upgrade(&Host::new("node-a")).run(), "no pod on this node");
}
