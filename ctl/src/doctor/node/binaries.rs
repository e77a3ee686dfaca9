//! Whether the runtime finds, and can start, each plugin that the config names.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use tortie_conflist::{INSTALL_RECORD, Network, is_our_plugin};

use super::files::Files;
use super::runtime::{Runtime, USUAL_BIN_DIR};
use crate::doctor::report::Fault;
use crate::output::some_of;

/// Where distributions and managed clusters keep plugins.
const KNOWN_DIRS: [&str; 6] = [
    USUAL_BIN_DIR,
    "/usr/libexec/cni",
    "/usr/lib/cni",
    "/var/lib/cni/bin",
    "/home/kubernetes/bin",
    "/var/lib/rancher/k3s/data/cni",
];
const REINSTALL: &str = "restart Tortie's pod on the node, whose install-cni brings Tortie's and the reference plugins";

pub fn examine(files: &Files, runtime: &Runtime, network: &Network, installed_in: &[PathBuf]) -> Vec<Fault> {
    let mut names = network.binaries();
    names.extend(runtime.runs_loopback.then_some("loopback"));
    let holds = |folder: &Path, name: &str| files.locate(&folder.join(name)).is_file();
    let (mut faults, mut absent) = (Vec::new(), Vec::new());
    for name in names {
        let copies = Vec::from_iter(runtime.bin_dirs.iter().filter(|it| holds(it, name)).map(|it| it.join(name)));
        match &copies[..] {
            [] => absent.push(name),
            [first, rest @ ..] => faults.extend(unusable(files, first).or_else(|| impostor(files, name, first, rest))),
        }
    }
    let (runtime_name, searched) = (runtime.name, some_of(runtime.bin_dirs.iter().map(|folder| folder.display())));
    for folder in installed_in.iter().map(PathBuf::as_path).chain(KNOWN_DIRS.map(Path::new)) {
        let hidden: Vec<_> = absent.extract_if(.., |name| holds(folder, name)).collect();
        if let ([_, ..], Some(first)) = (&hidden[..], runtime.bin_dirs.first()) {
            let (hidden, folder) = (some_of(hidden), folder.display());
            faults.push(Fault::new(
                format!("{runtime_name} cannot see {hidden} in {folder}, since it looks only in {searched}"),
                format!("install with cni.binDir={}, or add {folder} to the runtime's plugin folders", first.display()),
            ));
        }
    }
    if !absent.is_empty() {
        faults.push(Fault::new(format!("{runtime_name} finds no {} in {searched}", some_of(absent)), REINSTALL));
    }
    faults
}

fn unusable(files: &Files, plugin: &Path) -> Option<Fault> {
    let (found, shown) = (files.locate(plugin), plugin.display());
    let metadata = found.metadata().ok()?;
    if metadata.len() == 0 {
        Some(Fault::new(format!("{shown} is empty"), format!("delete it, and {REINSTALL}")))
    } else if metadata.mode() & 0o111 == 0 {
        Some(Fault::new(format!("{shown} is not executable"), format!("chmod +x {shown}")))
    } else {
        let is_barred = statvfs(&found).is_ok_and(|disk| disk.flags().contains(FsFlags::ST_NOEXEC));
        let cause = format!("{} is on a file system that is mounted noexec", plugin.parent()?.display());
        is_barred.then(|| Fault::new(cause, "mount it with exec, or give the runtime and cni.binDir another folder"))
    }
}

/// The runtime takes the first copy, which may hide the one that install-cni keeps current.
fn impostor(files: &Files, name: &str, first: &Path, rest: &[PathBuf]) -> Option<Fault> {
    let is_installed = |plugin: &Path| files.locate(&plugin.with_file_name(INSTALL_RECORD)).exists();
    let installed = rest.iter().find(|it| is_our_plugin(name) && !is_installed(first) && is_installed(it))?;
    let content = |plugin: &Path| fs::read(files.locate(plugin)).ok();
    let cause = format!("{} is another program than {}, and hides it", first.display(), installed.display());
    (content(first) != content(installed)).then(|| Fault::new(cause, format!("delete {}", first.display())))
}
