//! A result, and its shape in each version of the spec.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Version;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CniResult {
    pub interfaces: Vec<Interface>,
    pub ips: Vec<Address>,
    pub routes: Vec<Route>,
    pub dns: Dns,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interface {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// An index into `interfaces`. Old plugins write -1 for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<i64>,
    pub address: IpNetwork,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub dst: IpNetwork,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gw: Option<IpAddr>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dns {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub search: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
}

/// Any version's result.
#[derive(Deserialize)]
struct AnyShape {
    interfaces: Option<Vec<Interface>>,
    ips: Option<Vec<Address>>,
    routes: Option<Vec<Route>>,
    dns: Option<Dns>,
    ip4: Option<FamilyResult>,
    ip6: Option<FamilyResult>,
}

/// How 0.1.0 and 0.2.0 give their one address of each family.
#[derive(Serialize, Deserialize)]
struct FamilyResult {
    ip: IpNetwork,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    routes: Vec<Route>,
}

impl Route {
    pub fn new(dst: IpNetwork, gw: Option<IpAddr>) -> Self {
        Self { dst, gw, other: Map::new() }
    }
}

impl Dns {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn from_resolv_conf(text: &str) -> Self {
        let mut dns = Self::default();
        for line in text.lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace().map(str::to_owned);
            match words.next().as_deref() {
                Some("nameserver") => dns.nameservers.extend(words.next()),
                Some("domain") => dns.domain = words.next(),
                Some("search") => dns.search.extend(words),
                Some("options") => dns.options.extend(words),
                _ => {}
            }
        }
        dns
    }
}

impl CniResult {
    pub fn parse(value: &Value) -> serde_json::Result<Self> {
        let shape = AnyShape::deserialize(value)?;
        let mut result = Self {
            interfaces: shape.interfaces.unwrap_or_default(),
            ips: shape.ips.unwrap_or_default(),
            routes: shape.routes.unwrap_or_default(),
            dns: shape.dns.unwrap_or_default(),
        };
        for family in shape.ip4.into_iter().chain(shape.ip6) {
            result.ips.push(Address { interface: None, address: family.ip, gateway: family.gateway });
            result.routes.extend(family.routes);
        }
        Ok(result)
    }

    /// Adds our result to that of the plugins before us in the chain.
    pub fn followed_by(mut self, later: Self) -> Self {
        let offset = self.interfaces.len() as i64;
        self.interfaces.extend(later.interfaces);
        self.ips.extend(later.ips.into_iter().map(|ip| Address { interface: ip.interface.map(|i| i + offset), ..ip }));
        self.routes.extend(later.routes);
        if !later.dns.is_empty() {
            self.dns = later.dns;
        }
        self
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.ips.iter().map(|ip| ip.address.ip()).collect()
    }

    pub fn render(&self, version: Version) -> Value {
        let mut out = json!({ "cniVersion": version.as_str() });
        if version < Version::V1_0_0 || !self.dns.is_empty() {
            out["dns"] = json!(self.dns);
        }
        if version < Version::V0_3_0 {
            for (key, is_v4) in [("ip4", true), ("ip6", false)] {
                let Some(ip) = self.ips.iter().find(|ip| ip.address.is_ipv4() == is_v4) else { continue };
                let routes = self.routes.iter().filter(|route| route.dst.is_ipv4() == is_v4).cloned().collect();
                out[key] = json!(FamilyResult { ip: ip.address, gateway: ip.gateway, routes });
            }
            return out;
        }
        let render_ip = |ip: &Address| {
            let mut value = json!(ip);
            if version < Version::V1_0_0 {
                value["version"] = json!(if ip.address.is_ipv4() { "4" } else { "6" });
            }
            value
        };
        out["ips"] = self.ips.iter().map(render_ip).collect();
        if !self.interfaces.is_empty() {
            out["interfaces"] = json!(self.interfaces);
        }
        if !self.routes.is_empty() {
            out["routes"] = json!(self.routes);
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dual_stack() -> CniResult {
        let value = json!({
            "interfaces": [{"name": "eth0", "pciID": "0000:00:1f.6"}],
            "ips": [{"interface": 0, "address": "10.0.0.2/24", "gateway": "10.0.0.1"}, {"address": "fd00::2/64"}],
            "routes": [{"dst": "::/0"}, {"dst": "0.0.0.0/0", "gw": "10.0.0.1"}],
        });
        CniResult::parse(&value).unwrap()
    }

    #[test]
    fn the_oldest_shape_sorts_routes_under_their_family() {
        let expected = json!({
            "cniVersion": "0.2.0", "dns": {},
            "ip4": {"ip": "10.0.0.2/24", "gateway": "10.0.0.1", "routes": [{"dst": "0.0.0.0/0", "gw": "10.0.0.1"}]},
            "ip6": {"ip": "fd00::2/64", "routes": [{"dst": "::/0"}]},
        });
        assert_eq!(dual_stack().render(Version::V0_2_0), expected);
        assert_eq!(CniResult::parse(&expected).unwrap().addresses(), dual_stack().addresses());
    }

    #[test]
    fn addresses_name_their_family_only_before_1_0() {
        assert_eq!(dual_stack().render(Version::V0_4_0)["ips"][1]["version"], "6");
        assert_eq!(dual_stack().render(Version::V1_0_0)["ips"][1], json!({"address": "fd00::2/64"}));
    }

    #[test]
    fn joining_a_chain_keeps_each_address_on_its_interface() {
        let joined = dual_stack().followed_by(dual_stack()).render(Version::V1_1_0);
        assert_eq!((&joined["ips"][0]["interface"], &joined["ips"][2]["interface"]), (&json!(0), &json!(1)));
        assert_eq!(joined["interfaces"][0]["pciID"], "0000:00:1f.6");
    }

    #[test]
    fn resolv_conf_is_read_past_comments_and_carriage_returns() {
        let dns =
            Dns::from_resolv_conf("# a\r\nnameserver 10.0.0.53 ; b\r\n\r\nsearch a.test b.test\r\noptions ndots:5");
        assert_eq!(
            json!(dns),
            json!({"nameservers": ["10.0.0.53"], "search": ["a.test", "b.test"], "options": ["ndots:5"]})
        );
    }
}
