//! One node's rules, kept up to date at a cost that follows the change and not the cluster.

mod groups;
mod judge;
mod layout;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;

use ipnetwork::IpNetwork;

pub use self::groups::{Group, Member};
use self::groups::{Holder, Holders};
pub use self::layout::{Attachment, Guard, Layout, Link};
use crate::{Id, Name, Namespace, Pod, Policy, Records, World, claims};

/// Takes changes in any order and number. `update` then brings the layout and the groups up to date.
pub struct Planner {
    world: World,
    node: Name,
    usual_link: Box<dyn Fn(&Id) -> String>,
    /// In order of link.
    attachments: Vec<Attachment>,
    local_pods: BTreeSet<Id>,
    /// Static pods that run here, and stay in the world though their mirrors have left the API.
    lost_mirrors: BTreeSet<Id>,
    /// Addresses that have lost their pod, and are vacated once these attachments go.
    lingering: BTreeMap<IpAddr, Attachment>,
    holders: Holders,
    layout: Layout,
    groups: BTreeSet<Arc<Group>>,
    dirty_addresses: BTreeSet<IpAddr>,
    doubtful_addresses: BTreeSet<IpAddr>,
    is_layout_dirty: bool,
    /// Attachments that are yet to be added to the layout.
    arrived: Vec<Attachment>,
    added_links: Option<Vec<String>>,
}

/// What changed since the last update.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Update {
    /// If so, groups may have come and gone too.
    pub layout_changed: bool,
    /// Only for groups that were in use before and still are.
    pub added: Vec<(Arc<Group>, Member)>,
    pub removed: Vec<(Arc<Group>, Member)>,
    /// Addresses that were in some group, and whose pod, or on this node its sandbox, no longer has them.
    pub vacated: Vec<IpAddr>,
}

impl Planner {
    /// `usual_link` names the link of a pod that has no attachment because another plugin added it.
    pub fn new(node: &str, usual_link: impl Fn(&Id) -> String + 'static) -> Self {
        Self {
            world: World::default(),
            node: node.into(),
            usual_link: Box::new(usual_link),
            attachments: Vec::new(),
            local_pods: BTreeSet::new(),
            lost_mirrors: BTreeSet::new(),
            lingering: BTreeMap::new(),
            holders: Holders::default(),
            layout: Layout::default(),
            groups: BTreeSet::new(),
            dirty_addresses: BTreeSet::new(),
            doubtful_addresses: BTreeSet::new(),
            is_layout_dirty: false,
            arrived: Vec::new(),
            added_links: None,
        }
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn groups(&self) -> &BTreeSet<Arc<Group>> {
        &self.groups
    }

    pub fn members(&self, group: &Group) -> impl Iterator<Item = Member> {
        self.holders.members(group)
    }

    pub fn pod_at(&self, address: IpAddr) -> Option<&Arc<Pod>> {
        self.holders.get(address).map(|holder| &holder.pod)
    }

    pub fn has_attachment(&self, attachment: &Attachment) -> bool {
        is_among(attachment, &self.attachments)
    }

    /// The pod whose labels an attachment goes by.
    pub fn pod_of(&self, attachment: &Attachment) -> Option<&Arc<Pod>> {
        attachment.pod_in(&self.world, &self.node)
    }

    /// Whether a sandbox on this node has the address, and the API no longer has its pod.
    pub fn is_orphan(&self, address: IpAddr) -> bool {
        self.pod_at(address).is_none() && self.attachment_at(address).is_some_and(|it| it.pod.is_some())
    }

    pub fn set_namespace(&mut self, name: &str, namespace: Option<Namespace>) {
        if self.world.namespace_labels(name) != namespace.as_ref().map(|namespace| &namespace.labels) {
            self.dirty_addresses.extend(self.holders.in_namespace(name));
        }
        match namespace {
            Some(namespace) => self.world.put_namespace(namespace),
            None => self.world.remove_namespace(name),
        }
    }

    pub fn set_pod(&mut self, id: &Id, pod: Option<Pod>) {
        if pod.is_none() && self.is_running_static_pod(id) {
            self.lost_mirrors.insert(id.clone());
            return;
        }
        self.lost_mirrors.remove(id);
        let versions = self.world.pod(id).map(|old| &**old).into_iter().chain(&pod);
        self.dirty_addresses.extend(versions.flat_map(Pod::claimed_addresses));
        let (was_local, is_local) = (self.local_pods.remove(id), pod.as_ref().is_some_and(|pod| pod.node == self.node));
        self.local_pods.extend(is_local.then(|| id.clone()));
        if was_local || is_local {
            self.is_layout_dirty = true;
            let its_own = self.attachments.iter().filter(|attachment| attachment.pod.as_ref() == Some(id));
            self.dirty_addresses.extend(its_own.flat_map(|attachment| &attachment.addresses));
        }
        match pod {
            Some(pod) => self.world.put_pod(pod),
            None => self.world.remove_pod(id),
        }
    }

    pub fn set_policy(&mut self, id: &Id, policy: Option<Policy>) {
        self.is_layout_dirty |= self.local_pods.iter().any(|pod| pod.namespace == id.namespace);
        match policy {
            Some(policy) => self.world.put_policy(policy),
            None => self.world.remove_policy(id),
        }
    }

    /// Of two with the same link or address, the later has it.
    pub fn set_attachments(&mut self, attachments: Vec<Attachment>) {
        let mut kept: Vec<Attachment> = Vec::with_capacity(attachments.len());
        let (mut links, mut addresses) = (BTreeSet::new(), BTreeSet::new());
        for mut attachment in attachments.into_iter().rev().filter(|it| links.insert(it.link.clone())) {
            attachment.addresses.retain(|address| addresses.insert(*address));
            kept.push(attachment);
        }
        kept.sort_unstable_by(|one, other| one.link.cmp(&other.link));
        let old = mem::replace(&mut self.attachments, kept);
        for (these, those) in [(&old, &self.attachments), (&self.attachments, &old)] {
            for changed in these.iter().filter(|it| !is_among(it, those)) {
                self.is_layout_dirty = true;
                self.dirty_addresses.extend(&changed.addresses);
            }
        }
        mem::take(&mut self.lost_mirrors).iter().for_each(|id| self.set_pod(id, None));
    }

    /// Spares the work that [`set_attachments`](Self::set_attachments) does for all the others. If the link or an address
    /// is taken, it does nothing and returns false.
    #[must_use]
    pub fn try_add_attachment(&mut self, attachment: &Attachment) -> bool {
        let Err(index) = self.attachments.binary_search_by(|it| it.link.cmp(&attachment.link)) else { return false };
        let is_taken = |(index, address): (usize, &IpAddr)| {
            self.attachment_at(*address).is_some() || attachment.addresses[..index].contains(address)
        };
        if attachment.addresses.iter().enumerate().any(is_taken) {
            return false;
        }
        self.dirty_addresses.extend(&attachment.addresses);
        self.attachments.insert(index, attachment.clone());
        self.arrived.push(attachment.clone());
        true
    }

    /// The links that the last update added, if it is known to have changed no other.
    pub fn added_links(&self) -> Option<&[String]> {
        self.added_links.as_deref()
    }

    /// Call it when IPAM's records or the nodes' pod CIDRs have changed.
    pub fn records_changed(&mut self) {
        self.dirty_addresses.extend(&self.doubtful_addresses);
    }

    /// Call it too for each block whose bookings have changed.
    pub fn bookings_changed(&mut self, block: IpNetwork) {
        self.dirty_addresses.extend(self.world.claimed_in(block));
    }

    pub fn update(&mut self, records: &dyn Records) -> Update {
        let mut update = Update { layout_changed: self.update_layout(), ..Update::default() };
        let wanted = update.layout_changed.then(|| Group::used_by(&self.layout));
        if let Some(wanted) = &wanted {
            self.groups.retain(|group| wanted.contains(&**group));
        }
        for address in mem::take(&mut self.dirty_addresses) {
            self.update_address(address, records, &mut update);
        }
        self.groups.extend(wanted.into_iter().flatten().map(Arc::new));
        update
    }

    /// Returns whether it has changed.
    fn update_layout(&mut self) -> bool {
        let arrived = mem::take(&mut self.arrived);
        // An arrival may displace an adopted pod.
        let has_adopted = self.layout.links.len() + arrived.len() != self.attachments.len();
        if mem::take(&mut self.is_layout_dirty) || (has_adopted && !arrived.is_empty()) {
            let layout = Layout::new(&self.world, &self.node, self.attachments.iter().chain(&self.adopted()));
            self.added_links = None;
            return mem::replace(&mut self.layout, layout) != self.layout;
        }
        arrived.iter().for_each(|attachment| self.layout.add(&self.world, &self.node, attachment));
        !self.added_links.insert(arrived.into_iter().map(|attachment| attachment.link).collect()).is_empty()
    }

    fn is_running_static_pod(&self, id: &Id) -> bool {
        let Some(uid) = self.world.pod(id).and_then(|pod| pod.static_uid.as_deref()) else { return false };
        self.attachments.iter().any(|it| it.pod.as_ref() == Some(id) && it.uid.as_deref() == Some(uid))
    }

    fn attachment_at(&self, address: IpAddr) -> Option<&Attachment> {
        self.attachments.iter().find(|attachment| attachment.addresses.contains(&address))
    }

    /// Stand-ins for this node's pods that have no attachment. Only the kubelet's word counts for their addresses.
    fn adopted(&self) -> Vec<Attachment> {
        let attached: BTreeSet<&Id> =
            self.attachments.iter().filter_map(|attachment| attachment.pod.as_ref()).collect();
        let adopt = |id: &Id| {
            let pod = self.world.pod(id).filter(|pod| !pod.status_addresses.is_empty())?;
            let is_free = |it: &IpAddr| pod.status_addresses.contains(it) && self.attachment_at(*it).is_none();
            let addresses: Vec<_> = pod.claimed_addresses().filter(is_free).collect();
            let link = (self.usual_link)(id);
            let is_usable = !addresses.is_empty() && self.attachments.iter().all(|other| other.link != link);
            is_usable.then(|| Attachment { link, addresses, pod: Some(id.clone()), uid: None })
        };
        self.local_pods.iter().filter(|id| !attached.contains(id)).filter_map(adopt).collect()
    }

    /// The node's own records outrank whatever the API shows.
    fn holder(&self, address: IpAddr, records: &dyn Records) -> Option<Holder> {
        let pod = match self.attachment_at(address) {
            Some(attachment) => self.pod_of(attachment).filter(|pod| pod.is_selectable())?,
            None => self.world.owner(address, records)?,
        };
        let namespace_labels = self.world.namespace_labels(&pod.id.namespace).cloned();
        Some(Holder { pod: pod.clone(), namespace_labels, is_local: pod.node == self.node })
    }

    fn update_address(&mut self, address: IpAddr, records: &dyn Records, update: &mut Update) {
        if claims::is_in_doubt(self.world.claimants(address), address) {
            self.doubtful_addresses.insert(address);
        } else {
            self.doubtful_addresses.remove(&address);
        }
        if self.lingering.get(&address).is_some_and(|it| self.attachment_at(address) != Some(it)) {
            self.lingering.remove(&address);
            update.vacated.push(address);
        }
        let old = self.holders.replace(address, self.holder(address, records));
        let (old, new) = (old.as_ref(), self.holders.get(address));
        let is_same_pod = old.zip(new).is_some_and(|(old, new)| old.pod.uid == new.pod.uid);
        if is_same_pod && old.zip(new).is_some_and(|(old, new)| old.is_alike(new)) {
            return;
        }
        let mut was_member = false;
        for group in &self.groups {
            let (before, after) = (group.members_at(address, old), group.members_at(address, new));
            update.removed.extend(before.difference(&after).map(|member| (group.clone(), *member)));
            update.added.extend(after.difference(&before).map(|member| (group.clone(), *member)));
            was_member |= !before.is_empty();
        }
        if was_member && !is_same_pod {
            match self.attachment_at(address).filter(|it| old.is_some_and(|old| it.is_of(&old.pod))).cloned() {
                Some(attachment) => _ = self.lingering.insert(address, attachment),
                None => update.vacated.push(address),
            }
        }
    }
}

fn is_among(attachment: &Attachment, sorted: &[Attachment]) -> bool {
    sorted.binary_search_by(|it| it.link.cmp(&attachment.link)).is_ok_and(|index| sorted[index] == *attachment)
}
