//! What an ADD result says, in any version. Malformed entries are left out here and reported by `shape`.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

#[derive(Clone, Debug)]
pub struct AddResult(pub Map<String, Value>);

#[derive(Debug, Deserialize)]
pub struct Interface {
    pub name: String,
    pub mac: Option<String>,
    pub mtu: Option<u32>,
    sandbox: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Ip {
    #[serde(alias = "ip")]
    pub address: IpNetwork,
    pub gateway: Option<IpAddr>,
    interface: Option<usize>,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Route {
    pub dst: IpNetwork,
    pub gw: Option<IpAddr>,
}

impl Interface {
    /// `None` for an interface on the host.
    pub fn sandbox(&self) -> Option<&str> {
        self.sandbox.as_deref().filter(|path| !path.is_empty())
    }
}

impl AddResult {
    pub fn interfaces(&self) -> Vec<Interface> {
        parse_each(items(self.0.get("interfaces")))
    }

    pub fn ips(&self) -> Vec<Ip> {
        parse_each(items(self.0.get("ips")).chain(self.legacy_families()))
    }

    pub fn routes(&self) -> Vec<Route> {
        let legacy = self.legacy_families().flat_map(|family| items(family.get("routes")));
        parse_each(items(self.0.get("routes")).chain(legacy))
    }

    pub fn interface_of(&self, ip: &Ip) -> Option<Interface> {
        Interface::deserialize(self.0.get("interfaces")?.get(ip.interface?)?).ok()
    }

    /// The addresses that are not said to be on the host.
    pub fn pod_addresses(&self) -> Vec<IpAddr> {
        let in_pod = |ip: &Ip| self.interface_of(ip).is_none_or(|interface| interface.sandbox().is_some());
        self.ips().into_iter().filter(in_pod).map(|ip| ip.address.ip()).collect()
    }

    /// Appends to one of the result's lists, and gives the new item's index.
    pub fn push(&mut self, list: &str, item: Value) -> usize {
        let mut all: Vec<Value> = items(self.0.get(list)).cloned().collect();
        let index = all.len();
        all.push(item);
        self.0.insert(list.to_owned(), all.into());
        index
    }

    fn legacy_families(&self) -> impl Iterator<Item = &Value> {
        ["ip4", "ip6"].into_iter().filter_map(|key| self.0.get(key))
    }
}

fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> {
    list.and_then(Value::as_array).into_iter().flatten()
}

fn parse_each<'a, T: DeserializeOwned>(values: impl Iterator<Item = &'a Value>) -> Vec<T> {
    values.filter_map(|value| T::deserialize(value).ok()).collect()
}
