//! Which resource holds each object, and under what name and labels.

use data_encoding::{BASE32_NOPAD, HEXLOWER};
use ipnetwork::IpNetwork;
use ring::digest::{SHA256, digest};
use sha3::{Digest, Sha3_256};

use super::ApiPath;
use crate::{ApiGroup, CalicoKind, Key, Scope};

pub const NODE_HASH_LABEL: &str = "projectcalico.org/hostname-hash";
const LONGEST_NAME: usize = 253;

/// The custom resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pool,
    Reservation,
    ClusterInformation,
    Felix,
    Policy,
    GlobalPolicy,
    Calicos(CalicoKind),
    Config,
    Block,
    Affinity,
    Handle,
}

impl Kind {
    pub fn of_scope(scope: &Scope) -> Option<Self> {
        match scope {
            Scope::Pools => Some(Self::Pool),
            Scope::Reservations => Some(Self::Reservation),
            Scope::Blocks => Some(Self::Block),
            Scope::Affinities { .. } | Scope::AllAffinities => Some(Self::Affinity),
            Scope::Handles => Some(Self::Handle),
            Scope::FelixConfigurations => Some(Self::Felix),
            Scope::CalicoNetworkPolicies => Some(Self::Policy),
            Scope::CalicoGlobalNetworkPolicies => Some(Self::GlobalPolicy),
            Scope::ClusterInformation => Some(Self::ClusterInformation),
            Scope::Endpoints | Scope::Nodes | Scope::Profiles => None,
            Scope::CalicoResources(kind) => Some(Self::Calicos(*kind)),
        }
    }

    /// The kind's name and plural.
    pub fn names(self, group: ApiGroup) -> (&'static str, &'static str) {
        match (self, group) {
            (Self::Pool, _) => ("IPPool", "ippools"),
            (Self::Reservation, _) => ("IPReservation", "ipreservations"),
            (Self::ClusterInformation, _) => ("ClusterInformation", "clusterinformations"),
            (Self::Felix, _) => ("FelixConfiguration", "felixconfigurations"),
            (Self::Policy, _) => ("NetworkPolicy", "networkpolicies"),
            (Self::GlobalPolicy, _) => ("GlobalNetworkPolicy", "globalnetworkpolicies"),
            (Self::Calicos(kind), _) => kind.names(),
            (Self::Config, ApiGroup::V1) => ("IPAMConfig", "ipamconfigs"),
            (Self::Config, ApiGroup::V3) => ("IPAMConfiguration", "ipamconfigurations"),
            (Self::Block, _) => ("IPAMBlock", "ipamblocks"),
            (Self::Affinity, _) => ("BlockAffinity", "blockaffinities"),
            (Self::Handle, _) => ("IPAMHandle", "ipamhandles"),
        }
    }

    /// Whether etcd holds the whole object, metadata included, and not just its spec.
    pub fn is_resource(self) -> bool {
        !self.is_ipam_state() && self != Self::Config
    }

    /// Whether only Calico installs its CRD, so that a server without it reads as having no such objects.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Felix | Self::Policy | Self::GlobalPolicy | Self::Calicos(_))
    }

    /// Whether IPAM alone writes it. Calico deletes these in two steps: it sets `deleted`, then removes the object.
    pub fn is_ipam_state(self) -> bool {
        matches!(self, Self::Block | Self::Affinity | Self::Handle)
    }

    pub fn path(self, group: ApiGroup, name: Option<&str>) -> ApiPath {
        let (group_name, version) = group_and_version(group);
        ApiPath::new(["apis", group_name, version, self.names(group).1].into_iter().chain(name))
    }
}

pub fn group_and_version(group: ApiGroup) -> (&'static str, &'static str) {
    match group {
        ApiGroup::V1 => ("crd.projectcalico.org", "v1"),
        ApiGroup::V3 => ("projectcalico.org", "v3"),
    }
}

/// The custom resource that holds an object.
pub struct Target<'a> {
    pub key: &'a Key,
    pub kind: Kind,
    pub name: String,
}

impl<'a> Target<'a> {
    pub fn of(key: &'a Key) -> Option<Self> {
        let (kind, name) = match key {
            Key::Pool(name) => (Kind::Pool, name.clone()),
            Key::Reservation(name) => (Kind::Reservation, name.clone()),
            Key::ClusterInformation => (Kind::ClusterInformation, "default".to_owned()),
            Key::FelixConfiguration(name) => (Kind::Felix, name.clone()),
            Key::IpamConfig => (Kind::Config, "default".to_owned()),
            Key::Block(cidr) => (Kind::Block, cidr_name(cidr)),
            Key::Affinity { node, block } => (Kind::Affinity, affinity_name(node, block)),
            Key::Handle(id) => (Kind::Handle, valid_or_hashed(id.to_ascii_lowercase(), id)),
            Key::CalicoGlobalNetworkPolicy(name) => (Kind::GlobalPolicy, name.clone()),
            Key::CalicoResource(kind, name) => (Kind::Calicos(*kind), name.clone()),
            Key::Node(_) | Key::Profile(_) | Key::Lease(_) | Key::CalicoNetworkPolicy { .. } | Key::Endpoint { .. } => {
                return None;
            }
        };
        Some(Self { key, kind, name })
    }

    pub fn path(&self, group: ApiGroup) -> ApiPath {
        self.kind.path(group, Some(&self.name))
    }
}

fn cidr_name(cidr: &IpNetwork) -> String {
    cidr.to_string().replace(['.', ':', '/'], "-")
}

pub fn cidr_of_name(name: &str) -> Option<IpNetwork> {
    let (address, prefix) = name.rsplit_once('-')?;
    let parse = |separator| IpNetwork::new(address.replace('-', separator).parse().ok()?, prefix.parse().ok()?).ok();
    parse(".").or_else(|| parse(":")).filter(|cidr| cidr_name(cidr) == name)
}

fn affinity_name(node: &str, block: &IpNetwork) -> String {
    let cidr = cidr_name(block);
    let identity = format!("{node}+{cidr}");
    let mut name = format!("{node}-{cidr}");
    if name.len() >= LONGEST_NAME {
        let start: String = node.chars().take(239 - cidr.len()).collect();
        name = format!("{start}-{cidr}-{}", &sha256(&identity)[..11]);
    }
    valid_or_hashed(name, &identity)
}

/// Calico's name where the API server accepts it. Otherwise a readable start, made unique by a hash of `identity`.
fn valid_or_hashed(name: String, identity: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label =
        |part: &str| part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-');
    if name.len() <= LONGEST_NAME && name.split('.').all(label) {
        return name;
    }
    let start: String = name.to_ascii_lowercase().chars().take(100).map(|c| if plain(c) { c } else { '-' }).collect();
    format!("{start}-{}", &sha256(identity)[..32]).trim_start_matches('-').to_owned()
}

fn sha256(text: &str) -> String {
    HEXLOWER.encode(digest(&SHA256, text.as_bytes()).as_ref())
}

pub fn node_hash(node: &str) -> String {
    BASE32_NOPAD.encode(&Sha3_256::digest(node.as_bytes()))
}

/// Calico finds a node's affinities by these labels alone.
pub fn affinity_labels(node: &str, block: &IpNetwork) -> [(&'static str, String); 3] {
    [
        (NODE_HASH_LABEL, node_hash(node)),
        ("projectcalico.org/affinity-type", "host".to_owned()),
        ("projectcalico.org/ip-version", if block.is_ipv4() { "4" } else { "6" }.to_owned()),
    ]
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// Small groups give the IPv6 addresses that look most like IPv4 ones.
        #[test]
        fn a_blocks_name_leads_back_to_its_cidr(v4: [u8; 4], v6 in prop::array::uniform8(0..3_u16), prefix in 0..=32_u8) {
            for address in [IpAddr::from(v4), IpAddr::from(v6)] {
                let cidr = IpNetwork::new(address, prefix).unwrap();
                prop_assert_eq!(cidr_of_name(&cidr_name(&cidr)), Some(cidr));
            }
        }
    }
}
