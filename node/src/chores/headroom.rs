//! When to say that a pool is nearly full. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use tortie_topology::Usage;

/// A pool that hovers around the mark is reported once.
const CALM_BELOW: f64 = 0.85;
/// Kubernetes forgets an Event after an hour.
const REMIND_AFTER: Duration = Duration::from_secs(50 * 60);

/// When each full pool is next to be reported.
#[derive(Default)]
pub struct Alarms(BTreeMap<String, Instant>);

impl Alarms {
    pub fn raise<'a>(&mut self, pools: &'a [Usage], now: Instant) -> Vec<&'a Usage> {
        let is_above = |name: &String, mark: f64| pools.iter().any(|it| it.pool == *name && it.used > mark * it.size);
        self.0.retain(|name, reminder| *reminder > now && is_above(name, CALM_BELOW));
        let is_news = |usage: &&Usage| usage.is_nearly_full() && !self.0.contains_key(&usage.pool);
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
