//! Tortie on objects that Calico wrote, with no need of Calico.

use serde_json::{Value, json};
use tortie_tests::Inspect;

use crate::cluster::Cluster;
use crate::cluster::Plugin::{DropIn, Tortie};
use crate::peer::{NGINX_LINK, wire_as_calico};
use crate::recording::{ANNOTATIONS, assert_same, recording};
use crate::server::Store;
use crate::stored::{Dump, belongs_to_a_pod, handle, ip, is_affinity, is_block, spec};

without_calico!(
    we_hand_out_exactly_the_addresses_that_calico_left_free,
    we_delete_calicos_pod_and_nothing_else,
    we_write_what_calico_wrote,
    fields_that_we_do_not_know_survive_our_writes,
);

pub fn is_written_for_pods(key: &str) -> bool {
    is_block(key) || is_affinity(key) || belongs_to_a_pod(key) || key.contains("/profiles/") || key == ANNOTATIONS
}

impl Cluster {
    /// Loads the recorded objects whose keys are wanted, and returns them.
    pub fn load_recorded(&self, wanted: impl Fn(&str) -> bool) -> Dump {
        let mut objects = recording(self.store);
        objects.retain(|key, _| key != ANNOTATIONS && wanted(key));
        self.load(&objects);
        objects
    }
}

fn we_hand_out_exactly_the_addresses_that_calico_left_free(cluster: &Cluster) {
    let recorded = cluster.load_recorded(|_| true);
    assert_eq!(cluster.dump(), recorded, "the store changed what Calico wrote");
    let (node, calicos) = (&cluster.a, cluster.booked());
    // The reserved address is passed over, and the freed one comes last.
    let free = if cluster.store == Store::Etcd { &[5, 6, 7, 1][..] } else { &[3, 5, 6, 7, 1] };
    let pods: Vec<_> = free.iter().map(|host| cluster.pod(node, &format!("web-{host}"))).collect();
    for (host, pod) in free.iter().zip(&pods) {
        assert_eq!(cluster.add(DropIn, node, pod).ip(), ip(&format!("10.48.0.{host}")));
    }
    cluster.add(DropIn, node, &cluster.pod(node, "spare")).fails(11, &["pool-0"]);

    pods.iter().for_each(|pod| cluster.del(DropIn, node, pod));
    assert_eq!(cluster.booked(), calicos);
    assert_eq!(without_blocks(cluster.dump()), without_blocks(recorded));
}

fn we_delete_calicos_pod_and_nothing_else(cluster: &Cluster) {
    let mut objects = cluster.load_recorded(|_| true);
    let (node, pod, mut booked) = (&cluster.a, cluster.nginx(), cluster.booked());
    wire_as_calico(node, &pod, NGINX_LINK, &["10.48.0.0", "fd00:48::"]);
    if let Some(annotations) = recording(cluster.store).remove(ANNOTATIONS) {
        let patch = json!({"metadata": {"annotations": annotations}});
        cluster.api.must("PATCH", "/api/v1/namespaces/default/pods/nginx", &patch);
    }

    cluster.del(DropIn, node, &pod);
    assert_eq!(pod.links(), [""; 0]);
    node.assert_clean();
    for address in ["10.48.0.0", "fd00:48::"] {
        assert_eq!(booked.remove(&ip(address)), Some(handle(&pod)));
    }
    assert_eq!(cluster.booked(), booked);
    objects.retain(|key, _| !key.ends_with(&handle(&pod)) && !key.ends_with("-nginx-eth0"));
    assert_eq!(without_blocks(cluster.dump()), without_blocks(objects));
    if cluster.store != Store::Etcd {
        assert_eq!([cluster.annotation("nginx", "podIP"), cluster.annotation("nginx", "podIPs")], ["", ""]);
    }
}

fn without_blocks(mut objects: Dump) -> Dump {
    objects.retain(|key, _| !is_block(key));
    objects
}

fn we_write_what_calico_wrote(cluster: &Cluster) {
    cluster.load_recorded(|key| !is_written_for_pods(key));
    let (mut ours, mut theirs) = (cluster.play(Tortie), recording(cluster.store));
    for (key, object) in ours.iter_mut().chain(&mut theirs) {
        remove_intended_differences(key, object);
    }
    assert_same(&ours, &theirs);
}

/// `docs/calico.md` lists these.
fn remove_intended_differences(key: &str, object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        let is_a_copy =
            |annotations: &Value| annotations.as_object().unwrap().keys().eq(["projectcalico.org/metadata"]);
        metadata.retain(|name, value| name != "annotations" || !is_a_copy(value));
    }
    if key.contains("/profiles/") {
        for direction in ["ingress", "egress"] {
            object["spec"][direction][0].as_object_mut().unwrap().retain(|_, part| *part != json!({}));
        }
    }
    if object.pointer("/spec/orchestrator") == Some(&json!("cni")) {
        object["spec"]["interfaceName"] = json!(object["spec"]["interfaceName"].as_str().unwrap()[..4]);
    }
    if is_block(key) {
        let block = spec(object);
        for owner in block["attributes"].as_array_mut().unwrap() {
            owner["secondary"].as_object_mut().unwrap().retain(|name, _| !name.starts_with("tortie/"));
        }
        let slots = block["allocations"].clone();
        let is_booked = |ordinal: &str| !slots[ordinal.parse::<usize>().unwrap()].is_null();
        block["sequenceNumberForAllocation"].as_object_mut().unwrap().retain(|ordinal, _| is_booked(ordinal));
    }
}

fn fields_that_we_do_not_know_survive_our_writes(cluster: &Cluster) {
    let novelty = json!({"count": 9_007_199_254_740_993_u64, "list": ["a"]});
    let mut objects = recording(cluster.store);
    objects.remove(ANNOTATIONS);
    for (key, object) in objects.iter_mut().filter(|(key, _)| is_written_for_pods(key)) {
        spec(object)["novelty"] = novelty.clone();
        if is_block(key) {
            spec(object)["attributes"][0]["novelty"] = novelty.clone();
        }
        if let Some(metadata) = object.get_mut("metadata") {
            metadata["annotations"]["example.com/note"] = json!("kept");
        }
    }
    cluster.load(&objects);

    // A second interface rewrites the pod's handle, and a new sandbox its endpoint. Each rewrites both blocks.
    let (node, nginx) = (&cluster.a, cluster.nginx());
    let (second, renewed) = (nginx.interface("eth1"), nginx.with_id("c0ffee000005"));
    cluster.add(Tortie, node, &second).ok();
    cluster.del(Tortie, node, &second);
    cluster.add(Tortie, node, &renewed).ok();

    let mut after = cluster.dump();
    for (key, before) in objects.iter_mut().filter(|(key, _)| is_written_for_pods(key)) {
        let object = after.get_mut(key).unwrap_or_else(|| panic!("{key} is gone"));
        assert_eq!(object.pointer("/metadata/annotations"), before.pointer("/metadata/annotations"), "{key}");
        assert_eq!(spec(object)["novelty"], novelty, "{key}");
        if is_block(key) {
            assert_ne!(spec(object)["sequenceNumber"], spec(before)["sequenceNumber"], "{key} was not written");
            assert_eq!(spec(object)["attributes"][0], spec(before)["attributes"][0], "{key}");
        }
    }
}
