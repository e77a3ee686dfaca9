//! Calico's IPPool, and the `ipPool` of its first API, as people keep them in files. Pure.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tortie_datastore::model::{self, Labels, PoolSpec};

use super::spec::{self, check_name, parse_range};
use super::stored::StoredPool;
use crate::manifests::Manifest;

const BGP_EXPORT: &str = "disableBGPExport";

/// A pool as a file has it.
#[derive(Debug)]
pub struct Wanted {
    /// The first API knew pools by their CIDR alone.
    name: Option<String>,
    labels: Labels,
    annotations: Labels,
    spec: PoolSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: Option<Labels>,
    annotations: Option<Labels>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    cidr: String,
    block_size: Option<u8>,
    ipip_mode: Option<Mode>,
    vxlan_mode: Option<Mode>,
    nat_outgoing: bool,
    disabled: bool,
    #[serde(rename = "disableBGPExport")]
    disable_bgp_export: bool,
    node_selector: Option<String>,
    namespace_selector: Option<String>,
    allowed_uses: Vec<String>,
    assignment_mode: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Mode {
    #[serde(alias = "")]
    Never,
    Always,
    CrossSubnet,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OldMetadata {
    cidr: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct OldSpec {
    ipip: OldIpip,
    nat_outgoing: bool,
    disabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OldIpip {
    enabled: bool,
    mode: OldMode,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum OldMode {
    #[default]
    #[serde(alias = "")]
    Always,
    CrossSubnet,
}

/// `None` for another kind.
pub fn read(manifest: &Manifest) -> Option<Result<Wanted, String>> {
    if !manifest.kind().eq_ignore_ascii_case("IPPool") {
        return None;
    }
    let is_known = |key: &&String| ["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str());
    let stray = manifest.object.as_object().and_then(|fields| fields.keys().find(|key| !is_known(key)));
    Some(match (manifest.api_version(), stray) {
        (_, Some(stray)) => Err(format!("unknown field {stray:?}; check its spelling and indentation")),
        ("projectcalico.org/v3" | "crd.projectcalico.org/v1", _) => read_current(&manifest.object),
        ("v1", _) => read_old(&manifest.object),
        (other, _) => Err(format!("its apiVersion is {other:?}; write projectcalico.org/v3")),
    })
}

fn read_current(object: &Value) -> Result<Wanted, String> {
    let (metadata, given): (Metadata, Spec) = (section(object, "metadata")?, section(object, "spec")?);
    check_name(&metadata.name).map_err(|problem| format!("metadata.name: {problem}"))?;
    parse_range(&given.cidr).map_err(|problem| format!("spec.cidr: {problem}"))?;
    let spec = PoolSpec {
        cidr: given.cidr,
        block_size: given.block_size.filter(|size| *size != 0),
        ipip_mode: given.ipip_mode.map(|mode| format!("{mode:?}")),
        vxlan_mode: given.vxlan_mode.map(|mode| format!("{mode:?}")),
        nat_outgoing: given.nat_outgoing,
        disabled: given.disabled,
        node_selector: given.node_selector,
        namespace_selector: given.namespace_selector,
        allowed_uses: given.allowed_uses,
        assignment_mode: given.assignment_mode,
        other: given.disable_bgp_export.then(|| (BGP_EXPORT.to_owned(), true.into())).into_iter().collect(),
    };
    let mut annotations = metadata.annotations.unwrap_or_default();
    // These describe the object that the file was printed from.
    annotations.retain(|name, _| name != "projectcalico.org/metadata" && !name.starts_with("kubectl.kubernetes.io/"));
    Ok(Wanted { name: Some(metadata.name), labels: metadata.labels.unwrap_or_default(), annotations, spec })
}

fn read_old(object: &Value) -> Result<Wanted, String> {
    let (OldMetadata { cidr }, given): (_, OldSpec) = (section(object, "metadata")?, section(object, "spec")?);
    parse_range(&cidr).map_err(|problem| format!("metadata.cidr: {problem}"))?;
    let ipip = match given.ipip {
        OldIpip { enabled: false, .. } => Mode::Never,
        OldIpip { mode: OldMode::Always, .. } => Mode::Always,
        OldIpip { mode: OldMode::CrossSubnet, .. } => Mode::CrossSubnet,
    };
    let (nat_outgoing, disabled, ipip_mode) = (given.nat_outgoing, given.disabled, Some(format!("{ipip:?}")));
    let spec = PoolSpec { cidr, ipip_mode, nat_outgoing, disabled, ..PoolSpec::default() };
    Ok(Wanted { name: None, labels: Labels::new(), annotations: Labels::new(), spec })
}

/// Tries each field alone first, so that an error can name it. A null counts as absent.
fn section<T: DeserializeOwned>(object: &Value, name: &str) -> Result<T, String> {
    let fields: Option<BTreeMap<String, Value>> =
        Deserialize::deserialize(&object[name]).map_err(|_| format!("{name} is not a mapping"))?;
    let mut fields = fields.unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    for (field, value) in &fields {
        T::deserialize(json!({field: value})).map_err(|error| format!("{name}.{field}: {error}"))?;
    }
    T::deserialize(json!(fields)).map_err(|error| format!("{name}: {error}"))
}

impl Wanted {
    /// Its name, and what is to be stored. The file's spec replaces the stored one, but for what it could not have said.
    pub fn over(self, pools: &[StoredPool]) -> Result<(String, model::Pool), String> {
        let (cidr, is_old) = (parse_range(&self.spec.cidr)?, self.name.is_none());
        let of_that_cidr = || pools.iter().find(|pool| pool.cidr() == Some(cidr)).map(|pool| pool.name.clone());
        let name = self.name.or_else(of_that_cidr).unwrap_or_else(|| cidr.to_string().replace(['.', ':', '/'], "-"));
        let stored = pools.iter().find(|pool| pool.name == name).and_then(|pool| pool.value.clone());
        let block_size = stored.as_ref().and_then(spec::block_size);
        if let Some((old, new)) = block_size.zip(self.spec.block_size).filter(|(old, new)| old != new) {
            return Err(format!("blockSize cannot change from {old} to {new}; create another pool, and disable this"));
        }
        let mut pool = stored.unwrap_or_else(|| model::Pool::new(&name, PoolSpec::default()));
        let given = PoolSpec { block_size: self.spec.block_size.or(block_size), ..self.spec };
        pool.spec = spec::complete(if is_old { old_over(given, pool.spec) } else { current_over(given, pool.spec) })?;
        pool.metadata.labels.extend(self.labels);
        for (name, value) in self.annotations {
            let annotations = pool.metadata.other.entry("annotations").or_insert_with(|| json!({}));
            annotations.as_object_mut().map(|all| all.insert(name, value.into()));
        }
        Ok((name, pool))
    }
}

fn current_over(mut given: PoolSpec, mut stored: PoolSpec) -> PoolSpec {
    stored.other.retain(|name, value| name != BGP_EXPORT || *value == false);
    stored.other.append(&mut given.other);
    PoolSpec { other: stored.other, ..given }
}

fn old_over(given: PoolSpec, stored: PoolSpec) -> PoolSpec {
    let PoolSpec { cidr, block_size, ipip_mode, nat_outgoing, disabled, .. } = given;
    PoolSpec { cidr, block_size, ipip_mode, nat_outgoing, disabled, ..stored }
}
