//! Where Calico keeps each object in etcd. The embedded store uses the same tree.

use ipnetwork::IpNetwork;

use crate::{CalicoKind, Key, Scope};

const POOLS: &str = "calico/resources/v3/projectcalico.org/ippools";
const RESERVATIONS: &str = "calico/resources/v3/projectcalico.org/ipreservations";
const NODES: &str = "calico/resources/v3/projectcalico.org/nodes";
const FELIX: &str = "calico/resources/v3/projectcalico.org/felixconfigurations";
const PROFILES: &str = "calico/resources/v3/projectcalico.org/profiles";
const CLUSTER_INFORMATION: &str = "calico/resources/v3/projectcalico.org/clusterinformations";
const ENDPOINTS: &str = "calico/resources/v3/projectcalico.org/workloadendpoints";
const POLICIES: &str = "calico/resources/v3/projectcalico.org/networkpolicies";
const GLOBAL_POLICIES: &str = "calico/resources/v3/projectcalico.org/globalnetworkpolicies";
/// Ours alone, but under the prefix that an etcd role grants.
const LEASES: &str = "calico/tortie/v1/leases";
const IPAM: &str = "calico/ipam/v2";
const BLOCKS: &str = "calico/ipam/v2/assignment";
const AFFINITIES: &str = "calico/ipam/v2/host";
const HANDLES: &str = "calico/ipam/v2/handle";

/// A place in the tree: a fixed folder, then names that may hold any text and that each backend escapes its own way.
#[derive(Debug, PartialEq)]
pub struct Location {
    pub folder: &'static str,
    pub names: Vec<String>,
}

impl Location {
    pub fn of_key(key: &Key) -> Self {
        let (folder, names) = match key {
            Key::Pool(name) => (POOLS, vec![name.clone()]),
            Key::Reservation(name) => (RESERVATIONS, vec![name.clone()]),
            Key::Node(name) => (NODES, vec![name.clone()]),
            Key::FelixConfiguration(name) => (FELIX, vec![name.clone()]),
            Key::Lease(name) => (LEASES, vec![name.clone()]),
            Key::CalicoNetworkPolicy { namespace, name } => (POLICIES, vec![namespace.clone(), name.clone()]),
            Key::CalicoGlobalNetworkPolicy(name) => (GLOBAL_POLICIES, vec![name.clone()]),
            Key::CalicoResource(kind, name) => (folder_of(*kind), vec![name.clone()]),
            Key::Profile(name) => (PROFILES, vec![name.clone()]),
            Key::ClusterInformation => (CLUSTER_INFORMATION, vec!["default".to_owned()]),
            Key::IpamConfig => (IPAM, vec!["config".to_owned()]),
            Key::Block(cidr) => (BLOCKS, block_names(cidr).into()),
            Key::Affinity { node, block } => {
                (AFFINITIES, [node.clone()].into_iter().chain(block_names(block)).collect())
            }
            Key::Handle(id) => (HANDLES, vec![id.clone()]),
            Key::Endpoint { namespace, name } => (ENDPOINTS, vec![namespace.clone(), name.clone()]),
        };
        Self { folder, names }
    }

    pub fn of_scope(scope: &Scope) -> Self {
        let (folder, names) = match scope {
            Scope::Pools => (POOLS, vec![]),
            Scope::Reservations => (RESERVATIONS, vec![]),
            Scope::Blocks => (BLOCKS, vec![]),
            Scope::Affinities { node } => (AFFINITIES, vec![node.clone()]),
            Scope::Nodes => (NODES, vec![]),
            Scope::FelixConfigurations => (FELIX, vec![]),
            Scope::AllAffinities => (AFFINITIES, vec![]),
            Scope::CalicoNetworkPolicies => (POLICIES, vec![]),
            Scope::CalicoGlobalNetworkPolicies => (GLOBAL_POLICIES, vec![]),
            Scope::Profiles => (PROFILES, vec![]),
            Scope::ClusterInformation => (CLUSTER_INFORMATION, vec![]),
            Scope::CalicoResources(kind) => (folder_of(*kind), vec![]),
            Scope::Handles => (HANDLES, vec![]),
            Scope::Endpoints => (ENDPOINTS, vec![]),
        };
        Self { folder, names }
    }
}

/// How many names lie between a scope's location and one of its objects.
pub fn depth(scope: &Scope) -> usize {
    match scope {
        Scope::Pools
        | Scope::Reservations
        | Scope::Handles
        | Scope::Nodes
        | Scope::Profiles
        | Scope::ClusterInformation
        | Scope::FelixConfigurations
        | Scope::CalicoResources(_)
        | Scope::CalicoGlobalNetworkPolicies => 1,
        Scope::Endpoints | Scope::CalicoNetworkPolicies => 2,
        Scope::Blocks | Scope::Affinities { .. } => 3,
        Scope::AllAffinities => 4,
    }
}

/// The object that `names` lead to from a scope's location. Callers check that the key leads back to the same place.
pub fn key_below(scope: &Scope, names: &[String]) -> Option<Key> {
    let cidr = |name: &str| name.replace('-', "/").parse::<IpNetwork>().ok();
    Some(match (scope, names) {
        (Scope::Pools, [name]) => Key::Pool(name.clone()),
        (Scope::Reservations, [name]) => Key::Reservation(name.clone()),
        (Scope::Nodes, [name]) => Key::Node(name.clone()),
        (Scope::FelixConfigurations, [name]) => Key::FelixConfiguration(name.clone()),
        (Scope::Profiles, [name]) => Key::Profile(name.clone()),
        (Scope::ClusterInformation, [_]) => Key::ClusterInformation,
        (Scope::Handles, [id]) => Key::Handle(id.clone()),
        (Scope::Endpoints, [namespace, name]) => Key::Endpoint { namespace: namespace.clone(), name: name.clone() },
        (Scope::Blocks, [_, _, name]) => Key::Block(cidr(name)?),
        (Scope::Affinities { node }, [_, _, name]) => Key::Affinity { node: node.clone(), block: cidr(name)? },
        (Scope::AllAffinities, [node, _, _, name]) => Key::Affinity { node: node.clone(), block: cidr(name)? },
        (Scope::CalicoNetworkPolicies, [namespace, name]) => {
            Key::CalicoNetworkPolicy { namespace: namespace.clone(), name: name.clone() }
        }
        (Scope::CalicoGlobalNetworkPolicies, [name]) => Key::CalicoGlobalNetworkPolicy(name.clone()),
        (Scope::CalicoResources(kind), [name]) => Key::CalicoResource(*kind, name.clone()),
        _ => return None,
    })
}

fn folder_of(kind: CalicoKind) -> &'static str {
    match kind {
        CalicoKind::BgpConfiguration => "calico/resources/v3/projectcalico.org/bgpconfigurations",
        CalicoKind::BgpPeer => "calico/resources/v3/projectcalico.org/bgppeers",
        CalicoKind::HostEndpoint => "calico/resources/v3/projectcalico.org/hostendpoints",
    }
}

fn block_names(cidr: &IpNetwork) -> [String; 3] {
    let family = if cidr.is_ipv4() { "ipv4" } else { "ipv6" };
    [family.to_owned(), "block".to_owned(), format!("{}-{}", cidr.ip(), cidr.prefix())]
}
