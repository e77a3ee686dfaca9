use std::fmt;
use std::sync::Mutex;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::Gauge;
use tortie_nftables::Keeper;

use crate::observe::Metrics;

pub struct Meters {
    pub repairs: Counter,
    pub flows_cleared: Counter,
    pub host_ports: Gauge,
    pub obstacles: Gauge,
}

impl Meters {
    pub fn new(metrics: &Metrics) -> Self {
        let counter = |name, help| metrics.register(name, help, Counter::default());
        let gauge = |name, help| metrics.register(name, help, Gauge::default());
        Self {
            repairs: counter("firewall_repairs", "Times a table was put right because others may have changed it"),
            flows_cleared: counter("firewall_flows_cleared", "Stale conntrack entries deleted"),
            host_ports: gauge("firewall_host_ports", "hostPorts in force, counted once for each family"),
            obstacles: gauge("firewall_obstacles", "Other programs' forward chains that block pods"),
        }
    }
}

/// One of a table's counters, read from the kernel at each scrape.
pub struct KernelCounter {
    pub metric: &'static str,
    pub help: &'static str,
    pub table: Mutex<Keeper>,
    pub counter: &'static str,
}

impl Collector for KernelCounter {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let counters = self.table.lock().ok().and_then(|mut table| table.counters().ok());
        let Some(count) = counters.and_then(|mut counters| counters.remove(self.counter)) else { return Ok(()) };
        let packets = ConstCounter::new(count.packets);
        packets.encode(encoder.encode_descriptor(self.metric, self.help, None, packets.metric_type())?)
    }
}

impl fmt::Debug for KernelCounter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.metric)
    }
}
