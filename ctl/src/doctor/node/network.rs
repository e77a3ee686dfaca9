//! What the node's network should be, worked out as the agent does, and the checks that compare the kernel with it.

use std::collections::BTreeMap;
use std::time::Duration;

use tortie_attachments::{Folder, Loaded, Record, StateDir};
use tortie_datastore::Store;
use tortie_ipam::Family;
use tortie_topology::{Layout, Peer, RoutedPool, Tuning, TunnelKind, Uplink};
use tortie_wiring::{Link, uplink_mtu};

use super::{Machine, firewall, mtu, paths, routes};
use crate::doctor::report::{Check, Report, Verdict};
use crate::doctor::survey::Survey;

/// Long enough for the agent to catch up with a change, and for a pod to finish coming or going.
const SECOND_LOOK: Duration = Duration::from_millis(500);
const LOOPBACK: u32 = 1;

pub type Failure = Box<dyn std::error::Error>;

pub struct Network<'a> {
    pub machine: &'a Machine<'a>,
    /// What the datastore calls this node.
    pub name: &'a str,
    pub survey: Survey,
    /// It has no uplink and no tunnel unless our agent routes. Its MTUs are the largest that fit.
    pub layout: Layout,
    /// Those that exist.
    pub tunnels: BTreeMap<TunnelKind, Link>,
    /// The live ones, each with its host link.
    pub pods: Vec<(Record, Link)>,
}

/// Reports only what it sees twice.
pub async fn examine(report: &mut Report, machine: &Machine<'_>, store: Option<&Store>) -> Result<Survey, Failure> {
    let mut network = Network::read(machine, store).await?;
    let mut verdicts = network.judge().await;
    if verdicts.iter().any(|(_, verdict)| verdict.as_ref().is_ok_and(|faults| !faults.is_empty())) {
        tokio::time::sleep(SECOND_LOOK).await;
        network = Network::read(machine, store).await?;
        let first = std::mem::replace(&mut verdicts, network.judge().await);
        for ((_, verdict), (_, before)) in verdicts.iter_mut().zip(first) {
            verdict.iter_mut().filter(|_| before.as_ref().is_ok_and(Vec::is_empty)).for_each(Vec::clear);
        }
    }
    verdicts.into_iter().for_each(|(check, verdict)| report.record(check, verdict));
    if machine.agent.routes {
        paths::examine(report, &network).await;
    }
    Ok(network.survey)
}

impl<'a> Network<'a> {
    async fn read(machine: &'a Machine<'a>, store: Option<&Store>) -> Result<Self, Failure> {
        let name = machine.agent.name.as_deref().unwrap_or(&machine.name);
        let survey = match store {
            Some(store) => Survey::read(store, Some(name)).await?,
            None => Survey::default(),
        };
        let own = survey.nodes.get(name).filter(|_| machine.agent.routes).cloned().unwrap_or_default();
        let (mut tunnels, mut port) = (BTreeMap::new(), None);
        for kind in TunnelKind::ALL {
            let Some(link) = machine.netlink.link_named(kind.link_name()).await? else { continue };
            port = port.or(machine.netlink.vxlan_port(link.index).await?);
            tunnels.insert(kind, link);
        }
        let (pools, tuning) = (survey.pools().map(RoutedPool::of).collect(), Tuning { port, ..Tuning::default() });
        let layout = Layout::new(uplinks(machine, &own).await?, pools, tuning, name, &own);
        Ok(Self { machine, name, survey, layout, tunnels, pods: pods(machine).await? })
    }

    async fn judge(&self) -> [(Check, Verdict); 3] {
        [
            (Check::Routes, routes::examine(self).await),
            (Check::Mtu, mtu::examine(self).await),
            (Check::Forwarding, firewall::examine(self)),
        ]
        .map(|(check, outcome)| (check, outcome.map_err(|error| error.to_string())))
    }
}

/// The links that have the addresses which the node has published.
async fn uplinks(machine: &Machine<'_>, own: &Peer) -> Result<Vec<Uplink>, Failure> {
    let (netlink, mut uplinks) = (&machine.netlink, Vec::new());
    for address in [own.ipv4.address, own.ipv6.address].into_iter().flatten() {
        let held = netlink.addresses(Family::of(address.ip())).await?;
        let Some((index, _)) = held.into_iter().find(|(_, held)| *held == address.ip()) else { continue };
        let Some(Link { name, mut mtu, .. }) = netlink.link_at(index).await? else { continue };
        if index == LOOPBACK {
            mtu = uplink_mtu(netlink).await?.unwrap_or(mtu);
        }
        uplinks.push(Uplink { address, link: index, name, mtu });
    }
    Ok(uplinks)
}

async fn pods(machine: &Machine<'_>) -> Result<Vec<(Record, Link)>, Failure> {
    let (state, mut pods) = (StateDir::new(&machine.files.locate(&machine.setup.state_dir)), Vec::new());
    for name in state.list_all(Folder::Attachments)? {
        let Loaded::Whole(record) = state.load(Folder::Attachments, &name)? else { continue };
        let Some(recorded) = record.host_link.as_ref().filter(|_| record.finished) else { continue };
        // A newer sandbox of the same pod takes the name, but not the index.
        let link = machine.netlink.link_named(&recorded.name).await?.filter(|it| Some(it.index) == recorded.index);
        pods.extend(link.map(|link| (*record, link)));
    }
    Ok(pods)
}

pub fn pod_name(record: &Record) -> String {
    let holder = &record.holder;
    holder.pod.as_ref().map_or_else(|| holder.container_id.clone(), |pod| format!("{}/{}", pod.namespace, pod.name))
}
