//! Whether an ADD result has the form that its version prescribes. Keys that no version defines are allowed.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::{Map, Value};

use super::Version;

/// Everything that is wrong with the result, each as the path of a key and what was expected there.
pub fn shape_faults(result: &Map<String, Value>, version: Version) -> Vec<String> {
    let root = Value::from(result.clone());
    let root = Node { path: String::new(), value: &root };
    let mut faults = Faults(Vec::new());
    faults.required(&root.key("cniVersion"), &format!("\"{version}\""), |value| value == version.as_str());
    let foreign: &[&str] = if version.has_chaining() { &["ip4", "ip6"] } else { &["ips", "interfaces"] };
    for key in foreign {
        faults.optional(&root.key(key), &format!("absent in version {version}"), |_| false);
    }
    if version.has_chaining() {
        faults.rich(&root, version);
    } else {
        faults.legacy_family(&root.key("ip4"), true);
        faults.legacy_family(&root.key("ip6"), false);
    }
    faults.dns(&root.key("dns"));
    faults.0
}

/// A place in the result. An absent key reads as null, as it does to Go's decoder.
struct Node<'a> {
    path: String,
    value: &'a Value,
}

impl Node<'_> {
    fn key(&self, key: &str) -> Self {
        Self { path: format!("{}.{key}", self.path), value: &self.value[key] }
    }
}

struct Faults(Vec<String>);

impl Faults {
    fn required(&mut self, node: &Node, expected: &str, is_valid: impl Fn(&Value) -> bool) {
        if !is_valid(node.value) {
            let found = if node.value.is_null() { "missing".to_owned() } else { node.value.to_string() };
            self.0.push(format!("{} is {found:.80}, and must be {expected}", node.path));
        }
    }

    fn optional(&mut self, node: &Node, expected: &str, is_valid: impl Fn(&Value) -> bool) {
        self.required(node, expected, |value| value.is_null() || is_valid(value));
    }

    fn list<'a>(&mut self, node: &Node<'a>) -> Vec<Node<'a>> {
        self.optional(node, "a list", Value::is_array);
        let items = node.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, value)| Node { path: format!("{}[{index}]", node.path), value }).collect()
    }

    fn rich(&mut self, root: &Node, version: Version) {
        let interfaces = self.list(&root.key("interfaces"));
        for interface in &interfaces {
            self.required(&interface.key("name"), "a name", |name| name.as_str().is_some_and(|name| !name.is_empty()));
            self.optional(&interface.key("mac"), "a hardware address", |mac| mac.as_str().is_some_and(is_mac));
            self.optional(&interface.key("mtu"), "a whole number", Value::is_u64);
            for key in ["sandbox", "socketPath", "pciID"] {
                self.optional(&interface.key(key), "a string", Value::is_string);
            }
        }
        for ip in self.list(&root.key("ips")) {
            let is_v4 = self.prefix_and_gateway(&ip.key("address"), &ip.key("gateway"));
            let is_index = |index: &Value| index.as_u64().is_some_and(|index| index < interfaces.len() as u64);
            self.optional(&ip.key("interface"), "an index into .interfaces", is_index);
            if let Some(is_v4) = is_v4.filter(|_| version < Version::V1_0_0) {
                let family = if is_v4 { "4" } else { "6" };
                self.required(&ip.key("version"), &format!("\"{family}\""), |value| value == family);
            }
        }
        self.routes(&root.key("routes"));
    }

    fn legacy_family(&mut self, family: &Node, is_v4: bool) {
        if family.value.is_null() {
            return;
        }
        if self.prefix_and_gateway(&family.key("ip"), &family.key("gateway")) == Some(!is_v4) {
            self.required(&family.key("ip"), "of the other family", |_| false);
        }
        self.routes(&family.key("routes"));
    }

    fn routes(&mut self, routes: &Node) {
        for route in self.list(routes) {
            self.prefix_and_gateway(&route.key("dst"), &route.key("gw"));
            for key in ["mtu", "advmss", "priority", "table", "scope"] {
                self.optional(&route.key(key), "a whole number", Value::is_u64);
            }
        }
    }

    /// Tells whether the prefix is IPv4, if it is valid.
    fn prefix_and_gateway(&mut self, prefix: &Node, gateway: &Node) -> Option<bool> {
        self.required(prefix, "in CIDR notation", |value| cidr(value).is_some());
        let is_v4 = cidr(prefix.value)?.is_ipv4();
        let address = |value: &Value| value.as_str()?.parse::<IpAddr>().ok();
        let same_family = |value: &Value| address(value).is_some_and(|address| address.is_ipv4() == is_v4);
        self.optional(gateway, "an address of the same family", same_family);
        Some(is_v4)
    }

    fn dns(&mut self, dns: &Node) {
        self.optional(dns, "an object", Value::is_object);
        self.optional(&dns.key("domain"), "a string", Value::is_string);
        for server in self.list(&dns.key("nameservers")) {
            self.required(&server, "an address", |value| value.as_str().is_some_and(|a| a.parse::<IpAddr>().is_ok()));
        }
        for key in ["search", "options"] {
            for item in self.list(&dns.key(key)) {
                self.required(&item, "a string", Value::is_string);
            }
        }
    }
}

/// Stricter than `IpNetwork`'s parser, which also takes a bare address or a dotted mask.
fn cidr(value: &Value) -> Option<IpNetwork> {
    let (address, length) = value.as_str()?.split_once('/')?;
    IpNetwork::new(address.parse().ok()?, length.parse().ok()?).ok()
}

/// Any length, since InfiniBand's are longer than Ethernet's; empty where there is none.
fn is_mac(text: &str) -> bool {
    text.is_empty() || text.split([':', '-']).all(|pair| pair.len() == 2 && pair.bytes().all(|b| b.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faults(mut result: Value, version: Version) -> Vec<String> {
        result["cniVersion"] = version.as_str().into();
        shape_faults(result.as_object().unwrap(), version)
    }

    #[test]
    fn the_family_key_is_needed_only_before_1_0_0() {
        let result = json!({"ips": [{"address": "fd00::2/64", "gateway": "fd00::1"}]});
        assert_eq!(faults(result.clone(), Version::V0_4_0), [".ips[0].version is missing, and must be \"6\""]);
        assert_eq!(faults(result, Version::V1_0_0), [""; 0]);
    }

    #[test]
    fn each_malformed_key_is_named_by_its_path() {
        let cases = [
            (json!({"ips": {}}), ".ips"),
            (json!({"ips": [7]}), ".ips[0].address"),
            (json!({"ips": [{"address": "10.0.0.2"}]}), ".ips[0].address"),
            (json!({"ips": [{"address": "10.0.0.2/33"}]}), ".ips[0].address"),
            (json!({"ips": [{"address": "10.0.0.2/24", "gateway": "fd00::1"}]}), ".ips[0].gateway"),
            (json!({"ips": [{"address": "10.0.0.2/24", "interface": 0}]}), ".ips[0].interface"),
            (json!({"interfaces": [{"name": ""}]}), ".interfaces[0].name"),
            (json!({"interfaces": [{"name": "eth0", "mac": "0a:0b:zz"}]}), ".interfaces[0].mac"),
            (json!({"interfaces": [{"name": "eth0", "mtu": "1500"}]}), ".interfaces[0].mtu"),
            (json!({"routes": [{"dst": "default"}]}), ".routes[0].dst"),
            (json!({"routes": [{"dst": "0.0.0.0/0", "table": -1}]}), ".routes[0].table"),
            (json!({"dns": {"nameservers": ["ns.example"]}}), ".dns.nameservers[0]"),
            (json!({"dns": {"search": "example"}}), ".dns.search"),
            (json!({"ip4": {"ip": "10.0.0.2/24"}}), ".ip4"),
        ];
        for (result, path) in cases {
            let found = faults(result, Version::V1_1_0);
            assert!(found.len() == 1 && found[0].starts_with(&format!("{path} is")), "{path}: {found:?}");
        }
    }

    #[test]
    fn an_old_result_keeps_each_family_under_its_own_key() {
        assert_eq!(faults(json!({"ip4": {"ip": "10.0.0.2/24"}}), Version::V0_2_0), [""; 0]);
        assert_eq!(faults(json!({"ip6": {"ip": "10.0.0.2/24"}}), Version::V0_2_0).len(), 1);
    }
}
