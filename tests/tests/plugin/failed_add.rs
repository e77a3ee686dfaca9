//! An ADD that fails, at whichever step, leaves no address, link or route.

use crate::fixtures::*;

on_each_store!(nothing_is_left_when_the_kernel_refuses_a_step, nothing_is_left_when_the_second_family_is_full);

#[track_caller]
fn assert_fails_cleanly(site: &Site, config: &Value, code: u64, mentions: &[&str]) {
    let pod = site.pod("web");
    site.node.add(config, &pod).fails(code, mentions);
    assert_eq!(pod.links(), [""; 0]);
    site.assert_clean();
}

fn nothing_is_left_when_the_kernel_refuses_a_step(store: Datastore) {
    let site = Site::new(store);
    let config = site.dual_stack(json!({"runtimeConfig": {"ips": ["10.244.0.9", "fd00:244::9"]}}));
    for (obstruct, clear) in [
        ("ip route add 10.244.0.9 dev eth0", "ip route delete 10.244.0.9"),
        ("ip route add fd00:244::9 dev eth0", "ip route delete fd00:244::9"),
        ("mount --bind -o ro /proc/sys/net /proc/sys/net", "umount /proc/sys/net"),
    ] {
        site.node.run(obstruct);
        let (pod, routes) = (site.pod("web"), site.node.routes());
        let (code, message) = site.node.add(&config, &pod).error();
        assert!(matches!(code, 101 | 102), "{obstruct}: {code} {message}");
        assert_eq!((pod.links(), site.node.routes()), (vec![], routes));
        site.assert_clean();
        site.node.run(clear);
    }
    site.add(&config, "web").ok();
}

fn nothing_is_left_when_the_second_family_is_full(store: Datastore) {
    let site = Site::new(store);
    site.objects().put_pool("four", json!({"cidr": SUBNET}));
    site.objects().put_pool("six", json!({"cidr": "fd00:6::/126", "blockSize": 126}));
    site.objects().put(Kind::Reservation, "all", json!({"reservedCIDRs": ["fd00:6::/126"]}));
    assert_fails_cleanly(&site, &site.config(json!({"ipam": {"assign_ipv6": true}})), 11, &["six"]);
}

#[test]
fn a_link_of_that_name_in_the_pod_is_left_alone() {
    let site = Site::new(Datastore::Local);
    let pod = site.pod("web");
    pod.sh("ip link add eth0 type bridge");
    site.node.add(&site.ipv4(json!({})), &pod).fails(100, &["eth0"]);
    assert_eq!(pod.link("eth0").unwrap()["linkinfo"]["info_kind"], "bridge");
    site.assert_clean();
}

#[test]
fn nothing_is_left_when_the_pod_may_not_be_annotated() {
    let site = Site::new(Datastore::Kubernetes);
    let (api, rbac) = (site.api(), "/apis/rbac.authorization.k8s.io/v1");
    let mut rules = api.get(&format!("{rbac}/clusterroles/plugin"))["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["pods/status"]));
    api.grant("no-patch", &rules);
    let identity = api.authority().client("no-patch");
    let user = json!({"client-certificate": identity.cert_file, "client-key": identity.key_file});
    let config = site.dual_stack(json!({"kubernetes": {"kubeconfig": api.kubeconfig_with(&api.url(), user)}}));

    let pod = site.pod("web");
    site.node.add(&config, &pod).fails(104, &["pods/status"]);
    assert_eq!(pod.links(), [""; 0]);
    site.assert_clean();
}

#[test]
fn nothing_is_left_when_etcd_refuses_the_endpoint() {
    let site = Site::on_etcd(EtcdOptions { password: true, ..EtcdOptions::default() });
    site.objects().put_pool("pool", json!({"cidr": SUBNET}));
    for line in [
        "role grant-permission calico --prefix read /calico/",
        "role grant-permission calico --prefix readwrite /calico/ipam/",
    ] {
        run(site.etcd().etcdctl().args(line.split(' ')));
    }
    assert_fails_cleanly(&site, &site.config(json!({"policy": {"type": "other"}})), 104, &[]);
}

#[test]
fn nothing_is_booked_when_the_intent_cannot_be_recorded() {
    let site = Site::new(Datastore::Etcd);
    site.node.run("mkdir /var/lib/tortie; mount -t tmpfs -o ro tmpfs /var/lib/tortie");
    assert_fails_cleanly(&site, &site.ipv4(json!({})), 5, &["/var/lib/tortie"]);
}
