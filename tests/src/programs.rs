//! Finds the programs that tests run, and runs them.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::scratch;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Whether to run the long form of each test, as `make test-full` asks.
pub fn full_run() -> bool {
    env::var_os("TORTIE_TEST_FULL").is_some_and(|value| !value.is_empty() && value != "0")
}

/// A `PATH` that has the installed tools first.
pub fn search_path() -> OsString {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let folders = [workspace().join(".tools/bin")].into_iter().chain(env::split_paths(&inherited));
    env::join_paths(folders.chain(["/usr/sbin".into(), "/sbin".into()])).unwrap()
}

/// Where a third-party program is. A path is returned as it is.
pub fn tool(name: impl AsRef<Path>) -> PathBuf {
    let name = name.as_ref();
    let found = env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{} is missing: run scripts/tools.sh test", name.display()))
}

/// The folder of the reference CNI plugins.
pub fn reference_plugins() -> PathBuf {
    let folder = workspace().join(".tools/cni");
    assert!(folder.join("ptp").is_file(), "the reference plugins are missing: run scripts/tools.sh test");
    folder
}

/// One of our binaries: from `$TORTIE_BIN_DIR`, or else a debug build that is brought up to date first.
pub fn binary(package: &str) -> PathBuf {
    let path = match env::var_os("TORTIE_BIN_DIR") {
        Some(folder) => workspace().join(folder).join(package),
        None => debug_build(package),
    };
    assert!(path.is_file(), "{} is missing: run make dist, or unset TORTIE_BIN_DIR", path.display());
    path
}

fn debug_build(package: &str) -> PathBuf {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.contains(package) {
        let mut cargo = Command::new(env!("CARGO"));
        // Cargo set these for the test. Some build scripts would take them for a change, and run again.
        for (name, _) in
            env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
        run(cargo.args(["build", "--package", package]).env("PATH", search_path()).current_dir(workspace()));
        built.insert(package.to_owned());
    }
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into())).join("debug").join(package)
}

/// A CNI folder as a node would have it: the plugin under its four names, and the reference plugins.
pub fn plugin_dir() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let (plugin, folder) = (binary("tortie"), scratch("cni-bin").keep());
        for name in ["tortie", "tortie-ipam", "calico", "calico-ipam"] {
            std::os::unix::fs::symlink(&plugin, folder.join(name)).unwrap();
        }
        for entry in reference_plugins().read_dir().unwrap().flatten() {
            std::os::unix::fs::symlink(entry.path(), folder.join(entry.file_name())).unwrap();
        }
        folder
    });
    &FOLDER
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    run_with_input(command, b"")
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> String {
    let output = output_with_input(command, input.as_ref());
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let (program, arguments) = (command.get_program(), command.get_args().collect::<Vec<_>>());
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{program:?} {arguments:?}: {}\n{stdout}{stderr}", output.status);
    stdout
}

/// Runs a command that reads its input before it writes much. It need not read all of it.
pub fn output_with_input(command: &mut Command, input: &[u8]) -> Output {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

/// Kills a program as soon as it writes a line to standard error that `is_last` accepts. Returns whether that cut it
/// short. One that ends by itself must succeed.
#[track_caller]
pub fn kill_at_line(command: &mut Command, mut is_last: impl FnMut(&str) -> bool) -> bool {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut lines, mut said) = (BufReader::new(child.stderr.take().unwrap()).lines(), Vec::new());
    if lines.by_ref().map(Result::unwrap).inspect(|line| said.push(line.clone())).any(|line| is_last(&line)) {
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    assert!(status.code().is_none_or(|code| code == 0), "{command:?} ended with {status}: {said:#?}");
    status.code().is_none()
}

/// Writes a program, such as a shell script.
///
/// Another process does the writing. Had this one the file open while another thread forked, running it could fail
/// with "text file busy".
pub fn write_executable(path: &Path, content: &str) {
    run_with_input(Command::new("sh").args(["-c", r#"cat >"$1" && chmod +x "$1""#, "sh"]).arg(path), content);
}
