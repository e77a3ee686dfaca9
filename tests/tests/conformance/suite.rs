//! Runs the suite on a test host.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use tortie_tests::{Datastore, Host, Site, binary};

/// Enough for the parallel checks to mean something.
const POD_NAMES: usize = 8;

/// The report's entries, by check.
pub type Findings = BTreeMap<String, Value>;

pub fn run(host: &Host, config: &Value, plugin_dirs: &[&Path], arguments: &[String]) -> Findings {
    host.write("/run/net.conf", config.to_string());
    let mut command = host.command(binary("cni-conformance"));
    command.args(["run", "--format", "json", "--config", "/run/net.conf"]).args(arguments);
    for dir in plugin_dirs {
        command.arg("--plugin-dir").arg(dir);
    }
    let output = command.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert!(report["note"].is_null(), "{}", report["note"]);
    let checks = report["checks"].as_array().unwrap().iter();
    checks.map(|check| (check["id"].as_str().unwrap().to_owned(), check.clone())).collect()
}

/// The arguments that let a plugin reach the site's datastore. Creates the Pods that they name.
pub fn reaching(site: &Site) -> Vec<String> {
    match site.datastore {
        Datastore::Local => Vec::new(),
        Datastore::Etcd => vec![format!("--forward={}", site.etcd().address(0))],
        Datastore::Kubernetes => {
            let pod = |number| {
                site.pod(&format!("pod-{number}"));
                format!("--pods=default/pod-{number}")
            };
            (0..POD_NAMES).map(pod).chain([format!("--forward={}", site.api().address())]).collect()
        }
    }
}
