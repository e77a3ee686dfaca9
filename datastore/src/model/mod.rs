//! The stored objects, in the form that Calico gives them in etcd.
//!
//! Each struct keeps the fields that it does not know in `other`, so that they survive a rewrite.

mod block;
mod endpoint;
mod felix;
mod ipam;
mod lease;
mod node;
mod resource;

use serde::{Deserialize, Deserializer};

pub use block::{Block, Owner};
pub use endpoint::{Endpoint, EndpointPort, EndpointSpec, IpNat};
pub use felix::{FelixConfiguration, FelixConfigurationSpec};
pub use ipam::{Affinity, AffinityState, Handle, IpamConfig};
pub use lease::Lease;
pub use node::{Node, NodeAddress, NodeBgp, NodeSpec, OrchestratorRef};
pub use resource::{
    ClusterInformation, ClusterInformationSpec, Metadata, Pool, PoolSpec, Profile, ProfileSpec, Reservation,
    ReservationSpec, Resource, Spec,
};

/// Fields that this release does not know.
pub type Unknown = serde_json::Map<String, serde_json::Value>;

pub type Labels = std::collections::BTreeMap<String, String>;

/// Go writes an empty list or map as `null`.
fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::<T>::deserialize(input)?.unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
