//! Pods in the default namespace that answer HTTP on port 80 with their own name.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::{BUSYBOX, Cluster, is_ready};
use crate::{Pod, merged, wait_for, wait_until};

const PODS: &str = "/api/v1/namespaces/default/pods";
const SERVE: &str = "mkdir /www; hostname >/www/index.html; httpd -h /www; trap 'exit 0' TERM; sleep 1000d & wait";

impl Cluster {
    /// The scheduler places it, so it waits for the node to be Ready. Its label `name` is its name.
    pub fn create_pod(&self, name: &str, node: &str, container: Value) {
        let server = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", SERVE]});
        let pod = json!({
            "metadata": {"name": name, "labels": {"name": name}},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": node},
                "automountServiceAccountToken": false,
                "containers": [merged(&server, container)],
            },
        });
        self.api.must("POST", PODS, &pod);
    }

    pub fn pod(&self, name: &str) -> Value {
        self.api.get(&format!("{PODS}/{name}"))
    }

    /// Returns its addresses.
    #[track_caller]
    pub fn wait_for_pod(&self, name: &str) -> Vec<IpAddr> {
        let pod = wait_for(&format!("pod {name} to run"), || Some(self.pod(name)).filter(is_ready));
        let addresses = pod["status"]["podIPs"].as_array().unwrap();
        addresses.iter().map(|address| address["ip"].as_str().unwrap().parse().unwrap()).collect()
    }

    /// The network namespace of any pod, once it has an address, for a test's own sockets and tools.
    #[track_caller]
    pub fn sandbox(&self, namespace: &str, name: &str) -> Pod {
        wait_for(&format!("the sandbox of {namespace}/{name}"), || {
            let pod = self.api.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}"));
            let node = self.nodes.iter().find(|node| pod["spec"]["nodeName"] == node.name())?;
            Some(node.sandbox(pod["status"]["podIP"].as_str()?)?.named(namespace, name))
        })
    }

    /// Waits until the kubelet has torn them down.
    #[track_caller]
    pub fn delete_pods(&self, names: &[impl AsRef<str>]) {
        let paths: Vec<_> = names.iter().map(|name| format!("{PODS}/{}", name.as_ref())).collect();
        for path in &paths {
            self.api.must("DELETE", path, &Value::Null);
        }
        wait_until("the pods to go", || paths.iter().all(|path| self.api.request("GET", path, &Value::Null).0 == 404));
    }

    /// The name of the pod that answers `client` at this address, once one does.
    #[track_caller]
    pub fn fetch(&self, client: &str, address: impl Into<SocketAddr>) -> String {
        let url = format!("http://{}/", address.into());
        wait_for(&format!("{client} to reach {url}"), || {
            let output = self.api.kubectl().args(["exec", client, "--", "timeout", "5", "wget", "-qO-", &url]).output();
            let page = String::from_utf8_lossy(&output.unwrap().stdout).trim().to_owned();
            Some(page).filter(|page| !page.is_empty())
        })
    }

    /// What the kubelets have reported of sandboxes that they could not set up or tear down.
    pub fn sandbox_failures(&self) -> Vec<String> {
        let events = self.api.list("/api/v1/namespaces/default/events");
        let reasons = ["FailedCreatePodSandBox", "FailedKillPod", "NetworkNotReady", "SandboxChanged"];
        let failures = events.iter().filter(|event| reasons.iter().any(|reason| event["reason"] == *reason));
        failures.map(|event| format!("{}: {}", event["involvedObject"]["name"], event["message"])).collect()
    }
}
