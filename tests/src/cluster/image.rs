//! Image archives, made with no registry and no builder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{run, scratch, tool, workspace};

/// The sandbox image, and every test pod's. Unless given a command, it waits to be stopped.
pub const BUSYBOX: &str = "localhost/busybox:test";

/// The archive that `make image` builds.
pub fn tortie_image() -> PathBuf {
    let archive = workspace().join("dist/tortie-image.tar");
    assert!(archive.is_file(), "{} is missing: run make image", archive.display());
    archive
}

pub(super) fn busybox_image() -> &'static Path {
    static ARCHIVE: LazyLock<PathBuf> = LazyLock::new(|| {
        let root = scratch("busybox");
        let bin = root.path().join("bin");
        fs::create_dir(&bin).unwrap();
        run(Command::new("cp").arg(tool("busybox")).arg(&bin));
        for applet in run(Command::new(tool("busybox")).arg("--list")).lines().filter(|name| *name != "busybox") {
            std::os::unix::fs::symlink("busybox", bin.join(applet)).unwrap();
        }
        let config = json!({"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 1000d & wait"]});
        pack_image(BUSYBOX, root.path(), config)
    });
    &ARCHIVE
}

/// An archive of an image whose one layer is the folder `root`.
pub fn pack_image(name: &str, root: &Path, config: Value) -> PathBuf {
    let folder = scratch("image").keep();
    run(Command::new("tar").arg("-C").arg(root).arg("-cf").arg(folder.join("layer.tar")).arg("."));
    let digest = format!("sha256:{}", &run(Command::new("sha256sum").arg(folder.join("layer.tar")))[..64]);
    let image = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [digest]},
    });
    let manifest = json!([{"RepoTags": [name], "Config": "image.json", "Layers": ["layer.tar"]}]);
    fs::write(folder.join("image.json"), image.to_string()).unwrap();
    fs::write(folder.join("manifest.json"), manifest.to_string()).unwrap();
    run(Command::new("tar").current_dir(&folder).args(["-cf", "all.tar", "manifest.json", "image.json", "layer.tar"]));
    folder.join("all.tar")
}
