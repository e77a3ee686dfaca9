//! `backup` and `restore`.

use serde_json::json;
use tortie_tests::{Datastore, Kind, Objects, Site, kill_at_line, on_each_store, wait_until};

use crate::pods::{site_on, start_pod, stop_pod};
use crate::running::{ctl, ran, tortiectl};

const FILE: &str = "/var/lib/backup.json";

fn lose_everything(site: &Site) {
    match site.datastore {
        Datastore::Local => drop(site.node.run("rm -r /var/lib/tortie/store")),
        Datastore::Etcd => site.etcd().delete_prefix("/calico/"),
        Datastore::Kubernetes => {
            for plural in ["ippools", "ipreservations", "ipamconfigs", "ipamblocks", "ipamhandles", "blockaffinities"] {
                site.api().must("DELETE", &format!("/apis/crd.projectcalico.org/v1/{plural}"), &json!(null));
            }
        }
    }
}

on_each_store!(a_restore_brings_all_back_and_books_what_was_given_out_since);
fn a_restore_brings_all_back_and_books_what_was_given_out_since(store: Datastore) {
    let site = site_on(store);
    let (node, config, objects) = (&site.node, &site.config(json!({})), site.objects());
    objects.put_pool("pods", json!({"cidr": "10.244.0.0/28", "blockSize": 30, "future": {"a": [1]}}));
    objects.put(Kind::Reservation, "gateway", json!({"reservedCIDRs": ["10.244.0.15"]}));
    objects.configure_ipam(true, true, 7);
    let [(steady, kept), (gone, reused)] = ["steady", "gone"].map(|name| start_pod(&site, node, config, name));
    let block = objects.specs(Kind::Block)[0]["cidr"].as_str().unwrap().to_owned();
    objects.edit_block(&block, |block| block["future"] = json!("kept"));
    let contents = || [Kind::Pool, Kind::Reservation, Kind::IpamConfig, Kind::Affinity].map(|kind| objects.specs(kind));
    let before = contents();
    ctl(&site, &format!("backup {FILE}")).ends(0, &["IPAMHandle", "Wrote"]);
    assert_eq!(ctl(&site, &format!("restore {FILE} -o json")).json()["objects"], json!({}));

    // One takes an address that the backup gives to another, and the last is in a block that the backup lacks.
    stop_pod(&site, node, config, &gone);
    let eager = &site.config(json!({"ipam": {"cooldown_seconds": 0}}));
    let later = ["b", "c", "d", "e"].map(|name| start_pod(&site, node, eager, name));
    assert!(later.iter().any(|(_, address)| *address == reused));
    let holders =
        || objects.allocations().into_iter().map(|it| (it.address, it.owner["pod"].clone())).collect::<Vec<_>>();
    let live = holders();
    lose_everything(&site);
    ctl(&site, &format!("restore {FILE} --dry-run")).ends(0, &["Would restore", "book 4 addresses"]);
    assert!(objects.list(Kind::Block).is_empty());
    kill_at_line(tortiectl(&site).args(["restore", FILE, "--yes"]), |line| line.contains("locked"));
    ctl(&site, &format!("restore {FILE} --yes")).ends(0, &["Restored"]);

    assert_eq!((&contents()[..3], holders()), (&before[..3], live));
    assert!(objects.specs(Kind::Block).iter().any(|block| block["future"] == "kept"));
    ctl(&site, "ipam check").ends(0, &[]);
    stop_pod(&site, node, config, &steady);
    assert!(!objects.booked().contains(&kept));
    if store == Datastore::Etcd {
        let agent = site.agent(node, &[("TORTIE_ROUTING", "false")]);
        wait_until("the agent's exact bookings", || {
            objects.allocations().iter().all(|it| !it.handle.contains("restored"))
        });
        drop(agent);
    }
    if store != Datastore::Kubernetes {
        later.iter().for_each(|(pod, _)| stop_pod(&site, node, config, pod));
        assert!(objects.booked().is_empty());
    }
}

#[test]
fn a_backup_of_etcd_restores_to_kubernetes_under_its_node_names() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    site.objects().put_pool("pods", json!({"cidr": "10.244.0.0/16"}));
    site.objects().put(Kind::Node, "old", json!({"orchRefs": [{"orchestrator": "k8s", "nodeName": "node-a"}]}));
    let (_, address) = start_pod(&site, &site.node, &site.config(json!({"nodename": "old"})), "web");
    let backup = ctl(&site, "backup -").stdout;
    ran(&mut tortiectl(&site), "restore - --yes --datastore-type kubernetes", backup).ends(0, &["old is now node-a"]);
    let restored = Objects::Kubernetes(site.api()).allocations();
    assert_eq!((restored.len(), restored[0].address, &restored[0].owner["node"]), (1, address, &json!("node-a")));
}

#[test]
fn a_doubtful_file_or_store_is_refused_and_nothing_is_lost() {
    let site = Site::new(Datastore::Local);
    let (node, objects) = (&site.node, site.objects());
    objects.put_pool("pods", json!({"cidr": "10.244.0.0/16"}));
    start_pod(&site, node, &site.config(json!({})), "web");
    ctl(&site, &format!("backup {FILE}")).ends(0, &[]);
    let whole = node.read(FILE);
    ctl(&site, &format!("backup {FILE}")).ends(2, &["Replace", "--yes"]);
    ctl(&site, "backup /var/lib/absent/file").ends(2, &["cannot write"]);
    node.write("/var/lib/tortie/store/calico/ipam/v2/assignment/ipv4/block/10.9.0.0-26", "{");
    ctl(&site, "backup /var/lib/partial.json").ends(1, &["left out: block 10.9.0.0/26 is corrupt"]);
    objects.set_datastore_ready(false);
    ctl(&site, &format!("restore {FILE} --yes")).ends(1, &["is locked"]);

    lose_everything(&site);
    node.run("mkdir /var/lib/tortie/store");
    ctl(&site, &format!("backup {FILE} --yes")).ends(1, &["no pool and no block"]);
    assert_eq!(node.read(FILE), whole);
    let restore = |text: &str| ran(&mut tortiectl(&site), "restore - --yes", text);
    restore(whole.trim_end().rsplit_once('\n').unwrap().0).ends(2, &["cut short"]);
    restore(&whole[..whole.len() / 2]).ends(2, &["cut short"]);
    restore(&whole.replace("\"version\":1", "\"version\":2")).ends(2, &["format 2"]);
    restore("kind: IPPool").ends(2, &["does not begin"]);
    restore(&whole.replace("10.244.0.0/16", "n/a")).ends(1, &["left out of the restore: IPPool"]);
    assert!(objects.list(Kind::Pool).is_empty());
    restore(&format!("\u{feff}{}", whole.replace('\n', " \r\n"))).ends(0, &["Restored"]);
    assert_eq!(objects.booked().len(), 1);
}
