//! Whether pods' packets, with the tunnel's header, fit the links that they leave by.

use tortie_wiring::uplink_mtu;

use super::network::{Failure, Network, pod_name};
use crate::doctor::report::Fault;
use crate::output::some_of;

/// Those that carry our pods' packets where another program routes.
const OTHERS_TUNNELS: [&str; 5] = ["flannel.1", "flannel-v6.1", "flannel-wg", "vxlan.calico", "vxlan-v6.calico"];

pub async fn examine(network: &Network<'_>) -> Result<Vec<Fault>, Failure> {
    let mut faults: Vec<Fault> = oversized_tunnels(network).collect();
    // With no link to leave by, every size fits.
    let Some(room) = room(network).await? else { return Ok(faults) };
    let (files, setup) = (network.machine.files, network.machine.setup);
    let in_config = setup.mtu.map(|mtu| (mtu, "the network config".to_owned()));
    let in_file = || {
        let (path, text) = files.first_text(&setup.mtu_files)?;
        Some((text.parse().ok()?, path.display().to_string()))
    };
    if let Some((mtu, source)) = in_config.or_else(in_file).filter(|(mtu, _)| *mtu > room) {
        faults.push(Fault::new(
            format!("{source} gives new pods an MTU of {mtu}, but only {room} bytes fit the way to other nodes"),
            format!("set cni.mtu to {room}, or to 0 where the agent routes, which then works it out"),
        ));
    }
    let oversized: Vec<_> = network.pods.iter().filter(|(_, link)| link.mtu > room).collect();
    if !oversized.is_empty() {
        let pods = some_of(oversized.iter().map(|(record, link)| format!("{} ({})", pod_name(record), link.mtu)));
        let cause = format!("running pods have an MTU above the {room} bytes that fit: {pods}");
        faults.push(Fault::new(cause, "restart them, as a pod keeps the MTU that it started with"));
    }
    Ok(faults)
}

fn oversized_tunnels(network: &Network<'_>) -> impl Iterator<Item = Fault> {
    network.layout.tunnels.iter().filter_map(|tunnel| {
        let link = network.tunnels.get(&tunnel.kind).filter(|link| link.mtu > tunnel.mtu)?;
        let uplink = network.layout.uplink(tunnel.kind.family())?;
        let cause = format!(
            "{} has an MTU of {}, but the {} of {} leaves room for {}",
            link.name, link.mtu, uplink.mtu, uplink.name, tunnel.mtu
        );
        Some(Fault::new(
            cause,
            "unset FELIX_VXLANMTU, FELIX_VXLANMTUV6 and FELIX_IPINIPMTU, here and in FelixConfiguration",
        ))
    })
}

/// The largest packet that a pod can send to another node.
async fn room(network: &Network<'_>) -> Result<Option<u32>, Failure> {
    let netlink = &network.machine.netlink;
    if let Some(mtu) = network.layout.pod_mtu() {
        return Ok(network.tunnels.values().map(|link| link.mtu).chain([mtu]).min());
    }
    let mut mtus = Vec::from_iter(uplink_mtu(netlink).await?);
    for name in OTHERS_TUNNELS {
        mtus.extend(netlink.link_named(name).await?.map(|link| link.mtu));
    }
    Ok(mtus.into_iter().min())
}
