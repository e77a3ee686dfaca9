//! What a release ships, used as someone without the checkout would.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use tortie_tests::cluster::tortie_image;
use tortie_tests::{Host, Installer, Node, full_run, run, scratch, search_path, workspace};

use crate::{CONFIG, template};

fn shell(folder: &Path, line: &str, argument: &Path) -> String {
    run(Command::new("bash").args(["-eo", "pipefail", "-c", line, "bash"]).arg(argument).current_dir(folder))
}

/// Installs with the install-cni in `folder`, which finds the plugin beside itself, and pings between two pods.
fn assert_networks_pods(folder: &Path, chain: &[&str]) {
    let node = Node::new(Host::new("node"));
    let host = Installer::new(&node);
    let mut install = node.command(folder.join("install-cni"));
    install.env("SLEEP", "false").env("CNI_NETWORK_CONFIG", template("tortie", chain).to_string());
    run(install.arg("--bin-dir").arg(host.path("host/bin")).arg("--conf-dir").arg(host.path("host/conf")));

    assert!(["tortie-node", "tortiectl"].iter().all(|name| !host.path("host/bin").join(name).exists()));

    let pods = [node.sandbox(), node.sandbox()];
    let add = |pod| node.cnitool("add", &host.config(CONFIG), pod).env("CNI_PATH", host.path("host/bin")).run().ip();
    let addresses = pods.each_ref().map(add);
    pods[0].enter(|| run(Command::new(tortie_tests::tool("ping")).args(["-c1", "-w30", &addresses[1].to_string()])));
}

#[test]
fn the_archive_matches_its_checksums_and_networks_pods() {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let name = format!("tortie-{}-linux-{arch}", env!("CARGO_PKG_VERSION"));
    let (archive, unpacked) = (workspace().join(format!("dist/{name}.tar.gz")), scratch("archive"));
    shell(&workspace().join("dist"), r#"sha256sum --check "$1.sha256""#, &archive);
    shell(unpacked.path(), r#"tar -xf "$1"; cd tortie-*; sha256sum --check SHA256SUMS"#, &archive);
    shell(&unpacked.path().join(&name), "./tortie-node --version; ./kubectl-tortie --version", &archive);
    assert_networks_pods(&unpacked.path().join(name), &["portmap"]);
}

#[test]
fn the_image_is_under_25_mb_and_every_command_in_it_runs_with_nothing_else() {
    let unpacked = scratch("image");
    let unpack = r#"tar -xf "$1"; cat manifest.json"#;
    let manifest: serde_json::Value = serde_json::from_str(&shell(unpacked.path(), unpack, &tortie_image())).unwrap();
    assert_eq!(manifest[0]["RepoTags"], json!([concat!("localhost/tortie:", env!("CARGO_PKG_VERSION"))]));
    let compressed: u64 = shell(unpacked.path(), r#"gzip -c "$1" | wc -c"#, &tortie_image()).trim().parse().unwrap();
    assert!(compressed <= 25_000_000, "{compressed} bytes");

    for layer in manifest[0]["Layers"].as_array().unwrap() {
        shell(unpacked.path(), r#"mkdir -p root; tar -C root -xf "$1""#, Path::new(layer.as_str().unwrap()));
    }
    let host = Host::new("container");
    let in_image = |path: &str| {
        let mut chroot = host.command("chroot");
        chroot.arg(unpacked.path().join("root")).arg(path);
        chroot
    };
    for path in ["/opt/cni/bin/install-cni", "/opt/cni/bin/install", "/install-cni.sh"] {
        assert!(run(in_image(path).arg("--version")).starts_with("install-cni"));
    }
    for name in ["tortie-node", "tortiectl", "kubectl-tortie"] {
        assert!(run(in_image(&format!("/usr/local/bin/{name}")).arg("--version")).contains(env!("CARGO_PKG_VERSION")));
    }
    for name in Installer::REFERENCE_PLUGINS.iter().chain(&["tortie", "tortie-ipam", "calico", "calico-ipam"]) {
        assert!(run(in_image(&format!("/opt/cni/bin/{name}")).env("CNI_COMMAND", "VERSION")).contains("1.0.0"));
    }
}

/// It compiles the last commit from nothing, so only `make test-full` goes past the first line.
#[test]
fn cargo_install_from_git_gives_a_plugin_that_networks_pods() {
    if !full_run() {
        // Written directly, since the test runner swallows what `eprintln!` prints.
        let note = b"skipped: make test-full tries cargo install --git\n";
        return std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
    }
    let root = scratch("cargo-install");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root.path()).env("PATH", search_path()).env("CARGO_TARGET_DIR", root.path().join("target"));
    cargo.args(["install", "--locked", "--root=.", "--git", &format!("file://{}", workspace().display())]);
    run(cargo.args(["tortie", "install-cni"]));
    assert_networks_pods(&root.path().join("bin"), &[]);
}
