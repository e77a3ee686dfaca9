//! Tortie passes every check.

use serde_json::json;
use tortie_tests::{Datastore, Site, plugin_dir};

use crate::{manual, suite};

fn passes_every_check(datastore: Datastore) {
    let site = Site::new(datastore);
    let ranges = json!([[{"subnet": "10.244.0.0/16"}], [{"subnet": "fd00:244::/64"}]]);
    let config = site.config(json!({"ipam": {"ranges": ranges}}));
    let findings = suite::run(&site.node, &config, &[plugin_dir()], &suite::reaching(&site));

    let others: Vec<_> = findings.values().filter(|finding| finding["outcome"] != "pass").collect();
    assert!(others.is_empty(), "{others:#?}");
    manual::assert_column("Tortie", &findings);
    // The embedded store ended with each check's host; the others show whether the whole run leaked.
    if datastore != Datastore::Local {
        site.objects().assert_nothing_booked();
    }
}

#[test]
fn tortie_passes_every_check_on_the_embedded_store() {
    passes_every_check(Datastore::Local);
}

#[test]
fn tortie_passes_every_check_on_etcd() {
    passes_every_check(Datastore::Etcd);
}

#[test]
fn tortie_passes_every_check_on_kubernetes() {
    passes_every_check(Datastore::Kubernetes);
}
