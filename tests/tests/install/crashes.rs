//! Kills install-cni after each system call that changes a host folder, in turn.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use tortie_tests::{Installer, run};

use crate::calico::lay_out_calico;
use crate::{chain_of, installer_of, template};

fn inodes(installer: &Installer) -> BTreeMap<PathBuf, u64> {
    let folders = ["host/bin", "host/conf", "host/conf/calico-tls"].map(|folder| fs::read_dir(installer.path(folder)));
    folders.into_iter().flatten().flatten().flatten().map(|entry| (entry.path(), entry.ino())).collect()
}

/// Returns false if the command finished with fewer changes than that.
#[expect(unsafe_code)]
fn kill_after(changes: usize, installer: &Installer, command: &mut Command) -> bool {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let pid = Pid::from_raw(child.id().try_into().unwrap());
    let (mut seen, mut last) = (0, inodes(installer));
    while seen < changes {
        let signal = match waitpid(pid, None).unwrap() {
            WaitStatus::Exited(_, 0) => break,
            WaitStatus::Stopped(_, signal) => Some(signal).filter(|signal| *signal != Signal::SIGTRAP),
            other => panic!("install-cni failed: {other:?}"),
        };
        let now = inodes(installer);
        seen += usize::from(std::mem::replace(&mut last, now) != last);
        if seen == changes { child.kill().unwrap() } else { ptrace::syscall(pid, signal).unwrap() }
    }
    let _ = child.wait();
    seen == changes
}

/// A Calico node, and a switch that renames its config and needs a binary that it lacks.
fn switching_node() -> Installer {
    let mut installer = installer_of(&template("calico", &["tuning"]));
    lay_out_calico(&installer);
    installer.set("SKIP_CNI_BINARIES", "bandwidth,host-local,loopback,portmap");
    installer
}

/// Whatever config the runtime picks is whole, and what it runs is there.
fn assert_runtime_is_served(installer: &Installer) {
    let first = crate::visible(installer, "host/conf").remove(0);
    let config = installer.config(&first);
    assert!(chain_of(&config).contains(&"mesh-cni"));
    run(Command::new(installer.path("host/bin/calico")).arg("--version"));
    if chain_of(&config).contains(&"tuning") {
        assert!(installer.path("host/bin/tuning").exists() && installer.path("host/bin/calico").is_symlink());
        assert_eq!(installer.read("host/conf/calico-tls/etcd-ca"), "ours");
    }
}

fn kill_install_everywhere(conf_name: &str, then_install: bool) {
    let mut installer = switching_node();
    installer.set("CNI_CONF_NAME", conf_name);
    let before = installer.host_files();
    installer.install();
    let complete: Vec<_> = inodes(&installer).into_keys().collect();
    installer.uninstall();

    let mut changes = 1;
    while kill_after(changes, &installer, &mut installer.command()) {
        assert_runtime_is_served(&installer);
        if then_install {
            installer.install();
            assert_eq!(inodes(&installer).into_keys().collect::<Vec<_>>(), complete, "killed at change {changes}");
            assert_runtime_is_served(&installer);
        }
        installer.uninstall();
        assert_eq!(installer.host_files(), before, "killed at change {changes}");
        changes += 1;
    }
    assert!(changes > 20, "only {changes} changes were seen");
}

#[test]
fn a_killed_install_is_finished_and_tidied_by_the_next() {
    kill_install_everywhere("20-renamed.conflist", true);
}

#[test]
fn a_killed_install_is_undone_by_uninstall() {
    kill_install_everywhere("10-calico.conflist", false);
}

#[test]
fn a_killed_uninstall_is_finished_by_the_next() {
    let installer = switching_node();
    let before = installer.host_files();
    for changes in 1.. {
        installer.install();
        let killed = kill_after(changes, &installer, installer.command().arg("uninstall"));
        assert_runtime_is_served(&installer);
        installer.uninstall();
        assert_eq!(installer.host_files(), before, "killed at change {changes}");
        if !killed {
            return assert!(changes > 8, "only {changes} changes were seen");
        }
    }
}
