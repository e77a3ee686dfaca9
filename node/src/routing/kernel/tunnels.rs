//! The tunnel links.

use std::net::IpAddr;

use rtnetlink::packet_route::link::{
    InfoData, InfoIpTunnel, InfoKind, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use tortie_topology::{Layout, Tunnel, TunnelKind};

use super::addresses::name_and_mtu;
use super::{Kernel, refused, unless_gone};
use crate::error::Error;

impl Kernel {
    /// Finds the link, or makes it anew if it is missing or made otherwise.
    pub async fn ensure_tunnel(&self, tunnel: &Tunnel, layout: &Layout) -> Result<LinkMessage, Error> {
        let (name, identity) = (tunnel.kind.link_name(), identity(tunnel, layout));
        if let Some(link) = self.link_named(name).await?.filter(|link| is_made_as(link, &identity)) {
            return Ok(link);
        }
        self.remove_tunnel(tunnel.kind).await?;
        let mut message = LinkMessage::default();
        message.attributes = vec![LinkAttribute::IfName(name.to_owned()), LinkAttribute::LinkInfo(identity)];
        let created = self.0.link().add(message).execute().await.map_err(refused(format!("create {name}")));
        created.map_err(|error| explain(error, tunnel, layout))?;
        log::info!("created {name}, from {}", tunnel.local);
        self.link_named(name).await?.ok_or_else(|| Error::Refused(format!("something else deleted {name}")))
    }

    /// Sets its MAC and MTU and brings it up, as far as any of that is needed.
    pub async fn adjust_tunnel(&self, link: &LinkMessage, tunnel: &Tunnel, layout: &Layout) -> Result<(), Error> {
        let Some(message) = adjustment(link, tunnel) else { return Ok(()) };
        let step = format!("bring {} up with an MTU of {}", tunnel.kind.link_name(), tunnel.mtu);
        self.0.link().set(message).execute().await.map_err(|error| explain(refused(step)(error), tunnel, layout))
    }

    pub async fn remove_tunnel(&self, kind: TunnelKind) -> Result<(), Error> {
        let Some(link) = self.link_named(kind.link_name()).await? else { return Ok(()) };
        log::info!("removing {}", kind.link_name());
        unless_gone(
            self.0
                .link()
                .del(link.header.index)
                .execute()
                .await
                .map_err(refused(format!("remove {}", kind.link_name()))),
        )
    }
}

/// What only a new link can change. It is tied to no uplink, so the node's routes choose the way to each peer.
fn identity(tunnel: &Tunnel, layout: &Layout) -> Vec<LinkInfo> {
    if tunnel.kind == TunnelKind::Ipip {
        return vec![
            LinkInfo::Kind(InfoKind::IpIp),
            LinkInfo::Data(InfoData::IpTunnel(vec![InfoIpTunnel::Local(tunnel.local)])),
        ];
    }
    let local = match tunnel.local {
        IpAddr::V4(address) => InfoVxlan::Local(address),
        IpAddr::V6(address) => InfoVxlan::Local6(address),
    };
    let settings = vec![InfoVxlan::Id(layout.vni), InfoVxlan::Port(layout.port), local, InfoVxlan::Learning(false)];
    vec![LinkInfo::Kind(InfoKind::Vxlan), LinkInfo::Data(InfoData::Vxlan(settings))]
}

fn is_made_as(link: &LinkMessage, identity: &[LinkInfo]) -> bool {
    let includes = |found: &LinkInfo, wanted: &LinkInfo| match (found, wanted) {
        (LinkInfo::Data(InfoData::Vxlan(found)), LinkInfo::Data(InfoData::Vxlan(wanted))) => {
            wanted.iter().all(|it| found.contains(it))
        }
        (LinkInfo::Data(InfoData::IpTunnel(found)), LinkInfo::Data(InfoData::IpTunnel(wanted))) => {
            wanted.iter().all(|it| found.contains(it))
        }
        _ => found == wanted,
    };
    link.attributes.iter().any(|attribute| match attribute {
        LinkAttribute::LinkInfo(infos) => {
            identity.iter().all(|wanted| infos.iter().any(|found| includes(found, wanted)))
        }
        _ => false,
    })
}

/// Setting even the same MAC again would flush the link's neighbours.
fn adjustment(link: &LinkMessage, tunnel: &Tunnel) -> Option<LinkMessage> {
    let mut message = LinkMessage::default();
    (message.header.index, message.header.flags, message.header.change_mask) =
        (link.header.index, LinkFlags::Up, LinkFlags::Up);
    let mac = LinkAttribute::Address(tunnel.mac.0.to_vec());
    if tunnel.kind != TunnelKind::Ipip && !link.attributes.contains(&mac) {
        message.attributes.push(mac);
    }
    if name_and_mtu(link).1 != tunnel.mtu {
        message.attributes.push(LinkAttribute::Mtu(tunnel.mtu));
    }
    (!message.attributes.is_empty() || !link.header.flags.contains(LinkFlags::Up)).then_some(message)
}

fn explain(error: Error, tunnel: &Tunnel, Layout { vni, port, .. }: &Layout) -> Error {
    Error::Refused(match (error.errno(), tunnel.kind) {
        (Some(libc::EOPNOTSUPP), TunnelKind::Ipip) => {
            "a pool uses IPIP, which this kernel lacks; load the ipip module, or set the pool's vxlanMode instead"
                .to_owned()
        }
        (Some(libc::EOPNOTSUPP), _) => {
            "a pool uses VXLAN, which this kernel lacks; load the vxlan module, or set the pool's vxlanMode to Never"
                .to_owned()
        }
        (Some(libc::EEXIST), TunnelKind::Ipip) => {
            format!(
                "another IPIP link has the local address {}; remove it (see `ip -d link show type ipip`)",
                tunnel.local
            )
        }
        (Some(libc::EEXIST), _) => format!(
            "another VXLAN link has VNI {vni} on port {port}; stop the agent that made it and remove it (see `ip -d link \
             show type vxlan`), or set TORTIE_ROUTING=false to let that agent route"
        ),
        (Some(libc::EADDRINUSE), _) => {
            format!("UDP port {port} is taken; stop what listens on it, or set FELIX_VXLANPORT on every node")
        }
        _ => return error,
    })
}
