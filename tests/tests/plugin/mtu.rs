//! Where the MTU comes from.

use crate::fixtures::*;

#[track_caller]
fn mtu_given(site: &Site, patch: Value) -> Value {
    let pod = site.node.sandbox();
    let result = site.node.add(&site.ipv4(patch), &pod).ok();
    let mtu = pod.link("eth0").unwrap()["mtu"].take();
    assert_eq!(site.node.link(host_link(&result)).unwrap()["mtu"], mtu);
    mtu
}

#[test]
fn the_config_beats_our_file_which_beats_calicos_which_beats_the_uplink() {
    let site = Site::new(Datastore::Local);
    site.node.run("ip link set eth0 mtu 1450");
    assert_eq!(mtu_given(&site, json!({"mtu": 0})), 1450);
    site.node.write("/var/lib/calico/mtu", "1440");
    assert_eq!(mtu_given(&site, json!({})), 1440);
    site.node.write("/var/lib/tortie/mtu", "\u{feff}1430\r\n");
    assert_eq!(mtu_given(&site, json!({})), 1430);
    assert_eq!(mtu_given(&site, json!({"type": "calico"})), 1440);
    assert_eq!(mtu_given(&site, json!({"mtu": 9000})), 9000);
}

#[test]
fn the_uplink_is_the_default_routes_link_or_else_the_smallest_with_an_address() {
    let site = Site::new(Datastore::Local);
    site.node.run(
        "ip link add small mtu 1300 up type bridge; ip address add 192.0.2.1/24 dev small
         ip link add bare mtu 1290 up type bridge; ip link set eth0 mtu 9000",
    );
    assert_eq!(mtu_given(&site, json!({})), 1300);
    site.node.run(&format!("ip route add default via {}", site.hub().address()));
    assert_eq!(mtu_given(&site, json!({})), 9000);
}

#[test]
fn a_host_with_no_uplink_gives_1500() {
    let site = Site::new(Datastore::Local);
    site.node.run("ip link delete eth0");
    assert_eq!(mtu_given(&site, json!({})), 1500);
}

#[test]
fn a_required_file_is_awaited_and_a_garbled_one_is_named() {
    let site = Site::new(Datastore::Local);
    let required = json!({"require_mtu_file": true});
    site.add(&site.ipv4(required.clone()), "web").fails(11, &["mtu"]);
    site.node.write("/var/lib/tortie/mtu", "large");
    let (_, message) = site.add(&site.ipv4(required.clone()), "web").error();
    assert!(message.contains("/var/lib/tortie/mtu"), "{message}");
    site.assert_clean();
    site.node.write("/var/lib/tortie/mtu", "1410");
    assert_eq!(mtu_given(&site, required), 1410);
}
