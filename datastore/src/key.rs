use std::fmt;

use ipnetwork::IpNetwork;

/// Names one stored object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Key {
    Pool(String),
    Reservation(String),
    /// On Kubernetes, only the spec's published addresses can be written, and `spec.addresses` and the pod CIDRs come
    /// only with a list or a watch.
    Node(String),
    FelixConfiguration(String),
    /// Not kept by the Kubernetes backend.
    Profile(String),
    /// Not kept by the Kubernetes backend, which has Leases of its own.
    Lease(String),
    /// One of Calico's own policies, which we only list and watch.
    CalicoNetworkPolicy {
        namespace: String,
        name: String,
    },
    CalicoGlobalNetworkPolicy(String),
    CalicoResource(CalicoKind, String),
    ClusterInformation,
    IpamConfig,
    Block(IpNetwork),
    Affinity {
        node: String,
        block: IpNetwork,
    },
    Handle(String),
    /// Not kept by the Kubernetes backend, where the Pod stands in for it.
    Endpoint {
        namespace: String,
        name: String,
    },
}

/// Names the objects of one list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    Pools,
    Reservations,
    Blocks,
    Affinities {
        node: String,
    },
    Handles,
    Endpoints,
    Nodes,
    FelixConfigurations,
    /// Those of every node.
    AllAffinities,
    CalicoNetworkPolicies,
    CalicoGlobalNetworkPolicies,
    Profiles,
    /// The one object, so that it can be watched.
    ClusterInformation,
    CalicoResources(CalicoKind),
}

/// Cluster-wide kinds that only Calico acts on. We read them to tell that they are in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CalicoKind {
    BgpConfiguration,
    BgpPeer,
    HostEndpoint,
}

impl CalicoKind {
    /// The kind's name and plural.
    pub(crate) fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::BgpConfiguration => ("BGPConfiguration", "bgpconfigurations"),
            Self::BgpPeer => ("BGPPeer", "bgppeers"),
            Self::HostEndpoint => ("HostEndpoint", "hostendpoints"),
        }
    }
}

impl Scope {
    pub fn contains(&self, key: &Key) -> bool {
        match (self, key) {
            (Self::Affinities { node }, Key::Affinity { node: owner, .. }) => node == owner,
            (Self::CalicoResources(kind), Key::CalicoResource(its_kind, _)) => kind == its_kind,
            (Self::Pools, Key::Pool(_))
            | (Self::Reservations, Key::Reservation(_))
            | (Self::Blocks, Key::Block(_))
            | (Self::Nodes, Key::Node(_))
            | (Self::FelixConfigurations, Key::FelixConfiguration(_))
            | (Self::AllAffinities, Key::Affinity { .. })
            | (Self::CalicoNetworkPolicies, Key::CalicoNetworkPolicy { .. })
            | (Self::CalicoGlobalNetworkPolicies, Key::CalicoGlobalNetworkPolicy(_))
            | (Self::Profiles, Key::Profile(_))
            | (Self::ClusterInformation, Key::ClusterInformation)
            | (Self::Handles, Key::Handle(_))
            | (Self::Endpoints, Key::Endpoint { .. }) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(name) => write!(f, "IPPool {name:?}"),
            Self::Reservation(name) => write!(f, "IPReservation {name:?}"),
            Self::Node(name) => write!(f, "Node {name:?}"),
            Self::FelixConfiguration(name) => write!(f, "FelixConfiguration {name:?}"),
            Self::Lease(name) => write!(f, "Lease {name:?}"),
            Self::CalicoNetworkPolicy { namespace, name } => {
                write!(f, "Calico's NetworkPolicy {name:?} in {namespace:?}")
            }
            Self::CalicoGlobalNetworkPolicy(name) => write!(f, "Calico's GlobalNetworkPolicy {name:?}"),
            Self::CalicoResource(kind, name) => write!(f, "{} {name:?}", kind.names().0),
            Self::Profile(name) => write!(f, "Profile {name:?}"),
            Self::ClusterInformation => f.write_str("ClusterInformation \"default\""),
            Self::IpamConfig => f.write_str("the IPAM config"),
            Self::Block(cidr) => write!(f, "block {cidr}"),
            Self::Affinity { node, block } => write!(f, "the affinity of {node:?} to block {block}"),
            Self::Handle(id) => write!(f, "handle {id:?}"),
            Self::Endpoint { namespace, name } => write!(f, "WorkloadEndpoint {name:?} in {namespace:?}"),
        }
    }
}
