//! Temporary folders that go away however the test run ends.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

/// This process's folder, and the shell that removes it once our end of its standard input closes.
static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    // /var/tmp is on a real disk, which /tmp often is not.
    let parent = std::env::var_os("TORTIE_TEST_DIR").unwrap_or_else(|| "/var/tmp".into());
    let root = TempDir::with_prefix_in("tortie-test-", parent).expect("a scratch folder; set TORTIE_TEST_DIR").keep();
    let janitor = Command::new("sh")
        .args(["-c", r#"read -r _; rm -rf "$1" || { sleep 2; rm -rf "$1"; }"#, "janitor"])
        .arg(&root)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .expect("start sh");
    (root, janitor)
});

/// A new folder, which has the same path on every host.
pub fn scratch(purpose: &str) -> TempDir {
    TempDir::with_prefix_in(format!("{purpose}-"), &ROOT.0).expect("a scratch folder")
}
