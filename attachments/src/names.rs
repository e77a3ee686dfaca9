//! What names an attachment, how its host link is named, and how that says whose it is.

use std::fmt;

use data_encoding::HEXLOWER;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde::{Deserialize, Serialize};
use tortie_ipam::{Holder, PodName};

const ALIAS_PREFIX: &str = "tortie ";
const MAX_ALIAS_LENGTH: usize = 255;
const MAX_NODE_NAME_LENGTH: usize = 253;

/// A node's name goes into keys and file names. The complaint tells the reader to correct `setting`.
pub fn check_node_name(name: &str, setting: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    if is_plain && (1..=MAX_NODE_NAME_LENGTH).contains(&name.len()) && !name.starts_with('.') {
        return Ok(());
    }
    let shown: String = name.chars().take(MAX_NODE_NAME_LENGTH).collect();
    Err(format!("{shown:?} cannot be a node's name; set {setting} to at most 253 letters, digits and _ . -"))
}

/// One interface of one container on one network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attachment {
    pub network: String,
    pub container_id: String,
    pub interface: String,
}

impl Attachment {
    pub fn of(holder: &Holder) -> Self {
        let Holder { network, container_id, interface, .. } = holder;
        Self { network: network.clone(), container_id: container_id.clone(), interface: interface.clone() }
    }

    /// Whether its names are safe in a path, for those that did not come through the plugin's checks.
    pub fn is_well_formed(&self) -> bool {
        let is_plain = |name: &&String| name.bytes().all(|byte| byte.is_ascii_graphic() && !b"/:".contains(&byte));
        [&self.network, &self.container_id, &self.interface].iter().all(|name| !name.is_empty() && is_plain(name))
            && self.interface.len() < libc::IFNAMSIZ
    }

    pub fn handle(&self) -> String {
        tortie_ipam::handle_id(&self.network, &self.container_id)
    }

    /// Kubernetes and Felix know a pod by this interface alone.
    pub fn is_primary(&self) -> bool {
        self.interface == "eth0"
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of container {} on network {}", self.interface, self.container_id, self.network)
    }
}

fn sha1(text: &str) -> String {
    HEXLOWER.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()).as_ref())
}

/// Felix works out the name of a pod's `eth0` for itself, so that one must be Calico's.
/// No name can hold a `/`, so the others cannot meet it.
pub fn host_link_name(prefix: &str, attachment: &Attachment, pod: Option<&PodName>) -> String {
    let hashed = match pod {
        Some(pod) if attachment.is_primary() => format!("{}.{}", pod.namespace, pod.name),
        Some(pod) => format!("{}.{}/{}", pod.namespace, pod.name, attachment.interface),
        None => format!("/{}/{}", attachment.container_id, attachment.interface),
    };
    format!("{prefix}{}", &sha1(&hashed)[..11])
}

/// Two sandboxes of one pod share a link name. The alias tells which of them has the link.
pub fn alias(attachment: &Attachment) -> String {
    let plain = format!("{ALIAS_PREFIX}{} {} {}", attachment.network, attachment.container_id, attachment.interface);
    if plain.len() <= MAX_ALIAS_LENGTH { plain } else { format!("{ALIAS_PREFIX}{}", sha1(&plain)) }
}

pub fn is_our_alias(alias: &str) -> bool {
    alias.starts_with(ALIAS_PREFIX)
}

pub fn is_alias_on_another_network(found: &str, attachment: &Attachment) -> bool {
    let network = found.strip_prefix(ALIAS_PREFIX).and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    network != attachment.network && found == alias(&Attachment { network: network.to_owned(), ..attachment.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(container_id: &str, interface: &str, pod: Option<&str>) -> String {
        let attachment =
            Attachment { network: "n".into(), container_id: container_id.into(), interface: interface.into() };
        let pod = pod.map(|name| PodName { namespace: "default".into(), name: name.into() });
        host_link_name("cali", &attachment, pod.as_ref())
    }

    #[test]
    fn a_pods_eth0_has_calicos_name_whatever_its_sandbox() {
        assert_eq!(name("a", "eth0", Some("nginx")), "calic440f455693");
        assert_eq!(name("b", "eth0", Some("nginx")), "calic440f455693");
    }

    #[test]
    fn other_attachments_do_not_collide() {
        assert_ne!(name("a", "eth1", Some("web")), name("a", "eth0", Some("web.eth1")));
        assert_ne!(name("cnitool-77ab12cd", "eth0", None), name("cnitool-77ab12ce", "eth0", None));
        assert_ne!(name("default.web", "eth1", None), name("a", "eth1", Some("web")));
    }
}
