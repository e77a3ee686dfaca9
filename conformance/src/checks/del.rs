//! DEL: repeated, out of order, and with parts of the attachment already gone.

use super::reservation::Reservation;
use super::{Check, must, should};
use crate::kernel::Netns;
use crate::lab::{Lab, link_of};
use crate::protocol::Pod;
use crate::verdict::{Step, Verdict, require};

const SECTION: &str = "2 DEL";

pub const CHECKS: &[Check] = &[
    must("del.repeated", SECTION, "DEL succeeds when repeated", repeated),
    must("del.never-added", SECTION, "DEL succeeds for a container that was never added", never_added),
    must("del.after-failed-add", "3 Lifecycle", "DEL succeeds after an ADD that failed", after_failed_add),
    must("del.interface-gone", SECTION, "DEL succeeds when the interface is gone", interface_gone),
    should("del.removes-interface", SECTION, "DEL removes the pod's interface", removes_interface),
    should("del.netns-gone", SECTION, "DEL succeeds when the namespace is gone", netns_gone),
    should("del.netns-unmounted", SECTION, "DEL succeeds when only the namespace's file is left", netns_unmounted),
    should("del.netns-unset", SECTION, "DEL succeeds without CNI_NETNS", netns_unset),
    should("del.no-prev-result", SECTION, "DEL works without prevResult", no_prev_result),
    should("del.releases", SECTION, "DEL releases the address", releases),
    should(
        "del.releases-netns-gone",
        SECTION,
        "DEL releases the address when the namespace is gone",
        releases_netns_gone,
    ),
    should("del.spares-others", SECTION, "DEL leaves other pods whole", spares_others),
    should("del.late", "3 Lifecycle", "a late DEL leaves the pod's next container whole", late),
];

fn repeated(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    lab.del(&attached).when("the first time")?;
    lab.del(&attached).when("the second time")
}

fn never_added(lab: &Lab) -> Verdict {
    lab.runtime.del(&lab.pod()?, None)
}

fn after_failed_add(lab: &Lab) -> Verdict {
    let pod = super::add::without_netns(lab)?;
    lab.runtime.try_add(&pod)?.refused().preparing()?;
    lab.runtime.del(&pod, None)
}

fn interface_gone(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    attached.pod.netns.remove_link(&link_of(&attached.pod).preparing()?)?;
    lab.del(&attached)
}

fn removes_interface(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    link_of(&attached.pod).preparing()?;
    lab.del(&attached)?;
    interface_is_gone(&attached.pod)
}

pub fn interface_is_gone(pod: &Pod) -> Verdict {
    require!(pod.netns.state()?.link(&pod.ifname).is_none(), "{} is still in the pod after DEL", pod.ifname);
    Ok(())
}

fn netns_gone(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    lab.destroy_netns(&attached.pod)?;
    lab.del(&attached)
}

fn netns_unmounted(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    lab.unmount_netns(&attached.pod)?;
    lab.del(&attached)
}

fn netns_unset(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    lab.destroy_netns(&attached.pod)?;
    lab.runtime.del(&Pod { netns: Netns::at(""), ..attached.pod }, Some(&attached.result))
}

fn no_prev_result(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    lab.runtime.del(&attached.pod, None)?;
    interface_is_gone(&attached.pod)
}

fn releases(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    let reservation = Reservation::of(lab, &attached)?;
    lab.del(&attached).preparing()?;
    reservation.require_released()
}

fn releases_netns_gone(lab: &Lab) -> Verdict {
    let attached = lab.attached()?;
    let reservation = Reservation::of(lab, &attached)?;
    lab.destroy_netns(&attached.pod)?;
    lab.del(&attached).preparing()?;
    reservation.require_released()
}

fn spares_others(lab: &Lab) -> Verdict {
    let (staying, leaving) = (lab.attached()?, lab.attached()?);
    lab.sparing(&staying, || lab.del(&leaving).preparing())
}

fn late(lab: &Lab) -> Verdict {
    let old = lab.attached()?;
    lab.del(&old).preparing()?;
    let new = lab.attach(lab.successor(&old.pod)?).preparing()?;
    lab.sparing(&new, || lab.runtime.try_del(&old.pod, Some(&old.result)).map(drop))
}
