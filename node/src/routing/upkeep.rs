//! Brings the host and the tunnel links into line with a [`Layout`].

use std::collections::BTreeMap;

use tortie_ipam::Family;
use tortie_topology::{Layout, Tunnel, TunnelKind};

use super::kernel::{Kernel, set_checksum_offload};
use crate::agent::Agent;
use crate::error::Error;
use crate::host::{self, Sysctls};

/// Goes on after a failure, and returns the first. The MTU is withheld until the pools are known.
pub fn prepare_host(agent: &Agent, layout: &Layout, is_settled: bool) -> Result<(), Error> {
    let sysctls = Sysctls::new(&agent.settings.host_root);
    let families = [Family::V4, Family::V6].into_iter().filter(|family| layout.has_pool(*family));
    let mut outcomes: Vec<Result<(), Error>> = families.map(|family| sysctls.enable_forwarding(family)).collect();
    let uplink = layout.uplink(Family::V4).filter(|_| layout.has_asymmetric_paths());
    outcomes.extend(uplink.map(|uplink| sysctls.loosen_rp_filter(&uplink.name)));
    for tunnel in layout.tunnels.iter().filter(|tunnel| tunnel.kind.family() == Family::V4) {
        // The link may not exist yet.
        let loosened = sysctls.loosen_rp_filter(tunnel.kind.link_name());
        outcomes.extend(loosened.err().filter(|error| error.errno() != Some(libc::ENOENT)).map(Err));
    }
    outcomes.extend(layout.pod_mtu().filter(|_| is_settled).map(|mtu| host::publish_mtu(&agent.settings, mtu)));
    outcomes.into_iter().collect()
}

/// Returns the index of each tunnel that works, and the first failure.
pub async fn tunnels(agent: &Agent, kernel: &Kernel, layout: &Layout) -> (BTreeMap<TunnelKind, u32>, Option<Error>) {
    let (mut links, mut problem) = (BTreeMap::new(), None);
    for kind in TunnelKind::ALL {
        let outcome = match layout.tunnels.iter().find(|tunnel| tunnel.kind == kind) {
            Some(tunnel) => mend(agent, kernel, layout, tunnel, &mut links).await,
            None => kernel.remove_tunnel(kind).await,
        };
        problem = problem.or(outcome.err());
    }
    (links, problem)
}

/// A link that exists is listed whatever fails after, since it still carries pods' traffic and must keep its routes.
async fn mend(
    agent: &Agent,
    kernel: &Kernel,
    layout: &Layout,
    tunnel: &Tunnel,
    links: &mut BTreeMap<TunnelKind, u32>,
) -> Result<(), Error> {
    let link = kernel.ensure_tunnel(tunnel, layout).await?;
    links.insert(tunnel.kind, link.header.index);
    kernel.adjust_tunnel(&link, tunnel, layout).await?;
    let configured = configure(agent, tunnel.kind);
    kernel.set_address(link.header.index, tunnel.address).await.and(configured)
}

fn configure(agent: &Agent, kind: TunnelKind) -> Result<(), Error> {
    let (sysctls, name) = (Sysctls::new(&agent.settings.host_root), kind.link_name());
    match kind.family() {
        Family::V4 => sysctls.loosen_rp_filter(name)?,
        Family::V6 => sysctls.enable_ipv6(name)?,
    }
    set_checksum_offload(name, agent.settings.routing.tunnel_checksum_offload)
}

pub async fn uninstall() -> Result<(), Error> {
    let kernel = Kernel::open()?;
    for kind in TunnelKind::ALL {
        kernel.remove_tunnel(kind).await?;
    }
    for slot in kernel.entries(&[]).await?.into_keys() {
        kernel.write(slot, None).await?;
    }
    Ok(())
}
