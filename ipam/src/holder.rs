//! Who holds an address, and how that is written in a block.

use std::fmt;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tortie_datastore::model::{Labels, Owner};

/// Our facts, with spaces between. The API server's work on a block grows with its number of attributes.
const OURS: &str = "tortie/holder";
const NETWORK: usize = 0;
const INTERFACE: usize = 1;
const BOOT: usize = 2;
const ATTEMPT: usize = 3;
const WIRING: usize = 4;
const ROUTED: &str = "routed";

/// A reserve's `type`. Calico's collector knows no such type, and leaves the address alone.
const RESERVE: &str = "tortieReserve";
const RESERVE_HANDLE_PREFIX: &str = "tortie-reserve-";
/// A reserve's network and interface. No real one has that name.
const NONE: &str = "/";
/// Leaves room for the prefix in a Kubernetes name. Nodes may share a handle, as its counts are by block.
const LONGEST_NODE_IN_HANDLE: usize = 200;
/// Set on a reserve by an ADD that has found no other address.
pub(crate) const WANTED: &str = "tortie/wanted";

pub(crate) fn is_reserve(owner: &Owner) -> bool {
    owner.attribute("type") == Some(RESERVE)
}

fn fact(owner: &Owner, position: usize) -> Option<&str> {
    owner.attribute(OURS)?.split(' ').nth(position)
}

/// The handle that all of a container's addresses on one network are under.
pub fn handle_id(network: &str, container_id: &str) -> String {
    format!("{network}.{container_id}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// One ADD of one interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub network: String,
    pub container_id: String,
    pub interface: String,
    pub node: String,
    pub pod: Option<PodName>,
    pub boot_id: String,
    /// Unique to this ADD. A stamp alone can come round again, after a write that never landed or a restore.
    pub attempt: String,
}

impl Holder {
    /// A node's agent, for one addition to its reserve. `attempt` must be unique to that.
    pub fn reserve(node: &str, boot_id: &str, attempt: String) -> Self {
        let (network, interface, node, boot_id) =
            (NONE.to_owned(), NONE.to_owned(), node.to_owned(), boot_id.to_owned());
        Self { network, container_id: String::new(), interface, node, pod: None, boot_id, attempt }
    }

    pub fn handle(&self) -> String {
        if self.network != NONE {
            return handle_id(&self.network, &self.container_id);
        }
        let node: String = self.node.chars().take(LONGEST_NODE_IN_HANDLE).collect();
        format!("{RESERVE_HANDLE_PREFIX}{}", node.trim_end_matches(['.', '-']))
    }

    /// Whether `owner` was on this node, before it last booted.
    pub(crate) fn outlived(&self, owner: &Owner) -> bool {
        owner.attribute("node") == Some(&self.node) && fact(owner, BOOT).is_some_and(|boot| boot != self.boot_id)
    }

    pub(crate) fn owner(&self, now: Timestamp, is_routed: bool) -> Owner {
        let timestamp = now.strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC").to_string();
        let facts = [&self.network, &self.interface, &self.boot_id, &self.attempt].map(String::as_str);
        let ours = facts.into_iter().chain(is_routed.then_some(ROUTED)).collect::<Vec<&str>>().join(" ");
        let always = [("node", &self.node), ("timestamp", &timestamp), (OURS, &ours)];
        let pod = self.pod.iter().flat_map(|pod| [("namespace", &pod.namespace), ("pod", &pod.name)]);
        let mut secondary: Labels = always.into_iter().chain(pod).map(|(k, v)| (k.to_owned(), v.clone())).collect();
        secondary.extend((self.network == NONE).then(|| ("type".to_owned(), RESERVE.to_owned())));
        Owner { handle_id: Some(self.handle()), secondary, ..Owner::default() }
    }
}

/// Names one allocation so exactly that replaying it, however late, cannot free another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub address: IpAddr,
    pub block: IpNetwork,
    /// The block's sequence number when the address was taken.
    pub stamp: u64,
    /// The network and the container id.
    pub handle: String,
    /// Absent, like `attempt`, where Calico made the allocation.
    pub interface: Option<String>,
    pub attempt: Option<String>,
}

impl Release {
    pub fn is_reserve(&self) -> bool {
        self.interface.as_deref() == Some(NONE)
    }

    /// The allocation that this one of a reserve becomes, when it is [booked to its pod](crate::hand_over).
    pub fn handed_to(&self, holder: &Holder) -> Self {
        Self {
            // The block has been written since the reserve took the address, so this is not ahead of it.
            stamp: self.stamp.wrapping_add(1),
            handle: holder.handle(),
            interface: Some(holder.interface.clone()),
            attempt: Some(holder.attempt.clone()),
            ..*self
        }
    }
}

/// An address that a block records as taken.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Allocation {
    pub address: IpAddr,
    pub block: IpNetwork,
    pub stamp: u64,
    pub owner: Owner,
}

impl Allocation {
    pub fn release(&self) -> Release {
        Release {
            address: self.address,
            block: self.block,
            stamp: self.stamp,
            handle: self.owner.handle().unwrap_or_default().to_owned(),
            interface: self.interface().map(str::to_owned),
            attempt: self.attempt().map(str::to_owned),
        }
    }

    pub fn node(&self) -> Option<&str> {
        self.owner.attribute("node")
    }

    pub fn pod(&self) -> Option<PodName> {
        let (namespace, name) = self.owner.attribute("namespace").zip(self.owner.attribute("pod"))?;
        Some(PodName { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    pub fn interface(&self) -> Option<&str> {
        fact(&self.owner, INTERFACE)
    }

    pub fn attempt(&self) -> Option<&str> {
        fact(&self.owner, ATTEMPT)
    }

    pub fn boot_id(&self) -> Option<&str> {
        fact(&self.owner, BOOT)
    }

    /// Whether the holder's node keeps a link and a route to the address for as long as it is in use.
    pub fn is_routed(&self) -> bool {
        fact(&self.owner, WIRING) == Some(ROUTED)
    }

    /// Whether it is in the reserve of its node's agent, which may have handed it out a moment ago.
    pub fn is_reserve(&self) -> bool {
        is_reserve(&self.owner)
    }

    /// Whether an ADD has asked for that reserve to be given back.
    pub fn is_wanted(&self) -> bool {
        self.owner.attribute(WANTED).is_some()
    }

    /// The network and the container that hold the address, where a container does and that is beyond doubt.
    pub fn container(&self) -> Option<(&str, &str)> {
        let handle = self.owner.handle()?;
        match fact(&self.owner, NETWORK) {
            Some(network) => Some((network, handle.strip_prefix(network)?.strip_prefix('.')?)),
            // Tunnels have a type; virtual machines keep their address between pods.
            None if ["type", "vmi-name"].iter().any(|key| self.owner.attribute(key).is_some()) => None,
            // Calico's oldest handles are the pod's name, and only look like a network and a container.
            None if self.pod().is_some_and(|pod| handle == format!("{}.{}", pod.namespace, pod.name)) => None,
            None => handle.rsplit_once('.'),
        }
    }

    pub fn describe_holder(&self) -> String {
        let who = match (self.pod(), self.owner.handle()) {
            _ if self.is_reserve() => "the reserve".to_owned(),
            (Some(pod), handle) => format!("pod {pod} (handle {:?})", handle.unwrap_or_default()),
            (None, Some(handle)) => format!("handle {handle:?}"),
            (None, None) => "an unnamed holder, or is cooling down".to_owned(),
        };
        self.node().map_or(who.clone(), |node| format!("{who} on node {node:?}"))
    }
}
