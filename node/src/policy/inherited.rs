//! What the last agent left in the kernel, which is all that tells of the time before this one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tortie_nftables::{Family, Keeper};
use tortie_policy::Planner;

use super::table::names;

type Sets = BTreeMap<String, Vec<IpAddr>>;

/// They serve until the datastore has listed the nodes.
pub fn nodes(keeper: &Keeper) -> impl Iterator<Item = IpAddr> + use<> {
    let wanted = Family::BOTH.map(names::nodes);
    read(keeper, |name| wanted.iter().any(|it| it == name)).into_values().flatten()
}

/// Addresses that may have changed hands while no agent ran. The sets do not tell that from a change of labels.
pub fn vacated(keeper: &Keeper, planner: &Planner) -> BTreeSet<IpAddr> {
    let (mut old, mut left) = (read(keeper, names::is_group), BTreeSet::new());
    for group in planner.groups() {
        let before: Vec<_> = Family::BOTH.iter().filter_map(|it| old.remove(&names::group(group, *it))).collect();
        if !before.is_empty() {
            let now: BTreeSet<_> = planner.members(group).map(|member| member.address).collect();
            left.extend(before.into_iter().flatten().filter(|address| !now.contains(address)));
        }
    }
    // The rest went with their policies, which says nothing of a pod that is still there.
    left.extend(old.into_values().flatten().filter(|address| planner.pod_at(*address).is_none()));
    left.retain(|address| !planner.is_orphan(*address));
    left
}

fn read(keeper: &Keeper, is_wanted: impl Fn(&str) -> bool) -> Sets {
    keeper.found_addresses(is_wanted).inspect_err(|error| log::warn!("{error}")).unwrap_or_default()
}
