//! Finding the cluster, and logging in.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};
use tortie_tests::{ApiServer, Identity, SharedApiServer, User, binary, scratch, wait_for, write_executable};

use super::{POLICIES, open_shop, ran};

const ASK: &str = "explain web db:sql";

fn bare(api: &ApiServer) -> Command {
    api.host().command(binary("tortiectl"))
}

fn context(name: &str, user: &str) -> Value {
    json!({"name": name, "context": {"cluster": "test", "user": user, "namespace": "shop"}})
}

#[test]
fn the_cluster_is_found_where_kubectl_finds_it() {
    let (api, folder) = (SharedApiServer::take(), scratch("home"));
    open_shop(&api);
    let (home, admin) = (folder.path(), api.kubeconfig(User::Admin));
    ran(&mut bare(&api), ASK, "").ends(3, &["no cluster was found", "KUBECONFIG"]);
    ran(bare(&api).env("KUBECONFIG", home.join("gone")), ASK, "").ends(3, &["no kubeconfig at", "gone"]);

    // The second file has the server and the user, and the third a namespace that must lose.
    let (blank, first, token) = (home.join("blank"), home.join("first"), User::Nobody.token());
    let contexts = [context("test", "test"), context("guest", "guest")];
    fs::write(&blank, "current-context: \"\"\n").unwrap();
    fs::write(
        &first,
        json!({"contexts": contexts, "users": [{"name": "guest", "user": {"token": token}}]}).to_string(),
    )
    .unwrap();
    let list = std::env::join_paths([&home.join("gone"), &blank, &first, &admin]).unwrap();
    let listed = |arguments: &str| ran(bare(&api).env("KUBECONFIG", &list), &format!("{arguments}{ASK}"), "");
    listed("").ends(0, &["shop/web"]);
    listed("--context guest ").ends(3, &["nobody"]);
    listed("--context other ").ends(3, &["no context \"other\"", "guest"]);
    listed(&format!("--kubeconfig {} ", admin.display())).ends(2, &["namespace \"default\""]);

    fs::create_dir(home.join(".kube")).unwrap();
    fs::copy(&admin, home.join(".kube/config")).unwrap();
    ran(bare(&api).env("HOME", home).arg("-nshop"), ASK, "").ends(0, &["shop/web"]);

    fs::write(home.join("token"), User::Admin.token()).unwrap();
    fs::write(home.join("namespace"), "shop").unwrap();
    fs::copy(api.authority().ca_file(), home.join("ca.crt")).unwrap();
    let mut in_pod = bare(&api);
    in_pod.env("KUBERNETES_SERVICE_HOST", api.address().ip().to_string()).arg("--service-account-dir").arg(home);
    ran(in_pod.env("KUBERNETES_SERVICE_PORT", api.address().port().to_string()), ASK, "").ends(0, &["shop/web"]);

    symlink(binary("tortiectl"), home.join("kubectl-tortie")).unwrap();
    let kubectl = |arguments: &str| ran(api.kubectl().env("PATH", home).arg("tortie"), arguments, "");
    kubectl("explain -n shop web db:1").ends(1, &["Denied"]);
    kubectl("explain --help").ends(0, &["Usage: kubectl tortie explain"]);

    let closed = api.kubeconfig_with(&format!("https://{}", api.host().unused_port()), json!({}));
    ran(bare(&api).env("KUBECONFIG", closed).arg("--request-timeout=200ms"), ASK, "").ends(3, &["refused"]);
    api.must("DELETE", POLICIES, &Value::Null);
}

#[test]
fn a_credential_plugin_logs_in_with_a_token_or_a_certificate_and_neither_is_shown() {
    let (api, folder) = (SharedApiServer::take(), scratch("plugin"));
    open_shop(&api);
    let (program, asked) = (folder.path().join("login"), folder.path().join("asked"));
    write_executable(
        &program,
        "#!/bin/sh\nprintf %s \"$KUBERNETES_EXEC_INFO\" >\"$1\"; printf %s \"$ANSWER\"; exit $2\n",
    );
    let with = |program: &std::path::Path, answer: String, code: &str| {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "command": program, "args": [asked, code],
            "env": [{"name": "ANSWER", "value": answer}], "provideClusterInfo": true, "installHint": "ask the desk",
        });
        let kubeconfig = api.kubeconfig_with(&api.url(), json!({"exec": exec}));
        ran(bare(&api).env("KUBECONFIG", kubeconfig).arg("-nshop"), ASK, "")
    };
    let token = User::Admin.token();
    with(&program, json!({"status": {"token": token}}).to_string(), "0").ends(0, &["Allowed"]);
    let question: Value = serde_json::from_slice(&fs::read(&asked).unwrap()).unwrap();
    assert_eq!([&question["kind"], &question["spec"]["cluster"]["server"]], ["ExecCredential", &api.url()]);

    // The least that explain needs for two named pods.
    let reads = json!([
        {"apiGroups": [""], "resources": ["pods", "namespaces"], "verbs": ["get"]},
        {"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": ["list"]},
    ]);
    api.grant("developer", &reads);
    let identity = api.authority().client("developer");
    let [certificate, key] = [&identity.cert_file, &identity.key_file].map(|file| fs::read_to_string(file).unwrap());
    let answer = json!({"status": {"clientCertificateData": certificate, "clientKeyData": key}});
    with(&program, answer.to_string(), "0").ends(0, &["Allowed"]);
    finds_an_address_with_rights_in_one_namespace(&api, "developer", &identity);

    for (code, mention) in [("0", "no ExecCredential"), ("1", "log in again")] {
        let failed = with(&program, token.clone(), code);
        failed.ends(3, &[mention]);
        assert!(!failed.stderr.contains(&token));
    }
    with(&folder.path().join("absent"), String::new(), "0").ends(3, &["cannot be started", "ask the desk"]);
    api.must("DELETE", POLICIES, &Value::Null);
}

fn finds_an_address_with_rights_in_one_namespace(api: &ApiServer, user: &str, identity: &Identity) {
    let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/shop";
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]);
    api.apply(&format!("{rbac}/roles"), &json!({"metadata": {"name": user}, "rules": rules}));
    let (role, subjects) = (json!({"kind": "Role", "name": user}), json!([{"kind": "User", "name": user}]));
    api.apply(
        &format!("{rbac}/rolebindings"),
        &json!({"metadata": {"name": user}, "roleRef": role, "subjects": subjects}),
    );
    let files = json!({"client-certificate": identity.cert_file, "client-key": identity.key_file});
    let kubeconfig = api.kubeconfig_with(&api.url(), files);
    let from =
        |address: &str| ran(bare(api).env("KUBECONFIG", &kubeconfig), &format!("explain -nshop {address} db:sql"), "");
    wait_for("the role", || Some(from("10.244.0.1")).filter(|ran| ran.code != 3))
        .ends(0, &["shop/web ->", "may not list all pods"]);
    from("192.0.2.1").ends(1, &["may not list nodes"]);
}
