//! The network config, checked in full before anything is changed. Nothing here touches a file or a server.

mod basics;
mod datastore;
mod document;
mod ipam;
mod keys;
mod ports;
mod runtime;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use tortie_datastore::moving::Note;
use tortie_ipam::PoolUse;

pub use basics::{Basics, IpamPlugin, LogSettings, state_dir};
pub use datastore::{DatastoreConfig, StoreKind};
use document::Section;
pub use document::{Document, read_text_file};
pub use ipam::{FamilyConfig, IpamConfig, RangeConfig, pod_cidr_family};
pub use ports::{port_mappings, takes_port_mappings};
pub use runtime::{Requested, addresses, previous_result, valid_attachments};

use crate::cni::{Dns, Variables};
use crate::error::{Error, Result};
use crate::persona::{Dialect, Persona, Role};

pub const MTU_RANGE: (u32, u32) = (68, 65535);

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub node: NodeConfig,
    pub datastore: DatastoreConfig,
    /// Empty where the IPAM is delegated.
    pub ipam: IpamConfig,
    pub interface: InterfaceConfig,
    pub policy: Policy,
    pub features: Features,
    pub felix: FelixConfig,
    pub requires_agent: bool,
    pub lock_file: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConfig {
    pub name: Option<String>,
    pub name_file: Option<PathBuf>,
    pub name_file_required: bool,
    pub old_style_name: Option<String>,
    /// The Node whose pod CIDRs `usePodCidr` takes.
    pub kubernetes_name: Option<String>,
    /// The moves that the call has followed, each of which may rename the node.
    pub moves: Vec<Note>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InterfaceConfig {
    pub mtu: Option<u32>,
    pub require_mtu_file: bool,
    /// The config asks for something that only our own agent does.
    pub expects_our_agent: bool,
    pub queues: u32,
    pub allow_forwarding: bool,
    pub include_default_routes: bool,
    pub dns: Dns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Unset,
    Kubernetes,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub addresses_without_ipam: bool,
    pub floating_ips: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FelixConfig {
    pub readiness_gates: Vec<Uri>,
    pub policy_wait: Duration,
    pub status_dir: PathBuf,
}

impl Config {
    pub fn parse(document: &Document, basics: &Basics, variables: Variables<'_>) -> Result<Self> {
        let (root, persona) = (basics::settings(document), basics.persona);
        let own_ipam = if let IpamPlugin::Own(dialect) = basics.ipam { Some(dialect) } else { None };
        keys::warn_of_near_misses(&root, persona, own_ipam)?;
        keys::refuse_unsupported(&root, persona)?;
        LogSettings::check(&root)?;
        if basics.link_prefix.len() > 4 || !basics.link_prefix.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            let prefix = &basics.link_prefix;
            return Err(Error::Environment(format!(
                "FELIX_INTERFACEPREFIX {prefix:?} cannot start a link's name; use 1 to 4 letters"
            )));
        }
        let ipam = ipam_config(&root, basics)?;
        let datastore = DatastoreConfig::parse(&root, persona.dialect, own_ipam.is_some(), variables)?;
        if datastore.kind.is_none() && own_ipam.is_some() {
            return Err(Error::Config(
                "the config names no datastore; set datastore_type to local, etcdv3 or kubernetes".to_owned(),
            ));
        }
        let features = root.section("feature_control")?;
        Ok(Self {
            node: node(&root)?,
            datastore,
            ipam,
            interface: if persona.role == Role::Interface { interface(&root)? } else { InterfaceConfig::default() },
            policy: match root.section("policy")?.text("type")? {
                None => Policy::Unset,
                Some(kind) if kind.eq_ignore_ascii_case("k8s") => Policy::Kubernetes,
                Some(_) => Policy::Other,
            },
            features: Features {
                addresses_without_ipam: features.is_on("ip_addrs_no_ipam")?,
                floating_ips: features.is_on("floating_ips")?,
            },
            felix: felix(&root)?,
            requires_agent: root.is_on("require_agent")?,
            lock_file: root.file("ipam_lock_file")?.unwrap_or_else(|| match persona.dialect {
                Dialect::Tortie => basics.state_dir.join("ipam.lock"),
                Dialect::Calico => "/var/run/calico/ipam.lock".into(),
            }),
        })
    }
}

fn ipam_config(root: &Section<'_>, basics: &Basics) -> Result<IpamConfig> {
    let ipam = root.section("ipam")?;
    let name = ipam.text("type")?;
    match &basics.ipam {
        IpamPlugin::Missing => Err(ipam.invalid("type", "is missing; set it to tortie-ipam or another IPAM plugin")),
        IpamPlugin::Delegate(name) if name.contains(['/', '\0']) || name.starts_with('.') => {
            Err(ipam.invalid("type", format!("{name:?} is not a plugin's file name; name one in CNI_PATH")))
        }
        IpamPlugin::Delegate(_) => Ok(IpamConfig::default()),
        IpamPlugin::Own(_)
            if name.as_deref().and_then(Persona::of_type).is_some_and(|named| named.role != Role::Ipam) =>
        {
            Err(ipam.invalid("type", "names the interface plugin; set it to tortie-ipam"))
        }
        IpamPlugin::Own(dialect) => {
            let main_plugin = root.text("type")?.as_deref().and_then(Persona::of_type);
            let routed = basics.persona.role == Role::Interface || main_plugin.is_some();
            let config = IpamConfig::parse(&ipam, *dialect, if routed { PoolUse::Pods } else { PoolUse::OtherPlugin })?;
            if *dialect == Dialect::Tortie {
                keys::refuse_unsupported_in_ipam(root, &config, basics.persona)?;
            }
            Ok(config)
        }
    }
}

fn node(root: &Section<'_>) -> Result<NodeConfig> {
    let name_file = root.file("nodename_file")?;
    Ok(NodeConfig {
        name: root.text("nodename")?,
        name_file_required: !root.flag("nodename_file_optional")?.unwrap_or(name_file.is_none()),
        name_file,
        old_style_name: root.text("hostname")?,
        moves: Vec::new(),
        kubernetes_name: root.section("kubernetes")?.text("node_name")?,
    })
}

fn interface(root: &Section<'_>) -> Result<InterfaceConfig> {
    let dns = root.section("dns")?;
    let queues_given = root.integer("num_queues")?.is_some_and(|queues| queues > 0);
    Ok(InterfaceConfig {
        mtu: root.number("mtu", MTU_RANGE.0, MTU_RANGE.1)?,
        require_mtu_file: root.is_on("require_mtu_file")?,
        expects_our_agent: root.is_on("require_agent")? || root.section("capabilities")?.is_on("portMappings")?,
        queues: if queues_given { root.number("num_queues", 1, 4096)?.unwrap_or(1) } else { 1 },
        allow_forwarding: root.section("container_settings")?.is_on("allow_ip_forwarding")?,
        include_default_routes: root.is_on("include_default_routes")?,
        dns: Dns {
            nameservers: dns.list("nameservers")?,
            domain: dns.text("domain")?,
            search: dns.list("search")?,
            options: dns.list("options")?,
        },
    })
}

fn felix(root: &Section<'_>) -> Result<FelixConfig> {
    let gate = |(index, text): (usize, &String)| {
        let url = if text.contains("://") { text.clone() } else { format!("http://{text}") };
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        uri.ok_or_else(|| root.invalid(&format!("readiness_gates[{index}]"), "is not an HTTP URL; correct it"))
    };
    Ok(FelixConfig {
        readiness_gates: root.list("readiness_gates")?.iter().enumerate().map(gate).collect::<Result<_>>()?,
        policy_wait: Duration::from_secs(root.number("policy_setup_timeout_seconds", 1, 3600)?.unwrap_or(0).into()),
        status_dir: root.file("endpoint_status_dir")?.unwrap_or_else(|| "/var/run/calico/endpoint-status".into()),
    })
}
