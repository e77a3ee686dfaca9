//! The plugin's kubeconfig, against a real API server.

use std::os::unix::fs::MetadataExt;

use data_encoding::BASE64URL_NOPAD;
use serde_json::{Value, json};
use tortie_tests::{ApiServer, Host, Installer, SharedApiServer, User, merged, run, wait_until};

use crate::{CONFIG, template};

pub const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system";
const DAY: u64 = 86400;

/// Lets the account `daemon` request tokens for these accounts and no others.
pub fn allow_tokens_for(api: &ApiServer, accounts: &[&str]) {
    let rule = json!({"apiGroups": [""], "resources": ["serviceaccounts/token"], "resourceNames": accounts, "verbs": ["create"]});
    let role = json!({"metadata": {"name": "tokens"}, "rules": [rule]});
    let binding = json!({
        "metadata": {"name": "tokens"},
        "roleRef": {"kind": "Role", "name": "tokens"},
        "subjects": [{"kind": "ServiceAccount", "name": "daemon", "namespace": "kube-system"}],
    });
    api.apply(&format!("{ROLES}/roles"), &role);
    api.apply(&format!("{ROLES}/rolebindings"), &binding);
    let request = json!({"namespace": "kube-system", "verb": "create", "resource": "serviceaccounts", "subresource": "token", "name": accounts[0]});
    let review = json!({"spec": {"user": "system:serviceaccount:kube-system:daemon", "resourceAttributes": request}});
    wait_until("the role to take effect", || {
        api.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
    });
}

/// An installer in a pod of the account `daemon`, which may request tokens for either plugin's account.
pub fn in_pod(api: &ApiServer, plugin: &str) -> Installer {
    for name in ["daemon", "tortie-plugin", "calico-cni-plugin"] {
        api.apply(ACCOUNTS, &json!({"metadata": {"name": name}}));
    }
    allow_tokens_for(api, &["tortie-plugin", "calico-cni-plugin"]);
    let mut installer = Installer::new(api.host());
    let template = merged(&template(plugin, &[]), json!({"token": "__SERVICEACCOUNT_TOKEN__"}));
    installer.set("CNI_NETWORK_CONFIG", template.to_string()).enter_pod(api, "installer", "daemon");
    installer
}

pub fn token_in(installer: &Installer, kubeconfig: &str) -> String {
    let text = installer.read(&format!("host/conf/{kubeconfig}"));
    text.split_once(" token: ").unwrap().1.trim().trim_matches('"').to_owned()
}

pub fn lifetime(token: &str) -> u64 {
    let payload = BASE64URL_NOPAD.decode(token.split('.').nth(1).unwrap().as_bytes()).unwrap();
    let claims: Value = serde_json::from_slice(&payload).unwrap();
    claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap()
}

/// The account that the server takes kubectl for when it uses this kubeconfig. Empty if it is refused.
pub fn whoami(installer: &Installer, kubeconfig: &str) -> String {
    let mut kubectl = installer.host.command("kubectl");
    kubectl.env("KUBECONFIG", installer.path("host/conf").join(kubeconfig));
    let output = kubectl.args(["auth", "whoami", "--output=jsonpath={.status.userInfo.username}"]).output().unwrap();
    String::from_utf8_lossy(&output.stdout).replace("system:serviceaccount:kube-system:", "")
}

#[test]
fn an_init_container_leaves_a_private_kubeconfig_that_outlives_its_pod_and_its_token() {
    let api = SharedApiServer::take();
    let installer = in_pod(&api, "tortie");
    let log = installer.install();
    let token = token_in(&installer, "tortie-kubeconfig");
    assert_eq!(lifetime(&token), 3650 * DAY);
    assert_eq!(installer.config(CONFIG)["token"], token);
    assert_eq!(installer.path("host/conf/tortie-kubeconfig").metadata().unwrap().mode() & 0o777, 0o600);
    assert!(log.find("tortie-kubeconfig") < log.find(CONFIG) && !log.contains(&token), "{log}");
    assert_eq!(installer.install(), "");

    api.must("DELETE", "/api/v1/namespaces/kube-system/pods/installer?gracePeriodSeconds=0", &Value::Null);
    let own = api.kubeconfig_with(&api.url(), json!({"token": installer.read("account/token")}));
    wait_until("the pod's own token to die", || whoami(&installer, own.to_str().unwrap()).is_empty());
    assert_eq!(whoami(&installer, "tortie-kubeconfig"), "tortie-plugin");
}

#[test]
fn a_day_long_token_from_calico_node_is_replaced_and_the_kubeconfig_stays_ours() {
    let api = SharedApiServer::take();
    let mut installer = in_pod(&api, "calico");
    installer.set("CNI_TOKEN_LIFETIME", "24h").install();
    let path = installer.path("host/conf/calico-kubeconfig");
    std::fs::write(&path, installer.read("host/conf/calico-kubeconfig").replace("# Written", "# Rewritten")).unwrap();
    installer.unset("CNI_TOKEN_LIFETIME").install();
    assert_eq!(lifetime(&token_in(&installer, "calico-kubeconfig")), 3650 * DAY);
    assert_eq!(whoami(&installer, "calico-kubeconfig"), "calico-cni-plugin");
    installer.uninstall();
    assert_eq!(installer.host_files().len(), 2);
}

#[test]
fn under_older_rbac_it_falls_back_to_the_pods_account_and_then_to_its_token() {
    let api = SharedApiServer::take();
    let mut installer = in_pod(&api, "calico");
    allow_tokens_for(&api, &["daemon"]);
    installer.set("CALICO_CNI_SERVICE_ACCOUNT", "calico-cni-plugin").refuses(&["\"calico-cni-plugin\"", "forbidden"]);

    assert!(installer.unset("CALICO_CNI_SERVICE_ACCOUNT").install().contains("all the rights of this pod"));
    assert_eq!(lifetime(&token_in(&installer, "calico-kubeconfig")), 3650 * DAY);
    assert_eq!(whoami(&installer, "calico-kubeconfig"), "daemon");

    installer.uninstall();
    allow_tokens_for(&api, &["nobody"]);
    assert!(installer.install().contains("own token, which expires and dies with this pod"));
    assert_eq!(token_in(&installer, "calico-kubeconfig"), installer.read("account/token"));

    allow_tokens_for(&api, &["daemon"]);
    installer.set("CNI_TOKEN_LIFETIME", "1h").install();
    assert_ne!(token_in(&installer, "calico-kubeconfig"), installer.read("account/token"));
}

#[test]
fn a_server_that_caps_tokens_gets_a_warning_and_no_needless_change() {
    let flags = ["--disable-admission-plugins=ServiceAccount", "--service-account-max-token-expiration=2h"];
    let api = ApiServer::start_with(&Host::new("node"), &flags);
    let installer = in_pod(&api, "tortie");
    assert!(installer.install().contains("caps the token's life at 120 minutes"));
    let before = installer.host_files();
    installer.install();
    assert_eq!(installer.host_files(), before);

    api.stop();
    installer.refuses(&["cannot get a token", &api.url()]);
}

#[test]
fn the_kubeconfig_works_for_an_ipv4_address_an_ipv6_address_and_a_name() {
    let flags = ["--disable-admission-plugins=ServiceAccount", "--bind-address=::"];
    let api = ApiServer::start_with(&Host::new("node"), &flags);
    let mut installer = in_pod(&api, "tortie");
    for (host, in_url) in [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]"), ("localhost", "localhost")] {
        installer.set("KUBERNETES_SERVICE_HOST", host).install();
        assert!(installer.read("host/conf/tortie-kubeconfig").contains(&format!("https://{in_url}:")));
        assert_eq!(whoami(&installer, "tortie-kubeconfig"), "tortie-plugin");
        installer.uninstall();
    }
    installer.set("KUBERNETES_SERVICE_HOST", "localhost\"\nusers: []").refuses(&["KUBERNETES_SERVICE_HOST"]);
}

#[test]
fn verification_can_be_skipped_and_a_kubeconfig_can_stand_in_for_the_pods_rights() {
    let api = SharedApiServer::take();
    let mut installer = in_pod(&api, "tortie");
    allow_tokens_for(&api, &["nobody"]);
    std::fs::remove_file(installer.path("account/ca.crt")).unwrap();
    installer.refuses(&["ca.crt"]);
    installer.set("SKIP_TLS_VERIFY", "true").set("KUBECONFIG", api.kubeconfig(User::Admin)).install();
    assert_eq!(whoami(&installer, "tortie-kubeconfig"), "tortie-plugin");
}

#[test]
fn without_the_variable_the_node_name_comes_from_kubernetes_and_not_the_host() {
    let api = SharedApiServer::take();
    let mut installer = in_pod(&api, "tortie");
    installer.unset("KUBERNETES_NODE_NAME").install();
    assert_ne!(run(&mut installer.host.command("hostname")).trim(), "node.internal");
    assert_eq!(installer.config(CONFIG)["plugins"][0]["nodename"], "node.internal");
}
