//! The Helm chart, and the manifests rendered from it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tortie_tests::{output_with_input, run, scratch, search_path, tool, workspace};

/// The rendered objects, or Helm's complaint.
pub fn render(values: &Value) -> Result<Vec<Value>, String> {
    let mut helm = Command::new(tool("helm"));
    helm.args(["template", "--include-crds", "--values=-", "--namespace=net"]).arg(workspace().join("deploy/chart"));
    let output = output_with_input(&mut helm, values.to_string().as_bytes());
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(serde_saphyr::from_multiple(&String::from_utf8(output.stdout).unwrap()).unwrap())
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
}

#[test]
fn the_plain_manifests_are_what_the_chart_renders() {
    let fresh = scratch("manifests");
    run(Command::new(workspace().join("scripts/manifests.sh")).env("PATH", search_path()).arg(fresh.path()));
    for name in ["tortie.yaml", "tortie-etcd.yaml", "tortie-uninstall.yaml"] {
        let read = |folder: &std::path::Path| fs::read_to_string(folder.join(name)).unwrap();
        assert!(read(fresh.path()) == read(&workspace().join("deploy")), "{name} is stale: run make manifests");
    }
}

#[test]
fn the_daemonset_runs_this_version_on_every_node_before_it_has_a_network() {
    let objects = render(&json!({"image": {"registry": "registry.test:5000/"}})).unwrap();
    let set = &find(&objects, "DaemonSet", "tortie")["spec"];
    let pod = &set["template"]["spec"];
    assert_eq!(set["updateStrategy"]["type"], "RollingUpdate");
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    assert_eq!([&pod["hostNetwork"], &pod["priorityClassName"]], [&json!(true), &json!("system-node-critical")]);
    for container in [&pod["initContainers"][0], &pod["containers"][0], &pod["containers"][1]] {
        assert_eq!(container["image"], concat!("registry.test:5000/tortie:", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn no_choice_of_values_renders_a_crd_or_the_right_to_change_one() {
    let crds = fs::read_to_string(workspace().join("deploy/crds.yaml")).unwrap();
    let crds: Vec<Value> = serde_saphyr::from_multiple(&crds).unwrap();
    let names = crds.iter().map(|crd| crd["metadata"]["name"].as_str().unwrap());
    let readable: Vec<_> = names.chain(["ippools.projectcalico.org"]).collect();
    for values in [json!({}), json!({"uninstall": true}), json!({"sidecar": {"enabled": false}})] {
        let objects = render(&values).unwrap();
        assert!(objects.iter().all(|object| object["kind"] != "CustomResourceDefinition"));
        let rules = objects.iter().filter_map(|object| object["rules"].as_array()).flatten();
        let on_crds: Vec<_> = rules.filter(|rule| rule["apiGroups"].to_string().contains("apiextensions")).collect();
        let verbs: Vec<_> = on_crds.iter().map(|rule| &rule["verbs"]).collect();
        assert_eq!(verbs, [&json!(["create"]), &json!(["get"])]);
        assert_eq!(on_crds[1]["resourceNames"], json!(readable));
    }
}

#[test]
fn a_bad_value_is_refused_by_name() {
    for (values, name) in [
        (json!({"datastore": "etcd"}), "etcd.endpoints"),
        (json!({"datastore": "etdc"}), "datastore"),
        (json!({"dataStore": "etcd"}), "dataStore"),
        (json!({"pool": {"ipv4": "10.244.0.0"}}), "ipv4"),
        (json!({"apiServer": {"host": "https://api"}}), "host"),
        (json!({"cni": {"binDir": "bin"}}), "binDir"),
        (json!({"provider": "flannel"}), "provider"),
        (json!({"pool": {"mode": "bgp"}}), "mode"),
        (json!({"pool": {"blockSize": {"ipv4": 8}}}), "blockSize"),
        (json!({"agent": {"policy": true}}), "policy"),
        (json!({"agent": {"addressDetection": {"ipv4": "eth0"}}}), "addressDetection"),
        (json!({"agent": null, "pool": {"blockSize": null}}), "--reset-then-reuse-values"),
    ] {
        let complaint = render(&values).unwrap_err();
        assert!(complaint.contains(name), "{complaint}");
    }
}

#[test]
fn values_stay_data_in_the_yaml_and_the_json() {
    let odd = "/var/a \"b\" \\c #{d}";
    let settings = json!({"log_file_path": odd, "ipam": {"ipv4_pools": ["a"]}});
    let objects = render(&json!({"cni": {"confDir": odd, "searchDirs": [odd], "settings": settings}})).unwrap();
    assert_eq!(find(&objects, "ConfigMap", "tortie-settings")["data"]["CNI_NET_DIR"], odd);
    let template = find(&objects, "ConfigMap", "tortie-template")["data"]["conflist"].as_str().unwrap();
    let entry = &serde_json::from_str::<Value>(template).unwrap()["plugins"][0];
    assert_eq!(
        [&entry["log_file_path"], &entry["ipam"]["type"], &entry["ipam"]["ipv4_pools"][0]],
        [odd, "tortie-ipam", "a"]
    );
    let volumes = &find(&objects, "DaemonSet", "tortie")["spec"]["template"]["spec"]["volumes"];
    assert_eq!(volumes.as_array().unwrap().iter().filter(|volume| volume["hostPath"]["path"] == odd).count(), 2);
}
