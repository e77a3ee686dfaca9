//! Which Kubernetes Node each of etcd's names stands for. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tortie_datastore::model::Node;
use tortie_ipam::{block_node, block_owners};

use super::Snapshot;
use crate::error::{Error, Result};
use crate::target::host_of;

/// `OLD=NEW`, as typed.
pub type Pairing = (String, String);

pub fn parse_pair(text: &str) -> Result<Pairing, String> {
    let is_name = |name: &str| {
        (1..=253).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let pair = text.split_once('=').map(|(old, new)| (old.trim(), new.trim()));
    let pair = pair.filter(|(old, new)| is_name(old) && is_name(new));
    pair.map(|(old, new)| (old.to_owned(), new.to_owned())).ok_or_else(|| "write two node names as OLD=NEW".to_owned())
}

#[derive(Debug, Default, PartialEq)]
pub struct Names {
    /// Only those that change.
    pub changed: BTreeMap<String, String>,
    /// Those that hold addresses, and that nothing ties to a Node, present or deleted.
    pub unmatched: BTreeSet<String>,
}

impl Snapshot {
    /// Every node's name, and whether it holds an address.
    pub fn node_names(&self) -> BTreeMap<String, bool> {
        let mut names: BTreeMap<_, _> = self.nodes().into_keys().map(|name| (name, false)).collect();
        for block in self.blocks() {
            block_node(&block).map(|node| names.entry(node.to_owned()).or_default());
            let holders = block_owners(&block).filter_map(|(_, owner)| owner.attribute("node").or(block_node(&block)));
            names.extend(holders.map(|node| (node.to_owned(), true)));
        }
        names
    }
}

impl Names {
    /// The first that applies: `given`, the Node's reference to Kubernetes, the same name, the same address.
    pub fn in_kubernetes(
        source: &Snapshot,
        kubernetes: &BTreeMap<String, Node>,
        given: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let (used, nodes, mut names) = (source.node_names(), source.nodes(), Self::default());
        if let Some((_, new)) = given.iter().find(|(old, new)| old != new && !kubernetes.contains_key(*new)) {
            return Err(Error::Input(format!("Kubernetes has no Node {new:?}; correct --node")));
        }
        for (name, holds_addresses) in &used {
            let node = nodes.get(name);
            let by_address = || {
                let own = addresses_of(node?);
                let mut same = kubernetes.iter().filter(|(_, other)| !addresses_of(other).is_disjoint(&own));
                let only = same.next().filter(|_| same.next().is_none())?.0;
                // Otherwise this one is dead, and its address has been given to that.
                (!used.contains_key(only)).then(|| only.clone())
            };
            let by_name = || [name.clone(), name.to_lowercase()].into_iter().find(|it| kubernetes.contains_key(it));
            let known = given.get(name).cloned().or_else(|| Some(node?.kubernetes_name()?.to_owned()));
            match known.or_else(by_name).or_else(by_address) {
                Some(new) if new != *name => drop(names.changed.insert(name.clone(), new)),
                None if *holds_addresses => drop(names.unmatched.insert(name.clone())),
                _ => {}
            }
        }
        Ok(names)
    }

    /// The way back, for the new names that stand for exactly one old one.
    pub fn reversed(changed: &BTreeMap<String, String>, source: &Snapshot) -> BTreeMap<String, String> {
        let mut sources: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
        let used = source.node_names();
        used.keys().for_each(|old| sources.entry(changed.get(old).unwrap_or(old)).or_default().push(old));
        let only = |(new, olds): (&String, Vec<&String>)| match olds[..] {
            [old] if old != new => Some((new.clone(), old.clone())),
            _ => None,
        };
        sources.into_iter().filter_map(only).collect()
    }
}

fn addresses_of(node: &Node) -> BTreeSet<IpAddr> {
    let published = node.spec.bgp.iter().flat_map(|bgp| bgp.ipv4_address.iter().chain(&bgp.ipv6_address));
    let internal = node.spec.addresses.iter().filter(|it| it.kind == "InternalIP").map(|it| &it.address);
    published.chain(internal).filter_map(|text| host_of(text)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::samples::{block, node, snapshot};
    use super::*;

    #[test]
    fn a_name_is_matched_by_the_best_evidence_and_never_guessed() {
        let at = |address: &str| json!({"bgp": {"ipv4Address": format!("{address}/24")}});
        let refers = |name: &str| json!({"orchRefs": [{"orchestrator": "k8s", "nodeName": name}]});
        let source = snapshot([
            node("referring", refers("k1")),
            node("addressed", at("192.0.2.2")),
            node("overruled", refers("k1")),
            node("k5", json!({})),
            node("dead", at("192.0.2.5")),
            block("10.0.0.0/30", "idle", &[("1", "K4"), ("2", "k4.example"), ("3", "dead"), ("4", "kept")]),
        ]);
        let kubernetes = snapshot((1..=5).map(|n| node(&format!("k{n}"), at(&format!("192.0.2.{n}"))))).nodes();
        let pairs = |pairs: &[(&str, &str)]| pairs.iter().map(|(old, new)| ((*old).into(), (*new).into())).collect();
        let names =
            Names::in_kubernetes(&source, &kubernetes, &pairs(&[("overruled", "k5"), ("kept", "kept")])).unwrap();
        assert_eq!(
            names.changed,
            pairs(&[("referring", "k1"), ("addressed", "k2"), ("overruled", "k5"), ("K4", "k4")])
        );
        assert_eq!(names.unmatched, ["dead".to_owned(), "k4.example".to_owned()].into());
        let back = pairs(&[("k1", "referring"), ("k2", "addressed"), ("k4", "K4")]);
        assert_eq!(Names::reversed(&names.changed, &source), back);
        assert!(Names::in_kubernetes(&source, &kubernetes, &pairs(&[("dead", "k9")])).is_err());
    }
}
