//! An errand's pod, as plain values.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Errand, NODE_ROOT, NodeFiles};
use crate::json::items;

pub const LABEL: &str = "tortie/errand";
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(1);
/// Reasons for waiting that no retry mends.
const HOPELESS: [&str; 4] = ["ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"];

/// `template` is the pod spec of Tortie's DaemonSet, or null.
pub fn manifest(template: &Value, image: Option<&str>, node: &str, errand: &Errand, patience: Duration) -> Value {
    let agents = items(&template["containers"]).filter(|container| container["name"] == "agent");
    let model = agents.chain(items(&template["initContainers"])).next().unwrap_or(&Value::Null);
    let mut mounts: Vec<_> = items(&model["volumeMounts"]).cloned().collect();
    let is_mounted = |volume: &&Value| mounts.iter().any(|mount| mount["name"] == volume["name"]);
    let mut volumes: Vec<_> = items(&template["volumes"]).filter(is_mounted).cloned().collect();
    if errand.node_files != NodeFiles::Hidden {
        volumes.push(json!({"name": "node-root", "hostPath": {"path": "/"}}));
        let read_only = errand.node_files == NodeFiles::Read;
        mounts.push(json!({"name": "node-root", "mountPath": NODE_ROOT, "readOnly": read_only}));
    }
    let capabilities = [&["NET_ADMIN", "DAC_OVERRIDE"], errand.capabilities].concat();
    let container = json!({
        "name": "errand",
        "image": image.map_or_else(|| model["image"].clone(), Value::from),
        "imagePullPolicy": model["imagePullPolicy"],
        "command": errand.command.iter().map(|word| word.replace('$', "$$")).collect::<Vec<_>>(),
        "env": model["env"],
        "envFrom": model["envFrom"],
        "volumeMounts": mounts,
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"], "add": capabilities},
        },
    });
    json!({
        "metadata": {"generateName": "tortie-errand-", "labels": {LABEL: ""}},
        "spec": {
            "nodeName": node,
            "hostNetwork": true,
            "hostPID": errand.host_pid,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": patience.as_secs() + 1,
            "terminationGracePeriodSeconds": 1,
            "priorityClassName": template["priorityClassName"],
            "tolerations": [{"operator": "Exists"}],
            "serviceAccountName": template["serviceAccountName"],
            "automountServiceAccountToken": template["serviceAccountName"].is_string(),
            "imagePullSecrets": template["imagePullSecrets"],
            "securityContext": {
                "runAsUser": 0,
                "seLinuxOptions": {"type": "spc_t"},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": volumes,
        },
    })
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting(String),
    Stuck(String),
    Ended(i64),
}

impl Progress {
    pub fn of(pod: &Value) -> Self {
        let (status, state) = (&pod["status"], &pod["status"]["containerStatuses"][0]["state"]);
        let (waiting, ended) = (&state["waiting"], &state["terminated"]);
        let why = |part: &Value| ["reason", "message"].map(|key| part[key].as_str().unwrap_or_default()).join(": ");
        match ended["exitCode"].as_i64() {
            _ if status["reason"].is_string() => Self::Stuck(why(status)),
            Some(_) if ended["reason"] == "StartError" => Self::Stuck(why(ended)),
            Some(code) => Self::Ended(code),
            None if HOPELESS.iter().any(|reason| waiting["reason"] == *reason) => Self::Stuck(why(waiting)),
            None => Self::Waiting(format!("it is still {}", status["phase"].as_str().unwrap_or("Pending"))),
        }
    }
}

pub fn is_abandoned(pod: &Value, now: Timestamp) -> bool {
    let ended = pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"].as_str();
    match ended.and_then(|time| time.parse().ok()) {
        Some(ended) => now.duration_since(ended) > ABANDONED_AFTER,
        None => pod["status"]["phase"] == "Failed",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_has_the_agents_folders_alone_and_its_arguments_as_typed() {
        let template = json!({
            "containers": [{"name": "sidecar"}, {"name": "agent", "image": "x", "volumeMounts": [{"name": "state"}]}],
            "volumes": [{"name": "state"}, {"name": "status"}],
        });
        let pod = manifest(&template, None, "a", &Errand::new(["tortiectl", "$(HOME)"]), Duration::from_secs(9));
        assert_eq!(pod["spec"]["volumes"], json!([{"name": "state"}]));
        assert_eq!(pod["spec"]["containers"][0]["command"], json!(["tortiectl", "$$(HOME)"]));
    }

    #[test]
    fn an_image_that_cannot_be_had_is_not_waited_for() {
        let of = |state| Progress::of(&json!({"status": {"containerStatuses": [{"state": state}]}}));
        let stuck = of(json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}}));
        assert_eq!(stuck, Progress::Stuck("ImagePullBackOff: no such tag".into()));
        assert!(matches!(of(json!({"waiting": {"reason": "ContainerCreating"}})), Progress::Waiting(_)));
        assert_eq!(of(json!({"terminated": {"exitCode": 3}})), Progress::Ended(3));
    }
}
