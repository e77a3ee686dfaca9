//! Puts all that a node has under another name. Pure.

use std::collections::BTreeMap;

use serde_json::Value;
use tortie_datastore::Key;
use tortie_datastore::model::{Block, Node};
use tortie_ipam::{Family, Tunnel, block_node};
use tortie_topology::derived_mac;

use super::{Snapshot, text_of};

type Renames = BTreeMap<String, String>;

impl Snapshot {
    /// Several nodes may get one name. Of two objects that then have one key, the one that had it before stays.
    pub fn renamed(&self, names: &Renames) -> Self {
        let tunnel_handles: Renames = names
            .iter()
            .flat_map(|(old, new)| Tunnel::ALL.map(|tunnel| (tunnel.handle(old), tunnel.handle(new))))
            .collect();
        let mut renamed = Self::default();
        for (key, value) in &self.objects {
            match self.rename(key, names, &tunnel_handles) {
                Some((key, value)) => drop(renamed.objects.entry(key).or_insert(value)),
                None => drop(renamed.objects.insert(key.clone(), value.clone())),
            }
        }
        renamed
    }

    /// `None` for what stays as it is.
    fn rename(&self, key: &Key, names: &Renames, tunnel_handles: &Renames) -> Option<(Key, Vec<u8>)> {
        let unchanged = || self.objects.get(key).cloned();
        match key {
            Key::Block(_) if !names.is_empty() => {
                Some((key.clone(), text_of(&rename_block(self.get(key)?, names, tunnel_handles))))
            }
            Key::Affinity { node, block } => {
                Some((Key::Affinity { node: names.get(node)?.clone(), block: *block }, unchanged()?))
            }
            Key::Handle(id) => Some((Key::Handle(tunnel_handles.get(id)?.clone()), unchanged()?)),
            Key::Node(old) => {
                let new = names.get(old)?;
                Some((Key::Node(new.clone()), text_of(&rename_node(self.get(key)?, old, new))))
            }
            Key::FelixConfiguration(name) => {
                let name = format!("node.{}", names.get(name.strip_prefix("node.")?)?);
                let mut configuration: Value = serde_json::from_slice(&unchanged()?).ok()?;
                *configuration.pointer_mut("/metadata/name")? = name.as_str().into();
                Some((Key::FelixConfiguration(name), text_of(&configuration)))
            }
            _ => None,
        }
    }
}

/// A release names its allocation without the node, so the nodes' records still match.
fn rename_block(mut block: Block, names: &Renames, tunnel_handles: &Renames) -> Block {
    if let Some(new) = block_node(&block).and_then(|old| names.get(old)) {
        block.affinity = Some(format!("host:{new}"));
        block.other.remove("hostAffinity");
    }
    for owner in &mut block.attributes {
        if let Some(new) = owner.attribute("node").and_then(|old| names.get(old)) {
            owner.secondary.insert("node".to_owned(), new.clone());
        }
        if let Some(new) = owner.handle().and_then(|old| tunnel_handles.get(old)) {
            owner.handle_id = Some(new.clone());
        }
    }
    block
}

/// A MAC that is not published follows from the name, so it is published to stay as it is.
fn rename_node(mut node: Node, old: &str, new: &str) -> Node {
    let mac = |family| derived_mac(old, family).to_string();
    node.spec.vxlan_tunnel_mac_addr.get_or_insert_with(|| mac(Family::V4));
    node.spec.vxlan_tunnel_mac_addr_v6.get_or_insert_with(|| mac(Family::V6));
    new.clone_into(&mut node.metadata.name);
    node
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::samples::{block, node, snapshot};
    use super::*;

    fn cluster(a: &str, b: &str) -> Snapshot {
        let (tunnel_a, tunnel_b) = (Tunnel::Vxlan.handle(a), Tunnel::Ipip.handle(b));
        let mut objects = snapshot([
            block("10.0.0.0/30", a, &[(&tunnel_a, a), ("pods.1", a), ("pods.2", b)]),
            block("10.0.0.4/30", b, &[(&tunnel_b, b), ("pods.3", "c")]),
        ]);
        objects.reindex();
        objects
    }

    #[test]
    fn any_renaming_gives_what_the_new_names_would_have_made() {
        let all = ["a", "b", "x", "a.example"];
        for (a, b) in all.into_iter().flat_map(|a| all.map(|b| (a, b))).filter(|(a, b)| a != b) {
            let names = [("a", a), ("b", b)].map(|(old, new)| (old.to_owned(), new.to_owned())).into();
            assert_eq!(cluster("a", "b").renamed(&names), cluster(a, b), "{names:?}");
        }
    }

    #[test]
    fn a_node_keeps_its_mac_and_does_not_displace_the_one_whose_name_it_takes() {
        let names = [("node1", "new"), ("z", "b"), ("a", "b")].map(|(old, new)| (old.into(), new.into())).into();
        let own = json!({"ipv4VXLANTunnelAddr": "10.0.0.1"});
        let nodes = [node("node1", json!({})), node("a", json!({})), node("b", own.clone()), node("z", json!({}))];
        let nodes = snapshot(nodes).renamed(&names).nodes();
        assert_eq!(nodes["new"].spec.vxlan_tunnel_mac_addr.as_deref(), Some("66:f9:37:c3:7e:94"));
        assert_eq!((nodes.len(), json!(nodes["b"].spec)), (2, own));
    }
}
