use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tortie_nftables::{Error, Key};
use tortie_policy::{Direction, DropReason, Id};

use super::enforcer::Enforcer;
use super::table::names;
use crate::observe::{Labels, Metrics};

pub struct PolicyMetrics {
    drops: Family<Labels, Counter>,
    objects: Family<Labels, Gauge<u64, AtomicU64>>,
    versions: Family<Labels, Gauge<u64, AtomicU64>>,
    pub view_age: Gauge<f64, AtomicU64>,
    pub faulty_policies: Gauge,
    pub calico_policies: Gauge,
    pub ended_flows: Counter,
}

impl PolicyMetrics {
    pub fn register(metrics: &Metrics) -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone + Default>(to: &Metrics, name: &str, help: &str) -> M {
            to.register(&format!("policy_{name}"), help, M::default())
        }
        Self {
            drops: add(metrics, "drops", "Packets that policy dropped, or in audit mode would have"),
            objects: add(metrics, "objects", "Objects that the rules in force were made from"),
            versions: add(metrics, "version", "The highest resource version of an object that is in force"),
            view_age: add(metrics, "view_age_seconds", "How long a watch of the API has been cut off, or 0"),
            faulty_policies: add(metrics, "invalid_policies", "Policies that close pods here as they do not compile"),
            calico_policies: add(metrics, "unenforced_calico_policies", "Policies of Calico's own kinds"),
            ended_flows: add(metrics, "ended_flows", "Established connections that policy has ended"),
        }
    }

    pub fn show_view(&self, enforcer: &Enforcer) {
        let world = enforcer.planner.world();
        for (kind, count, feed) in [
            ("pods", world.pods().len(), &enforcer.pods),
            ("namespaces", world.namespaces().len(), &enforcer.namespaces),
            ("policies", world.policies().len(), &enforcer.policies),
        ] {
            let labels = vec![("kind", kind.to_owned())];
            self.objects.get_or_create(&labels).set(count as u64);
            self.versions.get_or_create(&labels).set(feed.version);
        }
    }

    /// Copies the kernel's counters.
    pub fn show_drops(&self, enforcer: &mut Enforcer) {
        match read_drops(enforcer) {
            Ok(series) => {
                self.drops.clear();
                series.iter().for_each(|(labels, packets)| _ = self.drops.get_or_create(labels).inc_by(*packets));
            }
            Err(error) => log::debug!("{error}"),
        }
    }
}

fn read_drops(Enforcer { keeper, planner, .. }: &mut Enforcer) -> Result<Vec<(Labels, u64)>, Error> {
    let mut series = Vec::new();
    let by_policy = Direction::BOTH.map(|direction| (names::drops(direction), direction, DropReason::Policy));
    let spoofed = (names::SPOOFED_DROPS.to_owned(), Direction::Egress, DropReason::Spoofed);
    for (set, direction, reason) in by_policy.into_iter().chain([spoofed]) {
        let counts = keeper.element_counts(&set)?;
        for (name, link) in &planner.layout().links {
            let packets = counts.get(&Key::from(name.as_str())).map_or(0, |count| count.packets);
            series.push((labels(link.pod.as_ref(), direction, reason), packets));
        }
    }
    let counters = keeper.counters()?;
    for direction in Direction::BOTH {
        let packets = counters.get(&names::unknown_drops(direction)).map_or(0, |count| count.packets);
        series.push((labels(None, direction, DropReason::Unknown), packets));
    }
    Ok(series)
}

fn labels(pod: Option<&Id>, direction: Direction, reason: DropReason) -> Labels {
    let (namespace, name) = pod.map_or(("", ""), |pod| (&pod.namespace, &pod.name));
    vec![
        ("namespace", Metrics::text(namespace)),
        ("pod", Metrics::text(name)),
        ("direction", direction.to_string()),
        ("reason", reason.to_string()),
    ]
}
