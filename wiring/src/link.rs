//! Finding, making and removing links.

use std::os::fd::RawFd;
use std::pin::pin;

use futures_util::TryStreamExt;
use rtnetlink::packet_route::link::{
    InfoData, InfoKind, InfoVeth, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use rtnetlink::{LinkGetRequest, LinkMessageBuilder, LinkUnspec, LinkVeth};

use super::Netlink;
use super::netlink::{refused, tolerate};
use crate::Mac;
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub alias: Option<String>,
    pub mac: Option<Mac>,
    pub mtu: u32,
    /// Up, with a carrier, and ready to send.
    pub is_running: bool,
    pub is_veth: bool,
    /// The index of a veth's other end, in that end's namespace.
    pub peer: Option<u32>,
}

pub(super) struct End<'a> {
    pub name: &'a str,
    pub mac: Mac,
}

impl From<LinkMessage> for Link {
    fn from(message: LinkMessage) -> Self {
        let is_running = message.header.flags.contains(LinkFlags::Up | LinkFlags::Running | LinkFlags::LowerUp);
        let mut link = Self { index: message.header.index, is_running, ..Self::default() };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::IfAlias(alias) => link.alias = Some(alias),
                LinkAttribute::Address(bytes) => link.mac = bytes.try_into().ok().map(Mac),
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Link(peer) => link.peer = Some(peer),
                LinkAttribute::LinkInfo(infos) => link.is_veth = infos.contains(&LinkInfo::Kind(InfoKind::Veth)),
                _ => {}
            }
        }
        link
    }
}

impl Netlink {
    pub async fn link_named(&self, name: &str) -> Result<Option<Link>> {
        // The kernel answers a name that is too long with an error.
        if name.len() >= libc::IFNAMSIZ {
            return Ok(None);
        }
        find(self.0.link().get().match_name(name)).await
    }

    pub async fn link_at(&self, index: u32) -> Result<Option<Link>> {
        find(self.0.link().get().match_index(index)).await
    }

    /// The UDP port that a VXLAN link sends to.
    pub async fn vxlan_port(&self, index: u32) -> Result<Option<u16>> {
        let request = self.0.link().get().match_index(index);
        let found = pin!(request.execute()).try_next().await.map_err(refused("look a link up"))?;
        let attributes = found.into_iter().flat_map(|link| link.attributes);
        let infos = attributes.flat_map(|it| if let LinkAttribute::LinkInfo(infos) = it { infos } else { Vec::new() });
        let mut settings =
            infos.flat_map(|it| if let LinkInfo::Data(InfoData::Vxlan(settings)) = it { settings } else { Vec::new() });
        Ok(settings.find_map(|it| if let InfoVxlan::Port(port) = it { Some(port) } else { None }))
    }

    /// By index, which is not reused, so that a link that has since taken the name is safe.
    pub async fn delete_link(&self, link: &Link) -> Result<()> {
        let deleted = self.0.link().del(link.index).execute().await;
        tolerate(libc::ENODEV, deleted.map_err(refused(format!("delete link {}", link.name))))
    }

    /// One message makes both ends, each in its namespace. The kernel lets only the near end be up in it.
    pub(super) async fn create_veth(
        &self,
        near: End<'_>,
        far: End<'_>,
        netns: RawFd,
        mtu: u32,
        queues: u32,
    ) -> Result<()> {
        fn describe<T>(builder: LinkMessageBuilder<T>, end: &End<'_>, mtu: u32, queues: u32) -> LinkMessageBuilder<T> {
            let sized = builder.name(end.name).address(end.mac.0.to_vec()).mtu(mtu);
            sized
                .append_extra_attribute(LinkAttribute::NumTxQueues(queues))
                .append_extra_attribute(LinkAttribute::NumRxQueues(queues))
        }
        let peer = describe(LinkMessageBuilder::<LinkUnspec>::new(), &far, mtu, queues).setns_by_fd(netns).build();
        let pair = describe(LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth), &near, mtu, queues);
        let message = pair.set_info_data(InfoData::Veth(InfoVeth::Peer(peer))).up().build();
        let step = format!("create the veth pair {} and {}", near.name, far.name);
        self.0.link().add(message).execute().await.map_err(refused(step))
    }

    pub(super) async fn set_alias(&self, link: u32, alias: &str) -> Result<()> {
        let message = LinkUnspec::new_with_index(link).alias(alias).build();
        self.0.link().set(message).execute().await.map_err(refused("label the host link"))
    }

    pub(super) async fn raise(&self, link: u32) -> Result<()> {
        let message = LinkUnspec::new_with_index(link).up().build();
        self.0.link().set(message).execute().await.map_err(refused("bring the interface up"))
    }
}

async fn find(request: LinkGetRequest) -> Result<Option<Link>> {
    match pin!(request.execute()).try_next().await.map_err(refused("look a link up")) {
        Err(error) if error.is_errno(libc::ENODEV) => Ok(None),
        found => Ok(found?.map(Link::from)),
    }
}
