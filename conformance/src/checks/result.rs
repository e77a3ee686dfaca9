//! ADD's result: its form in each version, and whether it tells the truth.

use super::{Check, must};
use crate::kernel::network_of;
use crate::lab::{Attached, Lab, link_of, listed};
use crate::protocol::Version::{self, V0_1_0, V0_2_0, V0_3_0, V0_3_1, V0_4_0, V1_0_0, V1_1_0};
use crate::protocol::shape_faults;
use crate::verdict::{Step, Stop, Verdict, not_applicable, require};

const SECTION: &str = "5 ADD Success";

pub const CHECKS: &[Check] = &[
    must("result.0.1.0", SECTION, "ADD and DEL work in 0.1.0, with its form of result", |lab| shape(lab, V0_1_0)),
    must("result.0.2.0", SECTION, "ADD and DEL work in 0.2.0, with its form of result", |lab| shape(lab, V0_2_0)),
    must("result.0.3.0", SECTION, "ADD and DEL work in 0.3.0, with its form of result", |lab| shape(lab, V0_3_0)),
    must("result.0.3.1", SECTION, "ADD and DEL work in 0.3.1, with its form of result", |lab| shape(lab, V0_3_1)),
    must("result.0.4.0", SECTION, "ADD and DEL work in 0.4.0, with its form of result", |lab| shape(lab, V0_4_0)),
    must("result.1.0.0", SECTION, "ADD and DEL work in 1.0.0, with its form of result", |lab| shape(lab, V1_0_0)),
    must("result.1.1.0", SECTION, "ADD and DEL work in 1.1.0, with its form of result", |lab| shape(lab, V1_1_0)),
    must("result.interfaces", SECTION, "the interfaces are listed as they are, the pod's too", interfaces)
        .since(V0_3_0),
    must("result.addresses", SECTION, "the listed addresses are those that the pod has", addresses),
    must("result.routes", SECTION, "the listed routes exist in the pod", routes),
];

fn shape(lab: &Lab, version: Version) -> Verdict {
    if !lab.setup.claimed.contains(&version) {
        return not_applicable(&format!("version {version} is not claimed"));
    }
    let (runtime, pod) = (lab.runtime.at(version), lab.pod()?);
    let result = runtime.add(&pod)?;
    let faults = shape_faults(&result.0, version);
    require!(faults.is_empty(), "in the result, {}", listed(&faults));
    // An empty result has every version's form.
    let has_address = !pod.netns.state()?.addresses.is_empty();
    require!(!has_address || !result.ips().is_empty(), "the pod has an address, and the result has none");
    runtime.del(&pod, Some(&result))
}

fn interfaces(lab: &Lab) -> Verdict {
    let Attached { pod, result } = lab.attached()?;
    let (inside, outside, listed) = (pod.netns.state()?, lab.host.netns.state()?, result.interfaces());
    let has_pods = listed.iter().any(|entry| entry.name == pod.ifname && entry.sandbox() == Some(pod.netns.path()));
    require!(has_pods, "the result does not list {} with CNI_NETNS as its sandbox", pod.ifname);
    for entry in &listed {
        let name = &entry.name;
        let (state, place) = if entry.sandbox().is_some() { (&inside, "pod") } else { (&outside, "host") };
        let link = state.link(name).ok_or_else(|| Stop::Fail(format!("{name} is listed, and the {place} lacks it")))?;
        if let Some(mac) = entry.mac.as_ref().filter(|mac| !mac.is_empty()) {
            let same = mac.replace('-', ":").eq_ignore_ascii_case(&link.mac);
            require!(same, "{name} is listed with the MAC {mac}, and has {}", link.mac);
        }
        if let Some(mtu) = entry.mtu.filter(|mtu| *mtu != 0) {
            require!(mtu == link.mtu, "{name} is listed with the MTU {mtu}, and has {}", link.mtu);
        }
    }
    Ok(())
}

fn addresses(lab: &Lab) -> Verdict {
    let Attached { pod, result } = lab.attached()?;
    let (inside, outside) = (pod.netns.state()?, lab.host.netns.state()?);
    for ip in result.ips() {
        // With no index the address may be anywhere, outside the container too.
        let Some(entry) = result.interface_of(&ip) else { continue };
        let state = if entry.sandbox().is_some() { &inside } else { &outside };
        let present = state.link(&entry.name).is_some_and(|link| state.addresses_on(link).contains(&ip.address));
        require!(present, "{} is listed on {}, which does not have it", ip.address, entry.name);
    }
    for address in inside.addresses_on(&link_of(&pod).preparing()?) {
        require!(result.ips().iter().any(|ip| ip.address == address), "the pod has {address}, which is not listed");
    }
    Ok(())
}

fn routes(lab: &Lab) -> Verdict {
    let Attached { pod, result } = lab.attached()?;
    if result.routes().is_empty() {
        return not_applicable("the result lists no route");
    }
    let present = pod.netns.state()?.routes;
    for route in result.routes() {
        let mut to_there = present.iter().filter(|present| present.destination == network_of(route.dst));
        let gateway = route.gw.filter(|gateway| !gateway.is_unspecified());
        let via = gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        let exists = to_there.any(|present| gateway.is_none() || present.gateway == gateway);
        require!(exists, "a route to {}{via} is listed, and the pod has none", route.dst);
    }
    Ok(())
}
