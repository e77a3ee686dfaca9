//! How full each pool is, and when to say so. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnetwork::IpNetwork;
use tokio::time::Instant;
use tortie_ipam::{Family, covers};

const WARN_ABOVE: f64 = 0.9;
/// A pool that hovers around the mark is reported once.
const CALM_BELOW: f64 = 0.85;
/// Kubernetes forgets an Event after an hour.
const REMIND_AFTER: Duration = Duration::from_secs(50 * 60);

#[derive(Debug, PartialEq)]
pub struct Usage {
    pub pool: String,
    pub size: f64,
    pub used: f64,
    pub unclaimed_blocks: f64,
}

impl Usage {
    /// `blocks` are any blocks, each with how many of its addresses are taken.
    pub fn of(pool: &str, cidr: IpNetwork, block_size: u8, blocks: impl Iterator<Item = (IpNetwork, usize)>) -> Self {
        let size_of = |prefix: u8| 2_f64.powi(i32::from(Family::of(cidr.ip()).bits() - prefix));
        let (mut used, mut claimed) = (0.0, 0.0);
        for (block, in_use) in blocks.filter(|(block, _)| covers(cidr, *block)) {
            used += in_use as f64;
            claimed += size_of(block.prefix());
        }
        let size = size_of(cidr.prefix());
        let unclaimed_blocks = ((size - claimed) / size_of(block_size)).floor().max(0.0);
        Self { pool: pool.to_owned(), size, used, unclaimed_blocks }
    }

    pub fn warning(&self) -> String {
        let Self { pool, size, used, .. } = self;
        let percent = (100.0 * used / size).floor();
        format!(
            "pool {pool:?} is {percent}% full, with {used} of {size} addresses taken; add a pool before it runs out"
        )
    }
}

/// When each full pool is next to be reported.
#[derive(Default)]
pub struct Alarms(BTreeMap<String, Instant>);

impl Alarms {
    pub fn raise<'a>(&mut self, pools: &'a [Usage], now: Instant) -> Vec<&'a Usage> {
        let is_above = |name: &String, mark: f64| pools.iter().any(|it| it.pool == *name && it.used > mark * it.size);
        self.0.retain(|name, reminder| *reminder > now && is_above(name, CALM_BELOW));
        let is_news = |usage: &&Usage| usage.used > WARN_ABOVE * usage.size && !self.0.contains_key(&usage.pool);
        let raised: Vec<&Usage> = pools.iter().filter(is_news).collect();
        self.0.extend(raised.iter().map(|usage| (usage.pool.clone(), now + REMIND_AFTER)));
        raised
    }

    pub fn next_reminder(&self) -> Option<Instant> {
        self.0.values().min().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_counts_its_own_blocks_of_any_size() {
        let blocks = [("10.0.0.0/26", 5), ("10.0.0.64/28", 2), ("10.0.1.0/26", 9), ("fd00::/122", 1)];
        let of = |cidr: &str, size| {
            Usage::of("a", cidr.parse().unwrap(), size, blocks.iter().map(|(cidr, n)| (cidr.parse().unwrap(), *n)))
        };
        assert_eq!(of("10.0.0.0/24", 26), Usage { pool: "a".into(), size: 256.0, used: 7.0, unclaimed_blocks: 2.0 });
        assert_eq!((of("::/0", 122).size, of("::/0", 122).used), (2_f64.powi(128), 1.0));
    }

    #[test]
    fn a_full_pool_is_reported_once_until_it_has_calmed_down_or_the_event_is_old() {
        let (mut alarms, start) = (Alarms::default(), Instant::now());
        let steps = [(0, 90.0), (1, 91.0), (2, 88.0), (3, 95.0), (4, 80.0), (5, 91.0), (54, 91.0), (56, 91.0)];
        let raised = steps.map(|(minutes, used)| {
            let pools = [Usage { pool: "a".into(), size: 100.0, used, unclaimed_blocks: 0.0 }];
            alarms.raise(&pools, start + Duration::from_secs(minutes * 60)).len()
        });
        assert_eq!(raised, [0, 1, 0, 0, 0, 1, 0, 1]);
    }
}
