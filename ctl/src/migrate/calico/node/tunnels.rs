//! The VXLAN links. The kernel refuses a second with the same VNI and port, and both agents keep one that they find
//! made as they would make it. So a link changes hands by its name alone, with its routes and neighbours.

use futures_util::TryStreamExt;
use rtnetlink::packet_route::address::{AddressMessage, AddressScope};
use tortie_topology::TunnelKind;
use tortie_wiring::Netlink;

use crate::error::Result;
use crate::kernel::{Kernel, failed};

pub const CALICOS: [(&str, TunnelKind); 2] =
    [("vxlan.calico", TunnelKind::Vxlan), ("vxlan-v6.calico", TunnelKind::VxlanV6)];

pub async fn adopt(kernel: &Kernel) -> Result<()> {
    for (calicos, kind) in CALICOS {
        rename(kernel, calicos, kind.link_name()).await?;
    }
    Ok(())
}

pub async fn give_back(kernel: &Kernel) -> Result<()> {
    for (calicos, kind) in CALICOS {
        rename(kernel, kind.link_name(), calicos).await?;
    }
    Ok(())
}

/// `tunl0` is the kernel's own and stays. The tunnel address is on our link by now.
pub async fn clear_ipip(kernel: &Kernel) -> Result<()> {
    let ours = kernel.link_index(TunnelKind::Ipip.link_name()).await?;
    let Some((theirs, ours)) = kernel.link_index("tunl0").await?.zip(ours) else { return Ok(()) };
    let moved = addresses(kernel, ours).await?;
    for address in addresses(kernel, theirs).await? {
        if moved.iter().any(|other| other.attributes.first() == address.attributes.first()) {
            kernel.0.address().del(address).execute().await.map_err(failed("take the address off tunl0"))?;
        }
    }
    Ok(())
}

async fn rename(kernel: &Kernel, from: &str, to: &str) -> Result<()> {
    let netlink = Netlink::open().map_err(failed("open netlink"))?;
    let Some(link) = netlink.link_named(from).await.map_err(failed(format!("look {from} up")))? else { return Ok(()) };
    match kernel.link_index(to).await? {
        Some(_) => kernel.0.link().del(link.index).execute().await.map_err(failed(format!("remove {from}"))),
        None => netlink.rename(&link, to).await.map_err(failed(format!("hand {from} over"))),
    }
}

async fn addresses(kernel: &Kernel, link: u32) -> Result<Vec<AddressMessage>> {
    let listed = kernel.0.address().get().set_link_index_filter(link).execute().try_collect().await;
    let all: Vec<AddressMessage> = listed.map_err(failed("list the addresses"))?;
    Ok(all.into_iter().filter(|address| address.header.scope == AddressScope::Universe).collect())
}
