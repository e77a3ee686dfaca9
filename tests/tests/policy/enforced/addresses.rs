use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::probe::{Endpoint, Family, Fate, Protocol};
use tortie_tests::{Datastore, Fault, Inspect, Proxy, merged, wait_until};

use super::scene::{PODS, Running, Scene, at, labelled, talks, web_for_friends};

fn claiming(address: IpAddr) -> Value {
    json!({"metadata": {"annotations": {"cni.projectcalico.org/podIPs": format!("{address}/32")}}})
}

#[test]
fn a_pod_cannot_send_from_anothers_address() {
    let scene = Scene::new(&[]);
    let (web, friend, other) = (scene.start("web"), scene.start("friend"), scene.start("other"));
    scene.site.node.run("for file in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$file; done");
    other.sandbox.sh(&format!("ip address add {} dev eth0", friend.addresses[0]));
    other.sandbox.sh(&format!("ip address add {} dev eth0 nodad", friend.addresses[1]));
    assert!(talks(&other, &web, 80));
    let disguised = Endpoint::pod(&other.sandbox, &friend.addresses);
    for family in Family::BOTH {
        assert_eq!(disguised.flow(&web, family, Protocol::Udp, 80).fate(), Fate::Dropped);
    }
    let counted = || scene.agent().metric("tortie_policy_drops_total", &["pod=\"other\"", "spoofed"]);
    wait_until("the drops to be counted", || counted() >= Some(2.0));

    // Nor from inside a packet for flannel's tunnel, which it may still send to another pod.
    let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": scene.far.address()}]}});
    scene.api.must("PATCH", "/api/v1/nodes/node-b/status", &status);
    let far_node = Endpoint::host(&scene.far, &[scene.far.address().into()]);
    let passes = |to: &Endpoint, port| friend.flow(to, Family::V4, Protocol::Udp, port).passes();
    wait_until("the far node to be known", || !passes(&far_node, 8472));
    assert_eq!(
        [&far_node, &scene.node(), &*web].map(|to| [8472, 8473].map(|port| passes(to, port))),
        [[false, true], [false, true], [true; 2]]
    );
}

#[test]
fn on_etcd_a_pod_is_kept_from_other_nodes_tunnels_even_after_a_restart_in_an_outage() {
    let mut scene = Scene::without_agent(Datastore::Etcd);
    let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": scene.far.address()}]}});
    scene.api.must("PATCH", "/api/v1/nodes/node-b/status", &status);
    scene.start_agent(&[]);
    let _publisher = scene.site.agent(&scene.far, &[("TORTIE_ROUTING", "false"), ("NO_DEFAULT_POOLS", "true")]);
    let (pod, far_node) = (scene.start("pod"), Endpoint::host(&scene.far, &[scene.far.address().into()]));
    let passing = || [8472, 8473].map(|port| pod.flow(&far_node, Family::V4, Protocol::Udp, port).passes());
    wait_until("the far node to be known", || passing() == [false, true]);

    let proxy = Proxy::start(scene.site.hub(), scene.site.etcd().address(0));
    proxy.set(Fault::Refuse);
    scene.spawn_agent(&[("ETCD_ENDPOINTS", &format!("http://{}", proxy.address()))]);
    scene.agent().wait_for_problem(&["datastore"]);
    scene.put_policy("web", web_for_friends());
    assert_eq!(passing(), [false, true]);
}

#[test]
fn a_status_is_void_once_ipam_has_booked_the_address_for_another() {
    let scene = Scene::new(&[]);
    scene.put_policy("web", web_for_friends());
    let (web, old, config) = (scene.start("web"), scene.start_far("old", json!({})), scene.config_without_agent());
    scene.far.del(&config, &old.sandbox).ok();
    scene.sandbox(&scene.far, "stale", labelled("friend"));
    scene.report_status("stale", &old.addresses);
    let is_friend = || scene.table().contains(&old.addresses[0].to_string());
    wait_until("the status to count", is_friend);

    // The new owner makes no claim of its own.
    let new = scene.start_far("new", at(&old.addresses));
    scene.patch_pod("new", json!({"metadata": {"annotations": {"cni.projectcalico.org/podIPs": null}}}));
    wait_until("the booking to be known", || !is_friend());
    assert!(!new.reaches(&web, 80));
}

#[test]
fn a_reused_address_has_its_new_pods_access_here_and_on_other_nodes() {
    let scene = Scene::new(&[]);
    scene.put_policy("web", web_for_friends());
    let web = scene.start("web");
    for (node, config) in [(&scene.site.node, scene.config.clone()), (&scene.far, scene.config_without_agent())] {
        let (old_name, new_name) = (format!("old-{}", node.name()), format!("new-{}", node.name()));
        let old = Running::add(node, &config, scene.sandbox(node, &old_name, labelled("friend")));
        scene.report_status(&old_name, &old.addresses);
        assert!(old.reaches(&web, 80));
        node.del(&config, &old.sandbox).ok();
        // As if the plugin had not been able to clear it: the pod still looks alive, and still shows the address.
        scene.patch_pod(&old_name, claiming(old.addresses[0]));
        let new = Running::add(node, &config, scene.sandbox(node, &new_name, at(&old.addresses)));
        assert_eq!(new.addresses, old.addresses);
        if node.name() == "node-b" {
            wait_until("the new pod to be known", || !new.reaches(&web, 80));
        }
        assert!(!new.reaches(&web, 80));

        scene.api.must("PATCH", &format!("{PODS}/{old_name}/status"), &json!({"status": {"phase": "Succeeded"}}));
        scene.report_status(&new_name, &new.addresses);
        assert!(!new.reaches(&web, 80));
        scene.patch_pod(&new_name, labelled("friend"));
        assert!(new.reaches(&web, 80), "a finished pod's address goes by the new pod's labels");
    }
}

#[test]
fn an_annotation_counts_only_where_ipam_agrees() {
    let scene = Scene::new(&[]);
    scene.put_policy("web", web_for_friends());
    let (web, near) = (scene.start("web"), scene.start("near"));
    let (friend, far) = (scene.start_far("friend", json!({})), scene.start_far("far", json!({})));
    wait_until("a pod with no status to be known", || friend.reaches(&web, 80));
    let far_node = Endpoint::host(&scene.far, &[scene.far.address().into()]);
    scene.sandbox(&scene.far, "liar", labelled("friend"));
    for claimed in [&*near, &*far, &far_node] {
        scene.patch_pod("liar", claiming(claimed.addresses[0]));
        assert!(!claimed.reaches(&web, 80), "{}", claimed.name);
    }
    scene.patch_pod("far", claiming(friend.addresses[0]));
    assert!(friend.reaches(&web, 80), "nor can a pod take another's access away");
}

#[test]
fn with_host_local_addresses_an_annotation_counts_within_its_nodes_pod_cidr() {
    let mut scene = Scene::without_agent(Datastore::Kubernetes);
    for (node, cidr) in [("node-a", "10.244.1.0/24"), ("node-b", "10.244.2.0/24")] {
        scene.api.must(
            "PATCH",
            &format!("/api/v1/nodes/{node}"),
            &json!({"spec": {"podCIDR": cidr, "podCIDRs": [cidr]}}),
        );
    }
    scene.config =
        merged(&scene.config, json!({"ipam": {"type": "host-local", "subnet": "usePodCidr", "ranges": null}}));
    scene.start_agent(&[]);
    scene.put_policy("web", web_for_friends());
    let (web, friend, other) =
        (scene.start("web"), scene.start_far("friend", json!({})), scene.start_far("other", json!({})));
    wait_until("a pod with no status to be known", || friend.reaches(&web, 80));
    assert!(!other.reaches(&web, 80));

    scene.sandbox(&scene.site.node, "liar-elsewhere", labelled("friend"));
    scene.sandbox(&scene.far, "liar", labelled("friend"));
    for liar in ["liar-elsewhere", "liar"] {
        scene.patch_pod(liar, claiming(other.addresses[0]));
        assert!(!other.reaches(&web, 80), "{liar}");
    }
    scene.report_status("other", &other.addresses);
    assert!(!other.reaches(&web, 80));

    scene.far.run("ip address add 10.244.2.0/32 dev eth0");
    let tunnel = Endpoint::host(&scene.far, &["10.244.2.0".parse().unwrap()]);
    scene.patch_pod("liar", claiming(tunnel.addresses[0]));
    assert!(!tunnel.reaches(&web, 80));
}
