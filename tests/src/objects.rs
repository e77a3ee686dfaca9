//! Reads and writes what a datastore holds, with none of the product's code.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnetwork::IpNetwork;
use serde_json::{Value, json};

use crate::{ApiServer, Etcd, merged};

const RESOURCES: &str = "/calico/resources/v3/projectcalico.org";
const RESERVE: &str = "tortie-reserve-";
const CRDS: &str = "/apis/crd.projectcalico.org/v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pool,
    Reservation,
    ClusterInformation,
    /// Not on Kubernetes, which has its own.
    Node,
    /// Not on Kubernetes.
    Profile,
    /// Not on Kubernetes.
    Endpoint,
    IpamConfig,
    Block,
    Affinity,
    Handle,
}

impl Kind {
    const IPAM: [Self; 3] = [Self::Block, Self::Affinity, Self::Handle];

    /// Its kind and plural as Calico names them.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Pool => ("IPPool", "ippools"),
            Self::Reservation => ("IPReservation", "ipreservations"),
            Self::ClusterInformation => ("ClusterInformation", "clusterinformations"),
            Self::Node => ("Node", "nodes"),
            Self::Profile => ("Profile", "profiles"),
            Self::Endpoint => ("WorkloadEndpoint", "workloadendpoints"),
            Self::IpamConfig => ("IPAMConfig", "ipamconfigs"),
            Self::Block => ("IPAMBlock", "ipamblocks"),
            Self::Affinity => ("BlockAffinity", "blockaffinities"),
            Self::Handle => ("IPAMHandle", "ipamhandles"),
        }
    }

    fn key_prefix(self) -> String {
        match self {
            Self::IpamConfig => "/calico/ipam/v2/config".to_owned(),
            Self::Block => "/calico/ipam/v2/assignment/".to_owned(),
            Self::Affinity => "/calico/ipam/v2/host/".to_owned(),
            Self::Handle => "/calico/ipam/v2/handle/".to_owned(),
            _ => format!("{RESOURCES}/{}/", self.names().1),
        }
    }

    fn collection(self) -> String {
        format!("{CRDS}/{}", self.names().1)
    }
}

pub enum Objects<'a> {
    /// The folder of an embedded store.
    Files(PathBuf),
    Etcd(&'a Etcd),
    Kubernetes(&'a ApiServer),
}

/// One booked address.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub address: IpAddr,
    pub handle: String,
    /// Its `secondary` attributes, such as `node` and `pod`.
    pub owner: Value,
}

/// The blocks, affinities and handles at one moment.
pub struct Backup(Vec<(Kind, BTreeMap<String, Value>)>);

impl Objects<'_> {
    /// The objects as they are stored, by key or by name.
    pub fn list(&self, kind: Kind) -> BTreeMap<String, Value> {
        let raw = match self {
            Self::Files(store) => read_files(store, &kind.key_prefix()),
            Self::Etcd(etcd) => etcd.list(&kind.key_prefix()),
            Self::Kubernetes(api) => {
                let named = |item: Value| (item["metadata"]["name"].as_str().unwrap().to_owned(), item);
                return api.list(&kind.collection()).into_iter().map(named).collect();
            }
        };
        raw.into_iter().map(|(key, bytes)| (key, serde_json::from_slice(&bytes).unwrap())).collect()
    }

    /// Each object's `spec`, or the whole of one that has none.
    pub fn specs(&self, kind: Kind) -> Vec<Value> {
        self.list(kind).into_values().map(|object| object.get("spec").unwrap_or(&object).clone()).collect()
    }

    /// Creates or changes a pool, a reservation or the like.
    pub fn put(&self, kind: Kind, name: &str, spec: Value) {
        self.put_resource(kind, json!({"name": name}), spec);
    }

    pub fn put_pool(&self, name: &str, spec: Value) {
        self.put(Kind::Pool, name, spec);
    }

    pub fn set_datastore_ready(&self, ready: bool) {
        self.put(Kind::ClusterInformation, "default", json!({"datastoreReady": ready}));
    }

    pub fn label_node(&self, name: &str, labels: Value) {
        let metadata = json!({"name": name, "labels": labels});
        match self {
            Self::Kubernetes(api) => drop(api.apply("/api/v1/nodes", &json!({"metadata": metadata}))),
            _ => self.put_resource(Kind::Node, metadata, json!({})),
        }
    }

    pub fn configure_ipam(&self, strict: bool, auto_allocate: bool, max_blocks: u32) {
        if let Self::Kubernetes(_) = self {
            let spec =
                json!({"strictAffinity": strict, "autoAllocateBlocks": auto_allocate, "maxBlocksPerHost": max_blocks});
            return self.put(Kind::IpamConfig, "default", spec);
        }
        let config =
            json!({"strict_affinity": strict, "auto_allocate_blocks": auto_allocate, "maxBlocksPerHost": max_blocks});
        self.write(Kind::IpamConfig, &Kind::IpamConfig.key_prefix(), &config);
    }

    /// Rewrites one block. `edit` sees the fields that both formats share under the same names.
    pub fn edit_block(&self, cidr: &str, edit: impl FnOnce(&mut Value)) {
        let is_it = |block: &Value| block["cidr"] == cidr || block["spec"]["cidr"] == cidr;
        let (id, mut block) = self.list(Kind::Block).into_iter().find(|(_, block)| is_it(block)).expect("the block");
        edit(if block.get("spec").is_some() { &mut block["spec"] } else { &mut block });
        match self {
            Self::Kubernetes(api) => drop(api.must("PUT", &format!("{}/{id}", Kind::Block.collection()), &block)),
            _ => self.write(Kind::Block, &id, &block),
        }
    }

    /// Deletes a pool, a reservation or the like, and nothing that depends on it.
    pub fn delete(&self, kind: Kind, name: &str) {
        self.remove(kind, &self.id(kind, name));
    }

    /// The addresses of pods and tunnels, in order.
    pub fn allocations(&self) -> Vec<Allocation> {
        self.holdings().into_iter().filter(|it| !it.handle.starts_with(RESERVE)).collect()
    }

    /// The addresses of the agents' reserves, in order.
    pub fn reserved(&self) -> Vec<Allocation> {
        self.holdings().into_iter().filter(|it| it.handle.starts_with(RESERVE)).collect()
    }

    /// The keys or names of the handles, bar the reserves'.
    pub fn handles(&self) -> Vec<String> {
        self.list(Kind::Handle).into_keys().filter(|id| !id.contains(RESERVE)).collect()
    }

    /// Every taken address, in order.
    pub fn holdings(&self) -> Vec<Allocation> {
        let mut all: Vec<_> = self.specs(Kind::Block).iter().flat_map(allocations_in).collect();
        all.sort_by_key(|allocation| allocation.address);
        all
    }

    pub fn booked(&self) -> Vec<IpAddr> {
        self.allocations().into_iter().map(|allocation| allocation.address).collect()
    }

    /// Asserts that no address, handle or endpoint is left, outside a reserve.
    #[track_caller]
    pub fn assert_nothing_booked(&self) {
        assert_eq!(self.allocations(), [], "addresses are still booked");
        assert_eq!(self.handles(), [""; 0], "handles are left");
        if !matches!(self, Self::Kubernetes(_)) {
            assert_eq!(self.list(Kind::Endpoint), BTreeMap::new(), "endpoints are left");
        }
    }

    pub fn backup(&self) -> Backup {
        Backup(Kind::IPAM.into_iter().map(|kind| (kind, self.list(kind))).collect())
    }

    pub fn restore(&self, backup: &Backup) {
        for (kind, objects) in &backup.0 {
            self.list(*kind).keys().for_each(|id| self.remove(*kind, id));
            for (id, object) in objects {
                let assigned_by_the_server =
                    json!({"metadata": {"resourceVersion": null, "uid": null, "managedFields": null}});
                let object =
                    if object.get("metadata").is_some() { &merged(object, assigned_by_the_server) } else { object };
                self.write(*kind, id, object);
            }
        }
    }

    fn put_resource(&self, kind: Kind, metadata: Value, spec: Value) {
        let id = self.id(kind, metadata["name"].as_str().unwrap());
        let version = if let Self::Kubernetes(_) = self { "crd.projectcalico.org/v1" } else { "projectcalico.org/v3" };
        self.write(
            kind,
            &id,
            &json!({"apiVersion": version, "kind": kind.names().0, "metadata": metadata, "spec": spec}),
        );
    }

    fn id(&self, kind: Kind, name: &str) -> String {
        if let Self::Kubernetes(_) = self { name.to_owned() } else { kind.key_prefix() + name }
    }

    fn write(&self, kind: Kind, id: &str, object: &Value) {
        match self {
            Self::Files(store) => write_file(store, id, object),
            Self::Etcd(etcd) => etcd.put(id, object.to_string()),
            Self::Kubernetes(api) => drop(api.apply(&kind.collection(), object)),
        }
    }

    fn remove(&self, kind: Kind, id: &str) {
        match self {
            Self::Files(store) => fs::remove_file(file_of(store, id)).unwrap(),
            Self::Etcd(etcd) => drop(crate::run(etcd.etcdctl().args(["del", id]))),
            Self::Kubernetes(api) => drop(api.must("DELETE", &format!("{}/{id}", kind.collection()), &Value::Null)),
        }
    }
}

fn allocations_in(block: &Value) -> Vec<Allocation> {
    let cidr: IpNetwork = block["cidr"].as_str().unwrap().parse().unwrap();
    let slots = cidr.iter().zip(block["allocations"].as_array().unwrap());
    let booked = slots.filter_map(|(address, slot)| Some((address, &block["attributes"][slot.as_u64()? as usize])));
    let allocation = |(address, holder): (IpAddr, &Value)| Allocation {
        address,
        handle: holder["handle_id"].as_str().unwrap_or_default().to_owned(),
        owner: holder["secondary"].clone(),
    };
    booked.map(allocation).collect()
}

fn file_of(store: &Path, key: &str) -> PathBuf {
    store.join(key.trim_start_matches('/'))
}

fn read_files(store: &Path, key: &str) -> BTreeMap<String, Vec<u8>> {
    let path = file_of(store, key);
    let Ok(entries) = path.read_dir() else {
        return fs::read(path).into_iter().map(|bytes| (key.to_owned(), bytes)).collect();
    };
    let below = |entry: fs::DirEntry| {
        read_files(store, &format!("{}/{}", key.trim_end_matches('/'), entry.file_name().display()))
    };
    entries.flatten().flat_map(below).collect()
}

fn write_file(store: &Path, key: &str, object: &Value) {
    let (path, draft) = (file_of(store, key), store.join("draft"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&draft, object.to_string()).unwrap();
    fs::rename(draft, path).unwrap();
}
