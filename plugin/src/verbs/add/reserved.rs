//! ADD from the agent's reserve, which waits for no server.
//!
//! Until it has addresses it changes nothing, and leaves every doubt to the direct path, which says what is wrong.

use std::time::Duration;

use tortie_attachments::socket::{Offer, Order, PodFacts};
use tortie_attachments::{Datastore, Record};
use tortie_bookkeeping::detach;
use tortie_datastore::kubernetes::server_of;
use tortie_ipam::{DEFAULT_COOLDOWN, Demand, Family, Release};
use tortie_wiring::Sandbox;

use super::interface::{check_mtu, finish};
use super::{Add, undo};
use crate::addressing;
use crate::agent::Reserve;
use crate::annotations::Wishes;
use crate::cluster::{etcd_identity, pod_cidr};
use crate::cni::{CniResult, Dns};
use crate::config::{IpamPlugin, Policy, StoreKind};
use crate::error::Result;
use crate::persona::Dialect;
use crate::verbs::obtain::read_dns;
use crate::verbs::settle::release;

struct Taken {
    record: Record,
    wishes: Wishes,
    mtu: u32,
    dns: Dns,
}

/// Returns nothing if the ADD is to go straight to the datastore.
pub(super) async fn attempt(add: &Add<'_>) -> Result<Option<CniResult>> {
    let Some(sandbox) = add.sandbox.as_ref().filter(|_| may_ask(add)) else { return Ok(None) };
    let Some(mut reserve) = Reserve::open(&add.node.basics.state_dir).await else { return Ok(None) };
    let _locks = add.in_time(add.preflight()).await?;
    let mtu = add.in_time(add.mtu()).await?;
    let mut taken = match take(add, &mut reserve, mtu).await {
        Ok(taken) => taken,
        Err(reason) => {
            log::debug!("not from the reserve: {reason}");
            return Ok(None);
        }
    };
    log::debug!("got {:?} from the reserve", taken.record.addresses);
    let outcome = add.in_time(attach(add, sandbox, &mut reserve, &mut taken)).await;
    if outcome.is_err() {
        undo(take_back(add, taken.record)).await;
    }
    reserve.keep_until_exit();
    outcome.map(Some)
}

/// Whether the agent knows all that the direct path would read.
fn may_ask(Add { node, config, target, requested, .. }: &Add<'_>) -> bool {
    let has_own_ipam = match node.basics.ipam {
        IpamPlugin::Own(dialect) => dialect == Dialect::Tortie || config.ipam.range_sets.is_empty(),
        IpamPlugin::Delegate(_) | IpamPlugin::Missing => false,
    };
    let lacks_api = config.policy == Policy::Kubernetes && target.args.pod.is_some() && config.datastore.api.is_none();
    // Felix would wait for an endpoint that the agent writes only after the call.
    let waits_for_felix = config.felix.policy_wait > Duration::ZERO;
    has_own_ipam && requested.addresses.is_empty() && !lacks_api && !waits_for_felix
}

async fn take(add: &Add<'_>, reserve: &mut Reserve, mtu: u32) -> Result<Taken, Box<dyn std::error::Error>> {
    let (config, mut record) = (add.config, add.new_record(&add.config.node)?);
    if config.ipam.uses_pod_cidr() && config.node.kubernetes_name.as_ref().is_some_and(|it| *it != record.holder.node) {
        return Err("the pod CIDRs are another Node's".into());
    }
    record.datastore = Some(match (&config.datastore.kind, &config.datastore.api) {
        (Some(StoreKind::Etcd { settings, .. }), _) => etcd_identity(settings),
        (Some(StoreKind::Kubernetes), Some(settings)) => Datastore::kubernetes(&server_of(settings)?),
        _ => return Err("the datastore is on this node".into()),
    });
    let (dns, mut wishes) = (read_dns(&config.ipam)?, Wishes::default());
    let mut order = Order {
        demands: demands(add, &record, &wishes, &PodFacts::default(), mtu).unwrap_or_default(),
        record,
        is_informed: false,
        reads_pod: config.datastore.api.is_some(),
        cooldown_seconds: config.ipam.cooldown.unwrap_or(DEFAULT_COOLDOWN).as_secs(),
    };
    let reserved: Vec<Release> = loop {
        match reserve.order(&order).await? {
            Offer::Addresses(reserved) if reserved.len() == order.demands.len() => break reserved,
            Offer::Facts(facts) if !order.is_informed => {
                let is_primary = add.target.attachment.is_primary();
                wishes = Wishes::under(config, &facts.pod_annotations, &facts.namespace_annotations, is_primary)?;
                if !wishes.addresses.is_empty() || !wishes.unbooked_addresses.is_empty() {
                    return Err("the pod names its addresses".into());
                }
                (order.demands, order.is_informed) = (demands(add, &order.record, &wishes, &facts, mtu)?, true);
            }
            _ => return Err("the agent's answer does not fit the order".into()),
        }
    };
    let mut record = order.record;
    record.take_reserved(&reserved);
    record.routes = add.routes(&record.addresses, &config.ipam.routes);
    Ok(Taken { record, wishes, mtu, dns })
}

fn demands(add: &Add<'_>, record: &Record, wishes: &Wishes, facts: &PodFacts, mtu: u32) -> Result<Vec<Demand>> {
    let sets =
        addressing::range_sets(&add.config.ipam, |family| pod_cidr(&facts.pod_cidrs, family, &record.holder.node))?;
    let demands = addressing::demands(&add.config.ipam, &sets, wishes, &[])?;
    check_mtu(mtu, demands.iter().any(|demand| addressing::family_of(demand) == Family::V6))?;
    Ok(demands)
}

async fn attach(add: &Add<'_>, sandbox: &Sandbox, reserve: &mut Reserve, taken: &mut Taken) -> Result<CniResult> {
    let (node, record) = (add.node, &mut taken.record);
    let journal = node.state.begin(record)?;
    node.state.index(record)?;
    let veth = add.veth(record, &taken.wishes, taken.mtu);
    let facts = add.endpoint_facts(&veth, &taken.wishes)?;
    let index = veth.wire(&node.netlink, sandbox, None).await?;
    log::debug!("wired {}", veth.host_name);
    let result = add.result(&veth, taken.dns.clone());
    finish(record, index, facts);
    journal.append(record)?;
    reserve.admit(&node.basics.state_dir, record, add.agent_need()).await.map(|()| result)
}

async fn take_back(add: &Add<'_>, mut record: Record) -> Result<()> {
    detach::remove_link(add.node, &record, add.sandbox.as_ref()).await?;
    record.finished = true;
    release(add.node, add.document, &mut add.node.state.enqueue(record)).await.map(drop)
}
