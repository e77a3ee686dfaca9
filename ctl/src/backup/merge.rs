//! What a datastore is to hold after a restore. What it has is newer than any backup, so all of that stays. Pure.

use ipnetwork::IpNetwork;
use tortie_datastore::Key;
use tortie_datastore::model::{Block, Node, Pool};
use tortie_ipam::{overlap, parse_cidr};

use crate::snapshot::Snapshot;

pub struct Merged {
    pub wanted: Snapshot,
    /// Why parts of the backup are not in it.
    pub warnings: Vec<String>,
}

pub fn merge(held: &Snapshot, backup: &Snapshot, is_kubernetes: bool) -> Merged {
    let (mut wanted, mut warnings) = (held.clone(), Vec::new());
    let ranges: Vec<_> = held.objects.keys().filter_map(|key| Some((key, range_of(held, key)?))).collect();
    for (key, value) in &backup.objects {
        let is_held = held.objects.contains_key(key);
        let is_taken = match key {
            Key::ClusterInformation => false,
            Key::Endpoint { .. } | Key::Profile(_) => !is_held && !is_kubernetes,
            Key::Node(_) if is_kubernetes => held.get(key).is_some_and(|node: Node| node.spec.bgp.is_none()),
            Key::Block(_) if is_held => {
                let both = held.get(key).zip(backup.get(key)).and_then(|(now, then)| combined(now, &then));
                both.iter().for_each(|block| wanted.put(key.clone(), block));
                false
            }
            Key::Pool(_) if is_held => {
                let spec = |objects: &Snapshot| objects.get(key).map(|pool: Pool| pool.spec);
                warnings.extend(
                    (spec(held) != spec(backup)).then(|| format!("{key} differs from the backup's, and stays")),
                );
                false
            }
            Key::Pool(_) | Key::Block(_) => {
                let is_alike = |other: &Key| std::mem::discriminant(other) == std::mem::discriminant(key);
                let own = range_of(backup, key);
                let rival =
                    ranges.iter().find(|(other, range)| is_alike(other) && own.is_some_and(|own| overlap(own, *range)));
                warnings.extend(rival.map(|(other, _)| format!("{key} is left out, as it overlaps {other}")));
                rival.is_none()
            }
            _ => !is_held,
        };
        if is_taken {
            wanted.objects.insert(key.clone(), value.clone());
        }
    }
    wanted.reindex();
    Merged { wanted, warnings }
}

fn range_of(objects: &Snapshot, key: &Key) -> Option<IpNetwork> {
    match key {
        Key::Block(cidr) => Some(*cidr),
        Key::Pool(_) => parse_cidr(&objects.get::<Pool>(key)?.spec.cidr),
        _ => None,
    }
}

/// In the block that was backed up, a free address has been released since. In one that was claimed afresh after the
/// loss, it has only been forgotten, and is booked again. `None` if there is no such address.
fn combined(mut now: Block, then: &Block) -> Option<Block> {
    if (&now.affinity_claim_time, &now.affinity) == (&then.affinity_claim_time, &then.affinity) {
        return None;
    }
    let owner_at = |ordinal: usize| then.attributes.get((*then.allocations.get(ordinal)?)?);
    let forgotten: Vec<_> =
        now.unallocated.iter().filter_map(|ordinal| Some((*ordinal, owner_at(*ordinal)?))).collect();
    for (ordinal, owner) in &forgotten {
        *now.allocations.get_mut(*ordinal)? = Some(now.attributes.len());
        now.attributes.push((*owner).clone());
        now.stamps.extend(then.stamps.get_key_value(&ordinal.to_string()).map(|(at, stamp)| (at.clone(), *stamp)));
    }
    now.unallocated.retain(|ordinal| owner_at(*ordinal).is_none());
    now.sequence_number = now.sequence_number.max(then.sequence_number).saturating_add(1);
    (!forgotten.is_empty()).then_some(now)
}

#[cfg(test)]
mod tests {
    use tortie_datastore::Object;
    use tortie_ipam::block_owners;

    use super::*;
    use crate::snapshot::samples::{block, snapshot};

    fn holders(objects: &Snapshot) -> Vec<String> {
        let of = |block: Block| block_owners(&block).map(|(_, it)| it.handle().unwrap().to_owned()).collect::<Vec<_>>();
        objects.blocks().flat_map(of).collect()
    }

    #[test]
    fn a_release_is_not_undone_but_a_forgotten_address_is_booked_again() {
        let backup = snapshot([block("10.0.0.0/30", "a", &[("old-0", "a"), ("old-1", "a")])]);
        let after = |node| merge(&snapshot([block("10.0.0.0/30", node, &[("new", node)])]), &backup, false).wanted;
        assert_eq!(holders(&after("a")), ["new"]);
        let reclaimed = after("b");
        assert_eq!(holders(&reclaimed), ["new", "old-1"]);
        assert!(reclaimed.blocks().all(|block| block.validate(&Key::Block(block.cidr)).is_ok()));
        assert_eq!(merge(&reclaimed, &backup, false).wanted, reclaimed);
    }

    #[test]
    fn a_block_is_never_put_over_one_of_another_size() {
        let mut held = Snapshot::default();
        held.objects.insert(Key::Block("10.0.0.0/29".parse().unwrap()), Vec::new());
        let backup = snapshot([block("10.0.0.4/30", "a", &[("in", "a")]), block("10.0.0.8/30", "a", &[("out", "a")])]);
        let Merged { wanted, warnings } = merge(&held, &backup, false);
        assert_eq!(holders(&wanted), ["out"]);
        assert_eq!(warnings, ["block 10.0.0.4/30 is left out, as it overlaps block 10.0.0.0/29"]);
    }
}
