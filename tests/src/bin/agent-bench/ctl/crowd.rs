//! A large cluster that exists only as stored objects: nodes of 100 pods, in two blocks each.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde_json::{Value, json};
use tortie_tests::{ApiServer, Call, Site, User, binary, run, run_with_input};

const PODS_A_BLOCK: u32 = 50;
const BLOCK: u32 = 64;
const PODS: &str = "/api/v1/namespaces/default/pods";
const STORED_PODS: &str = "/registry/pods/default";

pub struct Crowd {
    pub nodes: u32,
}

pub fn tortiectl(site: &Site, arguments: &str) -> Call {
    let call = Call::bare(site.hub(), binary("tortiectl")).env("KUBECONFIG", site.api().kubeconfig(User::Admin));
    arguments.split(' ').fold(call.env("ETCD_ENDPOINTS", site.etcd().endpoints().join(",")), Call::arg)
}

impl Crowd {
    pub fn addresses(&self) -> u32 {
        self.blocks() * PODS_A_BLOCK
    }

    fn blocks(&self) -> u32 {
        2 * self.nodes
    }

    /// A restore works out the handles and affinities.
    pub fn book(&self, site: &Site) {
        site.objects().put_pool("others", json!({"cidr": "10.128.0.0/16", "vxlanMode": "Always"}));
        let session = site.api().session();
        for node in 0..self.nodes {
            session.must("POST", "/api/v1/nodes", &json!({"metadata": {"name": node_of(2 * node)}}));
        }
        let header = json!({"format": "tortie-backup", "version": 1, "taken": "", "datastore": ""});
        let lines =
            [header].into_iter().chain((0..self.blocks()).map(block)).chain([json!({"objects": self.blocks()})]);
        let restored =
            tortiectl(site, "restore - --yes").input(lines.map(|it| format!("{it}\n")).collect::<String>()).run();
        assert!(restored.status.success(), "{}", restored.stderr);
        let handles = run(site.etcd().etcdctl().args(["get", "--prefix", "--keys-only", "/calico/ipam/v2/handle/k8s"]));
        assert_eq!(handles.split_whitespace().count(), self.addresses() as usize);
    }

    /// Copies of real Pods, put straight into the API server's etcd. Through the API it would take many minutes.
    pub fn create_pods(&self, site: &Site) {
        let (api, mut models) = (site.api(), BTreeMap::new());
        // Protobuf counts each string's bytes, so a copy needs a model whose address is as long as its own.
        let mut put = |index: u32, ordinal: u32| {
            let own = [pod_name(index, ordinal), node_of(index), address_of(index, ordinal).to_string()];
            let (theirs, stored) = models.entry(own[2].len()).or_insert_with(|| (own.clone(), stored_pod(api, &own)));
            let copy = theirs.iter().zip(&own).fold(stored.clone(), |text, (old, new)| text.replace(old, new));
            format!("put {STORED_PODS}/{} \"{copy}\"\n", own[0])
        };
        for node in 0..self.nodes {
            let pods =
                [2 * node, 2 * node + 1].into_iter().flat_map(|index| (0..PODS_A_BLOCK).map(move |it| (index, it)));
            let puts: String = pods.map(|(index, ordinal)| put(index, ordinal)).collect();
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

fn node_of(block: u32) -> String {
    format!("other-{:03}", block / 2)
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
fn block(index: u32) -> Value {
    let node = node_of(index);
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
        "allocations": (0..BLOCK).map(|ordinal| (ordinal < PODS_A_BLOCK).then_some(ordinal)).collect::<Vec<_>>(),
        "unallocated": (PODS_A_BLOCK..BLOCK).collect::<Vec<_>>(),
        "attributes": (0..PODS_A_BLOCK).map(owner).collect::<Vec<_>>(),
        "sequenceNumber": stamp + u64::from(BLOCK),
        "sequenceNumberForAllocation": (0..PODS_A_BLOCK).map(|it| (it.to_string(), stamp + u64::from(it))).collect::<Value>(),
    });
    json!({"kind": "IPAMBlock", "name": cidr, "value": value})
}
