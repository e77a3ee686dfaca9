//! ADD: check, record the intent, get addresses, then wire and publish. The addresses come from the agent's reserve if
//! it will serve, and else straight from the datastore.

mod direct;
mod interface;
mod preflight;
mod reserved;

use std::time::Duration;

use tokio::time::Instant;
use tortie_attachments::{PortMapping, Record};
use tortie_wiring::Sandbox;

pub(super) use self::interface::check_mtu;
use super::obtain::new_holder;
use super::{Context, configured_delegate, outline};
use crate::agent::Need;
use crate::call::{CALL_TIMEOUT, Target, within};
use crate::cni::{CniResult, process_variables};
use crate::config::{self, Config, Document, NodeConfig, Requested};
use crate::delegate::Delegate;
use crate::error::Result;
use crate::felix;
use crate::node::Node;
use crate::persona::Role;

/// The part of a call's time that is kept back for undoing it.
const UNDO_TIMEOUT: Duration = Duration::from_secs(10);

struct Add<'a> {
    node: &'a Node,
    document: &'a Document,
    config: &'a Config,
    target: &'a Target,
    /// Absent when another plugin makes the interface.
    sandbox: Option<Sandbox>,
    delegate: Option<Delegate>,
    requested: Requested,
    port_mappings: Vec<PortMapping>,
    deadline: Instant,
}

pub async fn add(node: &Node, document: &Document, target: &Target) -> Result<CniResult> {
    let deadline = Instant::now() + CALL_TIMEOUT - UNDO_TIMEOUT;
    let config = &Config::parse(document, &node.basics, &process_variables)?;
    let requested = Requested::parse(document, &target.args)?;
    let port_mappings = config::port_mappings(document, node.basics.persona, config.requires_agent)?;
    let makes_interface = node.basics.persona.role == Role::Interface;
    let previous = config::previous_result(document)?.filter(|_| makes_interface);
    let sandbox = target.netns.as_deref().filter(|_| makes_interface).map(Sandbox::open).transpose()?;
    let delegate = configured_delegate(node, document)?;
    delegate.as_ref().map(Delegate::find).transpose()?;
    let add = Add { node, document, config, target, sandbox, delegate, requested, port_mappings, deadline };

    // Boxed, so that a call touches only the memory of the path that it takes.
    let result = match Box::pin(reserved::attempt(&add)).await? {
        Some(result) => result,
        None => {
            let mut context = Context::connect(node, document, config.clone(), None)?;
            Box::pin(context.following(async |context| direct::attempt(&add, context).await)).await?
        }
    };
    if let Some(pod) = target.args.pod.as_ref().filter(|_| makes_interface) {
        felix::wait_for_policy(&config.felix, pod, &target.attachment.interface).await;
    }
    Ok(previous.unwrap_or_default().followed_by(result))
}

impl Add<'_> {
    fn agent_need(&self) -> Option<Need> {
        Need::of(self.config.requires_agent, !self.port_mappings.is_empty())
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        within(self.deadline.saturating_duration_since(Instant::now()), work).await
    }

    /// Each has an attempt of its own. The datastore is for the caller to fill in.
    fn new_record(&self, naming: &NodeConfig) -> Result<Record> {
        let (node, Target { attachment, args, .. }) = (self.node, self.target);
        let holder = new_holder(attachment, args.pod.clone(), node.name(naming, true)?.text, &node.boot_id);
        let mut record = outline(node, self.document, Record::new(holder))?;
        record.endpoint_namespace.clone_from(&args.test_namespace);
        record.pod_uid.clone_from(&args.pod_uid);
        record.port_mappings.clone_from(&self.port_mappings);
        Ok(record)
    }
}

async fn undo(work: impl Future<Output = Result<()>>) {
    within(UNDO_TIMEOUT, work).await.unwrap_or_else(|error| log::warn!("undoing it is left to a later call: {error}"));
}
