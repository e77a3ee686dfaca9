//! What needs IPIP or SCTP, on a Debian kernel in qemu. Only `make test-full` runs it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test's helper fails it")]

mod guest;
mod ipip;
mod sctp;
mod world;

/// One test, since booting and starting etcd are slow in emulation.
#[test]
fn ipip_and_sctp_work_on_a_debian_kernel() {
    guest::run_this_test_inside(|| {
        let world = world::World::new();
        ipip::always_tunnels_every_packet(&world);
        ipip::only_nodes_may_send_through_the_tunnel(&world);
        ipip::a_deleted_tunnel_comes_back(&world);
        sctp::a_host_port_takes_associations(&world);
        ipip::cross_subnet_tunnels_only_between_subnets(&world);
        ipip::a_change_to_vxlan_removes_the_tunnel(&world);
    });
}
