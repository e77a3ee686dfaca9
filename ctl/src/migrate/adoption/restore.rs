//! The rollback on one node. The pods that Tortie wired keep their links, and host-local is told of their addresses.

use std::fs;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use tortie_attachments::{ContainerLocks, Datastore, Folder, Loaded, Record};
use tortie_bookkeeping::{DEFAULT_LINK_PREFIX, Ledger, Settlement, Urgency, detach};
use tortie_connect::DatastoreType;

use super::on_node::OnNode;
use super::reservations::{self, Reservations};
use super::{NETWORK, on_file, on_this_node};
use crate::error::{Error, Result};
use crate::output::{counted, notice};

const FLANNELD_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

impl OnNode<'_> {
    /// The binaries stay, since CRI-O sends a DEL to the plugin that had the ADD.
    pub async fn yield_to_old(&self) -> Result<()> {
        // A reboot or a clean-up may have taken the fence away.
        self.reservations()?.raise_fence()?;
        self.old.come_back()?;
        reservations::remove(&self.root.join(&self.task.conf_dir).join(&self.task.conf_name))?;
        for (flannels, ours) in self.tunnel_names() {
            self.rename_link(ours, &flannels).await?;
        }
        Ok(())
    }

    pub async fn restore(&self) -> Result<()> {
        let locks = ContainerLocks::open(self.machine.state.root()).map_err(on_this_node)?;
        locks.lock_all().await.map_err(on_this_node)?;
        let running = self.running_records().await?;
        self.machine.netlink.remove_our_blackholes().await.map_err(on_this_node)?;
        self.bridge_to(&running).await?;
        self.give_addresses(&self.reservations()?, &running)?;
        self.machine.state.set_inheritance(None).map_err(on_this_node)?;
        self.release_all().await?;
        notice(format_args!("gave host-local the addresses of {}", counted(running.len(), "pod")));
        for record in running.iter().filter(|record| self.old.network.masquerades && is_wired_by_us(record)) {
            notice(format_args!("warning: ipMasq does not cover {}; restart it if it needs NAT", holder_of(record)));
        }
        self.await_flannels_routes().await
    }

    fn records(&self, folder: Folder) -> Result<Vec<(tortie_attachments::RecordName, Record)>> {
        let (state, mut records) = (&self.machine.state, Vec::new());
        for name in state.list(folder, NETWORK).map_err(on_this_node)? {
            match state.load(folder, &name).map_err(on_this_node)? {
                Loaded::Whole(record) => records.push((name, *record)),
                Loaded::Missing => {}
                Loaded::Damaged | Loaded::Newer => {
                    return Err(Error::Refused(format!("cannot read {name:?}; delete its pod, and then that file")));
                }
            }
        }
        Ok(records)
    }

    async fn running_records(&self) -> Result<Vec<Record>> {
        let mut running = Vec::new();
        for (_, record) in self.records(Folder::Attachments)? {
            if detach::is_dead(&self.machine, &record).await.map_err(on_this_node)? {
                continue;
            }
            if let Some(address) = record.addresses.iter().find(|address| !self.task.holds(**address)) {
                let holder = holder_of(&record);
                return Err(Error::Refused(format!("{holder} has {address}, outside the node's subnet; delete it")));
            }
            running.push(record);
        }
        Ok(running)
    }

    /// The bridge may have gone with its last pod, and the one that the plugin would make answers for nobody.
    async fn bridge_to(&self, running: &[Record]) -> Result<()> {
        let ours: Vec<_> = running.iter().filter(|it| is_wired_by_us(it)).flat_map(|it| it.addresses.clone()).collect();
        let Some(name) = self.old.network.bridge.as_ref().filter(|_| !ours.is_empty()) else { return Ok(()) };
        let netlink = &self.machine.netlink;
        let Some(bridge) = netlink.ensure_bridge(name).await.map_err(on_this_node)? else { return Ok(()) };
        self.answer_on(name)?;
        netlink.set_neighbour_proxies(&bridge, ours.into_iter()).await.map_err(on_this_node)
    }

    fn give_addresses(&self, reservations: &Reservations, running: &[Record]) -> Result<()> {
        reservations.hold_for(running)?;
        running.iter().try_for_each(|record| self.delegate(record))?;
        // Nothing will stop the node from answering for these, so no later pod may have one.
        let addresses = running.iter().filter(|it| is_wired_by_us(it)).flat_map(|record| &record.addresses);
        if let Some(highest) = addresses.filter(|address| address.is_ipv6()).max() {
            reservations.skip_past(*highest, self.task.subnets.len().saturating_sub(1))?;
        }
        reservations.lower_fence()
    }

    /// flannel's DEL does nothing for a container that has no delegated config.
    fn delegate(&self, record: &Record) -> Result<()> {
        let network = &self.old.network;
        let Some(folder) = network.delegations.as_ref().map(|folder| self.root.join(folder)) else { return Ok(()) };
        let path = folder.join(&record.holder.container_id);
        let ranges: Vec<_> = self.task.subnets.iter().map(|subnet| json!([{"subnet": subnet}])).collect();
        let ipam = json!({"type": "host-local", "dataDir": network.reservations.parent(), "ranges": ranges});
        let kind = if network.bridge.is_some() { "bridge" } else { "ptp" };
        let config = json!({"cniVersion": "0.3.1", "name": network.name, "type": kind, "ipam": ipam});
        if path.exists() {
            return Ok(());
        }
        fs::create_dir_all(&folder).and_then(|()| fs::write(&path, config.to_string())).map_err(on_file("write", &path))
    }

    /// No DEL will come to Tortie for these, so their bookings and endpoints go now. Their links stay.
    async fn release_all(&self) -> Result<()> {
        let (node, datastore) = (&self.machine, &self.datastore);
        for (_, record) in self.records(Folder::Attachments)? {
            node.state.enqueue(record);
        }
        // The ledger asks only for its kind.
        let is_kubernetes = datastore.kind == DatastoreType::Kubernetes;
        let identity = if is_kubernetes { Datastore::kubernetes("") } else { Datastore::Etcd(Vec::new()) };
        let api = datastore.cluster.as_ref().map(|cluster| Ok(cluster.api.clone()));
        let ledger = &Ledger { datastore: Some((identity, datastore.store.clone())), api, lock_file: None };
        let node_name = Some(tortie_bookkeeping::NodeName { text: self.task.node.clone(), is_guess: false });
        let settlement = Settlement { node, ledger, node_name, has_own_ipam: true, urgency: Urgency::OwnCall };
        let queue = self.records(Folder::Releases)?.into_iter().map(|(name, record)| node.state.queued(&name, record));
        for batch in queue.collect::<Vec<_>>().chunks_mut(Settlement::BATCH) {
            settlement.settle(batch).await.map_err(on_this_node)?;
        }
        Ok(())
    }

    /// The agent's routes are removed next.
    async fn await_flannels_routes(&self) -> Result<()> {
        let Some(flannel) = &self.task.flannel else { return Ok(()) };
        let deadline = Instant::now() + FLANNELD_PATIENCE;
        loop {
            match self.machine.netlink.routed_by_us_alone(&flannel.networks).await.map_err(on_this_node)?.first() {
                None => return Ok(()),
                Some(range) if Instant::now() >= deadline => {
                    return Err(Error::Refused(format!(
                        "flanneld has no route to {range}; start it, and run this again"
                    )));
                }
                Some(_) => sleep(POLL).await,
            }
        }
    }
}

fn is_wired_by_us(record: &Record) -> bool {
    record.host_link.as_ref().is_some_and(|link| link.name.starts_with(DEFAULT_LINK_PREFIX))
}

fn holder_of(record: &Record) -> String {
    record.holder.pod.as_ref().map_or(record.attachment().to_string(), |pod| format!("pod {pod}"))
}
