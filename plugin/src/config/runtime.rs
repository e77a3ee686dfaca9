//! What the runtime adds to a config for one call.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::document::Document;
use crate::cni::{Attachment, CniArgs, CniResult, Mac};
use crate::error::{Error, Result};

const MAX_FIXED_ADDRESSES: usize = 16;

/// The addresses and MAC that the runtime asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requested {
    pub addresses: Vec<IpAddr>,
    pub mac: Option<Mac>,
}

impl Requested {
    pub fn parse(document: &Document, args: &CniArgs) -> Result<Self> {
        let in_args =
            |key: &'static str| move |problem: String| Error::Environment(format!("{key} in CNI_ARGS: {problem}"));
        let mut requested = Self {
            addresses: addresses(&args.ips).map_err(in_args("IP"))?,
            mac: args.mac.as_deref().map(str::parse).transpose().map_err(in_args("MAC"))?,
        };
        let root = document.root();
        // Each beats those before it.
        for section in [root.section("args")?.section("cni")?, root.section("runtimeConfig")?] {
            let listed = addresses(&section.list("ips")?).map_err(|problem| section.invalid("ips:", problem))?;
            if !listed.is_empty() {
                requested.addresses = listed;
            }
            if let Some(text) = section.text("mac")? {
                requested.mac = Some(text.parse().map_err(|problem: String| section.invalid("mac", problem))?);
            }
        }
        Ok(requested)
    }
}

/// Reads addresses that may carry a prefix length, which is dropped.
pub fn addresses(texts: &[String]) -> Result<Vec<IpAddr>, String> {
    if texts.len() > MAX_FIXED_ADDRESSES {
        return Err(format!("{} addresses are too many; ask for at most {MAX_FIXED_ADDRESSES}", texts.len()));
    }
    let mut found: Vec<IpAddr> = Vec::new();
    for text in texts {
        let address =
            tortie_ipam::parse_cidr(text).and(text.split('/').next()).and_then(|bare| bare.trim().parse().ok());
        let usable = |address: &IpAddr| !address.is_unspecified() && !address.is_multicast() && !address.is_loopback();
        match address.map(|address: IpAddr| address.to_canonical()).filter(usable) {
            Some(address) if found.contains(&address) => {}
            Some(address) => found.push(address),
            None => return Err(format!("{text:?} is not an address that a pod can have; correct it")),
        }
    }
    Ok(found)
}

pub fn previous_result(document: &Document) -> Result<Option<CniResult>> {
    let malformed = |error: serde_json::Error| {
        Error::Decode(format!("prevResult is malformed: {error}; check the plugins before this one"))
    };
    document.root().value("prevResult")?.map(|value| CniResult::parse(value).map_err(malformed)).transpose()
}

/// GC's list of what must stay. A runtime that sends none has told us nothing, which is not the same as an empty list.
pub fn valid_attachments(document: &Document, network: &str) -> Result<Option<BTreeSet<Attachment>>> {
    let root = document.root();
    // libcni 1.2.0 to 1.2.2 used the second name.
    let keys = ["cni.dev/valid-attachments", "cni.dev/attachments"];
    let Some(key) = keys.into_iter().find(|key| root.keys().any(|present| present.eq_ignore_ascii_case(key))) else {
        return Ok(None);
    };
    let mut valid = BTreeSet::new();
    for (index, item) in root.array(key)?.iter().enumerate() {
        let item = root.element(&format!("{key}[{index}]"), item)?;
        let field =
            |name: &str| item.text(name)?.ok_or_else(|| item.invalid(name, "is missing; the runtime must set it"));
        valid.insert(Attachment {
            network: network.to_owned(),
            container_id: field("containerID")?,
            interface: field("ifname")?,
        });
    }
    Ok(Some(valid))
}
