//! CHECK: compare the kernel and the datastore with what the ADD reported.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_attachments::Record;
use tortie_attachments::socket::Request;
use tortie_ipam::Family;
use tortie_wiring::{Link, Sandbox, gateway_for};

use super::{Context, configured_delegate};
use crate::agent::{self, Need};
use crate::call::Target;
use crate::cni::{CniResult, Command, Mac};
use crate::config::{self, Document};
use crate::delegate::Subject;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::persona::Role;

/// `prevResult` has the last word, since a later plugin may have changed the interface.
#[derive(Debug, Default, PartialEq)]
struct Expected {
    addresses: Vec<IpAddr>,
    routes: Vec<IpNetwork>,
    mac: Option<Mac>,
}

pub async fn check(node: &Node, document: &Document, target: &Target) -> Result<()> {
    let mut context = Context::open(node, document, None)?;
    let record = node.state.attached(&target.attachment)?.filter(|record| record.holder.boot_id == node.boot_id);
    let expected = expected(&target.attachment.interface, record.as_ref(), config::previous_result(document)?);
    if record.is_none() && expected.addresses.is_empty() {
        return Err(Error::UnknownContainer(format!("{} is unknown here; ADD it first", target.attachment)));
    }
    if node.basics.persona.role == Role::Interface {
        check_kernel(node, target, record.as_ref(), &expected).await?;
    }
    // The agent knows only of pods that have a record.
    let request = if record.is_some() { Request::Check(target.attachment.clone()) } else { Request::Status };
    let has_host_ports = record.as_ref().is_some_and(|record| !record.port_mappings.is_empty());
    agent::confirm(&node.basics.state_dir, &request, Need::of(context.config().requires_agent, has_host_ports)).await?;
    if let Some(delegate) = configured_delegate(node, document)? {
        return delegate.forward(Command::Check, Subject::Inherited).await;
    }
    let check_booked = async |context: &Context<'_>| {
        context.cluster.ledger.check_not_moved().await?;
        match &record {
            Some(record) => check_recorded(context, record).await,
            None => check_by_handle(context, target, &expected).await,
        }
    };
    context.following(check_booked).await
}

fn expected(interface: &str, record: Option<&Record>, previous: Option<CniResult>) -> Expected {
    let recorded = record.map(|record| (record.addresses.clone(), record.routes.clone())).unwrap_or_default();
    let Some(previous) = previous else { return Expected { addresses: recorded.0, routes: recorded.1, mac: None } };
    let index = previous.interfaces.iter().position(|listed| listed.name == interface && listed.sandbox.is_some());
    let is_on_interface = |at: Option<i64>| at.is_none_or(|at| usize::try_from(at).ok() == index);
    let through_us = previous.routes.iter().filter(|route| route.gw == Some(gateway_for(route.dst.ip())));
    Expected {
        addresses: previous.ips.iter().filter(|ip| is_on_interface(ip.interface)).map(|ip| ip.address.ip()).collect(),
        routes: through_us.map(|route| route.dst).collect(),
        mac: index.and_then(|index| previous.interfaces[index].mac.as_ref()?.parse().ok()),
    }
}

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Broken(fault())) }
}

async fn check_kernel(node: &Node, target: &Target, record: Option<&Record>, expected: &Expected) -> Result<()> {
    let (name, sandbox) = (&target.attachment.interface, Sandbox::open(target.netns.as_deref().unwrap_or_default())?);
    let inner = sandbox
        .netlink
        .link_named(name)
        .await?
        .ok_or_else(|| Error::Broken(format!("the container has no interface {name}")))?;
    let outer = match inner.peer.filter(|_| inner.is_veth) {
        Some(peer) => node.netlink.link_at(peer).await?.filter(|outer| outer.peer == Some(inner.index)),
        None => None,
    };
    let recorded = record.and_then(|record| record.host_link.as_ref()?.index);
    let outer = outer.filter(|outer| recorded.is_none_or(|index| index == outer.index));
    let outer = outer.ok_or_else(|| Error::Broken(format!("{name} is not the end of this attachment's veth")))?;
    ensure(inner.is_running && outer.is_running, || format!("{name} or its host link {} is down", outer.name))?;
    ensure(expected.mac.is_none_or(|mac| inner.mac == Some(mac)), || {
        format!("{name} no longer has the MAC in prevResult")
    })?;
    check_inside(&sandbox, &inner, expected).await?;
    // A later plugin's addresses are its own to route.
    for address in
        expected.addresses.iter().filter(|address| record.is_none_or(|record| record.addresses.contains(address)))
    {
        let routed = node.netlink.link_holding(*address).await? == Some(outer.index);
        ensure(routed, || format!("the node has no route to {address} through {}", outer.name))?;
    }
    Ok(())
}

async fn check_inside(sandbox: &Sandbox, link: &Link, expected: &Expected) -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let wanted: Vec<IpAddr> =
            expected.addresses.iter().copied().filter(|address| Family::of(*address) == family).collect();
        if wanted.is_empty() {
            continue;
        }
        let (addresses, routes) = (sandbox.netlink.addresses(family).await?, sandbox.netlink.routes(family).await?);
        for address in wanted {
            ensure(addresses.contains(&(link.index, address)), || format!("{} lacks address {address}", link.name))?;
        }
        for to in expected.routes.iter().filter(|to| Family::of(to.ip()) == family) {
            let through = Some(gateway_for(to.ip()));
            let present =
                routes.iter().any(|route| (route.destination, route.link, route.gateway) == (*to, link.index, through));
            ensure(present, || format!("the container lacks its route to {to} on {}", link.name))?;
        }
    }
    Ok(())
}

async fn check_recorded(context: &Context<'_>, record: &Record) -> Result<()> {
    ensure(record.finished, || "its ADD did not finish".to_owned())?;
    for release in record.bookings() {
        let address = release.address;
        // The agent may book it to the pod at any moment, so the earlier state is looked for first.
        let mut booked = false;
        for state in record.reserved().filter(|reserved| reserved.address == address).chain([release]) {
            booked = booked || tortie_ipam::is_booked(context.cluster.store()?, state).await?;
        }
        ensure(booked, || format!("the datastore no longer has {address} allocated to this container"))?;
    }
    Ok(())
}

/// For a pod that Calico added.
async fn check_by_handle(context: &Context<'_>, target: &Target, expected: &Expected) -> Result<()> {
    let handle = target.attachment.handle();
    let held = tortie_ipam::held_by_handle(context.cluster.store()?, &handle).await?;
    if held.is_empty() {
        return Err(Error::UnknownContainer(format!(
            "{} has no record and no allocation; ADD it first",
            target.attachment
        )));
    }
    for address in &expected.addresses {
        let booked = held.iter().any(|allocation| allocation.address == *address);
        ensure(booked, || format!("the datastore does not have {address} allocated to this container"))?;
    }
    Ok(())
}
