//! Tortie's node agent: routes, tunnels, NAT, policy and reclaiming.

fn main() {}
