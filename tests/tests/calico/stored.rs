//! What a cluster's datastore holds, in any of the three formats, read with neither project's code.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::Value;
use tortie_tests::Pod;

use crate::cluster::{Cluster, NETWORK};

/// Objects by their etcd key, or by `PLURAL/NAME`.
pub type Dump = BTreeMap<String, Value>;

pub fn is_block(key: &str) -> bool {
    key.starts_with("/calico/ipam/v2/assignment/") || key.starts_with("ipamblocks/")
}

pub fn is_affinity(key: &str) -> bool {
    key.starts_with("/calico/ipam/v2/host/") || key.starts_with("blockaffinities/")
}

/// A handle or an endpoint.
pub fn belongs_to_a_pod(key: &str) -> bool {
    key.starts_with("/calico/ipam/v2/handle/") || key.starts_with("ipamhandles/") || key.contains("/workloadendpoints/")
}

/// An object's `spec`, or the whole of one that has none.
pub fn spec(object: &mut Value) -> &mut Value {
    if object.get("spec").is_some() { &mut object["spec"] } else { object }
}

pub fn handle(pod: &Pod) -> String {
    format!("{NETWORK}.{}", pod.container_id)
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

impl Cluster {
    /// Without the metadata that an API server assigns.
    pub fn dump(&self) -> Dump {
        if let Some(etcd) = &self.etcd {
            let parse = |(key, bytes): (String, Vec<u8>)| (key, serde_json::from_slice(&bytes).unwrap());
            return etcd.list("/calico/").into_iter().map(parse).collect();
        }
        let mut dump = Dump::new();
        for (_, plural) in self.store.kinds() {
            for mut object in self.api.list(&self.store.collection(plural)) {
                let metadata = object["metadata"].as_object_mut().unwrap();
                for assigned in ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"] {
                    metadata.remove(assigned);
                }
                dump.insert(format!("{plural}/{}", metadata["name"].as_str().unwrap()), object);
            }
        }
        dump
    }

    pub fn load(&self, dump: &Dump) {
        for (key, object) in dump {
            match (&self.etcd, key.split_once('/')) {
                (Some(etcd), _) => etcd.put(key, object.to_string()),
                (None, name) => drop(self.api.apply(&self.store.collection(name.unwrap().0), object)),
            }
        }
    }

    /// The handle of each booked address.
    pub fn booked(&self) -> BTreeMap<IpAddr, String> {
        let mut booked = BTreeMap::new();
        for (_, mut block) in self.dump().into_iter().filter(|(key, _)| is_block(key)) {
            let block = spec(&mut block);
            let cidr: IpNetwork = block["cidr"].as_str().unwrap().parse().unwrap();
            for (address, slot) in cidr.iter().zip(block["allocations"].as_array().unwrap()) {
                let Some(index) = slot.as_u64() else { continue };
                let handle = block["attributes"][index as usize]["handle_id"].as_str().unwrap_or_default();
                assert_eq!(booked.insert(address, handle.to_owned()), None, "{address} is in two blocks");
            }
        }
        booked
    }

    /// Asserts that these pods hold these addresses, and that no other is booked.
    #[track_caller]
    pub fn assert_booked(&self, holders: &[(IpAddr, &Pod)]) {
        let expected: BTreeMap<_, _> = holders.iter().map(|(address, pod)| (*address, handle(pod))).collect();
        assert_eq!(expected.len(), holders.len(), "an address was given twice; the distinct ones are {expected:?}");
        assert_eq!(self.booked(), expected);
    }

    /// Asserts that no address, handle, endpoint or link of any pod is left.
    #[track_caller]
    pub fn assert_no_pods(&self) {
        self.assert_booked(&[]);
        let objects = self.dump().into_keys().filter(|key| belongs_to_a_pod(key)).collect();
        assert_eq!([objects, self.a.pod_links(), self.b.pod_links()].concat(), [""; 0]);
    }
}
