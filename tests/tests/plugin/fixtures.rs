//! Configs, pods and checks that several topics share.

use std::net::IpAddr;

use serde_json::Map;
pub use serde_json::{Value, json};
pub use tortie_tests::*;

pub const SUBNET: &str = "10.244.0.0/24";
pub const SUBNET6: &str = "fd00:244::/64";
pub const ANNOTATION: &str = "cni.projectcalico.org/";
/// Calico's name for the host link of the pod `default/nginx`.
pub const NGINX_LINK: &str = "calic440f455693";
pub const DEFAULT_ROUTES: [&str; 2] = ["169.254.1.1 dev eth0", "default via 169.254.1.1 dev eth0"];

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[track_caller]
pub fn assert_in(address: IpAddr, cidr: &str) {
    assert!(cidr.parse::<ipnetwork::IpNetwork>().unwrap().contains(address), "{address} is not in {cidr}");
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

pub trait Fixtures {
    /// A config whose pods get an address from [`SUBNET`].
    fn ipv4(&self, patch: Value) -> Value;
    /// A config whose pods get one from [`SUBNET`] and one from [`SUBNET6`].
    fn dual_stack(&self, patch: Value) -> Value;
    /// A sandbox of a pod with these of Calico's annotations.
    fn annotated(&self, name: &str, annotations: Value) -> Pod;
    /// Adds a new sandbox of the pod `default/NAME`.
    fn add(&self, config: &Value, name: &str) -> Outcome;
    /// Adds a new sandbox of that pod on another node.
    fn add_on(&self, node: &Node, config: &Value, name: &str) -> Outcome;
    /// Calico's annotations on the pod `default/NAME`, without their prefix.
    fn annotations(&self, name: &str) -> Value;
    /// Puts a proxy in front of the datastore, and gives the patch that leads a config through it.
    fn proxy(&self) -> (Proxy, Value);
}

impl Fixtures for Site {
    fn ipv4(&self, patch: Value) -> Value {
        merged(&self.config(json!({"ipam": {"subnet": SUBNET}})), patch)
    }

    fn dual_stack(&self, patch: Value) -> Value {
        merged(&self.config(json!({"ipam": {"ranges": [[{"subnet": SUBNET}], [{"subnet": SUBNET6}]]}})), patch)
    }

    fn annotated(&self, name: &str, annotations: Value) -> Pod {
        self.pod_on(&self.node, name, json!({"metadata": {"annotations": calico_annotations(annotations)}}))
    }

    fn add(&self, config: &Value, name: &str) -> Outcome {
        self.add_on(&self.node, config, name)
    }

    fn add_on(&self, node: &Node, config: &Value, name: &str) -> Outcome {
        node.add(config, &self.pod_on(node, name, json!({})))
    }

    fn annotations(&self, name: &str) -> Value {
        let pod = self.api().get(&format!("/api/v1/namespaces/default/pods/{name}"));
        let all = pod["metadata"]["annotations"].as_object().into_iter().flatten();
        all.filter_map(|(key, value)| Some((key.strip_prefix(ANNOTATION)?, value.clone()))).collect()
    }

    fn proxy(&self) -> (Proxy, Value) {
        if self.datastore == Datastore::Etcd {
            let proxy = Proxy::start(self.hub(), self.etcd().address(0));
            let patch = json!({"etcd_endpoints": format!("http://{}", proxy.address())});
            return (proxy, patch);
        }
        let proxy = Proxy::start(self.hub(), self.api().address());
        let patch = json!({"kubernetes": {"k8s_api_root": format!("https://{}", proxy.address())}});
        (proxy, patch)
    }
}

/// Gives each name Calico's prefix, and writes each list as JSON text.
pub fn calico_annotations(annotations: Value) -> Map<String, Value> {
    let as_text = |value: &Value| if value.is_string() { value.clone() } else { value.to_string().into() };
    let all = annotations.as_object().unwrap().iter();
    all.map(|(name, value)| (format!("{ANNOTATION}{name}"), as_text(value))).collect()
}

pub fn host_link(result: &Value) -> &str {
    result["interfaces"][0]["name"].as_str().unwrap()
}

pub fn log(node: &Node) -> String {
    node.read("/var/log/tortie/cni.log")
}

#[track_caller]
pub fn assert_within(outcome: &Outcome, seconds: f64) {
    assert!(
        outcome.elapsed.as_secs_f64() < seconds,
        "took {:?}, over {seconds} s: {}",
        outcome.elapsed,
        outcome.stdout
    );
}
