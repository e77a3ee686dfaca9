//! Hosts that reach each other, and nothing else.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::Host;

/// 198.18.0.0/16, of the range set aside for testing networks. Its bridge is on the hub, where servers run.
#[derive(Clone)]
pub struct Lan {
    hub: Host,
    next_host: Arc<AtomicU16>,
}

impl Default for Lan {
    fn default() -> Self {
        Self::new()
    }
}

impl Lan {
    pub fn new() -> Self {
        let hub = Host::new("hub");
        hub.set_address(Ipv4Addr::new(198, 18, 0, 1));
        // Without a MAC of its own, a bridge changes it as ports come and go.
        hub.run(&format!(
            "ip link add lan address 02:00:00:00:00:01 up type bridge; ip address add {}/16 dev lan",
            hub.address()
        ));
        Self { hub, next_host: Arc::new(AtomicU16::new(2)) }
    }

    pub fn hub(&self) -> &Host {
        &self.hub
    }

    /// A new host, joined by its `eth0`. It has no default route.
    pub fn join(&self, name: &str) -> Host {
        let number = self.next_host.fetch_add(1, Ordering::Relaxed);
        let [high, low] = number.to_be_bytes();
        let host = Host::new(name);
        host.set_address(Ipv4Addr::new(198, 18, high, low));
        let (port, netns) = (format!("port{number}"), host.netns().display());
        self.hub.run(&format!("ip link add {port} master lan up type veth peer name eth0 netns {netns}"));
        host.run(&format!("ip address add {}/16 dev eth0; ip link set eth0 up", host.address()));
        // The kernel notes a new carrier up to a second late, and the bridge drops packets until then. Asking hurries it.
        host.run("ip link show eth0");
        crate::wait_until("the bridge port", || {
            self.hub.run(&format!("ip -details link show {port}")).contains("forwarding")
        });
        host
    }
}
