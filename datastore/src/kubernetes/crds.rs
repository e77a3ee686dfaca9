//! The custom resource definitions, derived from the types that we store.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::names::{self, Kind};
use super::spec;
use crate::ApiGroup;
use crate::model::{Block, ClusterInformationSpec, PoolSpec, ReservationSpec};

const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// Cluster-wide IPAM settings.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
struct ConfigSpec {
    /// Forbids borrowing from other nodes' blocks.
    strict_affinity: bool,
    /// Lets nodes claim blocks.
    auto_allocate_blocks: bool,
    /// The most blocks of one family that a node may claim: when unset, Calico allows 20 and Tortie any number.
    max_blocks_per_host: Option<u32>,
}

/// Lists a block under the node that owns it.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct AffinitySpec {
    /// The block.
    cidr: String,
    /// The owner's name.
    node: String,
    /// What the owner is: host unless set.
    r#type: Option<String>,
    /// One of pending, confirmed and pendingDeletion.
    state: String,
    /// The text "true" once a writer is about to delete the affinity.
    deleted: Option<String>,
}

/// Says which blocks hold one holder's addresses.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct HandleSpec {
    /// The id as it was given. The object's name is derived from it.
    #[schemars(rename = "handleID")]
    handle_id: String,
    /// For each block, how many addresses the holder has in it at most.
    block: BTreeMap<String, u64>,
    /// Set by a writer that is about to delete the handle.
    deleted: Option<bool>,
}

/// The CustomResourceDefinitions of `crd.projectcalico.org/v1` that the backend needs, as in `deploy/crds.yaml`.
pub fn crds() -> Vec<Value> {
    vec![
        definition::<AffinitySpec>(Kind::Affinity, &[("Node", "node"), ("CIDR", "cidr"), ("State", "state")]),
        definition::<ClusterInformationSpec>(Kind::ClusterInformation, &[]),
        definition::<Block>(Kind::Block, &[("CIDR", "cidr"), ("Affinity", "affinity")]),
        definition::<ConfigSpec>(Kind::Config, &[]),
        definition::<HandleSpec>(Kind::Handle, &[]),
        definition::<PoolSpec>(Kind::Pool, &[("CIDR", "cidr"), ("Nodes", "nodeSelector")]),
        definition::<ReservationSpec>(Kind::Reservation, &[]),
    ]
}

/// For a cluster that has a FelixConfiguration to keep, and not Calico's CRDs.
pub fn felix_crd() -> Value {
    /// The settings of Calico's agent.
    #[derive(JsonSchema)]
    struct FelixSpec {}
    definition::<FelixSpec>(Kind::Felix, &[])
}

/// `columns` are the headings and spec fields that `kubectl get` shows.
fn definition<Spec: JsonSchema>(kind: Kind, columns: &[(&str, &str)]) -> Value {
    let (group, version) = names::group_and_version(ApiGroup::V1);
    let (name, plural) = kind.names(ApiGroup::V1);
    let schema = json!({"type": "object", KEEP_UNKNOWN: true, "properties": {"spec": spec_schema::<Spec>(kind)}});
    let mut version = json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    if !columns.is_empty() {
        let column = |(name, field): &(&str, &str)| json!({"name": name, "type": "string", "jsonPath": format!(".spec.{field}")});
        version["additionalPrinterColumns"] = columns.iter().map(column).collect();
    }
    if kind == Kind::Pool {
        // Calico's controllers write a pool's conditions through it.
        version["subresources"] = json!({"status": {}});
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": name, "listKind": format!("{name}List"), "plural": plural, "singular": name.to_lowercase()},
            "versions": [version],
        },
    })
}

fn spec_schema<Spec: JsonSchema>(kind: Kind) -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<Spec>().to_value();
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        for (in_etcd, in_spec) in spec::renamed(kind) {
            if let Some(property) = properties.remove(*in_etcd) {
                properties.insert((*in_spec).to_owned(), property);
            }
        }
    }
    make_structural(&mut schema);
    if kind == Kind::Block {
        // Each pod rewrites a block, and the server would check these maps entry by entry every time.
        for map in ["/properties/attributes/items/properties/secondary", "/properties/sequenceNumberForAllocation"] {
            schema.pointer_mut(map).and_then(Value::as_object_mut).and_then(|map| map.remove("additionalProperties"));
        }
    }
    schema
}

/// Keeps only the keywords that a CRD allows and we want. Defaults go, since the server would add them to Calico's objects.
fn make_structural(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|keyword, value| match keyword.as_str() {
        "type" | "description" | "properties" | "items" | "required" | "nullable" | "minimum" | "maximum" => true,
        "additionalProperties" => value.is_object(),
        _ => false,
    });
    if schema.get("type").is_some_and(|kind| kind == "object") {
        schema.insert(KEEP_UNKNOWN.to_owned(), true.into());
    }
    for (keyword, value) in schema {
        match keyword.as_str() {
            "properties" => value.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(make_structural),
            "items" | "additionalProperties" => make_structural(value),
            _ => {}
        }
    }
}
