//! `pool`, under pods that the real plugin adds.

use serde_json::{Value, json};
use tortie_tests::{Datastore, Inspect, Kind, Site, on_each_store};

use crate::pods::{Turn, site_on, start_pod, stop_pod};
use crate::running::{ctl, ran, tortiectl};

fn cidrs(site: &Site) -> Vec<Value> {
    site.objects().specs(Kind::Pool).iter().map(|spec| spec["cidr"].clone()).collect()
}

fn a_pool_grows_in_place_and_cannot_be_taken_from_under_its_pods(store: Datastore) {
    let site = &site_on(store);
    let (node, config) = (&site.node, &site.config(json!({})));
    ctl(site, "pool create pods 10.244.0.0/31 --dry-run").ends(0, &["would be created"]);
    assert!(cidrs(site).is_empty());
    ctl(site, "pool create pods 10.244.0.0/31 --block-size 31").ends(0, &["pool pods (10.244.0.0/31) created"]);
    ctl(site, "pool create pods 10.9.0.0/24").ends(1, &["exists already"]);
    let [(first, kept), (second, _)] = ["first", "second"].map(|name| start_pod(site, node, config, name));
    let waiting = site.pod("third");
    assert!(!node.add(config, &waiting).status.success());

    ctl(site, "pool resize pods /30").ends(0, &["cidr: 10.244.0.0/31 -> 10.244.0.0/30"]);
    let (third, outer) = start_pod(site, node, config, "third");
    assert!(node.pings(kept) && node.pings(outer));
    let in_the_way = format!("{outer}  pod default/third on node-a");
    ctl(site, "pool create inner 10.244.0.2/31").ends(1, &["would overlap pool pods", &in_the_way]);
    ctl(site, "pool resize pods 10.244.0.0/31 --yes").ends(1, &["1 address in use outside", &in_the_way]);
    ctl(site, "pool delete pods --yes").ends(1, &["3 addresses in use", "default/first", &in_the_way]);
    assert_eq!(cidrs(site), ["10.244.0.0/30"]);

    ctl(site, "pool disable 10.244.0.0/30").ends(0, &["disabled: false -> true"]);
    ctl(site, "pool list").ends(0, &["pods   10.244.0.0/30   /31     vxlan    yes   disabled"]);
    let refused = site.pod("fourth");
    assert!(node.add(config, &refused).error().1.contains("disabled"));
    ctl(site, "pool enable pods").ends(0, &["disabled: true -> false"]);

    stop_pod(site, node, config, &third);
    ctl(site, "pool resize pods /31").ends(2, &["--yes"]);
    ctl(site, "pool resize pods /31 --yes").ends(0, &["changed"]);
    [first, second].iter().for_each(|pod| stop_pod(site, node, config, pod));
    ctl(site, "pool delete pods --dry-run").ends(0, &["would be deleted"]);
    ctl(site, "pool delete pods").ends(2, &["--yes"]);
    assert_eq!(cidrs(site), ["10.244.0.0/31"]);
    ctl(site, "pool delete pods --yes").ends(0, &["deleted"]);
    assert!(cidrs(site).is_empty());
    ctl(site, "pool delete pods --yes").ends(2, &["no pool \"pods\""]);
}
on_each_store!(a_pool_grows_in_place_and_cannot_be_taken_from_under_its_pods);

const TWO_APIS: &str = "\
apiVersion: projectcalico.org/v3
kind: IPPool
metadata:
  name: new
spec:
  cidr: 10.1.0.0/16
  vxlanMode: CrossSubnet
  nodeSelector: zone == 'a'
---
- apiVersion: v1
  kind: ipPool
  metadata:
    cidr: 10.2.0.0/16
  spec:
    ipip:
      enabled: true
      mode: cross-subnet
    nat-outgoing: true
";

fn apply_reads_both_of_calicos_apis_and_changes_nothing_unless_all_is_right(store: Datastore) {
    let site = &Site::new(store);
    let apply = |text: &str| ran(&mut tortiectl(site), "pool apply -f -", text);
    apply(&TWO_APIS.replace("nat-outgoing", "natOutgoing")).ends(2, &["ipPool", "spec.natOutgoing", "nat-outgoing"]);
    apply(&TWO_APIS.replace("10.2.0.0/16", "10.1.2.0/24")).ends(1, &["would overlap"]);
    apply(&TWO_APIS.replace("10.2.0.0/16", "10.2.0.1/16")).ends(2, &["host bits", "10.2.0.0/16"]);
    apply("apiVersion: v1\nkind: Pod\n").ends(2, &["no IPPool"]);
    assert!(cidrs(site).is_empty());

    apply(TWO_APIS).ends(0, &["pool new (10.1.0.0/16) created", "pool 10-2-0-0-16 (10.2.0.0/16) created"]);
    let stored = site.objects().specs(Kind::Pool);
    let fields = |spec: &Value| json!([spec["ipipMode"], spec["vxlanMode"], spec["natOutgoing"] == true]);
    let expected = [json!(["CrossSubnet", "Never", true]), json!(["Never", "CrossSubnet", false])];
    assert_eq!(stored.iter().map(fields).collect::<Vec<_>>(), expected);
    assert_eq!(stored[1]["nodeSelector"], "zone == 'a'");

    let listed = ["json", "yaml"].map(|format| ctl(site, &format!("pool list -o {format}")).stdout);
    for text in listed.iter().chain([&format!("\u{feff}{}", TWO_APIS.replace('\n', " \r\n"))]) {
        assert_eq!(apply(text).ends(0, &[]).stdout.matches("unchanged").count(), 2, "{text}");
    }
    apply(&TWO_APIS.replace("  vxlanMode", "  blockSize: 24\n  vxlanMode")).ends(2, &["blockSize cannot change"]);
    assert_eq!(site.objects().specs(Kind::Pool), stored);
}
on_each_store!(apply_reads_both_of_calicos_apis_and_changes_nothing_unless_all_is_right);

#[test]
fn a_change_keeps_the_fields_that_we_do_not_know() {
    let site = &Site::new(Datastore::Etcd);
    site.objects().put_pool("new", json!({"cidr": "10.1.0.0/17", "future": {"a": 1}}));
    ran(&mut tortiectl(site), "pool apply -f -", TWO_APIS).ends(2, &["vxlanMode: Never -> CrossSubnet", "--yes"]);
    ran(&mut tortiectl(site), "pool apply -f - --yes", TWO_APIS).ends(0, &["changed"]);
    for command in ["pool disable new", "pool resize new /16"] {
        ctl(site, command).ends(0, &[]);
    }
    assert_eq!(site.objects().specs(Kind::Pool)[1]["future"], json!({"a": 1}));
}

#[test]
fn an_add_that_read_the_pool_before_it_was_deleted_gets_no_address_from_it() {
    let site = &Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, &site.config(json!({})));
    for has_empty_block in [true, false] {
        site.objects().put_pool("pods", json!({"cidr": "10.244.0.0/24"}));
        if has_empty_block {
            stop_pod(site, node, config, &start_pod(site, node, config, "earlier").0);
        }
        let (turn, pod) = (Turn::take(node), node.sandbox());
        let call = node.call("ADD", config).pod(&pod).spawn();
        turn.wait_for_queue(&[call.id()]);
        ctl(site, "pool delete pods --yes").ends(0, &[]);
        drop(turn);
        assert!(!call.wait_with_output().unwrap().status.success());
        assert!(site.objects().list(Kind::Block).is_empty());
    }
}

#[test]
fn no_other_change_strands_a_pod_or_covers_the_nodes_or_the_services() {
    let site = &site_on(Datastore::Etcd);
    ctl(site, "pool create pods 10.1.0.0/16").ends(0, &[]);
    let _pod = start_pod(site, &site.node, &site.config(json!({})), "web");
    ctl(site, "pool resize pods /8").ends(1, &["the Service range 10.96.0.0/16"]);
    site.objects().put(Kind::Node, "node-a", json!({"bgp": {"ipv4Address": "198.18.0.2/16"}}));
    ctl(site, "pool create wide 198.18.7.0/24").ends(1, &["the nodes' network 198.18.0.0/16"]);
    let apply = |spec: Value| {
        let pool =
            json!({"apiVersion": "projectcalico.org/v3", "kind": "IPPool", "metadata": {"name": "pods"}, "spec": spec});
        ran(&mut tortiectl(site), "pool apply --yes -f -", pool.to_string())
    };
    apply(json!({"cidr": "10.1.0.0/16", "allowedUses": ["LoadBalancer"]})).ends(1, &["default/web"]);

    site.objects().put_pool("pods", json!({"cidr": "10.1.0.0/16", "blockSize": "26"}));
    ctl(site, "pool delete pods --yes").ends(1, &["corrupt pool pods", "default/web"]);
    apply(json!({"cidr": "10.2.0.0/16"})).ends(1, &["default/web"]);
    apply(json!({"cidr": "10.1.0.0/16"})).ends(0, &["changed"]);
}

#[test]
fn a_misspelt_state_folder_is_not_taken_for_an_empty_store() {
    let site = &Site::new(Datastore::Local);
    ctl(site, "ipam check --state-dir /var/lib/torty").ends(2, &["no local store", "/var/lib/torty"]);
}
