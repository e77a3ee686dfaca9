//! The machine that a test runs the suite on, with a plugin that is a shell script.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use nix::sched::{CloneFlags, unshare};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const SUITE: &str = env!("CARGO_BIN_EXE_cni-conformance");

pub struct Machine {
    folder: TempDir,
}

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Machine {
    /// Moves the test's thread into namespaces of its own, so that even a leaky sandbox cannot reach the real machine.
    pub fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)
            .expect("these tests make namespaces: run them as root, or through scripts/unshare-root.sh");
        let machine = Self { folder: tempfile::tempdir().unwrap() };
        machine.shell("mount --make-rprivate /; for d in /run /var/lib /var/log; do mount -t tmpfs tmpfs $d; done");
        machine.shell("ip link set lo up; mkdir bin");
        machine.configure(json!({"type": "script"}));
        machine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn shell(&self, line: &str) -> String {
        let output = self.command("sh").args(["-ec", line]).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn configure(&self, mut config: Value) {
        config["cniVersion"] = "1.0.0".into();
        config["name"] = "pods".into();
        fs::write(self.path("net.conf"), config.to_string()).unwrap();
    }

    /// Installs a plugin that claims 0.4.0 and 1.0.0, runs `body` for every other verb, and then prints `{}`.
    pub fn plugin(&self, name: &str, body: &str) {
        let versions = json!({"cniVersion": "1.0.0", "supportedVersions": ["0.4.0", "1.0.0"]});
        let script =
            format!("#!/bin/bash\n[ \"$CNI_COMMAND\" = VERSION ] && exec echo '{versions}'\n{body}\necho {{}}\n");
        fs::write(self.path("source"), script).unwrap();
        // Were this process to hold the program open while another test forks, it could not be run.
        self.shell(&format!("install source bin/{name}"));
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path());
        command
    }

    /// The arguments of a run on this machine's configuration and plugins, and on the reference ones.
    pub fn arguments(&self, more: &str) -> Vec<String> {
        let reference = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.tools/cni");
        assert!(reference.join("ptp").is_file(), "the reference plugins are missing: run scripts/tools.sh test");
        let fixed = ["run", "--config", "net.conf", "--plugin-dir", "bin", "--plugin-dir", reference.to_str().unwrap()];
        fixed.into_iter().chain(more.split_whitespace()).map(str::to_owned).collect()
    }

    pub fn run(&self, more: &str) -> Run {
        self.command(SUITE).args(self.arguments(more)).output().unwrap().into()
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "{text}:\n{}{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
