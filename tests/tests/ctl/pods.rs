//! Pods that come and go as under a kubelet.

use std::fs::{self, File};
use std::net::IpAddr;
use std::time::SystemTime;

use serde_json::{Value, json};
use tortie_tests::{Datastore, Node, Pod, Site, wait_until};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// With an API server, unless the store is one node's own.
pub fn site_on(store: Datastore) -> Site {
    if store == Datastore::Local { Site::new(store) } else { Site::in_kubernetes(store) }
}

/// Adds a pod, and reports its address.
pub fn start_pod(site: &Site, node: &Node, config: &Value, name: &str) -> (Pod, IpAddr) {
    let pod = site.pod_on(node, name, json!({}));
    let address = node.add(config, &pod).ip();
    if site.has_api() {
        report_address(site, name, address);
    }
    (pod, address)
}

pub fn report_address(site: &Site, name: &str, address: IpAddr) {
    let status = json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}});
    site.api().must("PATCH", &format!("{PODS}/{name}/status"), &status);
}

pub fn stop_pod(site: &Site, node: &Node, config: &Value, pod: &Pod) {
    node.del(config, pod).ok();
    if let Some((_, name)) = pod.kubernetes.as_ref().filter(|_| site.has_api()) {
        delete_from_api(site, name);
    }
}

pub fn delete_from_api(site: &Site, name: &str) {
    site.api().must("DELETE", &format!("{PODS}/{name}?gracePeriodSeconds=0"), &Value::Null);
}

/// The node's turn at its blocks. A call that queues for it has read the pools and the lock.
pub struct Turn(File);

impl Turn {
    pub fn take(node: &Node) -> Self {
        let file = File::options().write(true).open(node.path(Node::STATE_DIR).join("ipam.lock")).unwrap();
        file.lock().unwrap();
        Self(file)
    }

    /// A call starts its second thread to wait.
    pub fn wait_for_queue(&self, processes: &[u32]) {
        wait_until("the calls to queue", || {
            self.seem_to_move();
            processes.iter().all(|id| fs::read_dir(format!("/proc/{id}/task")).unwrap().count() > 1)
        });
    }

    /// That gives the calls no cause to look at the datastore again.
    fn seem_to_move(&self) {
        self.0.set_modified(SystemTime::now()).unwrap();
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.seem_to_move();
        self.0.unlock().unwrap();
    }
}
