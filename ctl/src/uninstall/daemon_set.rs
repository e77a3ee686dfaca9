//! The DaemonSet that cleans the nodes, made from the one that set them up. Pure.
//!
//! Made from itself it comes out the same, so a resumed run restarts no pod.

use std::path::Path;

use serde_json::{Value, json};

use super::Options;

/// The init container that runs last, and fails if anything of ours is left.
pub const VERIFIER: &str = "verify";
const STATE: &str = "/var/lib/tortie";

/// Its `spec`, as a merge patch to `installed`'s.
pub fn cleaner(installed: Option<&Value>, options: &Options, usual_state_dir: &Path) -> Value {
    let old = installed.map_or(&Value::Null, |set| &set["spec"]["template"]["spec"]);
    let volume = |name: &str| old["volumes"].as_array()?.iter().find(|volume| volume["name"] == name);
    let host_path = |name: &str| volume(name)?["hostPath"]["path"].as_str().map(Path::new);
    let state = host_path("state").unwrap_or(usual_state_dir);
    let folders = [
        ("cni-bin", host_path("cni-bin").unwrap_or(Path::new("/opt/cni/bin"))),
        ("cni-conf", host_path("cni-conf").unwrap_or(Path::new("/etc/cni/net.d"))),
        ("state", state),
        ("state-parent", state.parent().unwrap_or(state)),
        ("logs", Path::new("/var/log")),
        ("var-lib", Path::new("/var/lib")),
    ];
    let folder = |(name, path)| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}});
    // No container mounts etcd's Secret, but `--delete-data` finds it by this volume.
    let carried = ["network-manager", "etcd-tls"].into_iter().filter_map(volume).cloned();
    let volumes: Vec<_> = folders.into_iter().map(folder).chain(carried).collect();

    // A node that no longer fits the selector may have fitted it once.
    let mut selector = json!({});
    old["nodeSelector"].as_object().into_iter().flatten().for_each(|(key, _)| selector[key] = Value::Null);
    selector["kubernetes.io/os"] = "linux".into();

    let model = &old["initContainers"][0];
    let image = options.errands.image.as_deref().map_or_else(|| model["image"].clone(), Value::from);
    let container = |step: Step| step.container(&image, &model["imagePullPolicy"]);
    let labels = json!({"app.kubernetes.io/name": "tortie"});
    json!({
        "selector": {"matchLabels": labels},
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%", "maxSurge": 0}},
        "template": {
            "metadata": {"labels": labels, "annotations": null},
            "spec": {
                "automountServiceAccountToken": false,
                "hostNetwork": true,
                "priorityClassName": "system-node-critical",
                "tolerations": [{"operator": "Exists"}],
                "nodeSelector": selector,
                "affinity": null,
                "securityContext": {
                    "runAsUser": 0,
                    "seLinuxOptions": {"type": "spc_t"},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "initContainers": steps(state, volume("network-manager").is_some()).map(container),
                "containers": [container(Step::new("idle", &["/opt/cni/bin/install-cni", "idle"], &[], &[]))],
                "volumes": volumes,
            },
        },
    })
}

/// The config goes first, so that no pod is added while the rules go.
fn steps(state: &Path, has_network_manager: bool) -> [Step; 3] {
    let cni = [("cni-bin", "/host/opt/cni/bin"), ("cni-conf", "/host/etc/cni/net.d")];
    let agents = [("state", STATE), ("network-manager", "/host/etc/NetworkManager/conf.d")];
    let agents = &agents[..1 + usize::from(has_network_manager)];
    let all = [
        &cni[..],
        agents,
        &[("state-parent", "/host/parent"), ("logs", "/host/var/log"), ("var-lib", "/host/var/lib")],
    ]
    .concat();
    let name = state.file_name().unwrap_or_default().to_string_lossy().replace('$', "$$");
    let in_parent = format!("--state-in-parent=/host/parent/{name}");
    let verify = ["/usr/local/bin/tortiectl", "uninstall", "--on-node=/host", &in_parent];
    [
        Step::new("uninstall", &["/opt/cni/bin/install-cni", "uninstall"], &["DAC_OVERRIDE"], &cni),
        Step::new("uninstall-agent", &["/usr/local/bin/tortie-node", "uninstall"], &["NET_ADMIN"], agents),
        Step::new(VERIFIER, &verify, &["DAC_OVERRIDE", "NET_ADMIN"], &all),
    ]
}

struct Step(Value);

impl Step {
    fn new(name: &str, command: &[&str], capabilities: &[&str], mounts: &[(&str, &str)]) -> Self {
        let mounts: Vec<_> = mounts.iter().map(|(name, path)| json!({"name": name, "mountPath": path})).collect();
        Self(json!({
            "name": name,
            "command": command,
            "env": [{"name": "TORTIE_HOST_ROOT", "value": "/host"}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": capabilities},
            },
            "volumeMounts": mounts,
        }))
    }

    fn container(mut self, image: &Value, pull_policy: &Value) -> Value {
        (self.0["image"], self.0["imagePullPolicy"]) = (image.clone(), pull_policy.clone());
        self.0
    }
}
