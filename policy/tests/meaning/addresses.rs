use std::net::IpAddr;

use serde_json::json;
use tortie_policy::{Evidence, Pod, World};

use crate::{annotated, pod};

const ADDRESS: &str = "10.0.0.5";

/// The owner when the records say this of the pod `new`, and nothing of any other.
fn owner(pods: &[&Pod], evidence: Evidence) -> Option<String> {
    let mut world = World::default();
    pods.iter().for_each(|pod| world.put_pod((*pod).clone()));
    let records = |pod: &Pod, _: IpAddr| if &*pod.id.name == "new" { evidence } else { Evidence::None };
    world.owner(ADDRESS.parse().unwrap(), &records).map(|pod| pod.id.name.to_string())
}

fn new_pod(annotation: &str) -> Pod {
    pod("a", "new", "", &[annotated(annotation)])
}

#[test]
fn an_annotation_counts_only_where_the_records_agree() {
    let new = new_pod("10.0.0.5/32,fd00::5/128");
    assert_eq!(owner(&[&new], Evidence::None), None);
    assert_eq!(owner(&[&new], Evidence::InNodeRange).unwrap(), "new");
    assert_eq!(owner(&[&new], Evidence::Allocated).unwrap(), "new");
}

#[test]
fn an_annotation_claims_no_range_and_one_address_of_a_family() {
    for annotation in ["10.0.0.0/24", "10.0.0.4/32,10.0.0.5/32", "nonsense"] {
        assert_eq!(owner(&[&new_pod(annotation)], Evidence::InNodeRange), None, "{annotation}");
    }
}

#[test]
fn only_ipam_outranks_a_live_pods_status() {
    let (old, new) = (pod("a", "old", ADDRESS, &[]), new_pod(ADDRESS));
    assert_eq!(owner(&[&old, &new], Evidence::InNodeRange).unwrap(), "old");
    assert_eq!(owner(&[&old, &new], Evidence::Allocated).unwrap(), "new");
}

#[test]
fn a_booking_for_another_voids_even_a_lone_status() {
    let lone = pod("a", "new", ADDRESS, &[]);
    assert_eq!(owner(&[&lone], Evidence::None).unwrap(), "new");
    assert_eq!(owner(&[&lone], Evidence::Anothers), None);
}

#[test]
fn a_pod_that_has_finished_been_torn_down_or_moved_on_yields_its_address() {
    for edit in [("/status/phase", json!("Succeeded")), annotated(""), annotated("10.0.0.6/32")] {
        let old = pod("a", "old", ADDRESS, &[edit]);
        assert_eq!(owner(&[&old, &new_pod(ADDRESS)], Evidence::InNodeRange).unwrap(), "new");
    }
    assert_eq!(owner(&[&pod("a", "old", ADDRESS, &[annotated("")])], Evidence::None), None);
}

#[test]
fn of_two_equal_claims_neither_counts_unless_one_pod_is_being_deleted() {
    let new = pod("a", "new", ADDRESS, &[]);
    assert_eq!(owner(&[&pod("a", "old", ADDRESS, &[]), &new], Evidence::None), None);
    let deleting = pod("a", "old", ADDRESS, &[("/metadata/deletionTimestamp", json!("2026-01-01T00:00:00Z"))]);
    assert_eq!(owner(&[&deleting, &new], Evidence::None).unwrap(), "new");
}
