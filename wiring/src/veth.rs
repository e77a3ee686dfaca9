//! Wiring a routed veth.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ipnetwork::IpNetwork;
use nix::net::if_::if_nametoindex;
use tortie_ipam::Family;

use super::link::End;
use super::netlink::tolerate;
use super::route::KernelRoute;
use super::{Link, Netlink, Sandbox, sysctl};
use crate::Mac;
use crate::error::{Error, Result};

pub const HOST_MAC: Mac = Mac([0xee; 6]);
const GATEWAY_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 1, 1));
/// The link-local address that the host end's MAC gives.
const GATEWAY_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0xecee, 0xeeff, 0xfeee, 0xeeee));
/// Added to a further interface's index, for its metric and its table. It is above IPv6's default metric.
const SECONDARY_BASE: u32 = 2000;
/// The kernel may put off a link's change of state for a second.
const READY_POLLS: u32 = 1000;
/// An IPv6 address waits its turn behind those of every namespace on the node.
const ADDRESS_POLLS: u32 = 5000;
const READY_POLL_PAUSE: Duration = Duration::from_millis(2);

pub fn gateway_for(address: IpAddr) -> IpAddr {
    if address.is_ipv4() { GATEWAY_V4 } else { GATEWAY_V6 }
}

/// All that the kernel is told about one attachment.
#[derive(Clone, Debug)]
pub struct Veth<'a> {
    pub host_name: &'a str,
    pub alias: String,
    pub pod_name: &'a str,
    pub is_primary: bool,
    pub mac: Mac,
    pub mtu: u32,
    pub queues: u32,
    pub allow_forwarding: bool,
    pub addresses: &'a [IpAddr],
    /// Reached through the gateway.
    pub routes: &'a [IpNetwork],
    /// A link that has the name belongs to an older sandbox of the same pod.
    pub replaces_namesake: bool,
}

impl Veth<'_> {
    /// Makes the pair, and returns its host end. It needs neither addresses nor routes.
    pub async fn make(&self, host: &Netlink, sandbox: &Sandbox) -> Result<Link> {
        self.create(host, sandbox).await?;
        // Asking over netlink would make the kernel shut down the queue of a link that has no carrier yet, and wait.
        let index_of = |name: &str| if_nametoindex(name).map_err(|errno| self.failure("keep", errno as i32));
        let (index, peer) = (index_of(self.host_name)?, Some(sandbox.inside(|| index_of(self.pod_name))?));
        // The alias comes before any address, so a link that a kill leaves without one holds none.
        host.set_alias(index, &self.alias).await?;
        let (name, alias, mac) = (self.host_name.to_owned(), Some(self.alias.clone()), Some(HOST_MAC));
        Ok(Link { index, name, alias, mac, mtu: self.mtu, is_running: false, is_veth: true, peer })
    }

    /// Makes the pair unless it is `made` already. Returns the host link's index once packets can pass.
    pub async fn wire(&self, host: &Netlink, sandbox: &Sandbox, made: Option<Link>) -> Result<u32> {
        let link = match made {
            Some(link) => link,
            None => self.make(host, sandbox).await?,
        };
        let pod_link = link.peer.ok_or_else(|| self.failure("keep", libc::ENODEV))?;
        let families = self.families();
        sysctl::apply(&sysctl::for_host_link(self.host_name, &families))?;
        sandbox.inside(|| sysctl::apply(&sysctl::for_pod(self.pod_name, &families, self.allow_forwarding)))?;
        if families.contains(&Family::V6) {
            // The kernel would make this address itself, but later, and not on every configuration.
            tolerate(libc::EEXIST, host.add_address(link.index, GATEWAY_V6, 64).await)?;
        }
        self.configure_pod(&sandbox.netlink, pod_link).await?;
        self.configure_host(host, link.index).await?;
        self.wait_until_running(host, link.index).await?;
        if families.contains(&Family::V6) {
            self.wait_until_running(&sandbox.netlink, pod_link).await?;
        }
        for address in self.addresses.iter().filter(|address| address.is_ipv6()) {
            wait_until_receiving(&sandbox.netlink, *address).await?;
        }
        Ok(link.index)
    }

    fn families(&self) -> Vec<Family> {
        let has = |family: &Family| self.addresses.iter().any(|address| Family::of(*address) == *family);
        [Family::V4, Family::V6].into_iter().filter(has).collect()
    }

    fn failure(&self, verb: &str, errno: i32) -> Error {
        Error::Kernel { step: format!("{verb} link {}", self.host_name), source: io::Error::from_raw_os_error(errno) }
    }

    async fn create(&self, host: &Netlink, sandbox: &Sandbox) -> Result<()> {
        let create = || {
            let (near, far) = (End { name: self.host_name, mac: HOST_MAC }, End { name: self.pod_name, mac: self.mac });
            host.create_veth(near, far, sandbox.fd(), self.mtu, self.queues)
        };
        match create().await {
            Err(error) if error.is_errno(libc::EEXIST) && self.replaces_namesake => {
                if let Some(older) = host.link_named(self.host_name).await?.filter(|link| link.is_veth) {
                    log::info!("took {} from the pod's older sandbox", self.host_name);
                    host.delete_link(&older).await?;
                }
                create().await
            }
            created => created,
        }
    }

    async fn configure_pod(&self, pod: &Netlink, link: u32) -> Result<()> {
        pod.raise(link).await?;
        for address in self.addresses {
            pod.add_address(link, *address, Family::of(*address).bits()).await?;
        }
        for family in self.families() {
            let gateway = if family == Family::V4 { GATEWAY_V4 } else { GATEWAY_V6 };
            pod.add_permanent_neighbour(link, gateway, HOST_MAC).await?;
        }
        let secondary = Some(SECONDARY_BASE + link);
        for route in self.pod_routes(link) {
            let behind_others = KernelRoute { metric: secondary, ..route };
            match pod.add_route(if self.is_primary { route } else { behind_others }).await {
                // Another plugin's interface got there first.
                Err(error) if error.is_errno(libc::EEXIST) && self.is_primary => pod.add_route(behind_others).await?,
                added => added?,
            }
            if !self.is_primary {
                pod.add_route(KernelRoute { table: secondary, ..route }).await?;
            }
        }
        // Replies must leave by the interface that has their source address, or the node's rp_filter drops them.
        for address in self.addresses.iter().filter(|_| !self.is_primary) {
            pod.add_source_rule(*address, SECONDARY_BASE + link).await?;
        }
        Ok(())
    }

    fn pod_routes(&self, link: u32) -> Vec<KernelRoute> {
        let to_gateway = self.families().contains(&Family::V4).then(|| KernelRoute::new(GATEWAY_V4.into(), link));
        let through_gateway =
            |to: &IpNetwork| KernelRoute { gateway: Some(gateway_for(to.ip())), ..KernelRoute::new(*to, link) };
        let others = self.routes.iter().filter(|to| **to != GATEWAY_V4.into());
        to_gateway.into_iter().chain(others.map(through_gateway)).collect()
    }

    async fn configure_host(&self, host: &Netlink, link: u32) -> Result<()> {
        for address in self.addresses {
            match host.add_route(KernelRoute::new((*address).into(), link)).await {
                // Felix may have seen the endpoint already.
                Err(error) if error.is_errno(libc::EEXIST) && host.link_holding(*address).await? == Some(link) => {}
                added => added?,
            }
        }
        // Changing the pod's MAC, as the tuning plugin does, wipes its permanent neighbours. The pod then asks by ARP,
        // and proxy ARP answers only for what the node can route. Failing that, the gateway is made local to this link.
        if self.families().contains(&Family::V4) && host.route_to(GATEWAY_V4).await?.is_none_or(|route| route.is_local)
        {
            host.append_route(KernelRoute { is_local: true, ..KernelRoute::new(GATEWAY_V4.into(), link) }).await?;
        }
        Ok(())
    }

    /// A link drops what it is given until the kernel has dealt with its carrier. Asking hurries that along.
    async fn wait_until_running(&self, netlink: &Netlink, link: u32) -> Result<()> {
        for _ in 0..READY_POLLS {
            match netlink.link_at(link).await? {
                Some(found) if found.is_running => return Ok(()),
                Some(_) => tokio::time::sleep(READY_POLL_PAUSE).await,
                None => return Err(self.failure("keep", libc::ENODEV)),
            }
        }
        Err(self.failure("start", libc::ETIMEDOUT))
    }
}

/// A new IPv6 address can send at once, but hears nothing until a kernel worker has given it its multicast group and
/// then its local route. The worker goes in order, so by then it has done the gateway's address too.
async fn wait_until_receiving(pod: &Netlink, address: IpAddr) -> Result<()> {
    for _ in 0..ADDRESS_POLLS {
        if pod.route_to(address).await?.is_some_and(|route| route.is_local) {
            return Ok(());
        }
        tokio::time::sleep(READY_POLL_PAUSE).await;
    }
    let source = io::Error::from_raw_os_error(libc::ETIMEDOUT);
    Err(Error::Kernel { step: format!("start receiving on address {address}"), source })
}
