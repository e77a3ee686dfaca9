//! Kubeconfigs as people and installers write them.

use std::fs;
use std::path::Path;

use data_encoding::BASE64;
use serde_json::json;
use tortie_datastore::kubernetes::Api;
use tortie_datastore::{Detail, Error, Key, KubernetesSettings, Scope, Secret};
use tortie_tests::{Authority, User, scratch};

use super::{open, settings, with_server};
use crate::fixtures::*;
use crate::old_certificate::version_1_client;

/// A kubeconfig file with these lines in its cluster and its user, saved as Windows would.
fn kubeconfig(dir: &Path, cluster: &[&str], user: &[&str]) -> KubernetesSettings {
    let indented = |lines: &[&str]| lines.iter().map(|line| format!("    {line}\n")).collect::<String>();
    let text = format!(
        "\u{feff}# A comment\napiVersion: v1\nkind: Config\nclusters:\n- name: local\n  cluster:\n{}users:\n- name: me\n  \
         user:\n{}contexts:\n- name: here\n  context:\n    cluster: local\n    user: me\ncurrent-context: here\n",
        indented(cluster),
        indented(user)
    );
    fs::write(dir.join("kubeconfig"), text.replace('\n', "\r\n")).unwrap();
    settings(dir.join("kubeconfig"))
}

async fn read(settings: &KubernetesSettings) -> Result<(), Error> {
    open(settings, None, PATIENT).list(Scope::Pools, Detail::Values).await.map(drop)
}

#[test]
fn each_kind_of_credential_is_accepted() {
    with_server(async |_, server| {
        let (dir, identity, token) = (scratch("kubeconfig"), server.authority().client("plugin"), User::Plugin.token());
        let inline = |path: &Path| BASE64.encode(&fs::read(path).unwrap());
        fs::write(dir.path().join("token"), format!("\u{feff}{token}\r\n")).unwrap();
        let url = format!("server: {}/", server.url());
        let ca = format!("certificate-authority-data: {}", inline(&server.authority().ca_file()));
        for user in [
            [format!("token: \" {token}\\n\""), "tokenFile: \"\"".to_owned()],
            ["tokenFile: token".to_owned(), "token: stale".to_owned()],
            [
                format!("client-certificate: {}", identity.cert_file.display()),
                format!("client-key: {}", identity.key_file.display()),
            ],
            [
                format!("client-certificate-data: {}", inline(&identity.cert_file)),
                format!("client-key-data: {}", inline(&identity.key_file)),
            ],
            [format!("token: {}", User::Admin.token()), "as: plugin".to_owned()],
        ] {
            let settings = kubeconfig(dir.path(), &[&url, &ca], &[&user[0], &user[1]]);
            read(&settings).await.unwrap_or_else(|error| panic!("{user:?}: {error}"));
            let beyond_its_rights = open(&settings, None, PATIENT).entry(&Key::Reservation("a".into())).await;
            assert_fails(beyond_its_rights, Error::Denied, &["\"plugin\""]);
        }
    });
}

#[test]
fn the_settings_complete_an_old_installers_kubeconfig_or_stand_alone() {
    with_server(async |_, server| {
        let (dir, identity) = (scratch("kubeconfig"), server.authority().client("plugin"));
        let mut completed = kubeconfig(dir.path(), &["insecure-skip-tls-verify: true"], &[]);
        completed.server = Some(format!("https://[{}]:{}", server.address().ip(), server.address().port()));
        completed.token = Some(Secret::new(User::Plugin.token()));
        read(&completed).await.unwrap();

        let mut alone = KubernetesSettings::default();
        (alone.server, alone.ca_file) = (Some(server.address().to_string()), Some(server.authority().ca_file()));
        (alone.cert_file, alone.key_file) = (Some(identity.cert_file), Some(identity.key_file));
        read(&alone).await.unwrap();
    });
}

#[test]
fn an_x509_version_1_client_certificate_is_presented() {
    with_server(async |_, server| {
        let identity = version_1_client(server.authority(), "plugin");
        let user = json!({"client-certificate": identity.cert_file, "client-key": identity.key_file});
        read(&settings(server.kubeconfig_with(&server.url(), user))).await.unwrap();
    });
}

#[test]
fn a_rotated_token_file_takes_effect_at_once() {
    with_server(async |_, server| {
        let dir = scratch("token");
        let file = dir.path().join("token");
        fs::write(&file, "hunter2").unwrap();
        let store = open(&settings(server.kubeconfig_with(&server.url(), json!({"tokenFile": file}))), None, PATIENT);
        let expired = assert_fails(store.entry(&Key::IpamConfig).await, Error::Denied, &["401", "renew the token"]);
        assert!(!expired.contains("hunter2"), "{expired}");
        fs::write(&file, User::Plugin.token()).unwrap();
        read_eight_at_once(&store).await;
    });
}

#[test]
fn a_missing_right_and_an_untrusted_server_are_named() {
    with_server(async |_, server| {
        let mut settings = settings(server.kubeconfig(User::Nobody));
        assert_fails(read(&settings).await, Error::Denied, &["\"nobody\"", "list", "ippools", "ClusterRole"]);
        let other = Authority::new();
        settings.ca_file = Some(other.ca_file());
        assert_fails(read(&settings).await, Error::Misconfigured, &[&server.url(), "set the CA"]);
    });
}

#[tokio::test]
async fn a_kubeconfig_that_cannot_work_is_refused_by_name_without_quoting_a_secret() {
    let dir = scratch("kubeconfig");
    let refused = |settings: KubernetesSettings, phrases: &[&str]| {
        let message = assert_fails(Api::new(&settings, PATIENT), Error::Misconfigured, phrases);
        assert!(!message.contains("hunter2"), "{message}");
    };
    let with_user = |user: &[&str]| {
        kubeconfig(dir.path(), &["server: https://localhost:1", "insecure-skip-tls-verify: true"], user)
    };
    refused(with_user(&["exec: {command: aws}"]), &["exec", "starts no programs"]);
    refused(with_user(&["auth-provider: {name: oidc}"]), &["auth-provider"]);
    refused(with_user(&["token: [hunter2"]), &["line", "YAML"]);
    refused(with_user(&["token: \"hunter2\\nhunter2\""]), &["one line"]);
    refused(with_user(&["tokenFile: absent"]), &["token file", "absent"]);
    refused(with_user(&["client-key-data: hunter2!"]), &["client key", "base64"]);
    refused(with_user(&["client-certificate: kubeconfig"]), &["both"]);
    refused(
        with_user(&["client-certificate: kubeconfig", "client-key: kubeconfig", "token: hunter2"]),
        &["no certificate"],
    );
    refused(kubeconfig(dir.path(), &["server: https://me:hunter2@::1:6443"], &[]), &["brackets"]);
    refused(
        kubeconfig(dir.path(), &["server: https://localhost:1", "proxy-url: http://localhost:2"], &[]),
        &["proxy-url"],
    );
    refused(kubeconfig(dir.path(), &[], &[]), &["k8s_api_root"]);
    refused(KubernetesSettings::default(), &["kubeconfig"]);
    refused(settings(dir.path().join("absent")), &["cannot read", "absent"]);
    let mut other_context = with_user(&[]);
    other_context.context = Some("there".into());
    refused(other_context, &["no context \"there\""]);
}
