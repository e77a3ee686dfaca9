//! The changes that the suite makes itself, to build a host or to set a scene for a plugin.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use ipnetwork::IpNetwork;
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags};
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::{LinkUnspec, LinkVeth, RouteMessageBuilder};

use super::state::{Address, Route};
use super::{Link, Netns};

impl Netns {
    /// Makes a link that has carrier and leads nowhere: a veth whose other end is in `far_side`.
    pub fn add_dead_end(&self, name: &str, far_side: &Self) -> io::Result<Link> {
        let far_file = File::open(far_side.path())?;
        let peer = LinkUnspec::new_with_name(name).setns_by_fd(far_file.as_raw_fd()).build();
        let pair = LinkVeth::new(name, name).set_info_data(InfoData::Veth(InfoVeth::Peer(peer))).up().build();
        self.netlink(async |handle| handle.link().add(pair).execute().await)?;
        far_side.raise(name)?;
        self.state()?.link(name).cloned().ok_or_else(|| io::Error::other(format!("link {name} vanished")))
    }

    pub fn raise(&self, name: &str) -> io::Result<()> {
        self.netlink(async |handle| handle.link().set(LinkUnspec::new_with_name(name).up().build()).execute().await)
    }

    pub fn add_address(&self, link: &Link, address: IpNetwork) -> io::Result<()> {
        self.netlink(async |handle| {
            let mut request = handle.address().add(link.index, address.ip(), address.prefix()).replace();
            if address.is_ipv6() {
                request.message_mut().attributes.push(AddressAttribute::Flags(AddressFlags::Nodad));
            }
            request.execute().await
        })
    }

    pub fn add_route(&self, destination: IpNetwork, gateway: IpAddr) -> io::Result<()> {
        let route = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(destination.ip(), destination.prefix())
            .and_then(|route| route.gateway(gateway))
            .map_err(io::Error::other)?;
        self.netlink(async |handle| handle.route().add(route.build()).execute().await)
    }

    pub fn remove_link(&self, link: &Link) -> io::Result<()> {
        self.netlink(async |handle| handle.link().del(link.index).execute().await)
    }

    pub fn remove_address(&self, address: &Address) -> io::Result<()> {
        self.netlink(async |handle| handle.address().del(address.message.clone()).execute().await)
    }

    pub fn remove_route(&self, route: &Route) -> io::Result<()> {
        self.netlink(async |handle| handle.route().del(route.message.clone()).execute().await)
    }
}
