//! The keys that a config may have: warning of near misses, and refusing what cannot be honoured.

use serde_json::Value;

use super::IpamConfig;
use super::document::Section;
use crate::error::{Error, Result};
use crate::persona::{Dialect, Persona, Role};

/// Keys, separated by white space.
pub type Known = &'static str;

const TOP: Known = "
    cniVersion cniVersions name type args capabilities runtimeConfig prevResult dns ipMasq ipam disableCheck disableGC
    cni.dev/valid-attachments cni.dev/attachments
    state_dir nodename nodename_file nodename_file_optional hostname ipam_lock_file require_agent
    datastore_type datastore_timeout_seconds etcd_endpoints etcd_authority etcd_scheme etcd_discovery_srv
    etcd_ca_cert_file etcd_cert_file etcd_key_file etcd_username etcd_password etcd_password_file
    kubernetes policy calico_api_group qps burst
    mtu require_mtu_file num_queues container_settings include_default_routes feature_control readiness_gates
    policy_setup_timeout_seconds endpoint_status_dir dataplane_options mode vxlan_mac_prefix vxlan_vni
    log_level log_file_path log_file_max_size log_file_max_age log_file_max_count";
const IPAM: Known = "
    type name assign_ipv4 assign_ipv6 ipv4_pools ipv6_pools subnet ranges rangeStart rangeEnd gateway routes resolvConf
    dataDir cooldown_seconds";
pub const RANGE: Known = "subnet rangeStart rangeEnd gateway";
const NESTED: [(&str, Known); 4] = [
    ("kubernetes", "kubeconfig k8s_api_root node_name"),
    ("policy", "type k8s_api_root k8s_auth_token k8s_client_certificate k8s_client_key k8s_certificate_authority"),
    ("container_settings", "allow_ip_forwarding"),
    ("feature_control", "ip_addrs_no_ipam floating_ips"),
];

pub fn refuse_unsupported(root: &Section<'_>, persona: Persona) -> Result<()> {
    let is_set = |value: Option<&Value>| value.is_some_and(|value| value.as_object().is_none_or(|map| !map.is_empty()));
    let makes_interface = persona.role == Role::Interface;
    let (key, why) = if root.is_on("windows_use_single_network")? {
        ("windows_use_single_network", "it is for Windows nodes; remove it")
    } else if makes_interface && is_set(root.value("dataplane_options")?) {
        ("dataplane_options", "Tortie makes the interface itself; remove it")
    } else if makes_interface && is_set(root.section("args")?.value("org.apache.mesos")?) {
        ("args.org.apache.mesos", "Mesos labels are not read; remove it")
    } else if makes_interface && persona.dialect == Dialect::Tortie && root.is_on("ipMasq")? {
        ("ipMasq", "the plugin writes no NAT rules; remove it, and masquerade the pool on the node")
    } else {
        return Ok(());
    };
    Err(Error::Unsupported(format!("{key} is not supported: {why}")))
}

pub fn refuse_unsupported_in_ipam(root: &Section<'_>, ipam: &IpamConfig, persona: Persona) -> Result<()> {
    if !root.section("runtimeConfig")?.array("ipRanges")?.is_empty() {
        return Err(Error::Unsupported(
            "the ipRanges capability is not supported; remove it, and use usePodCidr".to_owned(),
        ));
    }
    // As another plugin's IPAM we pass these on, and that plugin applies them.
    match ipam.routes.iter().flat_map(|route| route.other.keys()).next().filter(|_| persona.role == Role::Interface) {
        Some(key) => {
            Err(Error::Unsupported(format!("{key} in ipam.routes is not supported on a routed veth; remove it")))
        }
        None => Ok(()),
    }
}

/// `own_ipam` is the dialect of `ipam.type`, where that is ours.
pub fn warn_of_near_misses(root: &Section<'_>, persona: Persona, own_ipam: Option<Dialect>) -> Result<()> {
    // The other keys of a config that only borrows our IPAM are its own plugin's.
    warn_in(root, TOP);
    if persona.role == Role::Interface {
        let nested = NESTED.iter().copied().chain(own_ipam.map(|_| ("ipam", IPAM)));
        for (parent, known) in nested {
            for key in root.keys().filter(|key| is_among(key, known) && !is_among(key, TOP)) {
                log::warn!("{key:?} is ignored at the top level; did you mean {parent}.{key}?");
            }
        }
    }
    for (parent, known) in NESTED {
        warn_in(&root.section(parent)?, known);
    }
    if let Some(dialect) = own_ipam {
        let ipam = root.section("ipam")?;
        warn_in(&ipam, IPAM);
        if dialect == Dialect::Tortie {
            warn_in(&ipam, TOP);
        }
        if ipam.value("dataDir")?.is_some() {
            log::warn!("ipam.dataDir is ignored: addresses are kept in the datastore, and node state in state_dir");
        }
    }
    Ok(())
}

pub fn warn_in(section: &Section<'_>, known: Known) {
    let path = section.path();
    for key in section.keys() {
        if let Some(meant) = near_miss(key, known) {
            log::warn!("unknown key \"{path}{}\" is ignored; did you mean {path}{meant}?", key.escape_debug());
        }
    }
}

/// The key of `root` that looks like a slip for `meant`.
pub fn misspelling_of<'a>(root: &Section<'a>, meant: &str) -> Option<&'a str> {
    root.keys().find(|key| near_miss(key, TOP) == Some(meant))
}

fn is_among(key: &str, known: Known) -> bool {
    known.split_ascii_whitespace().any(|candidate| candidate.eq_ignore_ascii_case(key.trim()))
}

fn near_miss(key: &str, known: Known) -> Option<&'static str> {
    if key.len() > 64 || is_among(key, known) {
        return None;
    }
    let bare = |text: &str| text.to_ascii_lowercase().replace(['_', '-', ' '], "");
    let key = bare(key);
    let distances =
        known.split_ascii_whitespace().map(|candidate| (strsim::osa_distance(&key, &bare(candidate)), candidate));
    let (distance, nearest) = distances.min()?;
    (distance <= if nearest.len() < 7 { 1 } else { 2 }).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_recognised_and_other_plugins_keys_are_not() {
        for (typed, meant) in [("mut", "mtu"), ("etcd_endpoint", "etcd_endpoints"), ("stateDir", "state_dir")] {
            assert_eq!(near_miss(typed, TOP), Some(meant));
        }
        for key in ["MTU", "bridge", "master", "isGateway", "hairpinMode", "vlan", "mac", "windows_loopback_DSR"] {
            assert_eq!(near_miss(key, TOP), None, "{key}");
        }
    }
}
