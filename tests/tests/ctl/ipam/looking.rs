//! `show`, `who`, `release` and `endpoint list`.

use serde_json::json;
use tortie_tests::{Datastore, Kind, Site, on_each_store};

use crate::pods::{delete_from_api, site_on, start_pod, stop_pod};
use crate::running::ctl;

fn each_view_agrees_with_what_the_plugin_did(store: Datastore) {
    let site = &site_on(store);
    let (node, config) = (&site.node, &site.config(json!({})));
    site.objects().put_pool("pods", json!({"cidr": "10.244.0.0/28", "blockSize": 30}));
    let pods = ["a", "b", "c", "d", "e"].map(|name| start_pod(site, node, config, name));
    let (pod, address) = &pods[4];

    let shown = ctl(site, "ipam show");
    shown.ends(0, &["pods   10.244.0.0/28   5      16     2        2", "██████░░░░░░░░░░░░░░  31%"]);
    let mut cells: Vec<char> = shown.stdout.split("10.244.0.0/28  ").last().unwrap().chars().take(4).collect();
    cells.sort_unstable();
    assert_eq!(cells, ['·', '·', '▂', '█'], "{}", shown.stdout);
    let by_node = json!([{"name": "node-a", "blocks": 2, "size": 8, "used": 5, "lent": 0, "borrowed": 0}]);
    assert_eq!(ctl(site, "ipam show --by node -o json").json()["nodes"], by_node);
    assert_eq!(ctl(site, "ipam show --node node-a -o json").json()["blocks"].as_array().unwrap().len(), 2);
    ctl(site, "ipam show --pool other").ends(2, &["no pool \"other\""]);

    ctl(site, &format!("ipam who {address}/32")).ends(0, &["pod default/e on node-a", &pod.container_id]);
    ctl(site, "ipam who 10.9.0.1").ends(1, &["is not booked", "none"]);
    ctl(site, "ipam who 10.244.0.0/28").ends(2, &["one address"]);

    stop_pod(site, node, config, &pods[0].0);
    let listed = ctl(site, "endpoint list -o json").json()["endpoints"].take();
    let (count, last) = (listed.as_array().unwrap().len(), &listed[3]);
    assert_eq!((count, &last["pod"], &last["addresses"]), (4, &json!("e"), &json!([address])));
    assert!(node.pod_links().contains(&last["hostLink"].as_str().unwrap().to_owned()));
    for narrowed in ["--node node-z", "-n other"] {
        assert_eq!(ctl(site, &format!("endpoint list {narrowed} -o json")).json()["endpoints"], json!([]));
    }
}
on_each_store!(each_view_agrees_with_what_the_plugin_did);

fn an_address_is_released_only_once_it_is_unused_or_by_force(store: Datastore) {
    let site = &site_on(store);
    let (node, config, objects) = (&site.node, &site.config(json!({})), site.objects());
    objects.put_pool("pods", json!({"cidr": "10.244.0.0/24"}));
    let [(_live, kept), (lost, leaked)] = ["live", "lost"].map(|name| start_pod(site, node, config, name));
    if site.has_api() {
        delete_from_api(site, "lost");
    }
    ctl(site, &format!("ipam release {leaked} --yes")).ends(1, &["has its link up", "--force"]);
    lost.destroy();
    tortie_tests::wait_until("its link to go", || node.pod_links().len() == 1);
    ctl(site, &format!("ipam release {leaked} {kept} --yes")).ends(1, &["nothing was released", "default/live"]);
    ctl(site, &format!("ipam release {leaked}")).ends(2, &["--yes"]);
    ctl(site, &format!("ipam release {leaked} --dry-run")).ends(0, &["Would release"]);
    assert_eq!(objects.booked(), [kept, leaked]);

    ctl(site, &format!("ipam release {leaked} 10.9.0.1 --yes")).ends(0, &["from pod default/lost", "is not booked"]);
    assert_eq!((objects.booked(), objects.list(Kind::Handle).len()), (vec![kept], 1));
    ctl(site, &format!("ipam release {kept} --force --yes")).ends(0, &["Released"]);
    objects.assert_nothing_booked();
}
on_each_store!(an_address_is_released_only_once_it_is_unused_or_by_force);

#[test]
fn a_borrowed_address_counts_for_both_nodes() {
    let site = &Site::new(Datastore::Etcd);
    let config = &site.config(json!({}));
    site.objects().put_pool("pods", json!({"cidr": "10.244.0.0/30", "blockSize": 30}));
    let borrower = site.add_node("node-b");
    let _pods = [(&site.node, "own"), (&borrower, "other")].map(|(node, name)| start_pod(site, node, config, name));
    let nodes = ctl(site, "ipam show --by node -o json").json()["nodes"].take();
    assert_eq!([&nodes[0]["lent"], &nodes[1]["borrowed"], &nodes[1]["blocks"]], [1, 1, 0]);
}
