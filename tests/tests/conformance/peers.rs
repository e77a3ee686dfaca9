//! Other plugins get the results that the manual gives for them.

use std::env;
use std::io::{self, Write};

use serde_json::json;
use tortie_tests::{Datastore, Host, Site, User, merged, reference_plugins, workspace};

use crate::{manual, suite};

fn reference_plugin_matches_the_manual(plugin: &str, keys: serde_json::Value) {
    let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]});
    let config = merged(&json!({"cniVersion": "1.1.0", "name": "pods", "type": plugin, "ipam": ipam}), keys);
    manual::assert_column(plugin, &suite::run(&Host::new("node-a"), &config, &[&reference_plugins()], &[]));
}

#[test]
fn ptp_gets_the_results_in_the_manual() {
    reference_plugin_matches_the_manual("ptp", json!({}));
}

#[test]
fn bridge_gets_the_results_in_the_manual() {
    reference_plugin_matches_the_manual("bridge", json!({"isGateway": true}));
}

#[test]
fn calico_gets_the_results_in_the_manual() {
    let Some(folder) = env::var_os("CALICO_BIN").filter(|folder| !folder.is_empty()) else {
        // Written directly, since the test runner swallows what `eprintln!` prints.
        let note = "skipped: calico_gets_the_results_in_the_manual needs CALICO_BIN, a folder with Calico's binaries\n";
        return io::stderr().write_all(note.as_bytes()).unwrap();
    };
    let site = Site::new(Datastore::Kubernetes);
    site.objects().put_pool("pods", json!({"cidr": "10.244.0.0/16", "blockSize": 26, "nodeSelector": "all()"}));
    site.objects().set_datastore_ready(true);
    let config = site.config(json!({
        "cniVersion": "1.0.0", "type": "calico", "ipam": {"type": "calico-ipam"},
        "nodename": site.node.name(), "nodename_file_optional": true,
        // Calico needs more rights than Tortie: it creates the IPAMConfig.
        "kubernetes": {"kubeconfig": site.api().kubeconfig(User::Admin)},
    }));
    let findings = suite::run(&site.node, &config, &[&workspace().join(folder)], &suite::reaching(&site));
    manual::assert_column("Calico", &findings);
}
