//! ADD straight against the datastore, or through another IPAM plugin. One undo covers every failure.

use std::slice;

use futures_util::{TryFutureExt, join, try_join};
use tokio::task::yield_now;
use tokio::time::Instant;
use tortie_attachments::Record;
use tortie_bookkeeping::{Publication, Published, Urgency, detach};
use tortie_wiring::Veth;

use super::interface::{check_mtu, finish};
use super::{Add, undo};
use crate::agent;
use crate::annotations::Wishes;
use crate::call::within;
use crate::cluster::Facts;
use crate::cni::CniResult;
use crate::config::Policy;
use crate::delegate::{Delegate, Subject};
use crate::error::{Error, Result};
use crate::verbs::obtain::{self, Progress};
use crate::verbs::settle::{release_delegated, settle};
use crate::verbs::sweep::{Depth, sweep};
use crate::verbs::{Context, RELEASE_TIMEOUT};

struct Direct<'a> {
    add: &'a Add<'a>,
    context: &'a Context<'a>,
}

/// What was learnt before anything was changed.
struct Plan {
    facts: Facts,
    wishes: Wishes,
    mtu: u32,
}

pub(super) async fn attempt(add: &Add<'_>, context: &Context<'_>) -> Result<CniResult> {
    let (direct, _locks) = (Direct { add, context }, add.in_time(add.preflight()).await?);
    let (record, plan, published) = add.in_time(direct.prepare()).await?;
    let progress = Progress::begin(add.node, record)?;
    let attach = async {
        let result = direct.attach(&progress, &plan, published).await?;
        direct.admit(&plan).await.map(|()| result)
    };
    let outcome = add.in_time(attach).await;
    if outcome.is_err() {
        undo(direct.undo(progress.record())).await;
    }
    outcome.map_err(|error| if matches!(error, Error::Locked) { Error::Overtaken } else { error })
}

impl Direct<'_> {
    async fn prepare(&self) -> Result<(Record, Plan, Published)> {
        let (add, cluster) = (self.add, &self.context.cluster);
        let (config, attachment) = (&cluster.config, &add.target.attachment);
        if let Some(need) = add.agent_need() {
            agent::wait_for(&add.node.basics.state_dir, need).await?;
        }
        let mtu = add.mtu().await?;
        let mut record = add.new_record(&config.node)?;
        record.datastore = cluster.ledger.identity().cloned();
        let uses_pod_cidr = add.delegate.as_ref().map_or(config.ipam.uses_pod_cidr(), Delegate::uses_pod_cidr);
        let (facts, published) = try_join!(
            cluster.facts(&record.holder, add.delegate.is_none(), uses_pod_cidr, config.datastore.timeout),
            cluster.ledger.published(&record, config.policy == Policy::Unset).err_into(),
        )?;
        log::debug!("read the pools and the pod");
        let wishes = facts.wishes(config, attachment.is_primary())?;
        sweep(self.context, Some(attachment), Depth::Quick).await;
        Ok((record, Plan { facts, wishes, mtu }, published))
    }

    async fn attach(&self, progress: &Progress, plan: &Plan, published: Published) -> Result<CniResult> {
        let (add, outline) = (self.add, progress.record());
        let (host, bare) = (&add.node.netlink, add.veth(&outline, &plan.wishes, plan.mtu));
        // Making the pair is the kernel's slowest step, and fits in the wait for the datastore's commit.
        let make_meanwhile = async {
            let sandbox = add.sandbox.as_ref()?;
            progress.lull().await.then_some(())?;
            yield_now().await;
            Veth { replaces_namesake: false, ..bare.clone() }.make(host, sandbox).await.ok()
        };
        let (made, given) = join!(make_meanwhile, self.obtain(progress, plan));
        let (given, record) = (given?, progress.record());
        let Some(sandbox) = &add.sandbox else {
            return progress.note(|record| record.finished = true).map(|()| given);
        };

        check_mtu(plan.mtu, record.addresses.iter().any(|address| address.is_ipv6()))?;
        let veth = Veth { addresses: &record.addresses, routes: &record.routes, ..bare };
        let facts = add.endpoint_facts(&veth, &plan.wishes)?;
        let publication = Publication { record: &record, facts: &facts, pod: plan.facts.pod.as_ref() };
        let wire = async {
            // Lets the request to publish go out first.
            yield_now().await;
            veth.wire(host, sandbox, made).await
        };
        let (published, wired) = join!(self.context.cluster.ledger.publish(&publication, published), wire);
        let index = wired?;
        published?;
        log::debug!("wired and published {}", veth.host_name);
        progress.note(|record| finish(record, index, facts))?;
        Ok(add.result(&veth, given.dns))
    }

    /// Gets the addresses, and records them as live.
    async fn obtain(&self, progress: &Progress, Plan { facts, wishes, .. }: &Plan) -> Result<CniResult> {
        let given = match &self.add.delegate {
            Some(delegate) => obtain::from_delegate(delegate.clone(), facts, wishes).await,
            None => obtain::from_own_ipam(self.context, progress, facts, wishes, &self.add.requested.addresses).await,
        };
        progress.announce_lull(false);
        let given = given?;
        let addresses = given.addresses();
        log::debug!("got {addresses:?}");
        let routes = self.add.routes(&addresses, &given.routes);
        progress.note(|record| (record.addresses, record.routes) = (addresses, routes))?;
        self.context.node.state.index(&progress.record())?;
        Ok(given)
    }

    /// An agent that follows a migration starts afresh, and hangs up on the calls that it had.
    async fn admit(&self, plan: &Plan) -> Result<()> {
        let ask =
            || agent::admit(&self.context.node.basics.state_dir, &self.add.target.attachment, self.add.agent_need());
        let has_moved = plan.facts.survey.as_ref().is_some_and(|survey| survey.standing().note.is_some());
        let asked_at = Instant::now();
        match ask().await {
            Err(_) if has_moved && asked_at.elapsed() < agent::START_PATIENCE => ask().await,
            outcome => outcome,
        }
    }

    async fn undo(&self, mut record: Record) -> Result<()> {
        let Context { node, document, .. } = self.context;
        let changed_anything = !record.addresses.is_empty() || !record.releases.is_empty();
        if changed_anything {
            detach::remove_link(node, &record, self.add.sandbox.as_ref()).await?;
        }
        // Unlike a file after a kill, this record is known to list all that was sent.
        record.finished = true;
        let mut entry = node.state.enqueue(record);
        release_delegated(node, document, &entry.record, Subject::Inherited).await?;
        if !changed_anything {
            entry.finish();
            return Ok(());
        }
        within(RELEASE_TIMEOUT, settle(self.context, slice::from_mut(&mut entry), Urgency::OwnCall)).await
    }
}
