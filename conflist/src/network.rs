//! A parsed network config: the plugins it runs, the name of its file, and the entries others have added.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Brand, ConfigError, is_our_plugin};

/// Marks a portmap entry that has left the template, with the boot in which it did.
const KEPT_FOR_BOOT: &str = "tortie_kept_for_boot";

#[derive(Clone, Debug)]
pub struct Network {
    json: Value,
    /// The text as its author laid it out, until we change the JSON.
    text: Option<String>,
}

/// The same JSON, however it is laid out.
impl PartialEq for Network {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

/// Whether runtimes take a file of this name for a config.
pub fn is_config_name(name: &str) -> bool {
    [".conf", ".conflist", ".json"].iter().any(|extension| name.ends_with(extension))
}

impl Network {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let json = serde_json::from_str(text).map_err(|error| ConfigError::NotJson(error.to_string()))?;
        let network = Self { json, text: Some(text.to_owned()) };
        let problem = match network.json.get("plugins") {
            _ if !network.json.is_object() => "must be a JSON object",
            Some(plugins) if plugins.as_array().is_none_or(Vec::is_empty) => "must list one or more \"plugins\"",
            _ if !network.entries().iter().all(|entry| type_of(entry).is_some()) => "has a plugin with no \"type\"",
            _ if network.binaries().iter().any(|name| name.contains('/')) => "has a \"type\" with a slash in it",
            _ if text_at(&network.json, "name").is_none() => "has no \"name\"",
            _ => return Ok(network),
        };
        Err(ConfigError::Shape(problem))
    }

    pub fn text(&self) -> String {
        self.text.clone().unwrap_or_else(|| format!("{:#}\n", self.json))
    }

    pub fn cni_version(&self) -> Option<&str> {
        text_at(&self.json, "cniVersion")
    }

    fn is_list(&self) -> bool {
        self.json.get("plugins").is_some()
    }

    fn entries(&self) -> &[Value] {
        self.json.get("plugins").and_then(Value::as_array).map_or(std::slice::from_ref(&self.json), Vec::as_slice)
    }

    /// The type of each entry in the chain.
    pub fn chain(&self) -> BTreeSet<String> {
        self.entries().iter().filter_map(type_of).map(str::to_owned).collect()
    }

    /// Every plugin that the config runs, delegates included.
    pub fn binaries(&self) -> BTreeSet<&str> {
        let delegates = self.entries().iter().filter_map(|entry| field(entry, "delegate"));
        let plugins = self.entries().iter().chain(delegates);
        plugins.flat_map(|plugin| [Some(plugin), field(plugin, "ipam")]).flatten().filter_map(type_of).collect()
    }

    /// `None` for a config that runs none of our plugins.
    pub fn brand(&self) -> Option<Brand> {
        let binaries = self.binaries();
        let is_named = |brand: &Brand| brand.plugins().iter().any(|name| binaries.contains(name));
        [Brand::Calico, Brand::Tortie].into_iter().find(is_named)
    }

    pub fn file_name(&self, chosen: Option<String>) -> Result<String, ConfigError> {
        let extension = if self.is_list() { ".conflist" } else { ".conf" };
        let name = chosen.unwrap_or_else(|| format!("10-{}{extension}", self.brand().unwrap_or(Brand::Tortie).name()));
        if name.contains('/') || name.starts_with('.') || !is_config_name(&name) {
            return Err(ConfigError::BadName { variable: "CNI_CONF_NAME", name });
        }
        if name.ends_with(".conflist") != self.is_list() {
            return Err(ConfigError::WrongExtension { name, extension });
        }
        Ok(name)
    }

    /// Gives the node's name to Tortie entries that have no other source for it. Calico entries are left to
    /// calico-node's name file, since on etcd that name may differ from the Kubernetes one.
    pub fn name_node(&mut self, node_name: &str) {
        let entries = match self.json.get_mut("plugins") {
            Some(Value::Array(entries)) => entries.as_mut_slice(),
            _ => std::slice::from_mut(&mut self.json),
        };
        for entry in entries {
            let named = ["nodename", "nodename_file", "hostname"].iter().any(|key| text_at(entry, key).is_some());
            if !named && type_of(entry) == Some("tortie") {
                entry["nodename"] = node_name.into();
                self.text = None;
            }
        }
    }

    /// Carries over the entries of `installed` that came from neither this template nor the last, each in its place.
    pub fn keep_chained(&mut self, installed: &Self, last_template: &BTreeSet<String>) {
        let template = self.chain();
        let Some(Value::Array(entries)) = self.json.get_mut("plugins") else { return };
        let mut place = entries.len();
        for entry in installed.entries().iter().rev() {
            let Some(name) = type_of(entry) else { continue };
            if is_our_plugin(name) {
                place = entries.iter().position(|new| type_of(new).is_some_and(is_our_plugin)).unwrap_or(place);
            } else if template.contains(name) {
                place = entries.iter().position(|new| type_of(new) == Some(name)).unwrap_or(place);
            } else if !last_template.contains(name) && entry.get(KEPT_FOR_BOOT).is_none() {
                entries.insert(place, entry.clone());
                self.text = None;
            }
        }
    }

    /// Only portmap removes the rules that it made for running pods, and only if the runtime calls it. So when our
    /// own entry takes over host ports, portmap stays until a reboot has ended those pods.
    pub fn keep_portmap(&mut self, installed: &Self, boot_id: &str) {
        let maps_ports =
            |entry: &Value| type_of(entry).is_some_and(is_our_plugin) && entry["capabilities"]["portMappings"] == true;
        let is_portmap = |entry: &&Value| type_of(entry) == Some("portmap");
        let Some(mut portmap) = installed.entries().iter().find(is_portmap).cloned() else { return };
        let Some(Value::Array(entries)) = self.json.get_mut("plugins") else { return };
        let Some(ours) = entries.iter().position(maps_ports) else { return };
        if !entries.iter().any(|entry| is_portmap(&entry)) && portmap.get(KEPT_FOR_BOOT).is_none_or(|it| it == boot_id)
        {
            portmap[KEPT_FOR_BOOT] = boot_id.into();
            entries.insert(ours + 1, portmap);
            self.text = None;
        }
    }
}

/// Plugins read their keys in any case.
fn field<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

fn text_at<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    field(object, key)?.as_str().filter(|text| !text.is_empty())
}

fn type_of(entry: &Value) -> Option<&str> {
    text_at(entry, "type")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn list(types: &str) -> Network {
        let plugins: Vec<_> = types.split(' ').map(|name| json!({"type": name})).collect();
        Network::parse(&json!({"name": "n", "plugins": plugins}).to_string()).unwrap()
    }

    #[test]
    fn chained_entries_keep_their_place_and_entries_dropped_from_the_template_go() {
        for (template, last_template, installed, expected) in [
            ("tortie portmap", "tortie portmap", "tortie portmap mesh", "tortie portmap mesh"),
            ("tortie portmap", "tortie portmap", "a tortie b c portmap d", "a tortie b c portmap d"),
            ("tortie", "tortie portmap", "tortie portmap mesh", "tortie mesh"),
            ("tortie tuning", "tortie", "tortie mesh", "tortie tuning mesh"),
            ("tortie", "calico", "first calico mesh", "first tortie mesh"),
            ("tortie mesh", "tortie", "tortie mesh", "tortie mesh"),
        ] {
            let mut network = list(template);
            network.keep_chained(&list(installed), &list(last_template).chain());
            assert_eq!(Network::parse(&network.text()).unwrap(), list(expected), "{installed} under {template}");
        }
    }

    #[test]
    fn portmap_hands_host_ports_over_to_us_and_stays_until_the_next_boot() {
        let mut template = list("tortie tuning");
        template.json["plugins"][0]["capabilities"] = json!({"portMappings": true});
        let pass = |installed: &Network, last_template: &str, boot_id| {
            let mut network = template.clone();
            network.keep_chained(installed, &list(last_template).chain());
            network.keep_portmap(installed, boot_id);
            network
        };
        let upgraded = pass(&list("tortie portmap tuning"), "tortie portmap tuning", "first");
        assert_eq!(upgraded.entries().iter().filter_map(type_of).collect::<Vec<_>>(), ["tortie", "portmap", "tuning"]);
        assert_eq!(pass(&upgraded, "tortie tuning", "first"), upgraded);
        assert_eq!(pass(&upgraded, "tortie tuning", "second"), template);
        assert_eq!(pass(&template, "tortie tuning", "second"), template);
    }

    #[test]
    fn delegates_and_ipam_plugins_are_needed_too() {
        let delegate = json!({"type": "calico", "IPAM": {"type": "host-local"}});
        let canal = json!({"name": "canal", "plugins": [{"type": "flannel", "delegate": delegate}]});
        let network = Network::parse(&canal.to_string()).unwrap();
        assert_eq!(network.binaries(), ["calico", "flannel", "host-local"].into());
        assert_eq!(network.brand(), Some(Brand::Calico));
    }

    #[test]
    fn the_file_name_fits_the_shape_of_the_config() {
        let single = Network::parse(r#"{"name": "n", "type": "calico"}"#).unwrap();
        assert_eq!(single.file_name(None).unwrap(), "10-calico.conf");
        assert_eq!(list("tortie").file_name(None).unwrap(), "10-tortie.conflist");
        assert!(single.file_name(Some("a.conflist".into())).is_err());
        for bad in ["a.conf", "../a.conflist", ".a.conflist", "a.txt"] {
            assert!(list("tortie").file_name(Some(bad.into())).is_err(), "{bad}");
        }
    }
}
