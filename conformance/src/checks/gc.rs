//! GC: what it frees, and what it must leave.

use super::reservation::Reservation;
use super::{Check, must, should};
use crate::lab::{Attached, Lab};
use crate::protocol::Version::V1_1_0;
use crate::protocol::{Pod, Reply, Runtime};
use crate::verdict::{Step, Stop, Verdict, not_applicable};

const SECTION: &str = "2 GC";

pub const CHECKS: &[Check] = &[
    must("gc.keeps-valid", SECTION, "GC leaves the listed attachments whole", keeps_valid).since(V1_1_0),
    must("gc.keeps-other-networks", SECTION, "GC leaves other networks' pods whole", keeps_other_networks)
        .since(V1_1_0),
    should("gc.succeeds", SECTION, "GC succeeds and prints nothing", succeeds).since(V1_1_0),
    should("gc.releases", SECTION, "GC releases the address of an unlisted attachment", releases).since(V1_1_0),
];

pub fn collect(runtime: &Runtime, valid: &[&Pod]) -> Verdict<Vec<Reply>> {
    if runtime.network.disable_gc { not_applicable("the configuration sets disableGC") } else { runtime.gc(valid) }
}

fn keeps_valid(lab: &Lab) -> Verdict {
    let (valid, stale) = (lab.attached()?, lab.attached()?);
    lab.destroy_netns(&stale.pod)?;
    survives(lab, &valid, || collect(lab.runtime, &[&valid.pod]))
}

fn keeps_other_networks(lab: &Lab) -> Verdict {
    let mut other = lab.runtime.clone();
    other.network.name.push_str("-other");
    survives(lab, &lab.attached()?, || collect(&other, &[]))
}

fn survives(lab: &Lab, attached: &Attached, gc: impl FnOnce() -> Verdict<Vec<Reply>>) -> Verdict {
    let reservation = match Reservation::of(lab, attached) {
        Err(Stop::NotApplicable(_)) => None,
        other => Some(other?),
    };
    // Some plugins refuse a live address even when its booking is lost; their CHECK may still notice.
    let check = || super::check::try_check(lab, attached).and_then(Reply::succeeded);
    let passed_check = check().is_ok();
    lab.sparing(attached, || gc().preparing())?;
    if passed_check {
        check().when("after GC")?;
    }
    reservation.map_or(Ok(()), |reservation| reservation.require_held())
}

fn succeeds(lab: &Lab) -> Verdict {
    let quiet_gc = || collect(lab.runtime, &[])?.into_iter().try_for_each(Reply::silent);
    quiet_gc().when("before the first ADD")?;
    lab.destroy_netns(&lab.attached()?.pod)?;
    quiet_gc().when("with a stale attachment")
}

fn releases(lab: &Lab) -> Verdict {
    let stale = lab.attached()?;
    let reservation = Reservation::of(lab, &stale)?;
    lab.destroy_netns(&stale.pod)?;
    collect(lab.runtime, &[]).preparing()?;
    reservation.require_released()
}
