//! The other plugin's config file.
//!
//! It is never removed, since a node without a config turns NotReady and its pods leave their Services. It is renamed
//! to sort right behind Tortie's, so it counts until that is written.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tortie_conflist::is_config_name;

use super::on_node::Root;
use super::{Task, on_file};
use crate::error::{Error, Result};

pub const USUAL_DATA_DIR: &str = "/var/lib/cni/networks";

#[derive(Debug, PartialEq)]
pub struct OldConfig {
    /// Where it belongs, and where it stands aside.
    home: PathBuf,
    aside: PathBuf,
    pub network: Network,
}

#[derive(Debug, PartialEq)]
pub struct Network {
    pub name: String,
    pub bridge: Option<String>,
    pub masquerades: bool,
    /// host-local's folder for this network.
    pub reservations: PathBuf,
    /// Where flannel's plugin keeps each container's delegated config.
    pub delegations: Option<PathBuf>,
}

impl OldConfig {
    pub fn find(root: Root, task: &Task) -> Result<Self> {
        let folder = root.join(&task.conf_dir);
        let refused = |problem| Error::Refused(format!("in {:?}, {problem}", task.conf_dir));
        let (found, original) = choose(config_names(&folder)?, &task.conf_name).map_err(refused)?;
        let path = folder.join(&found);
        let config = serde_json::from_slice(&fs::read(&path).map_err(on_file("read", &path))?);
        let network = config.map_err(|error| format!("is not JSON: {error}")).and_then(|it| Network::of(&it));
        let network = network.map_err(|problem| refused(format!("{found} {problem}")))?;
        if network.delegations.is_some() != task.flannel.is_some() {
            let other = if task.flannel.is_some() { "from-host-local" } else { "from-flannel" };
            return Err(refused(format!("{found} is for another migration; roll back, and run {other}")));
        }
        let aside = folder.join(format!("{}.{original}", task.conf_name));
        Ok(Self { home: folder.join(original), aside, network })
    }

    /// Whether Tortie's is the node's only config, as on one that joined after the migration.
    pub fn is_absent(root: Root, task: &Task) -> Result<bool> {
        Ok(config_names(&root.join(&task.conf_dir))? == [task.conf_name.clone()])
    }

    pub fn is_aside(&self) -> bool {
        self.aside.exists() && !self.home.exists()
    }

    pub fn stand_aside(&self) -> Result<()> {
        if self.home.exists() {
            fs::rename(&self.home, &self.aside).map_err(on_file("rename", &self.home))
        } else {
            Ok(())
        }
    }

    pub fn come_back(&self) -> Result<()> {
        if self.aside.exists() {
            fs::rename(&self.aside, &self.home).map_err(on_file("rename", &self.aside))
        } else {
            Ok(())
        }
    }
}

fn config_names(folder: &Path) -> Result<Vec<String>> {
    let files = fs::read_dir(folder).map_err(on_file("list", folder))?;
    Ok(files.flatten().filter_map(|file| file.file_name().into_string().ok()).filter(|it| is_config_name(it)).collect())
}

/// Of a config that stands aside.
pub fn original_name(name: &str) -> Option<&str> {
    name.split_once(".conflist.").filter(|(ours, _)| ours.contains("tortie")).map(|(_, original)| original)
}

/// The config that the runtime would use but for ours, and the name that it first had.
fn choose(mut names: Vec<String>, ours: &str) -> Result<(String, String), String> {
    names.retain(|name| name != ours);
    names.sort();
    let first = names.first().ok_or("there is no config to take over from")?;
    if let Some(second) = names.get(1).filter(|second| second.as_str() < ours) {
        return Err(format!("both {first} and {second} sort ahead of {ours}; remove the one that is not in use"));
    }
    let original = first.strip_prefix(ours).and_then(|rest| rest.strip_prefix('.')).unwrap_or(first);
    Ok((first.clone(), original.to_owned()))
}

impl Network {
    fn of(config: &Value) -> Result<Self, String> {
        let text =
            |value: &Value, default: &str| value.as_str().filter(|it| !it.is_empty()).unwrap_or(default).to_owned();
        let first = config.get("plugins").map_or(config, |plugins| &plugins[0]);
        let is_flannel = first["type"] == "flannel";
        let wiring = if is_flannel { &first["delegate"] } else { first };
        let kind = text(&wiring["type"], if is_flannel { "bridge" } else { "" });
        let ipam = text(&first["ipam"]["type"], if is_flannel { "host-local" } else { "none" });
        if !matches!(kind.as_str(), "bridge" | "ptp") || ipam != "host-local" {
            return Err(format!("uses {kind:?} with IPAM {ipam:?}; only bridge or ptp with host-local can be adopted"));
        }
        let (name, bridge) = (text(&config["name"], ""), text(&wiring["bridge"], "cni0"));
        if [&name, &bridge].iter().any(|it| matches!(it.as_str(), "" | "." | "..") || it.contains('/')) {
            return Err("has no usable name for its network or its bridge; correct it".to_owned());
        }
        Ok(Self {
            bridge: (kind == "bridge").then_some(bridge),
            masquerades: wiring["ipMasq"] == true,
            reservations: PathBuf::from(text(&first["ipam"]["dataDir"], USUAL_DATA_DIR)).join(&name),
            delegations: is_flannel.then(|| text(&first["dataDir"], "/var/lib/cni/flannel").into()),
            name,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_same_config_is_chosen_before_and_after_it_stands_aside() {
        let chosen = |names: &[&str]| choose(names.iter().map(|it| it.to_string()).collect(), "10-t.conflist");
        let original = |names| chosen(names).unwrap().1;
        assert_eq!(original(&["99-lo.conf", "10-f.conf"]), "10-f.conf");
        assert_eq!(original(&["10-u.conf", "10-t.conflist", "10-t.conflist.10-f.conf"]), "10-f.conf");
        assert!(chosen(&["00-multus.conf", "10-f.conf"]).unwrap_err().contains("both"));
        assert!(chosen(&["10-t.conflist"]).is_err());
    }

    #[test]
    fn only_a_veth_with_host_local_can_be_adopted() {
        let flannel = Network::of(&json!({"name": "cbr0", "plugins": [{"type": "flannel"}]})).unwrap();
        assert_eq!(
            (flannel.bridge.unwrap(), flannel.reservations),
            ("cni0".into(), "/var/lib/cni/networks/cbr0".into())
        );
        let of = |name: &str, kind: &str, ipam: &str| {
            Network::of(&json!({"name": name, "type": kind, "ipam": {"type": ipam}}))
        };
        assert_eq!(of("n", "ptp", "host-local").unwrap().bridge, None);
        for refused in [of("n", "macvlan", "host-local"), of("n", "bridge", "dhcp"), of("../n", "ptp", "host-local")] {
            assert!(refused.is_err());
        }
        assert!(Network::of(&json!({"plugins": 7})).is_err());
    }
}
