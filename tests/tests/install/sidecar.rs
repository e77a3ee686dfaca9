use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tortie_tests::{Authority, Daemon, Installer, SharedApiServer, wait_for};

use crate::credentials::{ACCOUNTS, allow_tokens_for, in_pod, lifetime, token_in, whoami};
use crate::{CONFIG, chain_of, installer, template};

const KUBECONFIG: &str = "tortie-kubeconfig";

fn wait_for_renewal(sidecar: &mut Daemon, installer: &Installer) {
    let old = token_in(installer, KUBECONFIG);
    sidecar.wait_until("to renew the token", || token_in(installer, KUBECONFIG) != old);
}

fn wait_until_unready(sidecar: &mut Daemon, installer: &Installer, reason: &str) {
    sidecar.wait_until(reason, || installer.readiness().is_err_and(|why| why.contains(reason)));
}

#[test]
fn it_follows_the_template_and_the_etcd_secret_and_repairs_what_is_deleted() {
    let mut installer = installer();
    installer.write("template", template("tortie", &[]).to_string());
    installer.write("tls/ca.crt", "first");
    let mut sidecar = installer.set("CNI_NETWORK_CONFIG_FILE", installer.path("template")).sidecar();

    installer.write("template", template("tortie", &["tuning"]).to_string());
    sidecar.wait_until("to follow the template", || chain_of(&installer.config(CONFIG)) == ["tortie", "tuning"]);
    installer.write("tls/ca.crt", "second");
    sidecar.wait_until("to follow the Secret", || installer.read("host/conf/tortie-tls/etcd-ca") == "second");
    fs::remove_file(installer.path("host/bin/tortie")).unwrap();
    sidecar.wait_until("to put the plugin back", || installer.path("host/bin/tortie").exists());

    fs::remove_file(installer.path("tls/ca.crt")).unwrap();
    wait_until_unready(&mut sidecar, &installer, "TLS files have gone");
    assert_eq!(installer.read("host/conf/tortie-tls/etcd-ca"), "second");

    let before = installer.host_files();
    sidecar.signal(Signal::SIGTERM);
    assert!(wait_for("the sidecar to end", || sidecar.exit_status()).success());
    assert_eq!(installer.host_files(), before, "a rolling update leaves the install in place");
}

#[test]
fn it_keeps_the_init_containers_token_and_follows_a_rotated_ca() {
    let api = SharedApiServer::take();
    let mut installer = in_pod(&api, "tortie");
    installer.set("CNI_TOKEN_LIFETIME", "24h").install();
    let before = installer.host_files();
    let mut sidecar = installer.unset("CNI_TOKEN_LIFETIME").sidecar();
    assert_eq!(installer.host_files(), before);

    let bundle = fs::read_to_string(Authority::new().ca_file()).unwrap() + &installer.read("account/ca.crt");
    installer.write("account/ca.crt", &bundle);
    let encoded = data_encoding::BASE64.encode(bundle.as_bytes());
    sidecar.wait_until("to follow the CA", || installer.read("host/conf/tortie-kubeconfig").contains(&encoded));
    assert_eq!(whoami(&installer, KUBECONFIG), "tortie-plugin");
}

#[test]
fn a_rejected_token_is_renewed_long_before_it_is_due() {
    let api = SharedApiServer::take();
    let installer = in_pod(&api, "tortie");
    let mut sidecar = installer.sidecar();
    let revoked = token_in(&installer, KUBECONFIG);
    assert_eq!(lifetime(&revoked), 86400);
    api.must("DELETE", &format!("{ACCOUNTS}/tortie-plugin"), &Value::Null);
    wait_until_unready(&mut sidecar, &installer, "cannot get a token");
    assert_eq!(token_in(&installer, KUBECONFIG), revoked);
    api.apply(ACCOUNTS, &json!({"metadata": {"name": "tortie-plugin"}}));
    sidecar.wait_until("to renew the token", || token_in(&installer, KUBECONFIG) != revoked);
    assert_eq!(whoami(&installer, KUBECONFIG), "tortie-plugin");
}

#[test]
fn a_stalled_renewal_fails_the_probe_and_keeps_the_token_that_still_works() {
    let api = SharedApiServer::take();
    let mut installer = in_pod(&api, "tortie");
    let mut sidecar = installer.set("CNI_TOKEN_REFRESH_INTERVAL", "1s").sidecar();
    wait_for_renewal(&mut sidecar, &installer);

    allow_tokens_for(&api, &["nobody"]);
    wait_until_unready(&mut sidecar, &installer, "cannot get a token");
    assert_eq!(whoami(&installer, KUBECONFIG), "tortie-plugin");

    allow_tokens_for(&api, &["tortie-plugin"]);
    sidecar.wait_until("to recover", || installer.readiness().is_ok());
}

#[test]
fn a_bad_template_fails_the_probe_but_stops_no_renewal() {
    let api = SharedApiServer::take();
    let mut installer = in_pod(&api, "tortie");
    installer.write("template", template("tortie", &[]).to_string());
    installer.set("CNI_NETWORK_CONFIG_FILE", installer.path("template"));
    let mut sidecar = installer.set("CNI_TOKEN_REFRESH_INTERVAL", "1s").sidecar();
    let config = installer.config(CONFIG);

    installer.write("template", "{");
    wait_until_unready(&mut sidecar, &installer, "not valid JSON");
    wait_for_renewal(&mut sidecar, &installer);
    assert_eq!(installer.config(CONFIG), config);
    assert_eq!(sidecar.log().matches("not valid JSON").count(), 1, "{}", sidecar.log());
}

#[test]
fn a_frozen_sidecar_fails_the_probe() {
    let installer = installer();
    let mut sidecar = installer.sidecar();
    sidecar.signal(Signal::SIGSTOP);
    wait_until_unready(&mut sidecar, &installer, "stalled");
}

#[test]
fn a_restart_without_the_etcd_secret_keeps_the_tls_files() {
    let mut installer = installer();
    installer.write("tls/ca.crt", "working");
    installer.install();
    fs::remove_file(installer.path("tls/ca.crt")).unwrap();
    installer.set("SLEEP", "true");
    let mut sidecar = installer.host.spawn(installer.command());
    assert!(!wait_for("the sidecar to end", || sidecar.exit_status()).success());
    assert!(sidecar.log().contains("TLS files have gone"), "{}", sidecar.log());
    assert_eq!(installer.read("host/conf/tortie-tls/etcd-ca"), "working");

    installer.set("SLEEP", "false").install();
    assert!(!installer.path("host/conf/tortie-tls").exists());
}
