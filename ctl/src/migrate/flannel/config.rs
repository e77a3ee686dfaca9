//! flannel's network config. Pure.

use ipnetwork::IpNetwork;
use serde_json::Value;
use tortie_ipam::{Encapsulation, parse_cidr};

/// The kernel's own, which flannel leaves in place.
const DEFAULT_PORT: u64 = 8472;

#[derive(Debug, PartialEq)]
pub struct Config {
    pub networks: Vec<IpNetwork>,
    /// Absent with the backend host-gw.
    pub vxlan: Option<Vxlan>,
}

#[derive(Debug, PartialEq)]
pub struct Vxlan {
    pub vni: u32,
    pub port: u64,
    /// The uplink's, if it is not to be found out.
    pub mtu: Option<u64>,
    pub direct_routing: bool,
}

/// Go matches JSON's keys in any case.
pub fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

impl Config {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let config: Value =
            serde_json::from_slice(text).map_err(|error| format!("is not JSON ({error}); correct it"))?;
        let mut networks = Vec::new();
        for (switch, key, is_ipv4) in [("EnableIPv4", "Network", true), ("EnableIPv6", "IPv6Network", false)] {
            if field(&config, switch).as_bool().unwrap_or(is_ipv4) {
                let network = field(&config, key).as_str().and_then(parse_cidr).filter(|it| it.is_ipv4() == is_ipv4);
                networks.push(network.ok_or_else(|| format!("has no CIDR as its {key}; correct it"))?);
            }
        }
        let backend = field(&config, "Backend");
        let vxlan = match field(backend, "Type").as_str().unwrap_or("udp").to_ascii_lowercase().as_str() {
            "vxlan" => Some(Vxlan::parse(backend)?),
            "host-gw" => None,
            other => return Err(format!("has the backend {other:?}; change it to vxlan or host-gw first")),
        };
        Ok(Self { networks, vxlan })
    }

    pub fn encapsulation(&self) -> Encapsulation {
        match &self.vxlan {
            None => Encapsulation::Never,
            Some(vxlan) if vxlan.direct_routing => Encapsulation::CrossSubnet,
            Some(_) => Encapsulation::Always,
        }
    }
}

impl Vxlan {
    fn parse(backend: &Value) -> Result<Self, String> {
        if let Some(key) = ["GBP", "Learning"].into_iter().find(|key| *field(backend, key) == true) {
            return Err(format!("turns {key} on, which Tortie's tunnel lacks; turn it off first"));
        }
        let number = |key| field(backend, key).as_u64().filter(|number| *number != 0);
        Ok(Self {
            vni: u32::try_from(number("VNI").unwrap_or(1)).map_err(|_| "has too large a VNI; correct it")?,
            port: number("Port").unwrap_or(DEFAULT_PORT),
            mtu: number("MTU"),
            direct_routing: *field(backend, "DirectRouting") == true,
        })
    }

    /// The agent's variables that make its tunnel the same as flannel's.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let mtu = self.mtu.map(|mtu| ("FELIX_VXLANMTU", mtu.saturating_sub(50).to_string()));
        [("FELIX_VXLANVNI", self.vni.to_string()), ("FELIX_VXLANPORT", self.port.to_string())]
            .into_iter()
            .chain(mtu)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_backend(backend: &str) -> Result<Config, String> {
        Config::parse(format!(r#"{{"network": "10.0.0.0/16", "Backend": {backend}}}"#).as_bytes())
    }

    #[test]
    fn keys_match_in_any_case_and_have_flannels_defaults() {
        let vxlan = |backend| with_backend(backend).unwrap().vxlan.map(|it| (it.vni, it.port, it.direct_routing));
        assert_eq!(vxlan(r#"{"Type": "vxlan"}"#), Some((1, 8472, false)));
        assert_eq!(vxlan(r#"{"type": "VXLAN", "vni": 7, "Port": 4789, "directrouting": true}"#), Some((7, 4789, true)));
        assert_eq!(vxlan(r#"{"Type": "host-gw"}"#), None);
    }

    #[test]
    fn what_our_tunnel_cannot_match_is_named() {
        let cases =
            [(r#"{"Type": "wireguard"}"#, "wireguard"), ("null", "udp"), (r#"{"Type": "vxlan", "GBP": true}"#, "GBP")];
        for (backend, word) in cases {
            assert!(with_backend(backend).unwrap_err().contains(word));
        }
        assert!(
            Config::parse(br#"{"Network": "10.0.0.0/16", "EnableIPv6": true}"#).unwrap_err().contains("IPv6Network")
        );
    }
}
