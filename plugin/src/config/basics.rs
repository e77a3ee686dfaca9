//! The little that every command needs, and all that DEL does.

use std::path::{Path, PathBuf};
use std::time::Duration;

use log::LevelFilter;
use tortie_bookkeeping::DEFAULT_LINK_PREFIX;

use super::document::{Document, Section};
use crate::cni::{Variables, Version, check_name};
use crate::error::Result;
use crate::persona::{Dialect, Persona, Role};

#[derive(Clone, Debug)]
pub struct Basics {
    pub persona: Persona,
    pub version: Version,
    pub network: String,
    pub state_dir: PathBuf,
    pub ipam: IpamPlugin,
    /// What host link names start with.
    pub link_prefix: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IpamPlugin {
    Own(Dialect),
    Delegate(String),
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogSettings {
    pub level: LevelFilter,
    pub path: PathBuf,
    pub max_bytes: u64,
    pub max_count: u32,
    pub max_age: Duration,
}

impl Basics {
    pub fn parse(document: &Document, persona: Persona, variables: Variables<'_>) -> Result<Self> {
        let root = document.root();
        let version = root.text("cniVersion")?.map_or(Ok(Version::IMPLIED), |text| text.parse())?;
        let network = root.text("name")?.ok_or_else(|| root.invalid("name", "is missing; give the network one"))?;
        check_name(&network).map_err(|rule| root.invalid("name", rule))?;
        let state_dir = state_dir(document)?;
        let ipam = match (persona.role, ipam_type(document)) {
            (Role::Ipam, _) => IpamPlugin::Own(persona.dialect),
            (Role::Interface, None) => IpamPlugin::Missing,
            (Role::Interface, Some(name)) => match Persona::of_type(&name) {
                Some(own) => IpamPlugin::Own(own.dialect),
                None => IpamPlugin::Delegate(name),
            },
        };
        let felix_prefixes = variables("FELIX_INTERFACEPREFIX").filter(|_| persona.dialect == Dialect::Calico);
        let felix_prefix = felix_prefixes.as_deref().and_then(|all| all.split(',').next()).map(str::trim);
        let link_prefix = felix_prefix.filter(|prefix| !prefix.is_empty()).unwrap_or(DEFAULT_LINK_PREFIX).to_owned();
        Ok(Self { persona, version, network, state_dir, ipam, link_prefix })
    }

    /// Where a node agent or the installer leaves a fact, best first.
    pub fn agent_files(&self, name: &str) -> Vec<PathBuf> {
        let (ours, calicos) = (self.state_dir.join(name), Path::new("/var/lib/calico").join(name));
        if self.persona.dialect == Dialect::Calico { vec![calicos, ours] } else { vec![ours, calicos] }
    }
}

impl LogSettings {
    /// Never fails, so that a bad config can be logged too. [`Self::check`] reports the faults.
    pub fn parse(document: &Document) -> Self {
        let root = settings(document);
        let limit = |key: &str, default: u32| root.number(key, 1, u32::MAX).ok().flatten().unwrap_or(default);
        let level = root.text("log_level").ok().flatten();
        Self {
            level: level.and_then(|text| parse_level(&text)).unwrap_or(LevelFilter::Info),
            path: root.file("log_file_path").ok().flatten().unwrap_or_else(|| "/var/log/tortie/cni.log".into()),
            max_bytes: u64::from(limit("log_file_max_size", 100)) << 20,
            max_count: limit("log_file_max_count", 10),
            max_age: Duration::from_hours(24 * u64::from(limit("log_file_max_age", 30))),
        }
    }

    pub(super) fn check(root: &Section<'_>) -> Result<()> {
        for key in ["log_file_max_size", "log_file_max_count", "log_file_max_age"] {
            root.number(key, 1, u32::MAX)?;
        }
        root.file("log_file_path")?;
        if let Some(level) = root.text("log_level")?.filter(|text| parse_level(text).is_none()) {
            log::warn!("log_level {level:?} is taken as info; use debug, info, warning or error");
        }
        Ok(())
    }
}

pub fn state_dir(document: &Document) -> Result<PathBuf> {
    let state_dir = settings(document).file("state_dir")?.unwrap_or_else(|| "/var/lib/tortie".into());
    if !state_dir.is_absolute() {
        return Err(document.root().invalid("state_dir", format!("is {state_dir:?}; make it an absolute path")));
    }
    Ok(state_dir)
}

fn parse_level(text: &str) -> Option<LevelFilter> {
    match text.to_ascii_lowercase().as_str() {
        "debug" | "trace" => Some(LevelFilter::Debug),
        "info" | "warn" | "warning" => Some(LevelFilter::Info),
        "error" | "fatal" | "none" => Some(LevelFilter::Error),
        _ => None,
    }
}

fn ipam_type(document: &Document) -> Option<String> {
    document.root().section("ipam").ok()?.text("type").ok()?
}

/// The top level, and for `tortie-ipam` the `ipam` object too: under another plugin, that is where people put its keys.
pub(super) fn settings(document: &Document) -> Section<'_> {
    let root = document.root();
    match root.section("ipam") {
        Ok(ipam) if ipam_type(document).as_deref() == Some("tortie-ipam") => root.or(&ipam),
        _ => root,
    }
}
