//! One story of a few pods, and the objects that Calico left when it played it.
//!
//! `UPDATE_FIXTURES=1`, with `CALICO_BIN` and `CALICO_SRC`, records them again.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::{Value, json};
use tortie_tests::{Pod, workspace};

use crate::cluster::{Cluster, Plugin};
use crate::peer::resource;
use crate::server::{CONTROLLERS, Store};
use crate::stored::Dump;

/// Where a recording has the annotations of `default/nginx`, on Kubernetes.
pub const ANNOTATIONS: &str = "annotations";

beside_calico!(calico_still_writes_what_was_recorded);

fn calico_still_writes_what_was_recorded(cluster: &Cluster) {
    // One block each, since the plugins start their search for a free block in different places.
    cluster.create_pools(&[("10.48.0.0/29", 29), ("fd00:48::/125", 125)]);
    cluster.create(&[resource("IPReservation", "spare", json!({"reservedCIDRs": ["10.48.0.4"]}))]);
    let mut written = cluster.play(Plugin::Calico);
    written.retain(|key, _| !key.contains("tiers/") && !key.contains(CONTROLLERS.1));
    if env::var_os("UPDATE_FIXTURES").is_none_or(|value| value != "1") {
        assert_same(&written, &recording(cluster.store));
    } else if cluster.store == Store::Etcd || cluster.store.needs_source() {
        let lines: Vec<_> = written.iter().map(|(key, object)| format!("{}: {object}", json!(key))).collect();
        fs::write(file(cluster.store), format!("{{\n{}\n}}\n", lines.join(",\n"))).unwrap();
    }
}

pub fn recording(store: Store) -> Dump {
    serde_json::from_slice(&fs::read(file(store)).unwrap()).unwrap()
}

fn file(store: Store) -> PathBuf {
    let name = match store {
        Store::Etcd => "etcd",
        Store::OurV1 | Store::CalicoV1 => "kubernetes-v1",
        Store::BareV3 | Store::CalicoV3 => "kubernetes-v3",
    };
    workspace().join(format!("tests/tests/calico/fixtures/{name}.json"))
}

impl Cluster {
    /// A sandbox on the first node of a dual-stack pod that has all that an endpoint can describe.
    pub fn nginx(&self) -> Pod {
        let ports =
            json!([{"name": "http", "containerPort": 80}, {"containerPort": 53, "hostPort": 5353, "protocol": "UDP"}]);
        let annotations = json!({"cni.projectcalico.org/ipFamilies": r#"["IPv4", "IPv6"]"#});
        let pod = json!({
            "metadata": {"generateName": "nginx-", "labels": {"app": "nginx"}, "annotations": annotations},
            "spec": {"serviceAccountName": "web", "containers": [{"name": "main", "image": "none", "ports": ports}]},
        });
        self.pod_with(&self.a, "nginx", pod).with_id("c0ffee000001")
    }

    /// Leaves `nginx` with the first address of each pool, 10.48.0.1 used and freed, 10.48.0.2 borrowed by the second
    /// node and, on etcd, 10.48.0.3 with a container outside Kubernetes.
    pub fn play(&self, plugin: Plugin) -> Dump {
        let (a, b) = (&self.a, &self.b);
        let gone = self.pod(a, "gone").with_id("c0ffee000002");
        self.add(plugin, a, &self.nginx()).ok();
        self.add(plugin, a, &gone).ok();
        self.add(plugin, b, &self.pod(b, "borrower").with_id("c0ffee000003")).ok();
        self.del(plugin, a, &gone);
        if self.store == Store::Etcd {
            let call = self.call(plugin, a, "ADD", json!({"name": "plain", "policy": null, "kubernetes": null}));
            call.pod(&a.sandbox().with_id("c0ffee000004")).run().ok();
            return self.dump();
        }
        let mut pod = self.api.get("/api/v1/namespaces/default/pods/nginx");
        self.dump().into_iter().chain([(ANNOTATIONS.to_owned(), pod["metadata"]["annotations"].take())]).collect()
    }
}

/// Asserts the same objects with the same values, but for those that differ from run to run.
#[track_caller]
pub fn assert_same(written: &Dump, recorded: &Dump) {
    assert_eq!(written.keys().collect::<Vec<_>>(), recorded.keys().collect::<Vec<_>>());
    let pairs = written.iter().zip(recorded.values()).map(|((key, new), old)| (key, steady(new), steady(old)));
    let differing = pairs.filter(|(_, new, old)| new != old);
    let report: Vec<_> = differing.map(|(key, new, old)| format!("{key}\n written {new}\nrecorded {old}")).collect();
    assert!(report.is_empty(), "{}", report.join("\n"));
}

fn steady(value: &Value) -> Value {
    let field = |(name, value): (&String, &Value)| {
        let value = match (name.as_str(), value) {
            ("uid" | "clusterGUID" | "mac", Value::String(text)) => json!(text.len()),
            ("creationTimestamp" | "timestamp" | "affinity_claim_time" | "affinityClaimTime", Value::String(text)) => {
                time_format(text)
            }
            ("projectcalico.org/metadata", Value::String(text)) => steady(&serde_json::from_str(text).unwrap()),
            ("sequenceNumber", number) => json!(number.is_u64()),
            ("sequenceNumberForAllocation", Value::Object(stamps)) => {
                stamps.iter().map(|(ordinal, stamp)| (ordinal, stamp.is_u64())).collect()
            }
            _ => steady(value),
        };
        (name.clone(), value)
    };
    let is_schema_default = |(name, value): &(&String, &Value)| *name == "maxBlocksPerHost" && **value == 0;
    match value {
        Value::Object(fields) => fields.iter().filter(|pair| !is_schema_default(pair)).map(field).collect(),
        Value::Array(items) => items.iter().map(steady).collect(),
        plain => plain.clone(),
    }
}

/// The separators, without the fraction of a second.
fn time_format(time: &str) -> Value {
    json!(time.replace(|c: char| c.is_ascii_digit() || c == '.', ""))
}
