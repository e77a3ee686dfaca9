//! Getting an attachment its addresses, from our IPAM or another.

use std::cell::RefCell;
use std::io;
use std::net::IpAddr;
use std::time::SystemTime;

use tokio::sync::SetOnce;
use tortie_attachments::{Journal, Record};
use tortie_bookkeeping::attachment_of;
use tortie_datastore::model::Labels;
use tortie_ipam::{
    Allocation, DEFAULT_COOLDOWN, Error as IpamError, Family, Holder, Host, Lease, Need, PodName, Range, RecentBlock,
    Survey,
};

use super::room::make_room;
use super::{Context, stand_in};
use crate::addressing;
use crate::annotations::{self, Wishes};
use crate::cluster::Facts;
use crate::cni::{Address, Attachment, CniResult, Dns, Route};
use crate::config::{IpamConfig, IpamPlugin, read_text_file};
use crate::delegate::Delegate;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::persona::{Dialect, Persona, Role};

pub fn new_holder(attachment: &Attachment, pod: Option<PodName>, node: String, boot_id: &str) -> Holder {
    let Attachment { network, container_id, interface } = attachment.clone();
    let attempt = format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
    Holder { network, container_id, interface, node, pod, boot_id: boot_id.to_owned(), attempt }
}

/// An ADD's record, kept in step with its file.
pub(super) struct Progress {
    journal: Journal,
    record: RefCell<Record>,
    lull: SetOnce<bool>,
}

impl Progress {
    pub fn begin(node: &Node, record: Record) -> Result<Self> {
        Ok(Self { journal: node.state.begin(&record)?, record: RefCell::new(record), lull: SetOnce::new() })
    }

    pub fn note(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        change(&mut self.record.borrow_mut());
        Ok(self.journal.append(&self.record.borrow())?)
    }

    /// Waits, and returns whether the ADD has come to a wait for the datastore that other work can fill.
    pub async fn lull(&self) -> bool {
        *self.lull.wait().await
    }

    /// Only the first word counts.
    pub fn announce_lull(&self, is_lull: bool) {
        let _ = self.lull.set(is_lull);
    }

    pub fn record(&self) -> Record {
        self.record.borrow().clone()
    }
}

/// This node, as the IPAM sees it.
pub(super) struct ThisNode<'a> {
    pub context: &'a Context<'a>,
    /// Absent when only looking.
    pub progress: Option<&'a Progress>,
    pub recent_blocks: Vec<RecentBlock>,
}

impl Host for ThisNode<'_> {
    async fn is_live(&self, address: IpAddr) -> io::Result<bool> {
        self.context.node.is_live(address).await.map_err(io::Error::other)
    }

    fn cooling_since(&self, address: IpAddr) -> Option<SystemTime> {
        self.context.node.state.cooling_since(address, self.context.config().ipam.cooldown.unwrap_or(DEFAULT_COOLDOWN))
    }

    fn recent_blocks(&self) -> &[RecentBlock] {
        &self.recent_blocks
    }

    fn routes_addresses(&self) -> bool {
        self.context.node.basics.persona.role == Role::Interface
    }

    fn intend(&self, leases: &[Lease]) -> io::Result<()> {
        let Some(progress) = self.progress else { return Ok(()) };
        let noted = progress.note(|record| {
            for lease in leases {
                if !record.releases.contains(&lease.release) {
                    record.releases.push(lease.release.clone());
                }
            }
        });
        progress.announce_lull(true);
        // After a power cut the node looks through its own blocks. Only the record leads to another's.
        let borrowed = leases.iter().any(|lease| lease.borrowed);
        noted.and_then(|()| if borrowed { Ok(progress.journal.sync()?) } else { Ok(()) }).map_err(io::Error::other)
    }

    async fn reclaiming(&self, allocation: &Allocation) {
        log::info!("reclaiming {}, which was given out before the node's last boot", allocation.address);
        self.context.node.state.mark_freed([allocation.address]);
        withdraw_for(self.context, allocation).await.unwrap_or_else(|error| log::warn!("its endpoint stays: {error}"));
    }
}

async fn withdraw_for(context: &Context<'_>, allocation: &Allocation) -> Result<()> {
    let Some(attachment) = attachment_of(allocation) else { return Ok(()) };
    let node = context.node;
    if node.state.attached(&attachment)?.is_some_and(|record| record.holder.boot_id == node.boot_id) {
        return Ok(());
    }
    let mut record = stand_in(node, context.document, &attachment, allocation.pod())?;
    record.holder.node = allocation.node().unwrap_or_default().to_owned();
    Ok(context.cluster.ledger.withdraw(&record).await?)
}

/// What is to be asked of our own IPAM.
pub(super) struct Request<'a> {
    pub survey: &'a Survey,
    pub needs: Vec<Need>,
    pub wants_ipv6: bool,
    has_fixed: bool,
    sets: Vec<Vec<Range>>,
}

impl<'a> Request<'a> {
    pub async fn new(
        context: &Context<'_>,
        facts: &'a Facts,
        wishes: &Wishes,
        requested: &[IpAddr],
        namespace: Option<&Labels>,
    ) -> Result<Self> {
        let (store, config) = (context.cluster.store()?, &context.config().ipam);
        let survey = facts.survey.as_ref().ok_or_else(|| Error::Config("ipam.type is missing; set it".to_owned()))?;
        let ranges_apply =
            context.node.basics.ipam != IpamPlugin::Own(Dialect::Calico) || !survey.has_pools_made_by_others();
        if !ranges_apply && !config.range_sets.is_empty() {
            log::warn!("calico-ipam ignores ipam.subnet and ipam.ranges; use tortie-ipam for them to apply");
        }
        let sets =
            if ranges_apply { addressing::range_sets(config, |family| facts.pod_cidr(family))? } else { Vec::new() };
        let demands = addressing::demands(config, &sets, wishes, requested)?;
        let wants_ipv6 = demands.iter().any(|demand| addressing::family_of(demand) == Family::V6);
        let has_fixed = demands.iter().any(|demand| demand.fixed.is_some());
        Ok(Self { survey, wants_ipv6, has_fixed, needs: survey.needs(store, &demands, namespace).await?, sets })
    }
}

pub(super) async fn from_delegate(delegate: Delegate, facts: &Facts, wishes: &Wishes) -> Result<CniResult> {
    for (name, addresses) in [("ipAddrs", &wishes.addresses), ("ipAddrsNoIpam", &wishes.unbooked_addresses)] {
        if !addresses.is_empty() {
            return Err(annotations::invalid(name, "it needs ipam.type tortie-ipam or calico-ipam; remove it"));
        }
    }
    delegate.with_pod_cidrs(|family| facts.pod_cidr(family))?.add().await
}

pub(super) fn read_dns(config: &IpamConfig) -> Result<Dns> {
    let Some(path) = &config.resolv_conf else { return Ok(Dns::default()) };
    Ok(Dns::from_resolv_conf(&read_text_file(path).map_err(Error::io("read ipam.resolvConf", path))?))
}

pub(super) async fn from_own_ipam(
    context: &Context<'_>,
    progress: &Progress,
    facts: &Facts,
    wishes: &Wishes,
    requested: &[IpAddr],
) -> Result<CniResult> {
    let (config, basics) = (&context.config().ipam, &context.node.basics);
    let mut result = CniResult { routes: config.routes.clone(), dns: read_dns(config)?, ..CniResult::default() };
    if !wishes.unbooked_addresses.is_empty() {
        let alone = |address: &IpAddr| Address { interface: None, address: (*address).into(), gateway: None };
        result.ips = wishes.unbooked_addresses.iter().map(alone).collect();
        return Ok(result);
    }
    let request = Request::new(context, facts, wishes, requested, Some(facts.namespace_labels())).await?;
    let leases = assign(context, progress, &request).await?;
    context.cluster.ledger.confirm_writes(request.survey.standing()).await?;
    // Calico's interface plugin adds the host route only if the IPAM's result has routes.
    let as_calico = basics.persona == Persona { role: Role::Ipam, dialect: Dialect::Calico };
    for lease in &leases {
        let address =
            addressing::reported(lease, &request.sets, if as_calico { lease.release.block } else { lease.pool });
        result.routes.extend(as_calico.then(|| Route::new(address.address, None)));
        result.ips.push(address);
    }
    Ok(result)
}

/// Before giving up for want of an address, frees all that the node's dead sandboxes hold.
async fn assign(context: &Context<'_>, progress: &Progress, request: &Request<'_>) -> Result<Vec<Lease>> {
    let holder = progress.record().holder;
    // A dual-stack pod may have to get each family back from its older sandbox.
    let mut second_chances = request.needs.len();
    loop {
        let turn = context.cluster.ledger.take_turn().await?;
        if turn.as_ref().is_some_and(|turn| turn.was_queued) {
            // Others are waiting, so the turn is no time for other work.
            progress.announce_lull(false);
        }
        let error = match assign_in_turn(context, progress, request, &holder).await {
            Err(Error::Ipam(error @ (IpamError::Exhausted { .. } | IpamError::Taken { .. }))) if second_chances > 0 => {
                error
            }
            outcome => return outcome,
        };
        drop(turn);
        second_chances -= 1;
        if matches!(error, IpamError::Exhausted { .. }) {
            second_chances = 0;
        }
        make_room(context, &holder, &error).await?;
    }
}

async fn assign_in_turn(
    context: &Context<'_>,
    progress: &Progress,
    request: &Request<'_>,
    holder: &Holder,
) -> Result<Vec<Lease>> {
    let node = context.node;
    let host = ThisNode { context, progress: Some(progress), recent_blocks: node.state.recent_blocks(&node.boot_id) };
    let leases = tortie_ipam::assign(context.cluster.store()?, &host, request.survey, holder, &request.needs).await?;
    // A fixed address is taken without a look at the other blocks, which may hold an earlier boot's.
    if !request.has_fixed {
        let used: Vec<_> = leases.iter().filter(|lease| !lease.borrowed).map(|lease| lease.release.block).collect();
        node.state.note_blocks(&node.boot_id, &host.recent_blocks, &used);
    }
    Ok(leases)
}
