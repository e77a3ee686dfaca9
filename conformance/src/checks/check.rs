//! CHECK: quiet about a whole attachment, loud about a damaged one.

use super::{Check, must, should};
use crate::kernel::network_of;
use crate::lab::{Attached, Lab, link_of};
use crate::protocol::Reply;
use crate::protocol::Version::V0_4_0;
use crate::verdict::{Step, Verdict, not_applicable};

const SECTION: &str = "2 CHECK";

pub const CHECKS: &[Check] = &[
    must("check.after-add", SECTION, "CHECK succeeds straight after ADD", after_add).since(V0_4_0),
    should("check.silent", SECTION, "a successful CHECK prints nothing", silent).since(V0_4_0),
    should("check.interface-gone", SECTION, "CHECK fails when the interface is gone", interface_gone).since(V0_4_0),
    should("check.address-gone", SECTION, "CHECK fails when a listed address is gone", address_gone).since(V0_4_0),
    should("check.route-gone", SECTION, "CHECK fails when a listed route is gone", route_gone).since(V0_4_0),
];

pub fn try_check(lab: &Lab, attached: &Attached) -> Verdict<Reply> {
    if lab.runtime.network.disable_check {
        return not_applicable("the configuration sets disableCheck");
    }
    lab.runtime.try_check(&attached.pod, &attached.result)
}

/// A pod that passes CHECK, so that a later failure has one cause.
pub fn healthy(lab: &Lab) -> Verdict<Attached> {
    let attached = lab.attached()?;
    try_check(lab, &attached).and_then(Reply::succeeded).preparing()?;
    Ok(attached)
}

/// Removes the first listed route that the pod has, and gives its index in the result.
pub fn remove_listed_route(attached: &Attached) -> Verdict<usize> {
    let present = attached.pod.netns.state()?.routes;
    for (index, listed) in attached.result.routes().iter().enumerate() {
        let mut to_there = present.iter().filter(|route| route.destination == network_of(listed.dst)).peekable();
        if to_there.peek().is_some() {
            to_there.try_for_each(|route| attached.pod.netns.remove_route(route))?;
            return Ok(index);
        }
    }
    not_applicable("the result lists no route that the pod has")
}

fn after_add(lab: &Lab) -> Verdict {
    try_check(lab, &lab.attached()?)?.succeeded().map(drop)
}

fn silent(lab: &Lab) -> Verdict {
    try_check(lab, &lab.attached()?)?.succeeded().preparing()?.silent()
}

fn interface_gone(lab: &Lab) -> Verdict {
    let attached = healthy(lab)?;
    attached.pod.netns.remove_link(&link_of(&attached.pod).preparing()?)?;
    try_check(lab, &attached)?.refused().map(drop)
}

fn address_gone(lab: &Lab) -> Verdict {
    let attached = healthy(lab)?;
    let (listed, present) = (attached.addresses()?, attached.pod.netns.state()?.addresses);
    let Some(address) = present.iter().rfind(|address| listed.contains(&address.address.ip())) else {
        return not_applicable("the result lists no address that the pod has");
    };
    attached.pod.netns.remove_address(address)?;
    try_check(lab, &attached)?.refused().map(drop)
}

fn route_gone(lab: &Lab) -> Verdict {
    let attached = healthy(lab)?;
    remove_listed_route(&attached)?;
    try_check(lab, &attached)?.refused().map(drop)
}
