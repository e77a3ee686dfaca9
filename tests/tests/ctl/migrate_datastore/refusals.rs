//! Moves that must not begin, and one that is called off.

use tortie_tests::kill_at_line;

use super::*;
use crate::running::tortiectl;

#[test]
fn a_doubtful_move_changes_nothing_and_one_that_is_called_off_leaves_the_old_store_in_use() {
    let site = site();
    let (node, config, kubernetes) = (&site.node, &site.config(json!({})), &in_kubernetes(&site));
    let (_, address) = start_pod(&site, node, config, "web");
    let container = node.add(&site.config(json!({"nodename": "stranger"})), &node.sandbox()).ip();

    migrate(&site, "--rollback --yes").ends(1, &["neither store"]);
    migrate(&site, "--to etcd --yes").ends(1, &["holds", "--overwrite"]);
    migrate(&site, "--to kubernetes --yes").ends(1, &["no Kubernetes Node matches", "--node stranger=NODE"]);
    migrate(&site, "--to kubernetes --yes --node stranger=node-z").ends(2, &["no Node \"node-z\""]);
    migrate(&site, "--to kubernetes --yes --node strangr=node-a").ends(2, &["no node \"strangr\""]);
    let mapped = "--to kubernetes --node stranger=node-a";
    migrate(&site, mapped).ends(2, &["--yes"]);
    let plan = migrate(&site, &format!("{mapped} --dry-run -o json")).json();
    assert_eq!((&plan["addresses"], &plan["renamedNodes"]), (&json!(2), &json!({"stranger": "node-a"})));
    kubernetes.put_pool("theirs", json!({"cidr": "10.9.0.0/16"}));
    migrate(&site, &format!("{mapped} --yes")).ends(1, &["theirs", "--overwrite"]);
    assert_eq!((is_open(&site.objects()), is_open(kubernetes), kubernetes.booked()), (None, None, Vec::new()));
    assert_calico_node_stops_it(&site, mapped);
    site.objects().set_datastore_ready(false);
    migrate(&site, &format!("{mapped} --yes --overwrite")).ends(1, &["something else has locked"]);
    site.objects().set_datastore_ready(true);

    let arguments = format!("migrate datastore {mapped} --yes --overwrite");
    kill_at_line(tortiectl(&site).args(arguments.split(' ')), |line| line.contains(" ahead"));
    assert_eq!(kubernetes.list(Kind::Pool).into_keys().collect::<Vec<_>>(), ["pods"]);
    for _ in 0..2 {
        ctl(&site, ROLLBACK).ends(0, &["The addresses are in etcd"]);
    }
    assert_eq!([&site.objects(), kubernetes].map(is_open), [Some(true), Some(false)]);
    let (_, next) = start_pod(&site, node, config, "next");
    assert!([address, container, next].iter().all(|address| site.objects().booked().contains(address)));
    assert!(!kubernetes.booked().contains(&next));
}

fn assert_calico_node_stops_it(site: &Site, flags: &str) {
    let (api, path) = (site.api(), "/apis/apps/v1/namespaces/default/daemonsets");
    let pod =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "calico-node", "image": "x"}]}});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": pod});
    api.apply(path, &json!({"metadata": {"name": "theirs"}, "spec": spec}));
    api.must("PATCH", &format!("{path}/theirs/status"), &json!({"status": {"desiredNumberScheduled": 1}}));
    let refused = migrate(site, &format!("{flags} --yes --overwrite"));
    api.must("DELETE", &format!("{path}/theirs"), &Value::Null);
    refused.ends(1, &["calico-node runs"]);
}
