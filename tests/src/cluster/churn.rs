//! Pods that come and go while a test does something else.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use serde_json::{Value, json};

use super::{Cluster, is_ready};

static CHURNED: AtomicUsize = AtomicUsize::new(0);

impl Cluster {
    /// Does `work` while each node starts and deletes one pod after another, the last of them once `work` is done.
    /// Fails if two pods have one address. `check` is given each new pod's addresses.
    pub fn during_churn<T>(&self, check: impl Fn(IpAddr) + Sync, work: impl FnOnce() -> T) -> T {
        let is_done = AtomicBool::new(false);
        let churn = |node: &str| {
            while !is_done.load(Ordering::Relaxed) {
                self.come_and_go(node, &check);
            }
            self.come_and_go(node, &check);
        };
        thread::scope(|scope| {
            for node in &self.nodes {
                scope.spawn(|| churn(node.name()));
            }
            let outcome = catch_unwind(AssertUnwindSafe(work));
            is_done.store(true, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    fn come_and_go(&self, node: &str, check: impl Fn(IpAddr)) {
        let name = format!("churn-{}", CHURNED.fetch_add(1, Ordering::Relaxed));
        self.create_pod(&name, node, json!({}));
        let addresses = self.wait_for_pod(&name);
        self.assert_no_address_is_shared();
        addresses.into_iter().for_each(check);
        self.delete_pods(&[name]);
    }

    /// Among the running pods. One that is being deleted may have given its address back.
    #[track_caller]
    pub fn assert_no_address_is_shared(&self) {
        let has_its_own = |pod: &&Value| {
            is_ready(pod) && pod["spec"]["hostNetwork"] != true && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let (pods, mut holders) = (self.api.list("/api/v1/pods"), BTreeMap::new());
        for pod in pods.iter().filter(has_its_own) {
            for address in pod["status"]["podIPs"].as_array().into_iter().flatten() {
                let (address, name) = (address["ip"].to_string(), &pod["metadata"]["name"]);
                if let Some(other) = holders.insert(address.clone(), name) {
                    panic!("pods {other} and {name} both have {address}");
                }
            }
        }
    }
}
