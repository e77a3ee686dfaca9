//! The sets of pods that rules refer to. Their members are worked out when asked for, never stored.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use crate::{Direction, Labels, Layout, Name, Peer, Pod, PodPeer, Port, Protocol};

/// Rules that select the same pods share a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Pods(PodPeer),
    /// Each pod's number for a port's name. Ingress needs only this node's pods.
    Port {
        name: Name,
        protocol: Protocol,
        direction: Direction,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub address: IpAddr,
    /// Present in a `Group::Port`.
    pub port: Option<u16>,
}

/// All that decides which groups an address is in.
#[derive(Clone, Debug)]
pub(super) struct Holder {
    pub pod: Arc<Pod>,
    pub namespace_labels: Option<Labels>,
    pub is_local: bool,
}

impl Holder {
    pub fn is_alike(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.pod, &other.pod);
        (&ours.id, &ours.labels, &ours.ports) == (&theirs.id, &theirs.labels, &theirs.ports)
            && (&self.namespace_labels, self.is_local) == (&other.namespace_labels, other.is_local)
    }
}

impl Group {
    pub(super) fn used_by(layout: &Layout) -> BTreeSet<Self> {
        let mut groups = BTreeSet::new();
        for (&(direction, _), policy) in &layout.policies {
            for rule in policy.rules(direction).unwrap_or_default() {
                groups.extend(rule.peers.iter().filter_map(|peer| match peer {
                    Peer::Pods(pods) => Some(Self::Pods(pods.clone())),
                    Peer::Block(_) => None,
                }));
                groups.extend(rule.ports.iter().filter_map(|port| match port {
                    &Port::Named { protocol, ref name } => Some(Self::Port { name: name.clone(), protocol, direction }),
                    Port::Range { .. } => None,
                }));
            }
        }
        groups
    }

    pub(super) fn members_at(&self, address: IpAddr, holder: Option<&Holder>) -> BTreeSet<Member> {
        match (self, holder) {
            (Self::Pods(pods), Some(holder)) if pods.matches(&holder.pod, holder.namespace_labels.as_ref()) => {
                [Member { address, port: None }].into()
            }
            (Self::Port { name, protocol, direction }, Some(holder))
                if holder.is_local || *direction == Direction::Egress =>
            {
                holder.pod.ports_named(name, *protocol).map(|port| Member { address, port: Some(port) }).collect()
            }
            _ => BTreeSet::new(),
        }
    }
}

/// Who holds each address, as of the last update.
#[derive(Debug, Default)]
pub(super) struct Holders {
    by_address: BTreeMap<IpAddr, Holder>,
    by_namespace: BTreeMap<Name, BTreeSet<IpAddr>>,
}

impl Holders {
    pub fn get(&self, address: IpAddr) -> Option<&Holder> {
        self.by_address.get(&address)
    }

    pub fn in_namespace(&self, name: &str) -> impl Iterator<Item = IpAddr> {
        self.by_namespace.get(name).into_iter().flatten().copied()
    }

    pub fn replace(&mut self, address: IpAddr, holder: Option<Holder>) -> Option<Holder> {
        let old = self.by_address.remove(&address);
        if let Some(name) = old.as_ref().map(|old| &old.pod.id.namespace)
            && let Some(addresses) = self.by_namespace.get_mut(name)
            && addresses.remove(&address)
            && addresses.is_empty()
        {
            self.by_namespace.remove(name);
        }
        if let Some(holder) = holder {
            self.by_namespace.entry(holder.pod.id.namespace.clone()).or_default().insert(address);
            self.by_address.insert(address, holder);
        }
        old
    }

    pub fn members(&self, group: &Group) -> impl Iterator<Item = Member> {
        let may_hold_members = move |(name, addresses): &(&Name, &BTreeSet<IpAddr>)| match group {
            Group::Pods(pods) => {
                let any_holder = addresses.first().and_then(|address| self.get(*address));
                pods.namespaces.include(name, any_holder.and_then(|holder| holder.namespace_labels.as_ref()))
            }
            Group::Port { .. } => true,
        };
        let addresses = self.by_namespace.iter().filter(may_hold_members).flat_map(|(_, addresses)| addresses);
        addresses.flat_map(move |address| group.members_at(*address, self.get(*address)))
    }
}
