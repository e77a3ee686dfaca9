//! Traffic: TCP and UDP, to each address that a pod was given.

use super::{Check, must, should};
use crate::kernel::{Netns, exchange};
use crate::lab::{Attached, Lab, link_of};
use crate::verdict::{Step, Stop, Verdict, not_applicable, require};

pub const CHECKS: &[Check] = &[
    must("connect.pod-to-pod", "Overview", "two pods reach each other", pod_to_pod),
    should("connect.host-to-pod", "2 Overview", "a host that routes to the pod reaches it", host_to_pod),
];

fn pod_to_pod(lab: &Lab) -> Verdict {
    let (first, second) = (lab.attached()?, lab.attached()?);
    reach(&first.pod.netns, &second).when("from the first pod")?;
    reach(&second.pod.netns, &first).when("from the second pod")
}

fn host_to_pod(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    let (host, addresses) = (lab.host.netns.state()?, attached.addresses()?);
    // A macvlan, or a bridge with no gateway, rightly leaves the host out.
    let is_gateway = attached.result.ips().iter().filter_map(|ip| ip.gateway).any(|ip| host.has_address(ip));
    let mut specific = host.routes.iter().map(|route| route.destination).filter(|prefix| prefix.prefix() > 0);
    if !is_gateway && !specific.any(|prefix| addresses.iter().any(|address| prefix.contains(*address))) {
        return not_applicable("the host is not the pod's gateway and has no route to it");
    }
    reach(&lab.host.netns, &attached)
}

fn reach(client: &Netns, server: &Attached) -> Verdict {
    let addresses = server.addresses()?;
    require!(link_of(&server.pod).preparing()?.up, "the pod's {} is down", server.pod.ifname);
    addresses.into_iter().try_for_each(|address| exchange(client, &server.pod.netns, address).map_err(Stop::Fail))
}
