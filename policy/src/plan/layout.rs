//! Which policies guard each of a node's links.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::{Direction, Id, Pod, Policy, World};

/// A link on this node, from the node's own records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub link: String,
    pub addresses: Vec<IpAddr>,
    /// Absent for a sandbox that is not Kubernetes'.
    pub pod: Option<Id>,
    pub uid: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub links: BTreeMap<String, Link>,
    /// Those that guard some link.
    pub policies: BTreeMap<(Direction, Id), Arc<Policy>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub pod: Option<Id>,
    /// It may send from these alone.
    pub addresses: Vec<IpAddr>,
    pub ingress: Guard,
    pub egress: Guard,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    Open,
    /// Only what one of these allows passes. They are in order of name.
    Policies(Vec<Id>),
    /// The API has no such pod on this node, so there are no labels to judge it by.
    Closed,
}

impl Link {
    pub fn guard(&self, direction: Direction) -> &Guard {
        match direction {
            Direction::Ingress => &self.ingress,
            Direction::Egress => &self.egress,
        }
    }
}

impl Attachment {
    /// A later pod of the same name must not lend its labels to this sandbox.
    pub(super) fn pod_in<'w>(&self, world: &'w World, node: &str) -> Option<&'w Arc<Pod>> {
        let pod = world.pod(self.pod.as_ref()?)?;
        (*pod.node == *node && self.is_of(pod) && !pod.host_network).then_some(pod)
    }

    pub(super) fn is_of(&self, pod: &Pod) -> bool {
        self.pod.as_ref() == Some(&pod.id) && self.uid.as_deref().is_none_or(|uid| pod.has_uid(uid))
    }
}

impl Layout {
    pub(super) fn new<'a>(world: &World, node: &str, attachments: impl Iterator<Item = &'a Attachment>) -> Self {
        let mut layout = Self::default();
        attachments.for_each(|attachment| layout.add(world, node, attachment));
        layout
    }

    pub(super) fn add(&mut self, world: &World, node: &str, attachment: &Attachment) {
        let [ingress, egress] = Direction::BOTH.map(|direction| match attachment.pod_in(world, node) {
            Some(pod) => self.guard(world, pod, direction),
            None if attachment.pod.is_some() => Guard::Closed,
            None => Guard::Open,
        });
        let link = Link { pod: attachment.pod.clone(), addresses: attachment.addresses.clone(), ingress, egress };
        self.links.insert(attachment.link.clone(), link);
    }

    fn guard(&mut self, world: &World, pod: &Pod, direction: Direction) -> Guard {
        let mut names = Vec::new();
        for policy in world.isolating(pod, direction) {
            self.policies.entry((direction, policy.id.clone())).or_insert_with(|| policy.clone());
            names.push(policy.id.clone());
        }
        if names.is_empty() { Guard::Open } else { Guard::Policies(names) }
    }
}
