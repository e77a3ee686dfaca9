use std::os::unix::fs::MetadataExt;

use serde_json::json;
use tortie_tests::merged;

use crate::{CONFIG, chain_of, installer, installer_of, template, visible};

#[test]
fn every_placeholder_of_calicos_installer_is_filled_in() {
    let given = [
        "KUBERNETES_NODE_NAME KUBERNETES_SERVICE_HOST KUBERNETES_SERVICE_PORT ETCD_ENDPOINTS ETCD_DISCOVERY_SRV CNI_MTU",
        "DATASTORE_TYPE CALICO_API_GROUP REQUIRE_MTU_FILE LOG_LEVEL LOG_FILE_PATH LOG_FILE_MAX_SIZE LOG_FILE_MAX_AGE",
        "LOG_FILE_MAX_COUNT",
    ]
    .join(" ");
    let derived =
        "KUBECONFIG_FILEPATH KUBECONFIG_FILENAME ETCD_CA_CERT_FILE ETCD_CERT_FILE ETCD_KEY_FILE SERVICEACCOUNT_TOKEN";
    let marked = |names: &str| names.split(' ').map(|name| format!("__{name}__")).collect::<Vec<_>>();
    let notes = json!({"given": marked(&given), "derived": marked(derived)});
    let mut installer = installer_of(&merged(&template("calico", &[]), notes));
    let hostile = |name: &str| format!("{name}\", \"type\": \"x\\\n\t__LOG_LEVEL__ é");
    for name in given.split(' ') {
        installer.set(name, hostile(name));
    }
    installer.write("tls/etcd-ca", "authority");
    installer.write("tls/etcd-key", "");
    installer.set("CNI_NET_DIR", "/etc/\"cni\"/").install();

    let config = installer.config("10-calico.conflist");
    assert_eq!(config["given"], json!(given.split(' ').map(hostile).collect::<Vec<_>>()));
    let derived =
        ["/etc/\"cni\"/calico-kubeconfig", "calico-kubeconfig", "/etc/\"cni\"/calico-tls/etcd-ca", "", "", ""];
    assert_eq!(config["derived"], json!(derived));
    for file in ["10-calico.conflist", "calico-tls/etcd-ca"] {
        assert_eq!(installer.path("host/conf").join(file).metadata().unwrap().mode() & 0o777, 0o600);
    }
}

#[test]
fn the_built_in_template_suits_both_datastores() {
    let mut installer = installer();
    installer.unset("CNI_NETWORK_CONFIG").install();
    assert_eq!(installer.config(CONFIG)["plugins"][0]["datastore_type"], "kubernetes");
    installer.set("DATASTORE_TYPE", "etcdv3").set("ETCD_ENDPOINTS", "http://127.0.0.1:2379").install();
    assert_eq!(installer.config(CONFIG)["plugins"][0]["etcd_endpoints"], "http://127.0.0.1:2379");
}

#[test]
fn a_template_file_saved_on_windows_gives_the_same_config_and_beats_the_variable() {
    let mut installer = installer();
    let text = format!("{:#}", template("tortie", &["tuning"]));
    installer.set("CNI_NETWORK_CONFIG_FILE", installer.path("template")).write("template", &text);
    installer.install();
    assert_eq!(chain_of(&installer.config(CONFIG)), ["tortie", "tuning"]);
    installer.write("template", format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n")));
    assert_eq!(installer.install(), "");
}

#[test]
fn a_bad_template_leaves_the_working_install_as_it_was() {
    let mut installer = installer();
    installer.install();
    crate::bring_new_release(&installer, "2");
    installer.set("CNI_NETWORK_CONFIG_FILE", installer.path("template")).set("CNI_MTU", "1, \"x\": 2");
    installer.refuses(&["config template", "No such file"]);
    let good = template("tortie", &[]).to_string();
    for (text, mention) in [
        (String::new(), "not valid JSON"),
        ("{\n\"name\": ,".to_owned(), "line 2"),
        ("[]".to_owned(), "JSON object"),
        (r#"{"name": "n", "plugins": []}"#.to_owned(), "one or more"),
        (r#"{"name": "n", "plugins": [7]}"#.to_owned(), "no \"type\""),
        (r#"{"name": "n", "type": "../sh"}"#.to_owned(), "slash"),
        (r#"{"type": "tortie"}"#.to_owned(), "no \"name\""),
        (r#"{"mtu": __CNI_MTU__}"#.to_owned(), "__CNI_MTU__"),
        (good.replace("local", "etcdv9"), "etcdv9"),
        (good + &" ".repeat(1 << 20), "over 1 MiB"),
    ] {
        installer.write("template", text);
        installer.refuses(&[mention]);
    }
    installer.write("template", b"\xff\xfe{\0");
    installer.refuses(&["UTF-8"]);
}

#[test]
fn a_bad_variable_is_refused_by_name() {
    for (name, value) in [
        ("SLEEP", "maybe"),
        ("UPDATE_CNI_BINARIES", ""),
        ("CNI_NET_DIR", "net.d"),
        ("CNI_CONF_NAME", "../10-tortie.conflist"),
        ("CNI_CONF_NAME", "10-tortie.conf"),
        ("CNI_OLD_CONF_NAME", "../x.conf"),
        ("CNI_TOKEN_REFRESH_INTERVAL", "0"),
    ] {
        let mut installer = installer();
        let output = installer.set(name, value).command().output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(name), "{output:?}");
        assert_eq!(installer.host_files().len(), 2);
    }
}

#[test]
fn a_template_without_a_node_name_gets_the_one_kubernetes_knows() {
    let mut installer = installer();
    installer.set("KUBERNETES_NODE_NAME", "node-a.internal\n").install();
    assert_eq!(installer.config(CONFIG)["plugins"][0]["nodename"], "node-a.internal");
}

#[test]
fn a_config_that_sorts_ahead_is_named_and_left_alone() {
    let installer = installer();
    for name in ["05-other.conflist", "00-notes.txt", "20-later.conf"] {
        installer.write(&format!("host/conf/{name}"), "{}");
    }
    let log = installer.install();
    let warnings: Vec<_> = log.lines().filter(|line| line.starts_with("warning")).collect();
    assert!(matches!(warnings[..], [only] if only.contains("05-other.conflist sorts ahead")), "{log}");
    assert_eq!(visible(&installer, "host/conf").len(), 4);
}

#[test]
fn a_meshs_entry_survives_a_restart_a_new_template_and_a_new_file_name() {
    let mut installer = installer();
    installer.install();
    let (mut config, mesh) = (installer.config(CONFIG), json!({"type": "mesh-cni", "exclude": ["kube-system"]}));
    config["plugins"].as_array_mut().unwrap().push(mesh.clone());
    installer.write(&format!("host/conf/{CONFIG}"), config.to_string());
    installer.install();
    assert_eq!(installer.read(&format!("host/conf/{CONFIG}")), config.to_string());

    installer.set("CNI_NETWORK_CONFIG", template("tortie", &["tuning"]).to_string()).install();
    assert_eq!(chain_of(&installer.config(CONFIG)), ["tortie", "tuning", "mesh-cni"]);

    installer.set("CNI_CONF_NAME", "20-renamed.conflist").install();
    assert_eq!(visible(&installer, "host/conf"), ["20-renamed.conflist"]);
    assert_eq!(installer.config("20-renamed.conflist")["plugins"][2], mesh);

    installer.uninstall();
    assert_eq!(installer.host_files().len(), 2);
}

#[test]
fn tls_files_come_and_go_with_the_secret() {
    let installer = installer();
    installer.write("tls/tls.crt", "certificate");
    installer.refuses(&["certificate or key without the other"]);
    installer.write("tls/tls.key", "key");
    installer.install();
    assert_eq!(installer.read("host/conf/tortie-tls/etcd-key"), "key");
    std::fs::remove_dir_all(installer.path("tls")).unwrap();
    installer.install();
    assert_eq!(visible(&installer, "host/conf"), [CONFIG]);
}
