//! Stored pools, checked and with their defaults filled in.

use std::ops::RangeInclusive;

use ipnetwork::IpNetwork;
use tortie_datastore::model;
use tortie_datastore::{Entry, Error as StoreError, Key};

use crate::{Family, Selector, parse_cidr};

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    pub cidr: IpNetwork,
    pub block_size: u8,
    pub vxlan: Encapsulation,
    pub ipip: Encapsulation,
    pub nat_outgoing: bool,
    /// Its addresses are for Services, so it is neither routed nor exempt from NAT.
    pub load_balancer_only: bool,
    pub(crate) nodes: Selector,
    pub(crate) namespaces: Selector,
    pub(crate) manual: bool,
    /// Why no address may be taken from it at all.
    pub(crate) closed: Option<&'static str>,
    pub(crate) for_workloads: bool,
    pub(crate) for_tunnels: bool,
}

/// When traffic between nodes goes through a tunnel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encapsulation {
    #[default]
    Never,
    Always,
    CrossSubnet,
}

impl Encapsulation {
    /// A mode that is not known must not stop pods from getting addresses.
    fn of(mode: Option<&str>) -> Self {
        match mode.unwrap_or_default().to_ascii_lowercase().as_str() {
            "always" => Self::Always,
            "crosssubnet" | "cross-subnet" => Self::CrossSubnet,
            _ => Self::Never,
        }
    }
}

impl Pool {
    pub fn parse(entry: &Entry) -> Result<Self, StoreError> {
        let stored: model::Pool = entry.parse()?.value;
        let name = if let Key::Pool(name) = &entry.key { name } else { &stored.metadata.name };
        Self::from_model(name, &stored).map_err(|cause| StoreError::Corrupt { key: entry.key.clone(), cause })
    }

    /// Fails with what is wrong in the spec.
    pub fn from_model(name: &str, pool: &model::Pool) -> Result<Self, String> {
        let spec = &pool.spec;
        let cidr = parse_cidr(&spec.cidr).ok_or_else(|| format!("cidr {:?} is not a CIDR", spec.cidr))?;
        let selector = |field: &str, text: &Option<String>| {
            text.as_deref().unwrap_or_default().parse::<Selector>().map_err(|error| format!("{field}: {error}"))
        };
        let manual = match spec.assignment_mode.as_deref().unwrap_or_default().to_ascii_lowercase().as_str() {
            "" | "automatic" => false,
            "manual" => true,
            other => return Err(format!("assignmentMode {other:?} is neither Automatic nor Manual")),
        };
        let allows = |usage: &str| spec.allowed_uses.is_empty() || spec.allowed_uses.iter().any(|used| used == usage);
        Ok(Self {
            name: name.to_owned(),
            cidr,
            block_size: block_size(cidr, spec.block_size.filter(|size| *size != 0))?,
            vxlan: Encapsulation::of(spec.vxlan_mode.as_deref()),
            ipip: Encapsulation::of(spec.ipip_mode.as_deref()),
            nat_outgoing: spec.nat_outgoing,
            load_balancer_only: allows("LoadBalancer") && !allows("Workload") && !allows("Tunnel"),
            nodes: selector("nodeSelector", &spec.node_selector)?,
            namespaces: selector("namespaceSelector", &spec.namespace_selector)?,
            manual,
            closed: why_closed(pool),
            for_workloads: allows("Workload"),
            for_tunnels: allows("Tunnel"),
        })
    }

    /// Whether [`crate::ensure_pool`] made it for another plugin's link, whose addresses no agent routes.
    pub fn is_for_other_plugin(&self) -> bool {
        self.manual && self.name.starts_with(crate::provision::NAME_PREFIX)
    }

    pub fn family(&self) -> Family {
        Family::of(self.cidr.ip())
    }

    /// Why pods cannot be given its addresses, even when they name it.
    pub fn refusal(&self) -> Option<&'static str> {
        self.closed.or((!self.for_workloads).then_some("its allowedUses lack Workload"))
    }
}

/// A pool smaller than the default block is one block.
pub(crate) fn default_block_size(cidr: IpNetwork) -> u8 {
    (Family::of(cidr.ip()).bits() - 6).max(cidr.prefix())
}

fn block_size(cidr: IpNetwork, stored: Option<u8>) -> Result<u8, String> {
    let bits = Family::of(cidr.ip()).bits();
    let allowed: RangeInclusive<u8> = bits - 12..=bits;
    match stored {
        None => Ok(default_block_size(cidr)),
        Some(size) if allowed.contains(&size) => Ok(size.max(cidr.prefix())),
        Some(size) => Err(format!("blockSize {size} is not between {} and {bits}", allowed.start())),
    }
}

fn why_closed(pool: &model::Pool) -> Option<&'static str> {
    let conditions = pool.other.get("status").and_then(|status| status.get("conditions")?.as_array());
    let mut conditions = conditions.into_iter().flatten();
    if pool.spec.disabled {
        Some("it is disabled")
    } else if pool.metadata.deletion_timestamp.is_some() {
        Some("it is being deleted")
    } else if conditions.any(|condition| condition["type"] == "Allocatable" && condition["status"] == "False") {
        Some("its status says that it is not allocatable")
    } else {
        None
    }
}
