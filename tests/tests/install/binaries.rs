use std::fs;
use std::process::Command;

use tortie_tests::{reference_plugins, run, write_executable};

use crate::{CONFIG, bring_new_release, installer, installer_of, template, visible};

#[test]
fn a_bare_node_gets_the_plugin_the_reference_plugins_and_a_config() {
    let installer = installer();
    let log = installer.install();
    let binaries = ["bandwidth", "host-local", "loopback", "portmap", "tortie", "tortie-ipam", "tuning"];
    assert_eq!(visible(&installer, "host/bin"), binaries);
    assert_eq!(visible(&installer, "host/conf"), [CONFIG]);
    assert!(log.trim_end().ends_with(CONFIG), "the config comes last: {log}");
    assert!(run(Command::new(installer.path("host/bin/tortie-ipam")).arg("--version")).contains("tortie"));
}

#[test]
fn a_second_run_changes_no_file() {
    let installer = installer();
    installer.install();
    let folder_times =
        || ["host/bin", "host/conf"].map(|it| installer.path(it).metadata().unwrap().modified().unwrap());
    let before = (installer.host_files(), folder_times());
    assert_eq!(installer.install(), "");
    assert_eq!((installer.host_files(), folder_times()), before);
}

#[test]
fn the_hosts_own_plugins_are_untouched_by_install_upgrade_and_uninstall() {
    let installer = installer();
    for name in ["bridge", "loopback", "portmap"] {
        run(Command::new("cp").arg(reference_plugins().join(name)).arg(installer.path("host/bin")));
    }
    write_executable(&installer.path("host/bin/tuning"), "#!/bin/sh\n");
    // As k3s has it: a link that leads nowhere in our container.
    std::os::unix::fs::symlink("/var/lib/k3s/cni", installer.path("host/bin/bandwidth")).unwrap();
    installer.write("host/conf/99-other.conf", "{}");
    let before = installer.host_files();

    installer.install();
    bring_new_release(&installer, "2");
    assert_eq!(installer.install(), format!("installed {}\n", installer.path("host/bin/tortie").display()));
    let during = installer.host_files();
    assert!(before.iter().all(|(name, state)| during[name] == *state), "{before:#?} {during:#?}");

    installer.uninstall();
    assert_eq!(installer.host_files(), before);
    assert_eq!(installer.uninstall(), "");
}

#[test]
fn a_plugin_of_ours_that_a_package_has_replaced_is_no_longer_ours() {
    for install_again in [false, true] {
        let installer = installer();
        installer.install();
        installer.write("host/bin/tuning", "the package's");
        if install_again {
            installer.install();
        }
        installer.uninstall();
        assert_eq!(installer.host_files().into_keys().collect::<Vec<_>>(), ["bin", "bin/tuning", "conf"]);
        assert_eq!(installer.read("host/bin/tuning"), "the package's");
    }
}

#[test]
fn files_under_our_names_that_we_did_not_install_are_refused() {
    for name in ["bin/tortie", "bin/tortie-ipam", "conf/10-tortie.conflist"] {
        let installer = installer();
        installer.write(&format!("host/{name}"), "by hand");
        installer.refuses(&[name, "did not put it there"]);
    }
}

#[test]
fn the_binaries_are_still_ours_after_the_config_folder_is_wiped() {
    let installer = installer();
    installer.install();
    fs::remove_dir_all(installer.path("host/conf")).unwrap();
    installer.refuses(&["host/conf", "mount"]);
    fs::create_dir(installer.path("host/conf")).unwrap();
    bring_new_release(&installer, "2");
    installer.install();
    installer.uninstall();
    assert_eq!(installer.host_files().into_keys().collect::<Vec<_>>(), ["bin", "conf"]);
}

#[test]
fn a_missing_plugin_is_named_with_the_folders_searched() {
    let mut installer = installer_of(&template("tortie", &["bridge"]));
    fs::create_dir(installer.path("runtime")).unwrap();
    installer.set("CNI_SEARCH_DIRS", installer.path("runtime"));
    installer.refuses(&["\"bridge\"", "host/bin or", "/runtime"]);
}

#[test]
fn plugins_in_the_runtimes_other_folder_are_used_and_not_shadowed() {
    let mut installer = installer_of(&template("tortie", &["bridge", "portmap"]));
    installer.set("CNI_SEARCH_DIRS", format!("/nowhere:{}", reference_plugins().display()));
    installer.install();
    assert_eq!(visible(&installer, "host/bin"), ["tortie", "tortie-ipam"]);
}

#[test]
fn a_needed_binary_that_does_not_run_stops_the_install() {
    for name in ["tortie", "portmap", "loopback"] {
        let installer = installer();
        installer.write(&format!("source/{name}"), "\x7fELF, for another machine");
        installer.refuses(&[&format!("host/bin/{name} does not run")]);
    }
    let installer = installer();
    installer.write("host/bin/portmap", "not executable");
    installer.refuses(&["host/bin/portmap does not run"]);
}

#[test]
fn a_host_plugin_too_old_for_the_config_is_named() {
    let installer = installer();
    write_executable(&installer.path("host/bin/portmap"), "#!/bin/sh\necho '{\"supportedVersions\": [\"0.3.1\"]}'\n");
    installer.refuses(&["host/bin/portmap", "cniVersion 1.0.0"]);
}

#[test]
fn skipped_binaries_are_left_out_and_updates_can_be_turned_off() {
    let mut installer = installer();
    let log = installer.set("SKIP_CNI_BINARIES", "tuning, portmap,bandwidth").install();
    assert_eq!(visible(&installer, "host/bin"), ["host-local", "loopback", "tortie", "tortie-ipam"]);
    assert!(log.contains("warning: the config needs the plugin \"portmap\""), "{log}");

    let before = installer.host_files();
    bring_new_release(&installer, "2");
    installer.set("UPDATE_CNI_BINARIES", "False").install();
    assert_eq!(installer.host_files(), before);
}

#[test]
fn a_broken_host_plugin_stops_the_install() {
    for (name, size) in [("portmap", "4096"), ("loopback", "0")] {
        let installer = installer();
        let path = installer.path("host/bin").join(name);
        run(Command::new("cp").arg(reference_plugins().join(name)).arg(&path));
        run(Command::new("truncate").args(["--size", size]).arg(&path));
        installer.refuses(&[&format!("host/bin/{name} does not run")]);
    }
}

#[test]
fn a_host_plugin_that_may_run_only_on_the_host_gets_a_warning() {
    for script in [None, Some("#!/nowhere/sh\n"), Some("#!/bin/sh\nexit 127\n")] {
        let installer = installer();
        let path = installer.path("host/bin/portmap");
        match script {
            Some(script) => write_executable(&path, script),
            None => std::os::unix::fs::symlink("/nowhere", &path).unwrap(),
        }
        let log = installer.install();
        assert!(log.contains(&format!("warning: cannot run {}", path.display())), "{log}");
    }
}

#[test]
fn an_entry_that_a_mesh_chains_in_during_the_install_is_kept() {
    let mut installer = installer_of(&template("tortie", &[]));
    installer.install();
    installer.write("meshed", template("tortie", &["mesh-cni"]).to_string());
    // The installer runs this between reading the config and replacing it.
    let (meshed, config) = (installer.path("meshed"), installer.path("host/conf").join(CONFIG));
    let script = format!("#!/bin/sh\n/bin/mv '{}' '{}'\nexit 0\n", meshed.display(), config.display());
    write_executable(&installer.path("host/bin/slow"), &script);
    installer.set("CNI_NETWORK_CONFIG", template("tortie", &["slow"]).to_string()).install();
    let config = installer.config(CONFIG);
    assert!(["slow", "mesh-cni"].iter().all(|name| crate::chain_of(&config).contains(name)), "{config}");
}
