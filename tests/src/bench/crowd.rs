//! A large cluster that exists only as stored objects.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::{ApiServer, Call, Datastore, Site, User, at_once, binary, merged, run_with_input};

const BLOCK: u32 = 64;
const PODS: &str = "/api/v1/namespaces/default/pods";
const STORED_PODS: &str = "/registry/pods/default";
const PUTS_AT_ONCE: usize = 100;

#[derive(Clone, Copy)]
pub struct Crowd {
    pub nodes: u32,
    pub addresses: u32,
    pub blocks: u32,
    /// The pool's. It starts at 10.128.0.0, and the claimed blocks are scattered over it.
    pub prefix: u32,
    /// The nodes have addresses and tunnels, so that an agent has routes to them.
    pub is_routed: bool,
}

#[derive(Clone, Copy)]
struct Claim {
    index: u32,
    node: u32,
    pods: u32,
}

pub fn tortiectl(site: &Site, arguments: &str) -> Call {
    let mut call = Call::bare(site.hub(), binary("tortiectl"));
    if site.has_api() {
        call = call.env("KUBECONFIG", site.api().kubeconfig(User::Admin));
    }
    call = match site.datastore {
        Datastore::Etcd => call.env("ETCD_ENDPOINTS", site.etcd().endpoints().join(",")),
        _ => call.env("DATASTORE_TYPE", "kubernetes"),
    };
    arguments.split(' ').fold(call, Call::arg)
}

impl Crowd {
    /// Nodes of 100 pods, in two blocks each.
    pub const fn packed(nodes: u32) -> Self {
        Self { nodes, addresses: 100 * nodes, blocks: 2 * nodes, prefix: 16, is_routed: false }
    }

    fn claims(&self) -> Vec<Claim> {
        let mut indexes: Vec<u32> = (0..(1 << (32 - self.prefix)) / BLOCK).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut indexes);
        let pods = |rank: u32| self.addresses / self.blocks + u32::from(rank < self.addresses % self.blocks);
        (0..self.blocks)
            .zip(indexes)
            .map(|(rank, index)| Claim { index, node: rank % self.nodes, pods: pods(rank) })
            .collect()
    }

    /// A restore works out the handles and affinities.
    pub fn book(&self, site: &Site) {
        site.objects()
            .put_pool("others", json!({"cidr": format!("10.128.0.0/{}", self.prefix), "vxlanMode": "Always"}));
        let claims = self.claims();
        // Each node's first block has its tunnel, in its last address.
        let tunnel = |node: u32| self.is_routed.then(|| address_of(claims[node as usize].index, BLOCK - 1));
        if site.has_api() {
            at_once(&[0, 1, 2, 3], |part| {
                let session = site.api().session();
                for node in (*part..self.nodes).step_by(4) {
                    session.must("POST", "/api/v1/nodes", &Self::kubernetes_node(node, tunnel(node)));
                }
            });
        }
        let stored = (0..self.nodes).filter(|_| self.is_routed && site.datastore == Datastore::Etcd);
        let nodes = stored.map(
            |node| json!({"kind": "Node", "name": node_name(node), "value": Self::stored_node(node, tunnel(node))}),
        );
        let objects: Vec<Value> = nodes.chain(claims.iter().copied().map(block)).collect();
        let header = json!({"format": "tortie-backup", "version": 1, "taken": "", "datastore": ""});
        let trailer = json!({"objects": objects.len()});
        let lines: String = [header].into_iter().chain(objects).chain([trailer]).map(|it| format!("{it}\n")).collect();
        let restored = tortiectl(site, "restore - --yes").input(lines).run();
        assert!(restored.status.success(), "{}", restored.stderr);
    }

    pub fn kubernetes_node(node: u32, tunnel: Option<Ipv4Addr>) -> Value {
        let published = |tunnel: Ipv4Addr| json!({"projectcalico.org/IPv4Address": node_address(node), "projectcalico.org/IPv4VXLANTunnelAddr": tunnel});
        merged(
            &json!({"metadata": {"name": node_name(node)}}),
            json!({"metadata": {"annotations": tunnel.map(published)}}),
        )
    }

    pub fn stored_node(node: u32, tunnel: Option<Ipv4Addr>) -> Value {
        let spec = json!({"bgp": {"ipv4Address": node_address(node)}, "ipv4VXLANTunnelAddr": tunnel});
        json!({"apiVersion": "projectcalico.org/v3", "kind": "Node", "metadata": {"name": node_name(node)}, "spec": spec})
    }

    /// Copies of real Pods, put straight into the API server's etcd. Through the API it would take many minutes.
    pub fn create_pods(&self, site: &Site) {
        let (api, mut models) = (site.api(), BTreeMap::new());
        // Protobuf counts each string's bytes, so a copy needs a model whose address is as long as its own.
        let mut put = |(Claim { index, node, .. }, ordinal): &(Claim, u32)| {
            let own = [pod_name(*index, *ordinal), node_name(*node), address_of(*index, *ordinal).to_string()];
            let (theirs, stored) = models.entry(own[2].len()).or_insert_with(|| (own.clone(), stored_pod(api, &own)));
            let copy = theirs.iter().zip(&own).fold(stored.clone(), |text, (old, new)| text.replace(old, new));
            format!("put {STORED_PODS}/{} \"{copy}\"\n", own[0])
        };
        let pods: Vec<_> =
            self.claims().into_iter().flat_map(|claim| (0..claim.pods).map(move |it| (claim, it))).collect();
        for batch in pods.chunks(PUTS_AT_ONCE) {
            let puts: String = batch.iter().map(&mut put).collect();
            run_with_input(api.etcd().etcdctl().arg("txn"), format!("\n{puts}\n\n"));
        }
    }
}

/// Creates a running Pod, and returns what the API server has stored, escaped for etcdctl.
fn stored_pod(api: &ApiServer, [name, node, address]: &[String; 3]) -> String {
    let container = json!({"name": "main", "image": "shop/checkout:1.4.2", "ports": [{"containerPort": 80}]});
    let metadata = json!({"name": name, "labels": {"app": "checkout", "pod-template-hash": "7d9f8c6b5d"}});
    api.must("POST", PODS, &json!({"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}}));
    let status = json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}});
    api.must("PATCH", &format!("{PODS}/{name}/status"), &status);
    let (_, bytes) = api.etcd().list(&format!("{STORED_PODS}/{name}")).pop_first().unwrap();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    bytes
        .into_iter()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("\\{byte:03o}") })
        .collect()
}

fn node_name(node: u32) -> String {
    format!("other-{node:04}")
}

/// On the site's LAN, above the hosts that exist.
fn node_address(node: u32) -> String {
    format!("{}/16", Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 128, 1).to_bits() + node))
}

fn address_of(block: u32, ordinal: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 0).to_bits() + block * BLOCK + ordinal)
}

fn id_of(block: u32, ordinal: u32) -> String {
    format!("{:016x}", u64::from(address_of(block, ordinal).to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

fn pod_name(block: u32, ordinal: u32) -> String {
    format!("checkout-7d9f8c6b5d-{}", id_of(block, ordinal))
}

/// As the plugin writes one.
fn block(Claim { index, node, pods }: Claim) -> Value {
    let node = node_name(node);
    let (cidr, stamp) = (format!("{}/26", address_of(index, 0)), 1_772_618_700_000_000_000_u64);
    let owner = |ordinal: u32| {
        let id = id_of(index, ordinal);
        let secondary = json!({
            "node": node,
            "namespace": "default",
            "pod": pod_name(index, ordinal),
            "timestamp": "2026-03-04 10:05:00.123456789 +0000 UTC",
            "tortie/holder": format!("k8s-pod-network eth0 0f8fad5b-d9cb-469f-a165-70867728950e {id} routed"),
        });
        json!({"handle_id": format!("k8s-pod-network.{}", id.repeat(4)), "secondary": secondary})
    };
    let value = json!({
        "cidr": cidr,
        "affinity": format!("host:{node}"),
        "allocations": (0..BLOCK).map(|ordinal| (ordinal < pods).then_some(ordinal)).collect::<Vec<_>>(),
        "unallocated": (pods..BLOCK).collect::<Vec<_>>(),
        "attributes": (0..pods).map(owner).collect::<Vec<_>>(),
        "sequenceNumber": stamp + u64::from(BLOCK),
        "sequenceNumberForAllocation": (0..pods).map(|it| (it.to_string(), stamp + u64::from(it))).collect::<Value>(),
    });
    json!({"kind": "IPAMBlock", "name": cidr, "value": value})
}
