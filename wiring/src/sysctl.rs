//! The sysctls of the two ends. None is global to the node.

use std::fs::OpenOptions;
use std::io::Write;

use tortie_ipam::Family;

use crate::error::{Error, Result};

pub(super) struct Setting {
    /// Under `/proc/sys/net`.
    path: String,
    on: bool,
    /// Some kernels lack it, or pods work without it.
    optional: bool,
}

fn required(path: String, on: bool) -> Setting {
    Setting { path, on, optional: false }
}

fn optional(path: String, on: bool) -> Setting {
    Setting { path, on, optional: true }
}

pub(super) fn for_host_link(link: &str, families: &[Family]) -> Vec<Setting> {
    // A pod must not be able to give the node a route.
    let mut settings = vec![optional(format!("ipv6/conf/{link}/accept_ra"), false)];
    if families.contains(&Family::V4) {
        settings.extend(
            ["route_localnet", "proxy_arp", "forwarding"].map(|key| required(format!("ipv4/conf/{link}/{key}"), true)),
        );
        settings.push(optional(format!("ipv4/neigh/{link}/proxy_delay"), false));
    }
    if families.contains(&Family::V6) {
        let keys = [("accept_dad", false), ("disable_ipv6", false), ("proxy_ndp", true), ("forwarding", true)];
        settings.extend(keys.map(|(key, on)| required(format!("ipv6/conf/{link}/{key}"), on)));
        // From Linux 6.17, this forwards IPv6 from the link without the node-wide switch.
        settings.push(optional(format!("ipv6/conf/{link}/force_forwarding"), true));
    }
    settings
}

pub(super) fn for_pod(interface: &str, families: &[Family], forwarding: bool) -> Vec<Setting> {
    let mut settings = Vec::new();
    if families.contains(&Family::V4) {
        settings.push(required("ipv4/ip_forward".to_owned(), forwarding));
    }
    if families.contains(&Family::V6) {
        settings.push(required(format!("ipv6/conf/{interface}/accept_dad"), false));
        // Writing `all` sets `default` and every link too.
        settings.push(required("ipv6/conf/all/disable_ipv6".to_owned(), false));
        settings.push(required("ipv6/conf/all/forwarding".to_owned(), forwarding));
    }
    settings
}

/// Writes to the namespace that the thread is in.
pub(super) fn apply(settings: &[Setting]) -> Result<()> {
    for setting in settings {
        let file = OpenOptions::new().write(true).open(format!("/proc/sys/net/{}", setting.path));
        match file.and_then(|mut file| file.write_all(if setting.on { b"1" } else { b"0" })) {
            Err(source) if !setting.optional => {
                return Err(Error::Kernel { step: format!("set sysctl net/{}", setting.path), source });
            }
            _ => {}
        }
    }
    Ok(())
}
