//! install-cni on a host, with scratch folders in place of its mounts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{ApiServer, Daemon, Host, binary, reference_plugins, scratch, snapshot};

pub struct Installer {
    pub host: Host,
    dir: TempDir,
    environment: BTreeMap<String, OsString>,
}

impl Installer {
    pub const REFERENCE_PLUGINS: [&str; 5] = ["bandwidth", "host-local", "loopback", "portmap", "tuning"];

    /// An init container outside any pod, with the binaries of the image in `source` and empty host folders.
    pub fn new(host: &Host) -> Self {
        let mut installer = Self { host: host.clone(), dir: scratch("installer"), environment: BTreeMap::new() };
        for folder in ["source", "account", "tls", "host/bin", "host/conf"] {
            fs::create_dir_all(installer.path(folder)).unwrap();
        }
        symlink(binary("tortie"), installer.path("source/tortie")).unwrap();
        for name in Self::REFERENCE_PLUGINS {
            symlink(reference_plugins().join(name), installer.path("source").join(name)).unwrap();
        }
        installer.set("SLEEP", "false").set("KUBERNETES_NODE_NAME", host.name()).set("CHECK_INTERVAL", "100ms");
        for (name, path) in [("CNI_NET_DIR", "host/conf"), ("TLS_ASSETS_DIR", "tls"), ("STATUS_FILE", "status")] {
            installer.set(name, installer.path(path));
        }
        installer
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// Replaces a file in one step, as the kubelet does in a mounted volume.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(relative)).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    pub fn config(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(&format!("host/conf/{name}"))).unwrap()
    }

    pub fn host_files(&self) -> BTreeMap<String, String> {
        snapshot(&self.path("host"))
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.environment.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.environment.remove(name);
        self
    }

    /// Puts it in a new pod of this kube-system account, with the token that a kubelet would mount.
    pub fn enter_pod(&mut self, api: &ApiServer, pod: &str, account: &str) {
        let spec = json!({"nodeName": "node.internal", "serviceAccountName": account, "containers": [{"name": "c", "image": "none"}]});
        let system = "/api/v1/namespaces/kube-system";
        api.must("POST", &format!("{system}/pods"), &json!({"metadata": {"name": pod}, "spec": spec}));
        let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}}});
        let reply = api.must("POST", &format!("{system}/serviceaccounts/{account}/token"), &request);
        self.write("account/token", reply["status"]["token"].as_str().unwrap());
        self.write("account/ca.crt", fs::read(api.authority().ca_file()).unwrap());
        self.write("account/namespace", "kube-system");
        self.set("KUBERNETES_SERVICE_HOST", api.address().ip().to_string());
        self.set("KUBERNETES_SERVICE_PORT", api.address().port().to_string());
    }

    pub fn command(&self) -> Command {
        self.command_of(&binary("install-cni"))
    }

    /// The same with another copy of install-cni.
    pub fn command_of(&self, program: &Path) -> Command {
        let mut command = self.host.command(program);
        command.envs(&self.environment);
        for (flag, folder) in [
            ("--bin-dir", "host/bin"),
            ("--secondary-bin-dir", "host/second"),
            ("--conf-dir", "host/conf"),
            ("--source-dir", "source"),
            ("--service-account-dir", "account"),
        ] {
            command.arg(flag).arg(self.path(folder));
        }
        command
    }

    /// Returns the log of a run that must succeed.
    #[track_caller]
    pub fn install(&self) -> String {
        log_of(&mut self.command(), 0)
    }

    #[track_caller]
    pub fn uninstall(&self) -> String {
        log_of(self.command().arg("uninstall"), 0)
    }

    /// Asserts that a run fails with a message that has each of these texts, and changes nothing on the host.
    #[track_caller]
    pub fn refuses(&self, mentions: &[&str]) {
        let before = self.host_files();
        let log = log_of(&mut self.command(), 1);
        let error = log.lines().last().unwrap();
        assert!(mentions.iter().all(|text| error.contains(text)), "expected {mentions:?} in: {error}");
        assert_eq!(self.host_files(), before);
    }

    /// Starts it as a sidecar, and waits until it is ready.
    pub fn sidecar(&self) -> Daemon {
        let mut command = self.command();
        command.env("SLEEP", "true");
        let mut sidecar = self.host.spawn(command);
        sidecar.wait_until("to be ready", || self.readiness().is_ok());
        sidecar
    }

    /// The readiness probe's verdict.
    pub fn readiness(&self) -> Result<(), String> {
        let output = self.command().arg("ready").output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
    }
}

#[track_caller]
fn log_of(command: &mut Command, exit_code: i32) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(exit_code), "{log}");
    log
}
