//! What policies mean, whose addresses are, and that the planner's increments add up.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

mod addresses;
mod compiling;
mod planning;
mod verdicts;

use serde_json::{Value, json};
use tortie_policy::{Pod, Policy};

fn policy(namespace: &str, name: &str, spec: Value) -> Policy {
    serde_json::from_value(json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})).unwrap()
}

/// A running pod on `node-a`, labelled `app: NAME`, after each JSON pointer has been given its value.
fn pod(namespace: &str, name: &str, address: &str, edits: &[(&str, Value)]) -> Pod {
    let mut object = json!({
        "metadata": {
            "namespace": namespace, "name": name, "uid": name, "labels": {"app": name}, "annotations": null,
            "deletionTimestamp": null,
        },
        "spec": {"nodeName": "node-a", "hostNetwork": null, "containers": [], "initContainers": null},
        "status": {"phase": "Running", "podIPs": [{"ip": address}]},
    });
    for (pointer, value) in edits {
        *object.pointer_mut(pointer).unwrap() = value.clone();
    }
    serde_json::from_value(object).unwrap()
}

fn annotated(addresses: &str) -> (&'static str, Value) {
    ("/metadata/annotations", json!({"cni.projectcalico.org/podIPs": addresses}))
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}
