//! The changes that turn an install for one datastore into one for the other. Pure.

use serde_json::{Value, json};
use tortie_datastore::moving::Place;

use crate::cluster::Install;
use crate::json::items;

const VOLUME: &str = "etcd-tls";
const MOUNT: &str = "/calico-secrets";
const ANCHOR: &str = r#""datastore_type": "__DATASTORE_TYPE__","#;
/// The roles for the Kubernetes datastore are those of the install that has it.
const MANIFEST: &str = include_str!("../../../../deploy/tortie.yaml");

/// A merge patch for the ConfigMap of variables.
pub fn settings(place: &Place) -> Value {
    let (kind, endpoints, domain) = match place {
        Place::Kubernetes => ("kubernetes", None, None),
        Place::Etcd { endpoints, discovery_srv: None, .. } => ("etcdv3", Some(endpoints.join(",")), None),
        Place::Etcd { discovery_srv, .. } => ("etcdv3", None, discovery_srv.clone()),
    };
    json!({"data": {"DATASTORE_TYPE": kind, "ETCD_ENDPOINTS": endpoints, "ETCD_DISCOVERY_SRV": domain}})
}

/// `None` if the template names its datastore in a way of its own. With its placeholders it need not be JSON.
pub fn template(text: &str, place: &Place) -> Option<String> {
    let keys: &[&str] = match place {
        Place::Kubernetes => &[],
        Place::Etcd { discovery_srv: None, .. } => &["ca_cert_file", "cert_file", "endpoints", "key_file"],
        Place::Etcd { .. } => &["ca_cert_file", "cert_file", "discovery_srv", "key_file"],
    };
    let mut edited = String::new();
    for line in text.lines().filter(|line| !line.contains(r#": "__ETCD_"#)) {
        edited += &format!("{line}\n");
        if let Some(indent) = line.strip_suffix(ANCHOR) {
            edited.extend(
                keys.iter().map(|key| format!("{indent}\"etcd_{key}\": \"__ETCD_{}__\",\n", key.to_uppercase())),
            );
        }
    }
    text.lines().any(|line| line.ends_with(ANCHOR)).then_some(edited)
}

/// A strategic merge patch. It adds or removes a volume, so the pods are replaced and read the variables again.
pub fn daemon_set(set: &Value, place: &Place, usual_secret: &str) -> Value {
    let secret = match place {
        Place::Kubernetes => None,
        Place::Etcd { secret, .. } => Some(secret.as_ref().map_or(usual_secret, |(_, name)| name)),
    };
    let deletion = |key: &str, item: &Value| json!({key: item[key], "$patch": "delete"});
    let item = |key: &str, item: Value| [if secret.is_some() { item } else { deletion(key, &item) }];
    let patch_of = |container: &Value| {
        let mounts = item("mountPath", json!({"name": VOLUME, "mountPath": MOUNT, "readOnly": true}));
        let mut patch = json!({"name": container["name"], "volumeMounts": mounts});
        if container["name"] == "agent" {
            patch["env"] = json!(item("name", json!({"name": "TORTIE_ETCD_TLS_DIR", "value": MOUNT})));
        }
        patch
    };
    let takes_settings =
        |it: &&Value| items(&it["envFrom"]).any(|from| from["configMapRef"]["name"] == Install::CONFIG_MAP);
    let patches = |list: &str| {
        items(&set["spec"]["template"]["spec"][list]).filter(takes_settings).map(patch_of).collect::<Value>()
    };
    let volume = json!({"name": VOLUME, "secret": {"secretName": secret, "optional": true, "defaultMode": 0o400}});
    let spec = json!({"initContainers": patches("initContainers"), "containers": patches("containers"), "volumes": item("name", volume)});
    json!({"spec": {"template": {"spec": spec}}})
}

pub fn mounted_secret(set: &Value) -> Option<&str> {
    items(&set["spec"]["template"]["spec"]["volumes"]).find(|it| it["name"] == VOLUME)?["secret"]["secretName"].as_str()
}

/// What the shipped ClusterRoles of these names allow on the Kubernetes datastore.
pub fn datastore_rules(roles: &[&str]) -> Vec<Value> {
    let objects: Vec<Value> = serde_saphyr::from_str_multiple::<Value, Vec<_>>(MANIFEST).unwrap_or_default();
    let is_wanted =
        |it: &&Value| it["kind"] == "ClusterRole" && roles.iter().any(|name| it["metadata"]["name"] == *name);
    let is_for_the_store = |rule: &&Value| {
        items(&rule["apiGroups"]).any(|it| it == "crd.projectcalico.org" || it == "apiextensions.k8s.io")
    };
    objects.iter().filter(is_wanted).flat_map(|role| items(&role["rules"])).filter(is_for_the_store).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shipped_template(manifest: &str) -> String {
        let objects: Vec<Value> = serde_saphyr::from_str_multiple::<Value, Vec<_>>(manifest).unwrap();
        objects.iter().find_map(|it| it["data"]["conflist-with-agent"].as_str()).unwrap().to_owned()
    }

    #[test]
    fn either_shipped_template_becomes_the_other_and_stays_so() {
        let etcd = Place::Etcd { endpoints: Vec::new(), discovery_srv: None, secret: None };
        let [for_kubernetes, for_etcd] =
            [MANIFEST, include_str!("../../../../deploy/tortie-etcd.yaml")].map(shipped_template);
        for text in [&for_kubernetes, &for_etcd] {
            assert_eq!(template(text, &etcd).as_ref(), Some(&for_etcd));
            assert_eq!(template(text, &Place::Kubernetes).as_ref(), Some(&for_kubernetes));
        }
        assert_eq!(template(&for_etcd.replace("__DATASTORE_TYPE__", "etcdv3"), &etcd), None);
    }

    #[test]
    fn the_plugin_is_given_the_store_and_nothing_else() {
        let rules = json!(datastore_rules(&["tortie-plugin"])).to_string();
        assert!(
            rules.contains("ipamblocks") && !rules.contains("pods") && !rules.contains("customresource"),
            "{rules}"
        );
    }
}
