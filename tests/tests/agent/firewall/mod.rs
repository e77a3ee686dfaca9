//! NAT, hostPorts, the tunnel filter and other firewalls, with real packets.

mod host_ports;
mod kube_proxy;
mod nat;
mod others;
mod scene;
mod stale_flows;
mod tunnel_filter;
mod witness;
