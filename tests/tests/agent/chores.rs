//! Reclaiming what deleted nodes hold, giving back empty blocks, and reporting full pools.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::{Agent, Datastore, Kind, Node, Pod, Site, full_run, merged, wait_for, wait_until};

const NODES: &str = "/api/v1/nodes";
const RECLAIMED: &str = "tortie_chores_reclaimed_total";

fn start_agent(site: &Site, node: &Node, quarantine: &str) -> Agent {
    let times = [("TORTIE_NODE_QUARANTINE_SECONDS", quarantine), ("TORTIE_LEASE_SECONDS", "6")];
    site.agent(
        node,
        &[&times[..], &[("TORTIE_EMPTY_BLOCK_SECONDS", "1"), ("TORTIE_RESERVE", "0"), ("TORTIE_POLICY", "off")]]
            .concat(),
    )
}

fn put_pool(site: &Site, cidr: &str) {
    site.objects().put_pool("pool", json!({"cidr": cidr, "blockSize": 30, "vxlanMode": "Always"}));
}

/// Many nodes that run only the plugin, all played by one host.
struct Fleet<'a> {
    site: &'a Site,
    host: Node,
}

impl<'a> Fleet<'a> {
    fn new(site: &'a Site) -> Self {
        Self { site, host: site.add_node("fleet") }
    }

    fn config(&self, node: &str) -> Value {
        self.site.config(json!({"nodename": node, "state_dir": format!("/var/lib/{node}"), "mtu": 1400}))
    }

    /// Registers a Node, and starts a pod on it.
    fn launch(&self, node: &str) -> (Pod, IpAddr) {
        self.site.api().apply(NODES, &json!({"metadata": {"name": node}}));
        let pod = self.site.pod_on(&self.host, &format!("on-{node}"), json!({"spec": {"nodeName": node}}));
        let address = self.host.add(&self.config(node), &pod).ip();
        (pod, address)
    }

    /// Starts a container on a host that knows nothing of Kubernetes.
    fn run_container(&self, node: &str) -> (Pod, IpAddr) {
        let pod = self.host.sandbox();
        let address = self.host.add(&merged(&self.config(node), json!({"policy": null})), &pod).ip();
        (pod, address)
    }
}

fn delete_node(site: &Site, name: &str) {
    site.api().must("DELETE", &format!("{NODES}/{name}"), &Value::Null);
}

/// The stored objects whose key or value mentions the text.
fn traces(site: &Site, text: &str) -> Vec<String> {
    let only_on_etcd = [Kind::Endpoint, Kind::Node].into_iter().filter(|_| site.datastore == Datastore::Etcd);
    let objects = [Kind::Block, Kind::Affinity, Kind::Handle].into_iter().chain(only_on_etcd);
    let objects = objects.flat_map(|kind| site.objects().list(kind));
    objects.filter(|(key, value)| format!("{key}{value}").contains(text)).map(|(key, _)| key).collect()
}

fn held_by(site: &Site, node: &str) -> BTreeSet<IpAddr> {
    let allocations = site.objects().allocations().into_iter();
    allocations.filter(|held| held.owner["node"] == node).map(|held| held.address).collect()
}

fn events(site: &Site, reason: &str) -> Vec<Value> {
    site.api().list(&format!("/api/v1/namespaces/default/events?fieldSelector=reason%3D{reason}"))
}

fn reclaimed(agent: &Agent, kind: &str) -> usize {
    agent.metric(RECLAIMED, &[&format!("\"{kind}\"")]).unwrap() as usize
}

fn leads(agent: &Agent) -> bool {
    agent.metric("tortie_chores_leader", &[]) == Some(1.0)
}

fn wait_for_quarantined(agent: &Agent, nodes: u32) {
    wait_until("the quarantine to fill or empty", || {
        agent.metric("tortie_quarantined_nodes", &[]) == Some(nodes.into())
    });
}

/// The pool has too few blocks for two waves, and borrowing is off.
fn nodes_come_and_go(datastore: Datastore) {
    let (waves, size, cidr) = if full_run() { (20, 25, "10.1.0.0/25") } else { (2, 5, "10.1.0.0/27") };
    let site = Site::in_kubernetes(datastore);
    put_pool(&site, cidr);
    site.objects().configure_ipam(true, true, 0);
    let (agent, fleet) = (start_agent(&site, &site.node, "1"), Fleet::new(&site));
    let (_container, kept) = fleet.run_container("outsider");
    for wave in 0..waves {
        let names: Vec<String> = (0..size).map(|n| format!("spot-{wave}-{n}")).collect();
        let pods: Vec<_> = names.iter().map(|name| fleet.launch(name)).collect();
        // Once one is recorded, the agent is watching Kubernetes.
        wait_until("a node to be recorded", || {
            datastore != Datastore::Etcd || site.objects().list(Kind::Node).len() > 1
        });
        pods.iter().for_each(|(pod, _)| pod.destroy());
        names.iter().for_each(|name| delete_node(&site, name));
        wait_until("the wave to be reclaimed", || traces(&site, "spot-").is_empty());
    }
    wait_until("each reclaim to be reported", || events(&site, "NodeReclaimed").len() == waves * size);
    assert_eq!(["node", "block", "address"].map(|kind| reclaimed(&agent, kind)), [waves * size; 3]);
    assert_eq!(held_by(&site, "outsider"), [kept].into());
    assert_eq!(site.objects().list(Kind::Handle).len(), 2, "the outsider's and the agent's tunnel's");
}

#[test]
fn the_blocks_of_nodes_that_come_and_go_return_to_the_pool_on_kubernetes() {
    nodes_come_and_go(Datastore::Kubernetes);
}

#[test]
fn the_blocks_of_nodes_that_come_and_go_return_to_the_pool_on_etcd() {
    nodes_come_and_go(Datastore::Etcd);
}

/// A node whose plugin calls it `alias`, though its Node is `fleet`. On etcd the stored Node links the two names; on
/// Kubernetes only the pod's status does.
fn launch_under_an_alias(fleet: &Fleet<'_>) -> (Pod, IpAddr) {
    let site = fleet.site;
    if site.datastore == Datastore::Etcd {
        site.objects().put(Kind::Node, "alias", json!({"orchRefs": [{"orchestrator": "k8s", "nodeName": "fleet"}]}));
        let pod = site.pod_on(&fleet.host, "aliased", json!({}));
        let address = fleet.host.add(&fleet.config("alias"), &pod).ip();
        return (pod, address);
    }
    let (pod, address) = fleet.launch("alias");
    site.api().must("DELETE", "/api/v1/namespaces/default/pods/on-alias?gracePeriodSeconds=0", &Value::Null);
    site.pod_on(&fleet.host, "on-alias", json!({}));
    let status = json!({"status": {"podIP": address, "podIPs": [{"ip": address}]}});
    site.api().must("PATCH", "/api/v1/namespaces/default/pods/on-alias/status", &status);
    delete_node(site, "alias");
    (pod, address)
}

fn a_node_is_re_created(datastore: Datastore) {
    let site = Site::in_kubernetes(datastore);
    put_pool(&site, "10.1.0.0/28");
    let fleet = Fleet::new(&site);
    let (returning, doomed) = (fleet.launch("returning"), fleet.launch("doomed"));
    let aliased = launch_under_an_alias(&fleet);
    let agent = start_agent(&site, &site.node, "5");
    if datastore == Datastore::Etcd {
        wait_until("each node to be recorded", || site.objects().list(Kind::Node).len() == 4);
    }
    delete_node(&site, "returning");
    wait_for_quarantined(&agent, 1);
    site.api().apply(NODES, &json!({"metadata": {"name": "returning"}}));
    delete_node(&site, "doomed");
    wait_until("the later deletion to be acted on", || traces(&site, "doomed").is_empty());

    let config = site.config(json!({}));
    let pods: Vec<Pod> = (0..14).map(|n| site.pod(&format!("web-{n}"))).collect();
    let given: Vec<IpAddr> = pods[..13].iter().map(|pod| site.node.add(&config, pod).ip()).collect();
    site.node.add(&config, &pods[13]).fails(11, &["no free address"]);
    assert!(given.contains(&doomed.1));
    assert_eq!((held_by(&site, "returning"), held_by(&site, "alias")), ([returning.1].into(), [aliased.1].into()));

    let warning = wait_for("the full pool to be reported", || events(&site, "PoolNearlyFull").pop());
    assert_eq!((&warning["type"], &warning["involvedObject"]["name"]), (&json!("Warning"), &json!("pool")));
    wait_until("the metrics", || agent.metric("tortie_pool_used_addresses", &["pool=\"pool\""]) == Some(16.0));
    assert_eq!(agent.metric("tortie_pool_addresses", &[]), Some(16.0));
    assert_eq!(agent.metric("tortie_pool_unclaimed_blocks", &[]), Some(0.0));
}

#[test]
fn a_node_that_is_deleted_and_re_created_loses_nothing_on_kubernetes() {
    a_node_is_re_created(Datastore::Kubernetes);
}

#[test]
fn a_node_that_is_deleted_and_re_created_loses_nothing_on_etcd() {
    a_node_is_re_created(Datastore::Etcd);
}

#[test]
fn with_no_kubernetes_a_new_leader_reclaims_a_deleted_node_once_the_datastore_is_unlocked() {
    let site = Site::new(Datastore::Etcd);
    put_pool(&site, "10.1.0.0/28");
    let (second, third, fleet) = (site.add_node("node-b"), site.add_node("node-c"), Fleet::new(&site));
    let first = start_agent(&site, &site.node, "2");
    wait_until("the first agent to lead", || leads(&first));
    let (heir, last) = (start_agent(&site, &second, "2"), start_agent(&site, &third, "2"));
    // The fourth and last block goes to a host with no Node, whose fifth container has to borrow.
    let containers: Vec<_> = (0..5).map(|_| fleet.run_container("outsider")).collect();
    let pods: Vec<Pod> = (0..8).map(|_| site.node.sandbox()).collect();
    pods.iter().for_each(|pod| drop(site.node.add(&site.config(json!({})), pod).ok()));
    let (held, lent) = (held_by(&site, "node-a"), held_by(&site, "outsider"));
    assert_eq!((held.len(), lent.len()), (9, containers.len()));

    site.objects().set_datastore_ready(false);
    drop((first, last));
    site.objects().delete(Kind::Node, "node-a");
    wait_until("the lease to change hands", || leads(&heir));
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(held_by(&site, "node-a"), held);

    site.objects().set_datastore_ready(true);
    wait_until("the node to be reclaimed", || traces(&site, "node-a").is_empty() && reclaimed(&heir, "node") == 1);
    assert_eq!(["address", "handle", "endpoint", "block"].map(|kind| reclaimed(&heir, kind)), [9, 9, 8, 1]);
    assert_eq!((held_by(&site, "outsider"), held_by(&site, "node-c").len()), (lent, 1));
}

#[test]
fn a_node_gives_back_its_empty_blocks_and_strays_are_swept_up() {
    let site = Site::new(Datastore::Etcd);
    put_pool(&site, "10.1.0.0/24");
    let agent = start_agent(&site, &site.node, "1");
    site.etcd().put("/calico/ipam/v2/handle/pods.stray", json!({"block": {"10.1.0.0/30": 1}}).to_string());
    site.etcd().put("/calico/ipam/v2/host/stray/ipv4/block/10.1.0.64-30", json!({"state": "pending"}).to_string());
    let (config, pods) = (site.config(json!({})), [(); 8].map(|()| site.node.sandbox()));
    pods.iter().for_each(|pod| drop(site.node.add(&config, pod).ok()));
    assert_eq!(site.objects().list(Kind::Block).len(), 3);
    pods[..7].iter().for_each(|pod| drop(site.node.del(&config, pod).ok()));

    wait_until("the empty block and the strays to go", || {
        ["empty_block", "handle", "affinity"].map(|kind| reclaimed(&agent, kind)) == [1; 3]
    });
    let cidrs: Vec<Value> = site.objects().specs(Kind::Block).iter().map(|block| block["cidr"].clone()).collect();
    assert_eq!(cidrs, ["10.1.0.0/30", "10.1.0.8/30"], "the tunnel's and the last pod's");
    assert_eq!([Kind::Affinity, Kind::Handle].map(|kind| site.objects().list(kind).len()), [2, 2]);
}
