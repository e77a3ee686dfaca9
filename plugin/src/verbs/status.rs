//! STATUS: go through the motions of an ADD, and take no address.

use std::time::Duration;

use tortie_attachments::socket;
use tortie_ipam::{Error as IpamError, Family};

use super::add::check_mtu;
use super::obtain::{Request, ThisNode, new_holder, read_dns};
use super::sweep::{Depth, sweep};
use super::{Context, configured_delegate};
use crate::agent::{self, Need};
use crate::annotations::Wishes;
use crate::cni::{Attachment, Command};
use crate::config::Document;
use crate::delegate::{Delegate, Subject};
use crate::error::Result;
use crate::felix;
use crate::node::Node;
use crate::persona::Role;

pub async fn status(node: &Node, document: &Document) -> Result<()> {
    Context::open(node, document, None)?.following(async |context| rehearse(context).await).await
}

async fn rehearse(context: &Context<'_>) -> Result<()> {
    let Context { node, document, .. } = context;
    let (cluster, config) = (&context.cluster, context.config());
    node.state.check_writable()?;
    felix::pass_gates(&config.felix, felix::GATE_REQUEST_TIMEOUT).await?;
    agent::confirm(&node.basics.state_dir, &socket::Request::Status, Need::of(config.requires_agent, false)).await?;
    let mtu = if node.basics.persona.role == Role::Interface {
        Some(node.mtu(&config.interface, Duration::ZERO).await?)
    } else {
        None
    };
    read_dns(&config.ipam)?;
    let nobody =
        Attachment { network: node.basics.network.clone(), container_id: String::new(), interface: String::new() };
    let holder = new_holder(&nobody, None, node.name(&config.node, true)?.text, &node.boot_id);
    let delegate = configured_delegate(node, document)?;
    let uses_pod_cidr = delegate.as_ref().map_or(config.ipam.uses_pod_cidr(), Delegate::uses_pod_cidr);
    let (facts, ()) = futures_util::try_join!(
        cluster.facts(&holder, delegate.is_none(), uses_pod_cidr, Duration::ZERO),
        cluster.check_api()
    )?;
    if let Some(delegate) = delegate {
        let delegate = delegate.with_pod_cidrs(|family: Family| facts.pod_cidr(family))?;
        return delegate.forward(Command::Status, Subject::Inherited).await;
    }

    let request = Request::new(context, &facts, &Wishes::default(), &[], None).await?;
    mtu.map_or(Ok(()), |mtu| check_mtu(mtu, request.wants_ipv6))?;
    let (store, host) = (cluster.store()?, ThisNode { context, progress: None, recent_blocks: Vec::new() });
    let look = || tortie_ipam::check_room(store, &host, request.survey, &holder, &request.needs);
    match look().await {
        // A node that is not ready gets no ADD, so no ADD would ever sweep.
        Err(IpamError::Exhausted { .. }) => sweep(context, None, Depth::Thorough).await,
        outcome => return Ok(outcome?),
    }
    Ok(look().await?)
}
