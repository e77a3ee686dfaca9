//! On the Kubernetes datastore, with the accounts and roles of the shipped manifest.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use data_encoding::{BASE64, BASE64URL_NOPAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use tortie_tests::{Agent, ApiServer, Datastore, Site, User, merged, run, wait_until, workspace};

use super::scene::{Diagnosis, POOL, Patient, eventually};
use crate::running::{Ran, ran};

const KUBECONFIG: &str = "host/conf/tortie-kubeconfig";
const POLICIES: &str = "globalnetworkpolicies.crd.projectcalico.org";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

struct Scene {
    patient: Patient,
    site: Site,
}

impl Scene {
    fn new() -> Self {
        let site = Site::new(Datastore::Kubernetes);
        let mut scene = Self { patient: Patient::new(site.node.clone()), site };
        scene.manifest("apply");
        let api = scene.site.api();
        let token = json!({"namespace": "kube-system", "verb": "create", "resource": "serviceaccounts", "subresource": "token", "name": "tortie-plugin"});
        wait_for_right(api, "tortie", &token, true);
        scene.patient.installer.enter_pod(api, "installer", "tortie");
        scene.patient.install(entry("node-a"));
        let own = api.kubeconfig_with(&api.url(), json!({"token": scene.patient.installer.read("account/token")}));
        let variables = [("KUBECONFIG", own.to_str().unwrap()), ("CALICO_IPV4POOL_CIDR", POOL)];
        scene.patient.agent =
            Some(Agent::start(&scene.site.node, scene.site.agent_command(&scene.site.node, &variables)));
        scene.patient.agent.as_mut().unwrap().wait_until_ready();
        scene
    }

    fn manifest(&self, verb: &str) {
        run(self.site.api().kubectl().args([verb, "--filename"]).arg(workspace().join("deploy/tortie.yaml")));
    }

    fn outside(&self, user: User, flags: &str) -> Ran {
        let mut command = self.patient.tortiectl();
        command.env("KUBECONFIG", self.site.api().kubeconfig(user));
        ran(&mut command, &format!("doctor -o json {flags}"), "")
    }

    fn cluster(&self) -> Ran {
        self.outside(User::Admin, "--skip-nodes")
    }
}

/// The API server is shared.
impl Drop for Scene {
    fn drop(&mut self) {
        self.patient.agent = None;
        let api = self.site.api();
        let _ = api
            .kubectl()
            .args(["delete", "--wait=false", "--filename"])
            .arg(workspace().join("deploy/tortie.yaml"))
            .output();
        api.request("DELETE", "/apis/apps/v1/namespaces/kube-system/daemonsets/calico-node", &Value::Null);
        if api.request("DELETE", &format!("{CRDS}/{POLICIES}"), &Value::Null).0 == 200 {
            wait_until("the CRD to go", || {
                !api.get("/apis/crd.projectcalico.org/v1").to_string().contains("globalnet")
            });
        }
    }
}

fn entry(node: &str) -> Value {
    json!({
        "datastore_type": "kubernetes", "kubernetes": {"kubeconfig": "__KUBECONFIG_FILEPATH__"}, "policy": {"type": "k8s"},
        "require_agent": true, "nodename": node,
    })
}

fn wait_for_right(api: &ApiServer, account: &str, right: &Value, is_allowed: bool) {
    let spec = json!({"user": format!("system:serviceaccount:kube-system:{account}"), "resourceAttributes": right});
    let review = || api.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &json!({"spec": spec}));
    wait_until("the roles to take effect", || review()["status"]["allowed"] == is_allowed);
}

/// The same token as if it had been issued a day earlier than `seconds_left` from now. None is granted for under ten minutes.
fn reissued(api: &ApiServer, token: &str, seconds_left: i64) -> String {
    let parts: Vec<_> = token.split('.').collect();
    let claims = serde_json::from_slice(&BASE64URL_NOPAD.decode(parts[1].as_bytes()).unwrap()).unwrap();
    let expiry = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds_left;
    let claims = merged(&claims, json!({"iat": expiry - 86_400, "nbf": expiry - 86_400, "exp": expiry}));
    let signed = format!("{}.{}", parts[0], BASE64URL_NOPAD.encode(claims.to_string().as_bytes()));
    let pem = fs::read_to_string(&api.identity().key_file).unwrap();
    let der = BASE64.decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>().as_bytes()).unwrap();
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, &der, &random).unwrap();
    format!("{signed}.{}", BASE64URL_NOPAD.encode(key.sign(&random, signed.as_bytes()).unwrap().as_ref()))
}

/// One scene serves them all, since making it takes longer than they do.
#[test]
fn on_kubernetes_tokens_rights_names_and_calicos_policies_are_each_found() {
    let mut scene = Scene::new();
    let healthy = eventually(|| scene.patient.examine(), &[]);
    assert!(["token", "rbac", "node-name", "calico-policies"].iter().all(|it| healthy.checks("passed").contains(*it)));
    scene.cluster().ends(0, &[]);
    what_cannot_be_looked_at_does_not_pass(&scene);
    a_token_that_is_overdue_expired_or_rejected(&scene);
    an_api_server_that_the_plugin_cannot_reach(&scene);
    a_node_name_that_is_not_the_agents_or_the_kubelets(&mut scene);
    calicos_policies_with_no_calico_node(&scene);
    rights_that_are_missing(&scene);
}

fn what_cannot_be_looked_at_does_not_pass(scene: &Scene) {
    let report = scene.outside(User::Admin, "--node node-a");
    assert!(report.ends(3, &["could not run"]).stdout.contains("its kubelet is not reporting"));
    scene.outside(User::Admin, "--node node-z").ends(2, &["no node \"node-z\""]);
    let report = scene.outside(User::Nobody, "--datastore-type kubernetes");
    assert!(report.ends(3, &["could not run"]).checks("passed").is_empty());
}

fn a_token_that_is_overdue_expired_or_rejected(Scene { patient, site }: &Scene) {
    let good = patient.installer.read(KUBECONFIG);
    let token = good.split_once(" token: ").unwrap().1.trim().trim_matches('"');
    let with = |other: &str| {
        patient.installer.write(KUBECONFIG, good.replace(token, other));
        let report = patient.examine();
        assert!(!format!("{report:?}").contains(other));
        report
    };
    let overdue = with(&reissued(site.api(), token, 3600));
    overdue.finds(&["token"], &["overdue for renewal", "restart Tortie's pod"]);
    assert!(overdue.checks("passed").contains("rbac"), "the server takes a token that is signed this way");
    let expired = with(&reissued(site.api(), token, -3600));
    expired.finds(&["token"], &["token expired at"]);
    assert!(expired.checks("unchecked").contains("rbac"));
    with("revoked-long-ago").finds(&["token"], &["rejects the plugin's credentials"]);
    with(token).ends(0, &[]);
}

fn an_api_server_that_the_plugin_cannot_reach(Scene { patient, site }: &Scene) {
    let (good, closed) = (patient.installer.read(KUBECONFIG), site.hub().unused_port().to_string());
    patient.installer.write(KUBECONFIG, good.replace(&site.api().address().to_string(), &closed));
    let report = patient.doctor("-o json --request-timeout 1s");
    report.finds(&["datastore"], &[&closed, "can reach it"]);
    patient.installer.write(KUBECONFIG, good);

    let astray = site.api().kubeconfig_with(&format!("https://{closed}"), json!({"token": "any"}));
    ran(patient.tortiectl().env("KUBECONFIG", astray), "doctor -o json --request-timeout 1s", "")
        .finds(&["datastore"], &[&closed]);
}

fn a_node_name_that_is_not_the_agents_or_the_kubelets(Scene { patient, site }: &mut Scene) {
    patient
        .doctor("-o json --here --kubelet-name a.internal")
        .finds(&["node-name"], &["registers it as \"a.internal\""]);
    patient.install(entry("old-name"));
    let words = ["books addresses for \"old-name\", but the agent runs as \"node-a\"", "Kubernetes has no such Node"];
    patient.examine().finds(&["node-name"], &words);
    let status = json!({"addresses": [{"type": "InternalIP", "address": "198.18.200.1"}]});
    site.api().must("POST", "/api/v1/nodes", &json!({"metadata": {"name": "old-name"}, "status": status}));
    patient.examine().finds(&["node-name"], &["another machine, at 198.18.200.1"]);
    patient.install(entry("node-a"));
}

fn calicos_policies_with_no_calico_node(scene: &Scene) {
    let api = scene.site.api();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "crd.projectcalico.org", "scope": "Cluster",
        "names": {"kind": "GlobalNetworkPolicy", "plural": "globalnetworkpolicies"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    api.request("POST", CRDS, &json!({"metadata": {"name": POLICIES}, "spec": spec}));
    let policy =
        json!({"apiVersion": "crd.projectcalico.org/v1", "kind": "GlobalNetworkPolicy", "metadata": {"name": "deny"}});
    let collection = "/apis/crd.projectcalico.org/v1/globalnetworkpolicies";
    wait_until("the CRD to be served", || api.request("POST", collection, &policy).0 == 201);
    scene.cluster().finds(&["calico-policies"], &["nothing enforces Calico's GlobalNetworkPolicy \"deny\""]);

    let labels = json!({"k8s-app": "calico-node"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "calico-node", "image": "none"}]}});
    let set = json!({"metadata": {"name": "calico-node"}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    let sets = "/apis/apps/v1/namespaces/kube-system/daemonsets";
    let set = api.must("POST", sets, &set);
    scene.cluster().finds(&["calico-policies"], &[]);
    let ready = merged(&set, json!({"status": {"desiredNumberScheduled": 1, "numberReady": 1}}));
    api.must("PUT", &format!("{sets}/calico-node/status"), &ready);
    scene.cluster().ends(0, &[]);
    api.must("DELETE", &format!("{collection}/deny"), &Value::Null);
}

fn rights_that_are_missing(scene: &Scene) {
    let (api, rbac) = (scene.site.api(), "/apis/rbac.authorization.k8s.io/v1");
    let path = format!("{rbac}/clusterroles/tortie-plugin");
    let mut role = api.get(&path);
    role["rules"][3]["verbs"] = json!(["get", "list", "create", "delete"]);
    api.must("PUT", &path, &role);
    let lost = "may not update blockaffinities.crd.projectcalico.org, update ipamblocks.";
    eventually(|| scene.patient.examine(), &["rbac"]).finds(&["rbac"], &[lost, "ClusterRole tortie-plugin"]);

    api.must("DELETE", &format!("{rbac}/clusterrolebindings/tortie-agent"), &Value::Null);
    api.must("DELETE", &format!("{rbac}/namespaces/kube-system/rolebindings/tortie"), &Value::Null);
    wait_for_right(api, "tortie", &json!({"verb": "watch", "resource": "pods"}), false);
    wait_until("the sidecar's right to go", || scene.cluster().stdout.contains("the sidecar"));
    let words =
        [lost, "the agent (service account kube-system/tortie) may not get", "serviceaccounts/token tortie-plugin"];
    scene.cluster().finds(&["rbac"], &words);

    scene.manifest("apply");
    eventually(|| scene.cluster(), &[]);
}
