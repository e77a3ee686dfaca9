//! A dual-stack site, and the two checks that every fault is judged by.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Deref;

pub use serde_json::{Value, json};
pub use tortie_tests::tracer::seeded;
pub use tortie_tests::*;

pub const SUBNETS: [&str; 2] = ["10.244.0.0/24", "fd00:244::/64"];
/// The blocks that the first node claims first.
pub const BLOCKS: [&str; 2] = ["10.244.0.0/26", "fd00:244::/122"];

pub struct Scene {
    site: Site,
    pub config: Value,
}

/// An attachment whose ADD succeeded.
#[derive(Clone)]
pub struct Running {
    pub pod: Pod,
    pub node: Node,
    pub config: Value,
    pub result: Value,
    pub addresses: Vec<IpAddr>,
}

impl Scene {
    pub fn new(store: Datastore) -> Self {
        Self::on(Site::new(store))
    }

    pub fn on(site: Site) -> Self {
        Self { config: site.config(ranges(SUBNETS)), site }
    }

    /// Its pods get one address from a pool of one block, so a second node has to borrow.
    pub fn with_one_block(store: Datastore) -> Self {
        let site = Site::new(store);
        site.objects().put_pool("small", json!({"cidr": "10.244.0.0/29", "blockSize": 29}));
        Self { config: site.config(json!({})), site }
    }

    pub fn with(&self, patch: Value) -> Value {
        merged(&self.config, patch)
    }

    /// Adds the pod `default/NAME` on the first node.
    #[track_caller]
    pub fn start(&self, name: &str) -> Running {
        self.start_on(&self.node, name)
    }

    #[track_caller]
    pub fn start_on(&self, node: &Node, name: &str) -> Running {
        Running::add(node, &self.config, &self.pod_on(node, name, json!({})))
    }

    /// Asserts that the datastore, the first node and the nodes of `live` hold all of those attachments and no more.
    #[track_caller]
    pub fn assert_only(&self, live: &[&Running]) {
        self.assert_booked(live);
        let objects = self.objects();
        let handles: BTreeSet<_> = live.iter().map(|running| running.handle()).collect();
        let stored = objects.list(Kind::Handle);
        assert_eq!(stored.len(), handles.len(), "expected the handles {handles:?}, found {:?}", stored.keys());
        if self.datastore != Datastore::Kubernetes {
            let owner = |endpoint: &Value| endpoint["containerID"].as_str().unwrap().to_owned();
            let expected = sorted(live.iter().map(|running| running.pod.container_id.clone()));
            assert_eq!(sorted(objects.specs(Kind::Endpoint).iter().map(owner)), expected, "endpoints");
        }
        let mut seen = BTreeSet::new();
        for node in live.iter().map(|running| &running.node).chain([&self.node]) {
            if seen.insert(node.name()) {
                assert_node_holds(node, live);
            }
        }
    }

    /// Asserts that the booked addresses are those of `live`, each for its own container.
    #[track_caller]
    pub fn assert_booked(&self, live: &[&Running]) {
        let expected = live.iter().flat_map(|running| running.addresses.iter().map(|ip| (*ip, running.handle())));
        let found: Vec<_> = self.objects().allocations().into_iter().map(|it| (it.address, it.handle)).collect();
        assert_eq!(found, sorted(expected), "allocations");
    }

    /// Asserts what must hold at every instant: an address that is routed, or on one of these pods, is booked.
    #[track_caller]
    pub fn assert_nothing_unbooked_is_in_use(&self, pods: &[Pod]) {
        let allocations = self.objects().allocations();
        for route in pod_routes(&self.node) {
            let address: IpAddr = route.split(' ').next().unwrap().parse().unwrap();
            assert!(allocations.iter().any(|it| it.address == address), "{route} leads to an unbooked address");
        }
        for pod in pods.iter().filter(|pod| pod.link(&pod.ifname).is_some()) {
            for address in pod.addresses(&pod.ifname) {
                let is_it = |it: &&Allocation| address.starts_with(&format!("{}/", it.address));
                let holder = allocations.iter().find(is_it).map(|it| &it.handle);
                assert!(holder.is_some_and(|handle| handle.ends_with(&pod.container_id)), "{address}: {holder:?}");
            }
        }
    }
}

impl Deref for Scene {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Running {
    #[track_caller]
    pub fn add(node: &Node, config: &Value, pod: &Pod) -> Self {
        Self::from_outcome(node, config, pod, &node.add(config, pod))
    }

    #[track_caller]
    pub fn from_outcome(node: &Node, config: &Value, pod: &Pod, added: &Outcome) -> Self {
        let (result, addresses) = (added.ok(), added.ips());
        Self { pod: pod.clone(), node: node.clone(), config: config.clone(), result, addresses }
    }

    pub fn del(&self) -> Outcome {
        self.node.del(&self.config, &self.pod)
    }

    pub fn link(&self) -> &str {
        self.result["interfaces"][0]["name"].as_str().unwrap()
    }

    pub fn handle(&self) -> String {
        format!("{}.{}", self.network(), self.pod.container_id)
    }

    /// The path of its record on its node.
    pub fn record(&self) -> String {
        format!("{}/{}", Node::STATE_DIR, self.record_name())
    }

    /// Removes all that its node has written down about it.
    pub fn lose_record(&self) {
        for name in self.files() {
            std::fs::remove_file(self.node.path(Node::STATE_DIR).join(name)).unwrap();
        }
    }

    #[track_caller]
    pub fn assert_reachable(&self) {
        self.addresses.iter().for_each(|address| assert!(self.node.pings(*address), "{address} does not answer"));
    }

    /// Asserts that it answers, and that CHECK finds its interface and its allocations as the ADD left them.
    #[track_caller]
    pub fn assert_untouched(&self) {
        self.assert_reachable();
        self.node.check(&self.config, &self.pod, &self.result).ok();
    }

    fn network(&self) -> &str {
        self.config["name"].as_str().unwrap()
    }

    fn record_name(&self) -> String {
        format!("attachments/{}:{}:{}", self.network(), self.pod.container_id, self.pod.ifname)
    }

    fn files(&self) -> Vec<String> {
        self.addresses.iter().map(|address| format!("addresses/{address}")).chain([self.record_name()]).collect()
    }
}

#[track_caller]
fn assert_node_holds(node: &Node, live: &[&Running]) {
    let here = || live.iter().filter(|running| running.node.name() == node.name());
    let routes = here().flat_map(|it| it.addresses.iter().map(|address| format!("{address} dev {}", it.link())));
    assert_eq!(sorted(node.pod_links()), sorted(here().map(|running| running.link())), "links");
    assert_eq!(pod_routes(node), sorted(routes), "routes");
    assert_eq!(sorted(node.records()), sorted(here().flat_map(|running| running.files())), "records");
}

fn pod_routes(node: &Node) -> Vec<String> {
    node.routes().into_iter().filter(|route| !route.ends_with(" dev eth0")).collect()
}

/// The patch that gives a pod an address from each subnet.
pub fn ranges(subnets: [&str; 2]) -> Value {
    json!({"ipam": {"ranges": subnets.map(|subnet| json!([{"subnet": subnet}]))}})
}

/// A GC that lists these attachments, and has yet to run.
pub fn gc_call(node: &Node, config: &Value, valid: &[&Pod]) -> Call {
    let valid: Vec<_> =
        valid.iter().map(|pod| json!({"containerID": pod.container_id, "ifname": pod.ifname})).collect();
    node.call("GC", &merged(config, json!({"cni.dev/valid-attachments": valid})))
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

/// DEL's promise is 3 s. This allows for the tests beside it, and is still well short of a 10 s wait for the datastore.
#[track_caller]
pub fn assert_prompt(deleted: &Outcome) {
    deleted.ok();
    assert!(deleted.elapsed.as_secs() < 6, "DEL took {:?}: {}", deleted.elapsed, deleted.stderr);
}
