//! ADD: what it makes, and what it must refuse.

use std::collections::BTreeSet;

use super::{Check, must, should};
use crate::kernel::Netns;
use crate::lab::{Attached, Lab, link_of};
use crate::protocol::{AddResult, Pod};
use crate::sandbox::SCRATCH;
use crate::verdict::{Step, Verdict, require};

pub const CHECKS: &[Check] = &[
    must("add.succeeds", "2 ADD", "ADD exits with 0 and prints one JSON object", succeeds),
    must("add.interface-name", "2 Parameters", "the interface is named by CNI_IFNAME, or ADD fails", interface_name),
    must("add.unusable-name", "2 Parameters", "a name that the kernel cannot take is an error", unusable_name),
    must("add.name-taken", "2 ADD", "ADD fails when the pod has an interface of that name", name_taken),
    must("add.repeated", "2 ADD", "a second ADD without a DEL fails", repeated),
    must("add.missing-netns", "2 Errors", "ADD fails when the namespace does not exist", missing_netns),
    must("add.unique-addresses", "Overview", "pods get different addresses", unique_addresses),
    should("add.repeat-harmless", "2 ADD", "a second ADD leaves the first attachment whole", repeat_harmless),
    should("add.after-del", "3 Lifecycle", "a container can be added again after its DEL", after_del),
    should(
        "add.second-interface",
        "2 ADD",
        "a second interface is made or refused, sparing the first",
        second_interface,
    ),
    should("add.container-ids", "2 Parameters", "any legal container id works, and all of it counts", container_ids),
    should("add.unknown-args", "2 Parameters", "arguments meant for other plugins are ignored", unknown_args),
];

fn succeeds(lab: &Lab) -> Verdict {
    lab.attach(lab.pod()?).map(drop)
}

fn interface_name(lab: &Lab) -> Verdict {
    link_of(&lab.attached()?.pod)?;
    let pod = Pod { ifname: "fifteen-letters".to_owned(), ..lab.pod()? };
    if lab.runtime.try_add(&pod)?.status.success() {
        link_of(&pod).when("after a successful ADD")?;
    }
    Ok(())
}

fn unusable_name(lab: &Lab) -> Verdict {
    for name in ["sixteen-letters0", "a/b", "a b", ".."] {
        let pod = Pod { ifname: name.to_owned(), ..lab.pod()? };
        lab.runtime.try_add(&pod)?.refused().when(&format!("with CNI_IFNAME={name:?}"))?;
    }
    Ok(())
}

fn name_taken(lab: &Lab) -> Verdict {
    let pod = lab.pod()?;
    pod.netns.add_dead_end(&pod.ifname, &lab.netns()?)?;
    lab.runtime.try_add(&pod)?.refused().map(drop)
}

fn repeated(lab: &Lab) -> Verdict {
    lab.runtime.try_add(&lab.attached()?.pod)?.refused().map(drop).when("the second time")
}

fn missing_netns(lab: &Lab) -> Verdict {
    lab.runtime.try_add(&without_netns(lab)?)?.refused().map(drop)
}

pub fn without_netns(lab: &Lab) -> Verdict<Pod> {
    Ok(Pod { netns: Netns::at(format!("{SCRATCH}/no-such-netns")), ..lab.pod()? })
}

fn unique_addresses(lab: &Lab) -> Verdict {
    let (first, second, third) = (lab.attached()?, lab.attached()?, lab.attached()?);
    all_different(&[&first, &second, &third])?;
    // An allocator that counts its pods goes wrong only once there is a gap.
    lab.del(&first).preparing()?;
    all_different(&[&second, &third, &lab.attached()?])
}

pub fn all_different(pods: &[&Attached]) -> Verdict {
    let mut seen = BTreeSet::new();
    for attached in pods {
        for address in BTreeSet::from_iter(attached.addresses()?) {
            require!(seen.insert(address), "two pods were given {address}");
        }
    }
    Ok(())
}

fn repeat_harmless(lab: &Lab) -> Verdict {
    let first = lab.attached()?;
    lab.sparing(&first, || lab.runtime.try_add(&first.pod).map(drop))
}

fn after_del(lab: &Lab) -> Verdict {
    let first = lab.attached()?;
    lab.del(&first).preparing()?;
    link_of(&lab.attach(first.pod)?.pod).map(drop)
}

fn second_interface(lab: &Lab) -> Verdict {
    let first = lab.attached()?;
    let second = Pod { ifname: "eth1".to_owned(), ..first.pod.clone() };
    let add_and_delete = || {
        let reply = lab.sparing(&first, || lab.runtime.try_add(&second))?;
        if !reply.status.success() {
            return lab.runtime.del(&second, None);
        }
        link_of(&second).when("after a successful ADD")?;
        lab.runtime.del(&second, Some(&AddResult(reply.object()?)))
    };
    lab.sparing(&first, add_and_delete).when("adding and deleting eth1")
}

fn container_ids(lab: &Lab) -> Verdict {
    let first = lab.attached()?;
    let stem = first.pod.container_id.get(..63).unwrap_or_default();
    let twin = Pod { container_id: format!("{stem}z"), ..lab.pod()? };
    lab.sparing(&first, || lab.attach(twin)).when("with two ids that differ in their last character")?;
    for id in ["7", "Upper_and.lower-case"] {
        lab.attach(Pod { container_id: id.to_owned(), ..lab.pod()? }).when(&format!("with the id {id:?}"))?;
    }
    Ok(())
}

fn unknown_args(lab: &Lab) -> Verdict {
    let mut pod = lab.pod()?;
    pod.add_optional_arg("CONFORMANCE=unknown".to_owned());
    let mut runtime = lab.runtime.clone();
    runtime.network.first.keys.entry("args").or_insert(serde_json::json!({"example.com/other": {"key": [1]}}));
    runtime.add(&pod).map(drop)
}
