//! The interface that an ADD makes, as the kernel, the datastore and the runtime are each told of it.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_attachments::{EndpointFacts, Record};
use tortie_wiring::{HOST_MAC, Veth, gateway_for};

use super::Add;
use crate::addressing;
use crate::annotations::Wishes;
use crate::cni::{Address, CniResult, Dns, Interface, Mac, Route, Version};
use crate::config::Policy;
use crate::error::{Error, Result};
use crate::persona::Dialect;

const IPV6_LEAST_MTU: u32 = 1280;

pub fn check_mtu(mtu: u32, has_ipv6: bool) -> Result<()> {
    if has_ipv6 && mtu < IPV6_LEAST_MTU {
        return Err(Error::Config(format!(
            "the MTU is {mtu}, and IPv6 needs {IPV6_LEAST_MTU}; set mtu to that or more"
        )));
    }
    Ok(())
}

pub(super) fn finish(record: &mut Record, host_index: u32, facts: EndpointFacts) {
    record.host_link.iter_mut().for_each(|link| link.index = Some(host_index));
    record.endpoint = Some(facts);
    record.finished = true;
}

impl Add<'_> {
    pub(super) fn endpoint_facts(&self, veth: &Veth<'_>, wishes: &Wishes) -> Result<EndpointFacts> {
        let policy = self.config.policy;
        Ok(EndpointFacts {
            mac: veth.mac.to_string(),
            describes_pod: policy == Policy::Kubernetes && self.target.args.pod.is_some(),
            needs_profile: policy == Policy::Unset,
            floating_ips: wishes.floating_pairs(veth.addresses)?,
            source_prefixes: wishes.source_prefixes.clone(),
        })
    }

    pub(super) fn routes(&self, addresses: &[IpAddr], listed: &[Route]) -> Vec<IpNetwork> {
        addressing::pod_routes(addresses, listed, self.keeps_default_routes())
    }

    fn keeps_default_routes(&self) -> bool {
        let as_calico_outside_kubernetes =
            self.node.basics.persona.dialect == Dialect::Calico && self.target.args.pod.is_none();
        self.config.interface.include_default_routes
            || self.delegate.as_ref().is_some_and(|delegate| as_calico_outside_kubernetes || !delegate.is_host_local())
    }

    pub(super) fn veth<'r>(&self, record: &'r Record, wishes: &Wishes, mtu: u32) -> Veth<'r> {
        let (config, attachment) = (&self.config.interface, &self.target.attachment);
        Veth {
            host_name: record.host_link.as_ref().map_or("", |link| &link.name),
            alias: tortie_attachments::alias(attachment),
            pod_name: &record.holder.interface,
            is_primary: attachment.is_primary(),
            mac: wishes.mac.or(self.requested.mac).unwrap_or_else(Mac::random),
            mtu,
            queues: config.queues,
            allow_forwarding: config.allow_forwarding,
            addresses: &record.addresses,
            routes: &record.routes,
            replaces_namesake: record.holder.pod.is_some(),
        }
    }

    /// What the pod really has, whatever prefix and gateway the IPAM gave.
    pub(super) fn result(&self, veth: &Veth<'_>, dns: Dns) -> CniResult {
        let mtu = Some(veth.mtu).filter(|_| self.node.basics.version >= Version::V1_1_0);
        let end = |name: &str, mac: Mac, sandbox: Option<String>| Interface {
            name: name.to_owned(),
            mac: Some(mac.to_string()),
            mtu,
            sandbox,
            ..Interface::default()
        };
        let address =
            |ip: &IpAddr| Address { interface: Some(1), address: (*ip).into(), gateway: Some(gateway_for(*ip)) };
        CniResult {
            interfaces: vec![
                end(veth.host_name, HOST_MAC, None),
                end(veth.pod_name, veth.mac, self.target.netns.clone()),
            ],
            ips: veth.addresses.iter().map(address).collect(),
            routes: veth.routes.iter().map(|to| Route::new(*to, Some(gateway_for(to.ip())))).collect(),
            dns: if dns.is_empty() { self.config.interface.dns.clone() } else { dns },
        }
    }
}
