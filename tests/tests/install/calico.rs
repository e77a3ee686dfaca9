//! Taking the place of Calico's plugin, and giving it back.

use std::fs;
use std::path::Path;

use serde_json::json;
use tortie_tests::{Installer, at_once, binary, run, write_executable};

use crate::{chain_of, installer, installer_of, template, visible};

const CALICO_CONFIG: &str = "10-calico.conflist";

/// The files that Calico's installer leaves, with a mesh chained in.
pub fn lay_out_calico(installer: &Installer) {
    for name in ["calico", "calico-ipam"] {
        write_executable(&installer.path("host/bin").join(name), &format!("#!/bin/sh\necho the real {name}\n"));
    }
    installer.write("host/conf/10-calico.conflist", template("calico", &["portmap", "mesh-cni"]).to_string());
    installer.write("host/conf/calico-tls/etcd-ca", "Calico's copy");
    installer.write("tls/etcd-ca", "ours");
}

#[test]
fn calicos_files_are_replaced_and_uninstall_brings_back_the_very_same() {
    let installer = installer_of(&template("calico", &["portmap"]));
    lay_out_calico(&installer);
    let before = installer.host_files();
    installer.install();
    assert_eq!(fs::read_link(installer.path("host/bin/calico-ipam")).unwrap(), Path::new("tortie"));
    assert_eq!(installer.read("host/conf/calico-tls/etcd-ca"), "ours");
    let config = installer.config(CALICO_CONFIG);
    assert_eq!(chain_of(&config), ["calico", "portmap", "mesh-cni"]);
    assert_eq!(config["plugins"][0].get("nodename"), None, "calico-node names the node");

    crate::bring_new_release(&installer, "2");
    installer.install();
    installer.uninstall();
    assert_eq!(installer.host_files(), before);
}

#[test]
fn calicos_files_are_left_alone_when_the_template_does_not_name_calico() {
    let mut installer = installer();
    lay_out_calico(&installer);
    let before = installer.host_files();
    assert!(installer.install().contains("10-calico.conflist sorts ahead"));
    let after = installer.host_files();
    assert!(before.iter().all(|(name, state)| after[name] == *state));
    installer.set("CNI_CONF_NAME", CALICO_CONFIG).refuses(&[CALICO_CONFIG, "did not put it there"]);
}

#[test]
fn naming_calico_gives_no_right_to_another_plugins_config() {
    let mut installer = installer_of(&template("calico", &[]));
    installer
        .write("host/conf/10-flannel.conflist", json!({"name": "n", "plugins": [{"type": "flannel"}]}).to_string());
    installer.set("CNI_OLD_CONF_NAME", "10-flannel.conflist").install();
    assert_eq!(visible(&installer, "host/conf"), [CALICO_CONFIG, "10-flannel.conflist"]);
    installer.set("CNI_CONF_NAME", "10-flannel.conflist").refuses(&["did not put it there"]);
}

#[test]
fn calicos_config_under_its_old_name_goes_until_uninstall() {
    let mut installer = installer_of(&template("calico", &["portmap"]));
    lay_out_calico(&installer);
    let before = installer.host_files();
    for name in ["20-calico.conflist", CALICO_CONFIG, "30-calico.conflist"] {
        installer.set("CNI_CONF_NAME", name).install();
        assert_eq!(visible(&installer, "host/conf"), [name, "calico-tls", "calico-tls/etcd-ca"]);
        assert_eq!(chain_of(&installer.config(name)), ["calico", "portmap", "mesh-cni"]);
    }
    installer.uninstall();
    assert_eq!(installer.host_files(), before);
}

#[test]
fn after_a_switch_back_and_forth_uninstall_restores_the_newer_calico() {
    let installer = installer_of(&template("calico", &[]));
    lay_out_calico(&installer);
    installer.install();
    installer.write("host/bin/calico", "a newer Calico");
    installer.install();
    assert!(installer.path("host/bin/calico").is_symlink());
    installer.uninstall();
    assert_eq!(installer.read("host/bin/calico"), "a newer Calico");
}

#[test]
fn once_calico_is_back_uninstall_leaves_its_new_files_alone() {
    for calico_came_first in [true, false] {
        let installer = installer_of(&template("calico", &[]));
        if calico_came_first {
            lay_out_calico(&installer);
        }
        installer.write("tls/etcd-ca", "ours");
        installer.install();
        let calicos = ["bin/calico", "bin/calico-ipam", "conf/10-calico.conflist", "conf/calico-tls/etcd-ca"];
        for name in calicos {
            installer.write(&format!("host/{name}"), template("calico", &["newer"]).to_string());
        }
        let mut expected = installer.host_files();
        expected.retain(|name, state| state == "folder" || calicos.contains(&name.as_str()));
        installer.uninstall();
        assert_eq!(installer.host_files(), expected);
    }
}

#[test]
fn the_oldest_template_shape_is_written_as_a_conf() {
    let old = json!({
        "name": "k8s-pod-network", "type": "calico", "etcd_endpoints": "__ETCD_ENDPOINTS__",
        "etcd_key_file": "__ETCD_KEY_FILE__", "ipam": {"type": "calico-ipam"},
        "policy": {"type": "k8s", "k8s_api_root": "https://__KUBERNETES_SERVICE_HOST__:__KUBERNETES_SERVICE_PORT__"},
        "kubernetes": {"kubeconfig": "/etc/cni/net.d/__KUBECONFIG_FILENAME__"},
    });
    let mut installer = installer_of(&old);
    installer.set("ETCD_ENDPOINTS", "http://127.0.0.1:2379");
    installer.set("KUBERNETES_SERVICE_HOST", "::1").set("KUBERNETES_SERVICE_PORT", "443").install();
    assert_eq!(installer.config("10-calico.conf")["policy"]["k8s_api_root"], "https://[::1]:443");
}

#[test]
fn called_by_calicos_command_names_it_installs_calicos_plugin_names() {
    for name in ["install", "install-cni.sh"] {
        let mut installer = installer();
        std::os::unix::fs::symlink(binary("install-cni"), installer.path(name)).unwrap();
        installer.unset("CNI_NETWORK_CONFIG");
        run(&mut installer.command_of(&installer.path(name)));
        assert_eq!(chain_of(&installer.config(CALICO_CONFIG)), ["calico", "portmap"]);
    }
}

#[test]
fn under_canal_flannels_installer_and_two_of_ours_all_finish() {
    let delegate = &template("calico", &[])["plugins"][0];
    let canal = json!({"cniVersion": "0.3.1", "name": "canal", "plugins": [{"type": "flannel", "delegate": delegate}]});
    let mut installer = installer_of(&canal);
    installer.set("CNI_CONF_NAME", "10-canal.conflist");
    at_once(&["flannel", "ours", "ours"], |who| {
        if *who == "flannel" {
            write_executable(&installer.path("flannel"), "#!/bin/sh\n");
            fs::rename(installer.path("flannel"), installer.path("host/bin/flannel")).unwrap();
            installer.write("host/conf/10-flannel.conflist", "{}");
        } else {
            installer.install();
        }
    });
    assert_eq!(visible(&installer, "host/conf"), ["10-canal.conflist", "10-flannel.conflist"]);
    assert_eq!(installer.config("10-canal.conflist"), canal);
    installer.uninstall();
    assert_eq!(
        installer.host_files().into_keys().collect::<Vec<_>>(),
        ["bin", "bin/flannel", "conf", "conf/10-flannel.conflist"]
    );
}

#[test]
fn what_calicos_installer_wrote_after_ours_survives_another_install_and_uninstall() {
    for (calico_came_first, plugin) in [(true, "calico"), (true, "tortie"), (false, "calico"), (false, "tortie")] {
        let mut installer = installer_of(&template("calico", &[]));
        if calico_came_first {
            lay_out_calico(&installer);
        }
        installer.write("tls/etcd-ca", "ours");
        installer.install();
        let newer = template("calico", &["portmap"]).to_string();
        let calicos = ["bin/calico", "bin/calico-ipam", "conf/10-calico.conflist", "conf/calico-tls/etcd-ca"];
        for name in calicos {
            installer.write(&format!("host/{name}"), &newer);
        }
        installer.set("CNI_NETWORK_CONFIG", template(plugin, &[]).to_string()).install();
        assert!(installer.path("host/conf").join(CALICO_CONFIG).exists());
        installer.uninstall();
        for name in calicos {
            assert_eq!(installer.read(&format!("host/{name}")), newer, "{name} after a {plugin} template");
        }
    }
}

#[test]
fn a_conflist_that_gives_way_to_a_conf_is_named() {
    let mut single = template("calico", &[])["plugins"][0].clone();
    single["name"] = json!("pods");
    single["cniVersion"] = json!("0.3.1");
    let installer = installer_of(&single);
    installer.write("host/conf/10-calico.conflist", template("calico", &[]).to_string());
    let log = installer.install();
    assert!(log.lines().any(|line| line.starts_with("warning: ") && line.contains(CALICO_CONFIG)), "{log}");
}
