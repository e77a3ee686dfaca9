//! Reading one block where the node has many, as the cooldown makes likely. Pure.

use std::collections::BTreeSet;
use std::time::SystemTime;

use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};

use crate::{Need, Survey};

/// Up to this many are all read, which keeps a node's pods in its lowest block.
const FEW_BLOCKS: usize = 2;

/// One of the node's own blocks, which it has taken an address from since it booted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentBlock {
    pub cidr: IpNetwork,
    /// When the node turned to it.
    pub since: SystemTime,
}

/// The blocks to try before reading the rest: for each need, the latest of its first pool.
pub(crate) fn shortlist(survey: &Survey, needs: &[Need], recent: &[RecentBlock]) -> Option<BTreeSet<IpNetwork>> {
    let latest = |need: &Need| {
        let first = need.sources.first().filter(|_| need.fixed.is_none())?;
        let latest = recent.iter().find(|recent| first.usable.touches(recent.cidr))?;
        let is_worth_it = if survey.affinities.contains_key(&latest.cidr) {
            survey.affinities.keys().filter(|cidr| need.touches(**cidr)).count() > FEW_BLOCKS
        } else {
            // Either it was claimed while this call waited for its turn, or its affinity needs repair.
            (latest.since > survey.read_at).then_some(true)?
        };
        Some((latest.cidr, is_worth_it))
    };
    let each: Vec<(IpNetwork, bool)> = needs.iter().map(latest).collect::<Option<_>>()?;
    each.iter().any(|(_, is_worth_it)| *is_worth_it).then(|| each.iter().map(|(cidr, _)| *cidr).collect())
}
