//! Disks that refuse, and a plugin that is in use.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use tortie_tests::{Installer, run, snapshot};

use crate::{bring_new_release, installer, template, visible};

fn mount(installer: &Installer, arguments: &str, folder: &str) {
    let folder = installer.path(folder);
    installer.host.run(&format!("mount {} {}", arguments.replace("SELF", folder.to_str().unwrap()), folder.display()));
}

/// A working install, and an upgrade that would change both folders.
fn stage_upgrade(installer: &mut Installer) {
    installer.install();
    bring_new_release(installer, "2");
    installer.set("CNI_NETWORK_CONFIG", template("tortie", &["tuning"]).to_string());
}

#[test]
fn a_read_only_folder_fails_the_upgrade_of_both() {
    for folder in ["host/bin", "host/conf"] {
        let mut installer = installer();
        stage_upgrade(&mut installer);
        mount(&installer, "--bind -o ro SELF", folder);
        installer.refuses(&[folder, "Read-only", "mount it read-write"]);
    }
}

#[test]
fn a_full_disk_fails_the_upgrade_of_both_folders() {
    for (folder, room) in [("host/bin", 1 << 20), ("host/conf", 0), ("host/conf", 4096)] {
        let mut installer = installer();
        mount(&installer, "-t tmpfs disk", folder);
        stage_upgrade(&mut installer);
        let disk = installer.host.enter(|| nix::sys::statvfs::statvfs(&installer.path(folder)).unwrap());
        let used = (disk.blocks() - disk.blocks_free()) * disk.block_size();
        mount(&installer, &format!("-o remount,size={}", used + room), folder);
        installer.host.enter(|| installer.refuses(&[folder, "No space left", "free some space"]));
    }
}

#[test]
fn a_folder_that_forbids_running_programs_gets_no_config() {
    let installer = installer();
    mount(&installer, "--bind -o noexec SELF", "host/bin");
    installer.refuses(&["host/bin/tortie does not run", "noexec"]);
}

#[test]
fn the_secondary_folder_gets_a_copy_and_stands_in_for_a_read_only_primary() {
    let installer = installer();
    fs::create_dir(installer.path("host/second")).unwrap();
    installer.install();
    assert_eq!(visible(&installer, "host/second"), visible(&installer, "host/bin"));
    installer.uninstall();
    assert_eq!(installer.host_files().len(), 3);

    mount(&installer, "--bind -o ro SELF", "host/bin");
    installer.install();
    assert!(installer.path("host/second/tortie").exists() && snapshot(&installer.path("host/bin")).is_empty());
}

#[test]
fn a_record_from_a_newer_release_or_a_damaged_one_stops_everything() {
    let installer = installer();
    for (record, mention) in [(r#"{"version": 99}"#, "newer install-cni"), ("{", "damaged")] {
        installer.write("host/bin/.tortie-installed", record);
        installer.refuses(&[".tortie-installed", mention]);
    }
}

#[test]
fn upgrades_fail_no_run_of_the_binary_that_they_replace() {
    let installer = installer();
    installer.install();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let runner = scope.spawn(|| {
            let mut runs = 0;
            while !done.load(Ordering::Relaxed) {
                run(installer.host.command(installer.path("host/bin/tortie-ipam")).arg("--version"));
                runs += 1;
            }
            runs
        });
        let upgrades = scope.spawn(|| {
            for release in ["2", "3", "4", "5", "6"] {
                bring_new_release(&installer, release);
                assert!(installer.install().contains("installed"));
            }
        });
        let upgraded = upgrades.join();
        done.store(true, Ordering::Relaxed);
        assert!(upgraded.is_ok() && runner.join().unwrap() > 5);
    });
}
