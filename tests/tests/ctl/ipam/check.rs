//! `ipam check`. Each fault is caused, and only what there is evidence for is mended.

use std::net::IpAddr;
use std::thread;

use serde_json::{Value, json};
use tortie_tests::{Datastore, Kind, Site, on_shared_stores, wait_until};

use crate::pods::{delete_from_api, report_address, site_on, start_pod, stop_pod};
use crate::running::ctl;

fn with_pool(store: Datastore) -> Site {
    let site = site_on(store);
    site.objects().put_pool("pods", json!({"cidr": "10.244.0.0/24", "blockSize": 28}));
    site
}

/// The kinds of what was fixed, and of what is left. `flags` may take it off the node.
#[track_caller]
fn check(site: &Site, flags: &str) -> [Vec<String>; 2] {
    let outcome = ctl(site, format!("ipam check --settle 0 -o json {flags}").trim());
    let kinds = |list: &str| {
        outcome.json()[list].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap().to_owned()).collect()
    };
    let found: [Vec<String>; 2] = ["fixed", "faults"].map(kinds);
    outcome.ends(i32::from(!found[1].is_empty()), &[]);
    found
}

const FIX: &str = "--fix --yes";
const FIX_FROM_AFAR: &str = "--fix --yes --state-dir /var/lib/none";
const CLEAN: [Vec<String>; 2] = [vec![], vec![]];

fn left(kind: &'static str) -> [Vec<&'static str>; 2] {
    [vec![], vec![kind]]
}

fn fixed(kind: &'static str) -> [Vec<&'static str>; 2] {
    [vec![kind], vec![]]
}

fn each_kind_of_fault_is_found_and_only_those_with_evidence_are_fixed(store: Datastore) {
    let site = &with_pool(store);
    let (_web, address) = start_pod(site, &site.node, &site.config(json!({})), "web");
    ctl(site, "ipam check").ends(0, &["Checked 1 address in 1 block against 1 pod and 1 node: no faults"]);
    a_leak(site);
    a_duplicate_and_an_unbooked_address(site, address);
    an_orphan_and_a_missing_handle(site);
    a_deleted_node(site);
    assert_eq!((check(site, ""), site.objects().booked()), (CLEAN, vec![address]));
}
on_shared_stores!(each_kind_of_fault_is_found_and_only_those_with_evidence_are_fixed);

fn a_leak(site: &Site) {
    let (ghost, address) = start_pod(site, &site.node, &site.config(json!({})), "ghost");
    delete_from_api(site, "ghost");
    ctl(site, "ipam check --settle 1").ends(1, &[&format!("leak: {address}"), "no longer exists", "link is still up"]);
    assert_eq!(check(site, FIX), left("leak"));
    ghost.destroy();
    wait_until("its link to go", || site.node.pod_links().len() == 1);
    assert_eq!(check(site, FIX_FROM_AFAR), left("leak"));
    assert_eq!(check(site, "--fix --dry-run"), left("leak"));
    ctl(site, "ipam check --settle 0 --fix").ends(2, &["would fix", "--yes"]);
    assert_eq!(check(site, FIX), fixed("leak"));
}

fn a_duplicate_and_an_unbooked_address(site: &Site, taken: IpAddr) {
    // The first of a block is given out first, and this is the last of one.
    let free = "10.244.0.255".parse().unwrap();
    for (address, kind) in [(taken, "duplicate"), (free, "unbooked")] {
        site.pod("stray");
        report_address(site, "stray", address);
        assert_eq!(check(site, FIX), left(kind));
        delete_from_api(site, "stray");
    }
}

fn an_orphan_and_a_missing_handle(site: &Site) {
    let (objects, handle) = (site.objects(), json!({"handleID": "pods.gone", "block": {"10.244.0.0/28": 1}}));
    let before = objects.specs(Kind::Handle);
    let name = objects.list(Kind::Handle).into_keys().next().unwrap();
    objects.delete(Kind::Handle, name.rsplit('/').next().unwrap());
    assert_eq!(check(site, FIX), fixed("missingIndex"));
    match site.datastore {
        Datastore::Etcd => site.etcd().put("/calico/ipam/v2/handle/pods.gone", handle.to_string()),
        _ => objects.put(Kind::Handle, "pods.gone", handle),
    }
    assert_eq!(check(site, FIX), fixed("orphan"));
    assert_eq!(objects.specs(Kind::Handle), before);
}

fn a_deleted_node(site: &Site) {
    let (node, objects) = (site.add_node("node-b"), site.objects());
    if site.datastore == Datastore::Etcd {
        objects.put(Kind::Node, "node-b", json!({"orchRefs": [{"orchestrator": "k8s", "nodeName": "node-b"}]}));
    }
    let _pod = start_pod(site, &node, &site.config(json!({})), "far");
    delete_from_api(site, "far");
    site.api().must("DELETE", "/api/v1/nodes/node-b", &Value::Null);
    assert_eq!(check(site, FIX), left("deletedNode"), "it may only be cut off");
    assert_eq!(check(site, &format!("{FIX} --node-is-gone node-a --node-is-gone node-b")), fixed("deletedNode"));
    assert_eq!(objects.list(Kind::Block).len(), 1);
}

#[test]
fn on_the_local_store_a_dead_sandbox_is_freed_and_a_corrupt_block_is_named() {
    let site = &with_pool(Datastore::Local);
    let [(_live, kept), (dead, _)] =
        ["live", "dead"].map(|it| start_pod(site, &site.node, &site.config(json!({})), it));
    dead.destroy();
    wait_until("its link to go", || site.node.pod_links().len() == 1);
    assert_eq!((check(site, FIX), site.objects().booked()), ([vec!["leak".to_owned()], vec![]], vec![kept]));
    site.node.write("/var/lib/tortie/store/calico/ipam/v2/assignment/ipv4/block/10.9.0.0-26", "{");
    assert_eq!(check(site, FIX), left("corrupt"));
}

fn a_fix_finds_and_frees_nothing_while_pods_come_and_go(store: Datastore) {
    let site = &with_pool(store);
    let (node, config) = (&site.node, &site.config(json!({})));
    let _steady = start_pod(site, node, config, "steady");
    let churn = |lane: usize| {
        for round in 0..12 {
            let name = format!("churn-{lane}-{round}");
            let (pod, address) = start_pod(site, node, config, &name);
            // As in a deletion by force, the Pod goes while its sandbox runs.
            if round % 2 == 0 {
                delete_from_api(site, &name);
                assert!(site.objects().booked().contains(&address));
                node.del(config, &pod).ok();
            } else {
                stop_pod(site, node, config, &pod);
            }
        }
    };
    thread::scope(|scope| {
        let lanes = [0, 1].map(|lane| scope.spawn(move || churn(lane)));
        while !lanes.iter().all(|lane| lane.is_finished()) {
            let report = ctl(site, "ipam check --fix --yes -o json");
            assert_eq!(report.ends(0, &[]).json()["fixed"], json!([]));
        }
    });
    assert_eq!(check(site, ""), CLEAN);
}
on_shared_stores!(a_fix_finds_and_frees_nothing_while_pods_come_and_go);

#[test]
fn a_fault_on_a_later_page_of_pods_is_found() {
    let site = &with_pool(Datastore::Kubernetes);
    let (_web, address) = start_pod(site, &site.node, &site.config(json!({})), "a-web");
    let session = site.api().session();
    for number in 0..520 {
        let spec = json!({"containers": [{"name": "main", "image": "none"}]});
        let pod = json!({"metadata": {"name": format!("pod-{number:03}")}, "spec": spec});
        session.must("POST", "/api/v1/namespaces/default/pods", &pod);
    }
    report_address(site, "pod-519", address);
    ctl(site, "ipam check --settle 0").ends(1, &["default/a-web and default/pod-519", "against 521 pods"]);
}

#[test]
fn nothing_is_freed_on_the_word_of_another_cluster() {
    let (site, stranger) = (&with_pool(Datastore::Etcd), json!({"policy": null, "kubernetes": null}));
    let node = &site.add_node("node-b");
    site.objects().put(Kind::Node, "node-b", json!({"orchRefs": [{"orchestrator": "k8s", "nodeName": "node-b"}]}));
    let pod = node.sandbox().named("default", "theirs");
    let address = node.add(&site.config(stranger), &pod).ip();
    site.api().must("DELETE", "/api/v1/nodes/node-b", &Value::Null);
    ctl(site, "ipam check --settle 0 --fix --yes --node-is-gone node-b").ends(1, &["may lead to another cluster"]);
    ctl(site, &format!("ipam release {address} --yes")).ends(1, &["may lead to another cluster"]);
    assert_eq!(site.objects().booked(), [address]);
}

#[test]
fn an_address_from_before_a_reboot_is_freed_from_afar_only_once_the_kubelet_says_so() {
    let site = &with_pool(Datastore::Kubernetes);
    let (node, config) = (&site.node, &site.config(json!({})));
    let _pods = ["first", "second"].map(|name| start_pod(site, node, config, name));
    node.reboot();
    delete_from_api(site, "first");
    assert_eq!(check(site, FIX_FROM_AFAR), left("leak"));
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "2999-01-01T00:00:00Z"});
    let status = json!({"status": {"nodeInfo": {"bootID": "another"}, "conditions": [ready]}});
    site.api().must("PATCH", "/api/v1/nodes/node-a/status", &status);
    assert_eq!(check(site, FIX_FROM_AFAR), fixed("leak"));
    assert_eq!(site.objects().booked().len(), 1);
    assert_eq!(check(site, FIX), fixed("leak"), "the node itself knows");
}

#[test]
fn a_link_that_cannot_be_seen_from_here_is_no_evidence() {
    let site = &with_pool(Datastore::Local);
    let (_pod, address) = start_pod(site, &site.node, &site.config(json!({})), "web");
    site.node.run("rm /var/lib/tortie/attachments/*");
    site.objects().edit_block(site.objects().specs(Kind::Block)[0]["cidr"].as_str().unwrap(), |block| {
        block["attributes"][0]["secondary"]["timestamp"] = json!("2020-01-01 00:00:00 +0000 UTC");
    });
    let program = tortie_tests::binary("tortiectl");
    site.node.run(&format!("unshare --net {} ipam check {FIX} --datastore-type local", program.display()));
    assert_eq!(site.objects().booked(), [address]);
}
