//! install-cni with the real plugin and API server, and the files that deploy it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test's helper fails it")]

mod binaries;
mod calico;
mod chart;
mod chart_agent;
mod config;
mod crashes;
mod credentials;
mod datastore;
mod faults;
mod release;
mod sidecar;

use serde_json::{Value, json};
use tortie_tests::{Host, Installer};

const CONFIG: &str = "10-tortie.conflist";

/// Our plugin under this name on the embedded store, then these others.
fn template(plugin: &str, chain: &[&str]) -> Value {
    let ipam = json!({"type": format!("{plugin}-ipam"), "subnet": "10.244.0.0/16"});
    let ours = json!({"type": plugin, "datastore_type": "local", "ipam": ipam});
    let plugins: Vec<_> = [ours].into_iter().chain(chain.iter().map(|name| json!({"type": name}))).collect();
    json!({"cniVersion": "1.0.0", "name": "pods", "plugins": plugins})
}

fn installer_of(template: &Value) -> Installer {
    let mut installer = Installer::new(&Host::new("node-a"));
    installer.set("CNI_NETWORK_CONFIG", template.to_string());
    installer
}

fn installer() -> Installer {
    installer_of(&template("tortie", &["portmap"]))
}

/// Gives the source folder a plugin that works the same and is another file.
fn bring_new_release(installer: &Installer, mark: &str) {
    let script = r#"{ cat "$1"; echo "$3"; } >"$2.new" && chmod +x "$2.new" && mv "$2.new" "$2""#;
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script, "sh"]).arg(tortie_tests::binary("tortie")).arg(installer.path("source/tortie"));
    tortie_tests::run(command.arg(mark));
}

/// The names in a host folder, without the hidden ones.
fn visible(installer: &Installer, folder: &str) -> Vec<String> {
    let names = tortie_tests::snapshot(&installer.path(folder)).into_keys();
    names.filter(|name| !name.starts_with('.')).collect()
}

fn chain_of(config: &Value) -> Vec<&str> {
    config["plugins"].as_array().unwrap().iter().map(|plugin| plugin["type"].as_str().unwrap()).collect()
}
