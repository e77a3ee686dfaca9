//! ADD: check, read, record the intent, get addresses, then wire and publish. One undo covers every failure.

use std::slice;
use std::time::Duration;

use futures_util::{TryFutureExt, join, try_join};
use tokio::task::yield_now;
use tokio::time::Instant;
use tortie_attachments::{ContainerLocks, EndpointFacts, Folder, Loaded, PortMapping, Record, RecordName};
use tortie_bookkeeping::detach::{self, LINGER_PAUSE, LINGER_POLLS, Presence};
use tortie_bookkeeping::{Publication, Published, Urgency};
use tortie_wiring::{HOST_MAC, Sandbox, Veth, gateway_for};

use super::obtain::{self, Progress, new_holder};
use super::settle::{release_delegated, settle};
use super::sweep::{Depth, sweep};
use super::{Context, RELEASE_TIMEOUT, configured_delegate, outline};
use crate::agent::{self, Need};
use crate::annotations::Wishes;
use crate::call::{CALL_TIMEOUT, Target, within};
use crate::cluster::Facts;
use crate::cni::{Address, CniResult, Interface, Mac, Route, Version};
use crate::config::{self, Document, Policy, Requested};
use crate::delegate::{Delegate, Subject};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::persona::{Dialect, Role};
use crate::{addressing, felix};

const IPV6_LEAST_MTU: u32 = 1280;
/// The part of a call's time that is kept back for undoing it.
const UNDO_TIMEOUT: Duration = Duration::from_secs(10);

struct Add<'a> {
    context: &'a Context<'a>,
    target: &'a Target,
    /// Absent when another plugin makes the interface.
    sandbox: Option<Sandbox>,
    delegate: Option<Delegate>,
    requested: Requested,
    port_mappings: Vec<PortMapping>,
}

/// What was learnt before anything was changed.
struct Plan {
    facts: Facts,
    wishes: Wishes,
    mtu: u32,
}

pub async fn add(node: &Node, document: &Document, target: &Target) -> Result<CniResult> {
    let deadline = Instant::now() + CALL_TIMEOUT - UNDO_TIMEOUT;
    Context::open(node, document, None)?.following(async |context| attempt(context, target, deadline).await).await
}

async fn attempt(context: &Context<'_>, target: &Target, deadline: Instant) -> Result<CniResult> {
    let Context { node, document, .. } = context;
    let requested = Requested::parse(document, &target.args)?;
    let port_mappings = config::port_mappings(document, node.basics.persona, context.config().requires_agent)?;
    let makes_interface = node.basics.persona.role == Role::Interface;
    let previous = config::previous_result(document)?.filter(|_| makes_interface);
    let sandbox = target.netns.as_deref().filter(|_| makes_interface).map(Sandbox::open).transpose()?;
    let delegate = configured_delegate(node, document)?;
    delegate.as_ref().map(Delegate::find).transpose()?;
    let add = Add { context, target, sandbox, delegate, requested, port_mappings };

    let time_left = || deadline.saturating_duration_since(Instant::now());
    let locks = ContainerLocks::open(&node.basics.state_dir)?;
    let (record, plan, published) = within(time_left(), add.prepare(&locks)).await?;
    let progress = Progress::begin(node, record)?;
    let attach = async {
        let result = add.attach(&progress, &plan, published).await?;
        add.admit(&plan).await.map(|()| result)
    };
    match within(time_left(), attach).await {
        Ok(result) => {
            if let Some(pod) = target.args.pod.as_ref().filter(|_| makes_interface) {
                felix::wait_for_policy(&context.config().felix, pod, &target.attachment.interface).await;
            }
            Ok(previous.unwrap_or_default().followed_by(result))
        }
        Err(error) => {
            within(UNDO_TIMEOUT, add.undo(progress.record()))
                .await
                .unwrap_or_else(|error| log::warn!("undoing it is left to a later call: {error}"));
            Err(if matches!(error, Error::Locked) { Error::Overtaken } else { error })
        }
    }
}

pub(super) fn check_mtu(mtu: u32, has_ipv6: bool) -> Result<()> {
    if has_ipv6 && mtu < IPV6_LEAST_MTU {
        return Err(Error::Config(format!(
            "the MTU is {mtu}, and IPv6 needs {IPV6_LEAST_MTU}; set mtu to that or more"
        )));
    }
    Ok(())
}

impl Add<'_> {
    fn agent_need(&self) -> Option<Need> {
        Need::of(self.context.config().requires_agent, !self.port_mappings.is_empty())
    }

    /// An agent that follows a migration starts afresh, and hangs up on the calls that it had.
    async fn admit(&self, plan: &Plan) -> Result<()> {
        let ask = || agent::admit(&self.context.node.basics.state_dir, &self.target.attachment, self.agent_need());
        let has_moved = plan.facts.survey.as_ref().is_some_and(|survey| survey.standing().note.is_some());
        let asked_at = Instant::now();
        match ask().await {
            Err(_) if has_moved && asked_at.elapsed() < agent::START_PATIENCE => ask().await,
            outcome => outcome,
        }
    }

    async fn prepare(&self, locks: &ContainerLocks) -> Result<(Record, Plan, Published)> {
        let Context { node, document, cluster } = self.context;
        let (config, attachment) = (&cluster.config, &self.target.attachment);
        locks.lock(&RecordName::of(attachment)).await?;
        self.refuse_second_add().await?;
        felix::pass_gates(&config.felix, felix::GATE_TIMEOUT).await?;
        if let Some(need) = self.agent_need() {
            agent::wait_for(&node.basics.state_dir, need).await?;
        }
        let mtu = if self.sandbox.is_some() { node.mtu(&config.interface, agent::START_PATIENCE).await? } else { 0 };

        let holder =
            new_holder(attachment, self.target.args.pod.clone(), node.name(&config.node, true)?.text, &node.boot_id);
        let mut record = outline(node, document, Record::new(holder))?;
        record.endpoint_namespace = self.target.args.test_namespace.clone();
        record.datastore = cluster.ledger.identity().cloned();
        record.pod_uid.clone_from(&self.target.args.pod_uid);
        record.port_mappings.clone_from(&self.port_mappings);
        let uses_pod_cidr = self.delegate.as_ref().map_or(config.ipam.uses_pod_cidr(), Delegate::uses_pod_cidr);
        let (facts, published) = try_join!(
            cluster.facts(&record.holder, self.delegate.is_none(), uses_pod_cidr, config.datastore.timeout),
            cluster.ledger.published(&record, config.policy == Policy::Unset).err_into(),
        )?;
        log::debug!("read the pools and the pod");
        let wishes = facts.wishes(cluster, attachment.is_primary())?;
        sweep(self.context, Some(attachment), Depth::Quick).await;
        Ok((record, Plan { facts, wishes, mtu }, published))
    }

    /// What a dead or killed ADD of the same attachment left is queued for release instead.
    async fn refuse_second_add(&self) -> Result<()> {
        let (node, attachment) = (self.context.node, &self.target.attachment);
        let attached = || Error::AlreadyAttached(format!("{attachment} already exists; DEL it before adding it again"));
        match node.state.load(Folder::Attachments, &RecordName::of(attachment))? {
            Loaded::Whole(older) if older.finished && !self.dies_shortly(&older).await? => return Err(attached()),
            Loaded::Whole(older) => {
                detach::remove_link(node, &older, self.sandbox.as_ref()).await?;
                node.state.enqueue(*older);
            }
            Loaded::Newer => return Err(attached()),
            Loaded::Missing | Loaded::Damaged => {}
        }
        match &self.sandbox {
            Some(sandbox) if sandbox.netlink.link_named(&attachment.interface).await?.is_some() => {
                Err(Error::AlreadyAttached(format!(
                    "the container already has an interface {}; DEL it first, or use another CNI_IFNAME",
                    attachment.interface
                )))
            }
            _ => Ok(()),
        }
    }

    async fn dies_shortly(&self, older: &Record) -> Result<bool> {
        let node = self.context.node;
        for _ in 0..LINGER_POLLS {
            if detach::is_dead(node, older).await? {
                return Ok(true);
            }
            let Some(sandbox) = &self.sandbox else { break };
            let is_here = sandbox.netlink.link_named(&older.holder.interface).await?.is_some();
            if is_here || matches!(detach::host_link(node, older).await?, Presence::Unknowable) {
                break;
            }
            tokio::time::sleep(LINGER_PAUSE).await;
        }
        Ok(false)
    }

    async fn attach(&self, progress: &Progress, plan: &Plan, published: Published) -> Result<CniResult> {
        let (context, outline) = (self.context, progress.record());
        let (host, bare) = (&context.node.netlink, self.veth(&outline, plan));
        // Making the pair is the kernel's slowest step, and fits in the wait for the datastore's commit.
        let make_meanwhile = async {
            let sandbox = self.sandbox.as_ref()?;
            progress.lull().await.then_some(())?;
            yield_now().await;
            Veth { replaces_namesake: false, ..bare.clone() }.make(host, sandbox).await.ok()
        };
        let (made, given) = join!(make_meanwhile, self.obtain(progress, plan));
        let (given, record) = (given?, progress.record());
        let Some(sandbox) = &self.sandbox else {
            return progress.note(|record| record.finished = true).map(|()| given);
        };

        check_mtu(plan.mtu, record.addresses.iter().any(|address| address.is_ipv6()))?;
        let veth = Veth { addresses: &record.addresses, routes: &record.routes, ..bare };
        let facts = self.endpoint_facts(&veth, &plan.wishes)?;
        let publication = Publication { record: &record, facts: &facts, pod: plan.facts.pod.as_ref() };
        let wire = async {
            // Lets the request to publish go out first.
            yield_now().await;
            veth.wire(host, sandbox, made).await
        };
        let (published, wired) = join!(context.cluster.ledger.publish(&publication, published), wire);
        let index = wired?;
        published?;
        log::debug!("wired and published {}", veth.host_name);
        progress.note(|record| {
            record.host_link.iter_mut().for_each(|link| link.index = Some(index));
            record.endpoint = Some(facts);
            record.finished = true;
        })?;
        Ok(self.result(&veth, given))
    }

    fn endpoint_facts(&self, veth: &Veth<'_>, wishes: &Wishes) -> Result<EndpointFacts> {
        let policy = self.context.config().policy;
        Ok(EndpointFacts {
            mac: veth.mac.to_string(),
            describes_pod: policy == Policy::Kubernetes && self.target.args.pod.is_some(),
            needs_profile: policy == Policy::Unset,
            floating_ips: wishes.floating_pairs(veth.addresses)?,
            source_prefixes: wishes.source_prefixes.clone(),
        })
    }

    /// Gets the addresses, and records them as live.
    async fn obtain(&self, progress: &Progress, Plan { facts, wishes, .. }: &Plan) -> Result<CniResult> {
        let given = match &self.delegate {
            Some(delegate) => obtain::from_delegate(delegate.clone(), facts, wishes).await,
            None => obtain::from_own_ipam(self.context, progress, facts, wishes, &self.requested.addresses).await,
        };
        progress.announce_lull(false);
        let given = given?;
        let addresses = given.addresses();
        log::debug!("got {addresses:?}");
        let routes = addressing::pod_routes(&addresses, &given.routes, self.keeps_default_routes());
        progress.note(|record| (record.addresses, record.routes) = (addresses, routes))?;
        self.context.node.state.index(&progress.record())?;
        Ok(given)
    }

    fn keeps_default_routes(&self) -> bool {
        let as_calico_outside_kubernetes =
            self.context.node.basics.persona.dialect == Dialect::Calico && self.target.args.pod.is_none();
        self.context.config().interface.include_default_routes
            || self.delegate.as_ref().is_some_and(|delegate| as_calico_outside_kubernetes || !delegate.is_host_local())
    }

    fn veth<'r>(&self, record: &'r Record, plan: &Plan) -> Veth<'r> {
        let (config, attachment, mtu) = (&self.context.config().interface, &self.target.attachment, plan.mtu);
        Veth {
            host_name: record.host_link.as_ref().map_or("", |link| &link.name),
            alias: tortie_attachments::alias(attachment),
            pod_name: &record.holder.interface,
            is_primary: attachment.is_primary(),
            mac: plan.wishes.mac.or(self.requested.mac).unwrap_or_else(Mac::random),
            mtu,
            queues: config.queues,
            allow_forwarding: config.allow_forwarding,
            addresses: &record.addresses,
            routes: &record.routes,
            replaces_namesake: record.holder.pod.is_some(),
        }
    }

    /// What the pod really has, whatever prefix and gateway the IPAM gave.
    fn result(&self, veth: &Veth<'_>, given: CniResult) -> CniResult {
        let mtu = Some(veth.mtu).filter(|_| self.context.node.basics.version >= Version::V1_1_0);
        let end = |name: &str, mac: Mac, sandbox: Option<String>| Interface {
            name: name.to_owned(),
            mac: Some(mac.to_string()),
            mtu,
            sandbox,
            ..Interface::default()
        };
        let address = |ip: &std::net::IpAddr| Address {
            interface: Some(1),
            address: (*ip).into(),
            gateway: Some(gateway_for(*ip)),
        };
        CniResult {
            interfaces: vec![
                end(veth.host_name, HOST_MAC, None),
                end(veth.pod_name, veth.mac, self.target.netns.clone()),
            ],
            ips: veth.addresses.iter().map(address).collect(),
            routes: veth.routes.iter().map(|to| Route::new(*to, Some(gateway_for(to.ip())))).collect(),
            dns: if given.dns.is_empty() { self.context.config().interface.dns.clone() } else { given.dns },
        }
    }

    async fn undo(&self, mut record: Record) -> Result<()> {
        let Context { node, document, .. } = self.context;
        let changed_anything = !record.addresses.is_empty() || !record.releases.is_empty();
        if changed_anything {
            detach::remove_link(node, &record, self.sandbox.as_ref()).await?;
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
