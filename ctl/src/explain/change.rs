//! The policies that `-f` proposes. No server has checked them, and a slip passed over could turn the verdict.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tortie_policy::Policy;

use crate::error::{Error, Result};
use crate::manifests::Manifest;
use crate::output::notice;
use crate::target::is_name;

const KIND: &str = "NetworkPolicy";
const API_VERSION: &str = "networking.k8s.io/v1";
const FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const METADATA_FIELDS: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Of two with one name the later counts, as it would when applied.
pub fn policies(manifests: Vec<Manifest>, namespace: &str) -> Result<Vec<Policy>> {
    let mut policies = BTreeMap::new();
    for manifest in manifests {
        if !manifest.kind().to_ascii_lowercase().contains("networkpolic") {
            notice(format_args!("note: {} is left out: only NetworkPolicies are tried", manifest.describe()));
            continue;
        }
        let policy = compile(&manifest, namespace).map_err(|problem| manifest.error(problem))?;
        for (key, is_ignored) in [("ingress", policy.ingress.is_none()), ("egress", policy.egress.is_none())] {
            if is_ignored && manifest.object["spec"][key].get(0).is_some() {
                notice(format_args!("note: {} has {key} rules that its policyTypes leave out", manifest.describe()));
            }
        }
        if let Some(earlier) = policies.insert(policy.id.clone(), policy) {
            notice(format_args!("note: {} is given twice, and the later one counts", earlier.id));
        }
    }
    if policies.is_empty() {
        return Err(Error::Input(format!("-f holds no {KIND}; name a file that has one")));
    }
    Ok(policies.into_values().collect())
}

fn compile(manifest: &Manifest, namespace: &str) -> Result<Policy, String> {
    if (manifest.api_version(), manifest.kind()) != (API_VERSION, KIND) {
        let (kind, version) = (manifest.kind(), manifest.api_version());
        return Err(format!("it is a {kind:?} of {version:?}, and only {KIND} of {API_VERSION} is enforced"));
    }
    let mut object = manifest.object.clone();
    only_these(&object, "", &FIELDS)?;
    only_these(&object["metadata"], "metadata.", &METADATA_FIELDS)?;
    check_name(&object, "name")?;
    let own = &mut object["metadata"]["namespace"];
    if own.is_null() || *own == "" {
        *own = namespace.into();
    }
    check_name(&object, "namespace")?;
    check_labels(&object["spec"])?;
    let policy = Policy::deserialize(&object).map_err(|error| format!("metadata: {error}; put it in quotes"))?;
    policy.error.as_ref().map(ToString::to_string).map_or(Ok(policy), Err)
}

fn only_these(object: &Value, path: &str, known: &[&str]) -> Result<(), String> {
    let stranger = object.as_object().into_iter().flatten().find(|(key, _)| !known.contains(&key.as_str()));
    stranger.map_or(Ok(()), |(key, _)| Err(format!("{path}{key} is not a field; check its spelling and indentation")))
}

fn check_name(object: &Value, key: &str) -> Result<(), String> {
    match &object["metadata"][key] {
        Value::String(name) if is_name(name) => Ok(()),
        Value::Null => Err(format!("metadata.{key} is missing; add it")),
        other => Err(format!("metadata.{key} is {other}; write text of lower-case letters, digits, - and .")),
    }
}

/// The compiler leaves this to the server. A label with a stray space would just select nothing.
fn check_labels(value: &Value) -> Result<(), String> {
    let labels = value["matchLabels"].as_object().into_iter().flatten();
    let in_expression = value["values"].as_array().into_iter().flatten().chain([&value["key"]]);
    let mut texts = labels
        .flat_map(|(key, value)| [Some(&**key), value.as_str()])
        .chain(in_expression.map(Value::as_str))
        .flatten();
    if let Some(text) =
        texts.find(|text| !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte)))
    {
        return Err(format!("{text:?} in a selector cannot be part of a label; write letters, digits, -, _ and ."));
    }
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten()).try_for_each(check_labels)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(changes: Value) -> Result<Vec<Policy>> {
        let mut object = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "one"}, "spec": {}});
        object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        policies(vec![Manifest { origin: "file".to_owned(), object }], "shop")
    }

    #[test]
    fn a_policy_with_no_namespace_takes_the_current_one() {
        let id = |metadata| read(json!({"metadata": metadata})).unwrap()[0].id.to_string();
        assert_eq!(id(json!({"name": "one"})), "shop/one");
        assert_eq!(id(json!({"name": "one", "namespace": "bank"})), "bank/one");
    }

    #[test]
    fn what_the_server_would_refuse_is_refused_by_its_field() {
        let cases = [
            (json!({"ingress": [{}]}), "ingress is not a field"),
            (json!({"metadata": {"name": "one", "namspace": "bank"}}), "metadata.namspace is not a field"),
            (json!({"metadata": {"name": "one", "namespace": "Bank "}}), "metadata.namespace is \"Bank \""),
            (json!({"spec": {"podSelector": {"matchLabels": {"app": "web\u{a0}"}}}}), "cannot be part of a label"),
            (json!({"metadata": "one"}), "metadata.name"),
            (json!({"apiVersion": "projectcalico.org/v3"}), "projectcalico.org/v3"),
            (json!({"kind": "Networkpolicy"}), "only NetworkPolicy"),
            (json!({"kind": "Service"}), "holds no NetworkPolicy"),
            (json!({"spec": []}), "spec"),
            (json!({"spec": {"podSelector": {"app": "web"}}}), "spec.podSelector"),
            (json!({"spec": {"podSelector": {"matchLabels": {"live": true}}}}), "matchLabels.live"),
            (json!({"spec": {"egress": [{"ports": [{"port": "80"}]}]}}), "spec.egress[0].ports[0].port"),
        ];
        for (changes, mention) in cases {
            let problem = read(changes).unwrap_err().to_string();
            assert!(problem.contains(mention), "{problem}");
        }
    }
}
