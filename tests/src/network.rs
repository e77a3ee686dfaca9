//! Dual-stack subnets joined by a router, which has no route to pods and none out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicU8, Ordering};

use crate::{Host, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subnet {
    /// The control plane's.
    Near,
    Far,
    /// For hosts that are no nodes.
    Outside,
}

impl Subnet {
    fn bridge(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The router is host 1.
    fn addresses(self, host: u8) -> (Ipv4Addr, Ipv6Addr) {
        (Ipv4Addr::new(198, 18, self as u8, host), Ipv6Addr::new(0x2001, 0xdb8, self as u16, 0, 0, 0, 0, host.into()))
    }
}

pub struct Network {
    pub router: Host,
    next_host: AtomicU8,
}

impl Default for Network {
    fn default() -> Self {
        Self::new()
    }
}

impl Network {
    pub fn new() -> Self {
        let router = Host::new("hub");
        router.set_address(Subnet::Near.addresses(1).0);
        router.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding");
        router.run("echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad");
        for subnet in [Subnet::Near, Subnet::Far, Subnet::Outside] {
            let (bridge, (v4, v6)) = (subnet.bridge(), subnet.addresses(1));
            // Without a MAC of its own, a bridge changes it as ports come and go.
            router.run(&format!(
                "ip link add {bridge} address 02:00:00:00:00:01 up type bridge mcast_snooping 0
                 ip address add {v4}/24 dev {bridge}; ip address add {v6}/64 dev {bridge} nodad"
            ));
        }
        Self { router, next_host: AtomicU8::new(2) }
    }

    /// A new host, joined by its `eth0`, with default routes through the router.
    pub fn join(&self, name: &str, subnet: Subnet) -> Host {
        let number = self.next_host.fetch_add(1, Ordering::Relaxed);
        let (host, (v4, v6), (router_v4, router_v6)) = (Host::new(name), subnet.addresses(number), subnet.addresses(1));
        host.set_address(v4);
        let (port, bridge, netns) = (format!("port{number}"), subnet.bridge(), host.netns().display());
        self.router.run(&format!("ip link add {port} master {bridge} up type veth peer name eth0 netns {netns}"));
        // The kernel notes a new carrier up to a second late. Showing the link hurries it.
        host.run(&format!(
            "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up; ip link show eth0
             ip address add {v4}/24 dev eth0; ip address add {v6}/64 dev eth0 nodad
             ip route add default via {router_v4}; ip route add default via {router_v6}"
        ));
        let details = format!("ip -details link show {port}");
        wait_until("the bridge port", || self.router.run(&details).contains("forwarding"));
        host
    }
}

/// The IPv4 and IPv6 addresses of a host of a [`Network`].
pub fn addresses_of(host: &Host) -> [IpAddr; 2] {
    let [_, _, subnet, number] = host.address().octets();
    [host.address().into(), Ipv6Addr::new(0x2001, 0xdb8, subnet.into(), 0, 0, 0, 0, number.into()).into()]
}
