//! What this node's ADDs ask for. The agent does not see the network configs, so it learns from their orders. Pure.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tortie_bookkeeping::ANNOTATION_PREFIX;
use tortie_datastore::model::Labels;
use tortie_ipam::{Demand, Family, Origin};

const MOST_HABITS: usize = 16;
/// For what only annotations asked for.
const FORGET_AFTER: Duration = Duration::from_secs(600);
/// Orders that came unannounced within this time count as demand for as many more.
const RUSH: Duration = Duration::from_secs(3);
const LARGEST_RUSH: usize = 64;

/// The latest first.
#[derive(Default)]
pub struct Habits(Vec<Habit>);

pub struct Habit {
    pub demands: Vec<Demand>,
    pub namespace_labels: Labels,
    /// It follows from the config alone.
    is_plain: bool,
    last_seen: Instant,
    unannounced: VecDeque<Instant>,
}

impl Habits {
    /// An order is announced if its Pod was seen waiting for it.
    pub fn note(
        &mut self,
        demands: &[Demand],
        namespace_labels: &Labels,
        is_plain: bool,
        is_announced: bool,
        now: Instant,
    ) {
        let known = self.0.iter().position(|it| it.demands == demands && it.namespace_labels == *namespace_labels);
        let mut habit = known.map(|index| self.0.remove(index)).unwrap_or_else(|| Habit {
            demands: demands.to_vec(),
            namespace_labels: namespace_labels.clone(),
            is_plain,
            last_seen: now,
            unannounced: VecDeque::new(),
        });
        (habit.is_plain, habit.last_seen) = (habit.is_plain || is_plain, now);
        if !is_announced {
            habit.unannounced.push_front(now);
            habit.unannounced.truncate(LARGEST_RUSH);
        }
        self.0.insert(0, habit);
        if self.0.len() > MOST_HABITS {
            let oldest_special = self.0.iter().rposition(|it| !it.is_plain).filter(|index| *index > 0);
            self.0.remove(oldest_special.unwrap_or(MOST_HABITS));
        }
    }

    pub fn current(&self, now: Instant) -> impl Iterator<Item = &Habit> {
        self.0.iter().filter(move |it| it.is_plain || now - it.last_seen < FORGET_AFTER)
    }

    /// What the next pod without annotations is likely to ask for.
    pub fn usual(&self) -> Option<&[Demand]> {
        self.0.iter().find(|it| it.is_plain).map(|it| it.demands.as_slice())
    }
}

impl Habit {
    pub fn rush(&self, now: Instant) -> usize {
        self.unannounced.iter().take_while(|time| now - **time < RUSH).count()
    }
}

/// What the shipped configs ask for, in one family.
pub fn guess(family: Family) -> Demand {
    Demand { origin: Origin::Pools { family, named: Vec::new() }, fixed: None }
}

/// What a pod will probably ask for in place of `usual`. Its ADD has the last word.
pub fn forecast(usual: &Demand, annotations: [&Labels; 2]) -> Demand {
    let family = match &usual.origin {
        Origin::Pools { family, .. } => *family,
        Origin::Ranges(ranges) => ranges.first().map_or(Family::V4, |range| Family::of(range.first)),
    };
    let key = format!("{ANNOTATION_PREFIX}{}", if family == Family::V4 { "ipv4pools" } else { "ipv6pools" });
    let mut lists = annotations.iter().filter_map(|it| serde_json::from_str::<Vec<String>>(it.get(&key)?).ok());
    match lists.find(|named| !named.is_empty()) {
        Some(named) => Demand { origin: Origin::Pools { family, named }, fixed: None },
        None => usual.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(pool: &str) -> Demand {
        Demand { origin: Origin::Pools { family: Family::V4, named: vec![pool.into()] }, fixed: None }
    }

    #[test]
    fn the_configs_own_demand_outlasts_any_number_of_annotated_pods() {
        let (mut habits, now, none) = (Habits::default(), Instant::now(), Labels::new());
        habits.note(&[guess(Family::V4)], &none, true, true, now);
        (0..100).for_each(|number| habits.note(&[named(&number.to_string())], &none, false, true, now));
        assert_eq!(habits.usual(), Some(&[guess(Family::V4)][..]));
        assert_eq!([now, now + FORGET_AFTER].map(|time| habits.current(time).count()), [MOST_HABITS, 1]);
    }

    #[test]
    fn only_recent_orders_that_no_pod_announced_make_a_rush() {
        let (mut habits, now) = (Habits::default(), Instant::now());
        for is_announced in [false, true, false] {
            habits.note(&[guess(Family::V4)], &Labels::new(), true, is_announced, now);
        }
        assert_eq!([now, now + RUSH].map(|time| habits.0[0].rush(time)), [2, 0]);
    }

    #[test]
    fn a_pods_pools_beat_its_namespaces_and_both_beat_the_config() {
        let with = |list: &str| Labels::from([(format!("{ANNOTATION_PREFIX}ipv4pools"), list.to_owned())]);
        let usual = guess(Family::V4);
        assert_eq!(forecast(&usual, [&with(r#"["a"]"#), &with(r#"["b"]"#)]), named("a"));
        assert_eq!(forecast(&usual, [&with("[]"), &with(r#"["b"]"#)]), named("b"));
        assert_eq!(forecast(&usual, [&with("not JSON"), &Labels::new()]), usual);
        assert_eq!(forecast(&guess(Family::V6), [&with(r#"["a"]"#); 2]), guess(Family::V6));
    }
}
