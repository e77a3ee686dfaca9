//! The hand-over on one node. Its pods keep their links, and get records as if our plugin had added them.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;
use tortie_attachments::{ContainerLocks, HostLink, Inheritance, InheritedContainer, Record, RecordName};
use tortie_bookkeeping::objects::Pod;
use tortie_datastore::kubernetes::ApiPath;
use tortie_ipam::{Allocation, Holder, Rebooked, Release, enclosing};
use tortie_wiring::Link;

use super::on_node::OnNode;
use super::on_this_node;
use super::reservations::{Reservation, Reservations};
use super::results::{self, Cached};
use crate::error::{Error, Result};
use crate::output::{counted, notice};

/// A reservation that has had no result for this long is a leak, and no ADD in flight.
const LONGEST_ADD: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

struct Running {
    cached: Cached,
    link: Link,
}

impl OnNode<'_> {
    pub async fn adopt(&self) -> Result<()> {
        self.check_node()?;
        let fenced_at = self.reservations()?.raise_fence()?;
        let running = match self.running_pods(fenced_at).await {
            Err(error) if !self.old.is_aside() && !self.reservations()?.is_adopted() => {
                return self.reservations()?.lower_fence().and(Err(error));
            }
            running => running?,
        };
        let locks = ContainerLocks::open(self.machine.state.root()).map_err(on_this_node)?;
        for pod in &running {
            locks.lock(&RecordName::of(&pod.cached.attachment)).await.map_err(on_this_node)?;
            self.book(&self.record(pod).map_err(on_this_node)?).await?;
        }
        self.reservations()?.mark_adopted()?;
        self.machine.state.set_inheritance(Some(&self.inheritance(&running))).map_err(on_this_node)?;
        self.take_links().await?;
        self.old.stand_aside()?;
        notice(format_args!("adopted {}", counted(running.len(), "pod")));
        Ok(())
    }

    pub fn reservations(&self) -> Result<Reservations> {
        Reservations::lock(self.root.join(&self.old.network.reservations))
    }

    fn check_node(&self) -> Result<()> {
        let problem = if self.task.flannel.is_some() && self.runs_flanneld() {
            "flanneld is running; stop and disable it, which interrupts no traffic, and run this again"
        } else if self.old.network.masquerades && !self.task.is_routing {
            "the old config has ipMasq, and nothing would masquerade new pods; install with provider=tortie"
        } else {
            return Ok(());
        };
        Err(Error::Refused(problem.to_owned()))
    }

    /// Waits for each ADD that got its address before the fence stood.
    async fn running_pods(&self, fenced_at: SystemTime) -> Result<Vec<Running>> {
        loop {
            let (mut reserved, mut cached) = (self.reservations()?.list()?, results::read(self.root));
            let ids: BTreeSet<_> = reserved.iter().map(|it| it.container_id.clone()).collect();
            cached.retain(|it| it.network == self.old.network.name || ids.contains(&it.attachment.container_id));
            let has_result = |id: &String| cached.iter().any(|found| found.attachment.container_id == *id);
            reserved.retain(|it| !has_result(&it.container_id) && it.made <= fenced_at);
            if !reserved.iter().any(|it| it.made.elapsed().is_ok_and(|age| age < LONGEST_ADD)) {
                self.check_leaked(&reserved).await?;
                return self.with_links(cached).await;
            }
            sleep(POLL).await;
        }
    }

    /// A runtime that keeps its results elsewhere must not have all its pods taken for leaks.
    async fn check_leaked(&self, leaked: &[Reservation]) -> Result<()> {
        let Some(cluster) = self.datastore.cluster.as_ref().filter(|_| !leaked.is_empty()) else { return Ok(()) };
        let is_leaked = |address: IpAddr| leaked.iter().any(|it| it.address == address);
        let has_one = |pod: &Pod| {
            !matches!(pod.status.phase.as_str(), "Succeeded" | "Failed")
                && pod.status.pod_ips.iter().any(|listed| listed.ip.parse().is_ok_and(is_leaked))
        };
        let here = format!("spec.nodeName={}", self.task.node);
        let pods =
            cluster.list(ApiPath::new(["api", "v1", "pods"]).with_query("fieldSelector", &here), has_one).await?;
        pods.first().map_or(Ok(()), |Pod { metadata, .. }| {
            Err(Error::Refused(format!(
                "the runtime has no CNI result for pod {}/{} in /var/lib/cni/results; delete the pod, or drain the node",
                metadata.namespace, metadata.name
            )))
        })
    }

    /// A sandbox runs for as long as its veth is there.
    async fn with_links(&self, all: Vec<Cached>) -> Result<Vec<Running>> {
        let mut running = Vec::new();
        for cached in all {
            // Our own links, from before a rollback, have one name for all of a pod's sandboxes.
            let alias = tortie_attachments::alias(&cached.attachment);
            let is_its = |link: &Link| link.is_veth && (!is_wired_by_us(link) || link.alias.as_ref() == Some(&alias));
            let mut found = None;
            for name in &cached.host_links {
                found = found.or(self.machine.netlink.link_named(name).await.map_err(on_this_node)?.filter(is_its));
            }
            let Some(link) = found else { continue };
            if let Some(address) = cached.addresses.iter().find(|address| !self.task.holds(**address)) {
                let subnets: Vec<_> = self.task.subnets.iter().map(ToString::to_string).collect();
                let holder = cached.pod.map_or(cached.attachment.container_id, |pod| pod.to_string());
                return Err(Error::Refused(format!(
                    "{holder} has {address}, outside the node's {subnets:?}; delete it"
                )));
            }
            running.push(Running { cached, link });
        }
        Ok(running)
    }

    /// The record comes before the booking, as in an ADD. One from a run that was cut short is kept.
    fn record(&self, Running { cached, link }: &Running) -> Result<Record, tortie_attachments::Error> {
        let state = &self.machine.state;
        let record = match state.attached(&cached.attachment)? {
            Some(record) => record,
            None => {
                let record = self.new_record(cached, link);
                state.begin(&record)?;
                record
            }
        };
        state.index(&record).map(|()| record)
    }

    fn new_record(&self, cached: &Cached, link: &Link) -> Record {
        let mut record = Record::unknown(&cached.attachment, cached.pod.clone());
        let (node, boot_id) = (self.task.node.clone(), self.machine.boot_id.clone());
        let attempt = format!("{:016x}", jiff::Timestamp::now().as_nanosecond());
        record.holder = Holder { node, boot_id, attempt, ..record.holder };
        let release = |address: &IpAddr| {
            Some(Release {
                address: *address,
                block: enclosing(*address, self.task.block_sizes[usize::from(address.is_ipv6())])?,
                stamp: 1,
                handle: record.holder.handle(),
                interface: Some(record.holder.interface.clone()),
                attempt: Some(record.holder.attempt.clone()),
            })
        };
        record.releases = cached.addresses.iter().filter_map(release).collect();
        record.host_link =
            Some(HostLink { name: link.name.clone(), index: Some(link.index), netns: self.machine.netns });
        (record.addresses, record.pod_uid, record.finished) = (cached.addresses.clone(), cached.pod_uid.clone(), true);
        record
    }

    async fn book(&self, record: &Record) -> Result<()> {
        for release in record.bookings() {
            // What a rollback that was cut short has yet to release.
            let is_stale = async |other: &Allocation| Ok(other.owner.handle() == Some(&release.handle));
            let booked = tortie_ipam::rebook(&self.datastore.store, &record.holder, false, release, is_stale).await?;
            if let Rebooked::Lost(other) = booked {
                let (address, holder) = (release.address, other.describe_holder());
                return Err(Error::Refused(format!("{address} is in use here, but booked to {holder}; release it")));
            }
        }
        Ok(())
    }

    fn inheritance(&self, running: &[Running]) -> Inheritance {
        let network = &self.old.network;
        // flannel's plugin asks for ipMasq where flanneld does not masquerade.
        let is_delegated_masquerade = |id: &str| {
            let config =
                serde_json::from_slice(&fs::read(self.root.join(network.delegations.as_ref()?).join(id)).ok()?);
            config.ok().map(|config: serde_json::Value| config["ipMasq"] == true)
        };
        let container = |Running { cached, .. }: &Running| {
            let id = cached.attachment.container_id.clone();
            let has_rules = cached.has_host_ports || network.masquerades || is_delegated_masquerade(&id) == Some(true);
            InheritedContainer { id, has_rules }
        };
        let mut inheritance = Inheritance::new(self.machine.boot_id.clone(), network.name.clone());
        inheritance.containers = running.iter().filter(|pod| !is_wired_by_us(&pod.link)).map(container).collect();
        (inheritance.bridge, inheritance.is_flannel) = (network.bridge.clone(), self.task.flannel.is_some());
        inheritance
    }

    async fn take_links(&self) -> Result<()> {
        let netlink = &self.machine.netlink;
        if let Some(bridge) = &self.old.network.bridge
            && netlink.link_named(bridge).await.map_err(on_this_node)?.is_some()
        {
            self.answer_on(bridge)?;
        }
        for (flannels, ours) in self.tunnel_names() {
            self.rename_link(&flannels, ours).await?;
        }
        let networks = self.task.flannel.as_ref().map_or(&[][..], |flannel| &flannel.networks);
        netlink.claim_routes(networks).await.map_err(on_this_node)
    }
}

fn is_wired_by_us(link: &Link) -> bool {
    link.alias.as_deref().is_some_and(tortie_attachments::is_our_alias)
}
