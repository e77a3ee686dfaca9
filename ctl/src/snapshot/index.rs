//! Handles and affinities only lead to blocks. Worked out from those, they agree with them even where the lists were
//! read at different times, or a write was cut short. Pure.

use std::collections::BTreeMap;

use tortie_datastore::Key;
use tortie_datastore::model::{Affinity, AffinityState, Handle};
use tortie_ipam::{block_node, block_owners};

use super::Snapshot;

impl Snapshot {
    /// The fields that we do not know stay.
    pub fn reindex(&mut self) {
        let (mut affinities, mut handles) = (Vec::new(), BTreeMap::<Key, Handle>::new());
        for block in self.blocks() {
            if let Some(node) = block_node(&block) {
                let key = Key::Affinity { node: node.to_owned(), block: block.cidr };
                let other = self.get::<Affinity>(&key).unwrap_or_default().other;
                affinities.push((key, Affinity { state: AffinityState::Confirmed, deleted: false, other }));
            }
            for id in block_owners(&block).filter_map(|(_, owner)| owner.handle()).filter(|id| !id.is_empty()) {
                let empty = |key: &Key| Handle {
                    other: self.get::<Handle>(key).unwrap_or_default().other,
                    ..Handle::default()
                };
                let handle = handles.entry(Key::Handle(id.to_owned())).or_insert_with_key(empty);
                *handle.block.entry(block.cidr.to_string()).or_default() += 1;
            }
        }
        self.objects.retain(|key, _| !matches!(key, Key::Affinity { .. } | Key::Handle(_)));
        affinities.into_iter().for_each(|(key, affinity)| self.put(key, &affinity));
        handles.into_iter().for_each(|(key, handle)| self.put(key, &handle));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::samples::{block, snapshot};
    use super::*;

    #[test]
    fn handles_and_affinities_come_to_say_what_the_blocks_do() {
        let handle = |id: &str, value: Value| (Key::Handle(id.into()), value.to_string().into_bytes());
        let mut objects = snapshot([
            block("10.0.0.0/30", "a", &[("x", "a"), ("x", "a")]),
            block("10.0.0.4/30", "b", &[("x", "a"), ("y", "b")]),
            handle("x", json!({"block": {"10.9.0.0/30": 7}, "future": 1})),
            handle("gone", json!({"block": {"10.0.0.0/30": 1}})),
            (Key::Affinity { node: "c".into(), block: "10.0.0.0/30".parse().unwrap() }, Vec::new()),
        ]);
        objects.reindex();
        let x = json!({"block": {"10.0.0.0/30": 2, "10.0.0.4/30": 1}, "deleted": false, "future": 1});
        assert_eq!(json!(objects.get::<Handle>(&Key::Handle("x".into()))), x);
        let others: Vec<_> = objects.objects.keys().skip(2).map(Key::to_string).collect();
        let affinities = [r#"the affinity of "a" to block 10.0.0.0/30"#, r#"the affinity of "b" to block 10.0.0.4/30"#];
        assert_eq!(others, [affinities[0], affinities[1], r#"handle "x""#, r#"handle "y""#]);
    }
}
