//! The pod's interface in the kernel.

mod link;
mod mtu;
mod netlink;
mod route;
mod sandbox;
mod sysctl;
mod veth;

pub use link::Link;
pub use mtu::uplink_mtu;
pub use netlink::Netlink;
pub use sandbox::{Sandbox, own_netns};
pub use tortie_attachments::{alias, host_link_name, is_alias_on_another_network, is_our_alias};
pub use veth::{HOST_MAC, Veth, gateway_for};

/// Keeps the resolver to `/etc/hosts` and DNS. A static binary would otherwise load the host's NSS modules, which
/// may be built for another C library.
#[allow(unsafe_code)]
pub fn resolve_names_without_plugins() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        // SAFETY: both arguments are C strings that live for ever, and no other thread exists yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
