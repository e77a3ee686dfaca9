//! The node's files, as the container runtime sees them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;
use tortie_tests::{Daemon, Host, Node};

use super::scene::{CONFIG, Diagnosis, Patient};
use crate::running::ran;

const FLANNEL: &str = r#"{"cniVersion": "0.3.1", "name": "cbr0", "plugins": [{"type": "flannel"}]}"#;

/// On the embedded store, with no agent.
fn lone_node() -> Patient {
    let mut patient = Patient::new(Node::new(Host::new("node-a")));
    patient.install(json!({"datastore_type": "local", "ipam": {"subnet": "10.244.0.0/24"}}));
    patient
}

fn containerd(node: &Host, conf_dir: &str, bin_dir: &str) -> Daemon {
    // The opt plugin would make a folder on the real machine.
    let config = format!(
        "version = 2\ndisabled_plugins = ['io.containerd.internal.v1.opt']\n\
         [plugins.'io.containerd.grpc.v1.cri'.cni]\nconf_dir = '{conf_dir}'\nbin_dir = '{bin_dir}'\n"
    );
    node.write("/run/containerd.toml", config);
    let mut command = node.command("containerd");
    command.args(["--config", "/run/containerd.toml"]);
    let mut daemon = node.spawn(command);
    daemon.wait_until("to start", || node.path("/run/containerd/containerd.sock").exists());
    daemon
}

#[test]
fn a_config_that_shadows_ours_is_named_and_so_is_a_damaged_one() {
    let patient = lone_node();
    let (_pod, _) = patient.pod("web");
    patient.doctor("").ends(0, &["PASSED config, binaries,", "Examined node node-a, and found 0 faults."]);
    let conf = |name: &str| format!("host/conf/{name}");
    patient.installer.write(&conf("00-multus.conf"), r#"{"name": "m", "type": "multus-shim"}"#);
    patient.installer.write(&conf("05-old.conflist.bak"), FLANNEL);
    patient.examine().ends(0, &[]);

    for (name, text, effect) in [
        ("10-flannel.conflist", FLANNEL, "gives new pods to flannel"),
        ("10-calico.conflist", &FLANNEL.replace("flannel", "calico"), "gives new pods to calico"),
        ("05-\u{1b}[2J.conf", "", "not a valid config"),
    ] {
        patient.installer.write(&conf(name), text);
        patient.examine().finds(&["config"], &[&format!("{name} sorts ahead of"), effect, "move "]);
        let prose = patient.doctor("");
        assert!(!prose.ends(1, &["FAULT config on node-a\n  cause: ", "\n  fix:   move "]).stdout.contains('\u{1b}'));
        fs::remove_file(patient.installer.path(&conf(name))).unwrap();
    }

    let good = patient.installer.read(&conf(CONFIG));
    patient.installer.write(&conf(CONFIG), good.replace("local", "locale"));
    patient.examine().finds(&["config"], &["the plugin refuses", "locale"]);
    patient.installer.write(&conf(CONFIG), &good[..40]);
    let report = patient.examine();
    report.finds(&["config"], &["no longer a valid config"]);
    assert!(report.checks("unchecked").contains("datastore") && report.checks("passed").is_empty());
}

#[test]
fn binaries_are_looked_for_in_the_folders_that_the_running_containerd_uses() {
    let patient = lone_node();
    let [conf, bin] = ["host/conf", "host/bin"].map(|it| patient.installer.path(it).display().to_string());
    let examine = |flags: &str| ran(&mut patient.tortiectl(), format!("doctor --here -o json {flags}").trim(), "");
    // The real machine may have plugins of its own.
    patient
        .node
        .run("for dir in /opt/cni /usr/lib/cni /usr/libexec/cni; do [ ! -d $dir ] || mount -t tmpfs none $dir; done");
    // Another host's is not this one's.
    let _stranger = containerd(&Host::new("other"), &conf, &bin);
    let blind = examine(&format!("--cni-conf-dir {conf}"));
    assert!(blind.checks("unchecked").contains("binaries") && blind.stdout.contains("no containerd or CRI-O"));

    let runtime = containerd(&patient.node, &conf, &bin);
    examine("").ends(0, &[]);
    let plugin = |name: &str| patient.installer.path("host/bin").join(name);
    for name in ["tortie-ipam", "loopback"] {
        fs::remove_file(plugin(name)).unwrap();
    }
    examine("").finds(&["binaries"], &[&format!("containerd finds no loopback, tortie-ipam in {bin}"), "restart"]);
    patient.installer.install();
    fs::remove_file(plugin("loopback")).unwrap();
    fs::write(plugin("loopback"), "").unwrap();
    examine("").finds(&["binaries"], &["loopback is empty"]);
    fs::remove_file(plugin("loopback")).unwrap();
    patient.installer.install();
    fs::set_permissions(plugin("tortie"), fs::Permissions::from_mode(0o644)).unwrap();
    patient.node.run(&examine("").finds(&["binaries"], &["tortie is not executable"]));
    patient.node.run(&format!("mount --bind {bin} {bin}; mount -o remount,bind,noexec {bin}"));
    examine("").finds(&["binaries"], &["mounted noexec"]);
    patient.node.run(&format!("umount {bin}"));

    patient.node.write("/var/lib/older/tortie", "#!/bin/sh\n");
    patient.node.run("chmod +x /var/lib/older/tortie");
    let both = format!("--cni-bin-dir /var/lib/older --cni-bin-dir {bin}");
    examine(&both).finds(&["binaries"], &["/var/lib/older/tortie is another program", "hides it"]);

    drop(runtime);
    fs::create_dir_all(patient.node.path("/var/lib/cni")).unwrap();
    symlink(&bin, patient.node.path("/var/lib/cni/bin")).unwrap();
    let runtime = containerd(&patient.node, &conf, "/var/lib/plugins");
    let cause = "containerd cannot see loopback, tortie, tortie-ipam in ";
    let installed = format!("--installed-in {bin} --installed-in {conf}");
    examine(&installed).finds(&["binaries"], &[&format!("{cause}{bin}"), "cni.binDir=/var/lib/plugins"]);
    examine("").finds(&["binaries"], &["cannot see", "tortie-ipam in /var/lib/cni/bin"]);

    drop(runtime);
    let _runtime = containerd(&patient.node, "/var/lib/net.d", &bin);
    examine(&installed).finds(&["config"], &[&format!("is in {conf}, but"), "cni.confDir=/var/lib/net.d"]);
}

#[test]
fn what_another_plugin_has_left_is_listed_with_what_removes_it() {
    let patient = lone_node();
    patient.installer.write("host/conf/20-flannel.conflist", FLANNEL);
    patient.installer.write("host/conf/87-podman.conflist", FLANNEL.replace("flannel", "bridge"));
    patient.node.run(
        "ip link add cni0 type bridge; ip link add flannel.1 type vxlan id 1 dstport 8472
         iptables-nft -N cali-FORWARD; iptables-nft -A FORWARD -j cali-FORWARD",
    );
    let things = ["flannel has left the link flannel.1", "20-flannel", "ip link delete cni0", "chain cali-FORWARD"];
    let report = patient.examine();
    report.finds(&["leftovers"], &things);
    assert!(!report.stdout.contains("podman"));

    patient.node.run("ip link delete cni0; ip link delete flannel.1; nft delete table ip filter");
    fs::remove_file(patient.installer.path("host/conf/20-flannel.conflist")).unwrap();
    patient.examine().ends(0, &[]);
}

#[test]
fn a_wrong_command_line_is_refused() {
    let host = Host::new("laptop");
    let doctor =
        |flags: &str| ran(&mut host.command(tortie_tests::binary("tortiectl")), &format!("doctor {flags}"), "");
    doctor("--here --root /var/lib/nowhere").ends(2, &["is not a folder"]);
    doctor("--here --node a").ends(2, &["cannot be used with"]);
    doctor("--service-cidrs 10.96.0.1").ends(2, &["write a CIDR"]);
    doctor("--node a").ends(3, &["no cluster was found"]);
}
