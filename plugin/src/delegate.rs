//! Running another IPAM plugin.

use std::env;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use ipnetwork::IpNetwork;
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tortie_ipam::Family;

use crate::cni::{Attachment, CniResult, Command, process_variables};
use crate::config::{Document, pod_cidr_family};
use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
const UNSPECIFIED_FAILURE: u32 = 999;

/// Whom a call is about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// The same as our own call.
    Inherited,
    /// An attachment that is being reclaimed in passing.
    Other(&'a Attachment),
}

/// A plugin, and the config that it is to be given.
#[derive(Clone, Debug)]
pub struct Delegate {
    plugin: String,
    config: Document,
}

impl Delegate {
    /// `ipam` takes the place of the config's own, which may have changed since the address was given.
    pub fn new(document: &Document, ipam: Option<&Value>) -> Result<Self> {
        let mut config = document.clone();
        let section = ipam.or(document.root().value("ipam")?).cloned().unwrap_or_default();
        config.0.retain(|key, _| !key.eq_ignore_ascii_case("ipam"));
        config.0.insert("ipam".to_owned(), section);
        let plugin = config.root().section("ipam")?.text("type")?.unwrap_or_default();
        Ok(Self { plugin, config })
    }

    pub fn ipam(&self) -> Option<Value> {
        self.config.0.get("ipam").cloned()
    }

    pub fn is_host_local(&self) -> bool {
        self.plugin == "host-local"
    }

    pub fn uses_pod_cidr(&self) -> bool {
        !pod_cidr_slots(&mut self.config.clone()).is_empty()
    }

    pub fn with_pod_cidrs(mut self, cidr_of: impl Fn(Family) -> Result<IpNetwork>) -> Result<Self> {
        for (slot, family) in pod_cidr_slots(&mut self.config) {
            *slot = cidr_of(family)?.to_string().into();
        }
        Ok(self)
    }

    pub async fn add(&self) -> Result<CniResult> {
        let answer = self.run(Command::Add, Subject::Inherited).await?;
        let parsed = serde_json::from_slice(&answer).and_then(|value: Value| CniResult::parse(&value));
        match parsed {
            Ok(result) if result.ips.is_empty() => Err(self.unusable("gave no address; check its config")),
            Ok(result) => Ok(result),
            Err(error) => Err(self.unusable(&format!("gave a malformed result ({error}); check the plugin"))),
        }
    }

    /// Runs a command that has no result. These find an address by its container, so any subnet will do.
    pub async fn forward(&self, command: Command, subject: Subject<'_>) -> Result<()> {
        let mut ready = self.clone();
        for (slot, family) in pod_cidr_slots(&mut ready.config) {
            *slot = if family == Family::V4 { "0.0.0.0/0" } else { "::/0" }.into();
        }
        if let Subject::Other(_) = subject {
            ready.config.0.retain(|key, _| !matches!(key.as_str(), "prevResult" | "runtimeConfig"));
        }
        ready.run(command, subject).await.map(drop)
    }

    async fn run(&self, command: Command, subject: Subject<'_>) -> Result<Vec<u8>> {
        let mut process = tokio::process::Command::new(self.find()?);
        process.env("CNI_COMMAND", command.as_str()).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        die_with_us(&mut process);
        match (subject, process_variables("CNI_ARGS")) {
            (Subject::Other(other), _) => {
                process.env("CNI_CONTAINERID", &other.container_id).env("CNI_IFNAME", &other.interface);
                process.env("CNI_NETNS", "").env("CNI_ARGS", "");
            }
            // The reference plugins refuse keys that they do not know, such as the pod's name.
            (Subject::Inherited, Some(args)) if !args.contains("IgnoreUnknown=") => {
                process.env("CNI_ARGS", format!("IgnoreUnknown=1;{args}"));
            }
            (Subject::Inherited, _) => {}
        }
        let cannot_run = |error: std::io::Error| self.unusable(&format!("cannot be run: {error}; install it again"));
        let mut child = process.spawn().map_err(cannot_run)?;
        let input = Value::Object(self.config.0.clone()).to_string();
        let stdin = child.stdin.take();
        // A plugin that fails may do so without reading its input.
        let feed = async move {
            if let Some(mut stdin) = stdin {
                let _ = stdin.write_all(input.as_bytes()).await;
            }
        };
        let finished = tokio::time::timeout(TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
        let output = finished
            .map_err(|_| self.unusable("did not answer in 60 s; check what it depends on"))?
            .map_err(cannot_run)?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(&output)) }
    }

    pub fn find(&self) -> Result<PathBuf> {
        let path = process_variables("CNI_PATH").ok_or_else(|| {
            Error::Environment(format!("CNI_PATH is not set; set it to the folder that holds {:?}", self.plugin))
        })?;
        let folders = env::split_paths(&path).filter(|folder| !folder.as_os_str().is_empty());
        let mut candidates = folders.filter(|_| !self.plugin.contains('/')).map(|folder| folder.join(&self.plugin));
        // Not "not found": containerd takes a DEL that fails with those words for a success.
        candidates
            .find(|file| file.is_file())
            .ok_or_else(|| self.unusable(&format!("is not in CNI_PATH {path:?}; install it there")))
    }

    fn failure(&self, output: &Output) -> Error {
        let object: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let Some(message) = object["msg"].as_str() else {
            return self.unusable(&format!("ended with {} and no error object; see its standard error", output.status));
        };
        let details = object["details"].as_str().filter(|details| !details.is_empty());
        let code = object["code"].as_u64().and_then(|code| u32::try_from(code).ok()).filter(|code| *code > 0);
        Error::DelegateFailed {
            plugin: self.plugin.clone(),
            code: code.unwrap_or(UNSPECIFIED_FAILURE),
            message: details.map_or_else(|| message.to_owned(), |details| format!("{message}: {details}")),
        }
    }

    fn unusable(&self, problem: &str) -> Error {
        Error::DelegateUnusable { plugin: self.plugin.clone(), problem: problem.to_owned() }
    }
}

/// A delegate that outlived a killed ADD could take an address after the runtime's DEL.
#[expect(unsafe_code)]
fn die_with_us(process: &mut tokio::process::Command) {
    let parent = getpid();
    let tie = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { process.pre_exec(tie) };
}

/// Each `subnet` in `ipam` or its `ranges` that asks for a pod CIDR.
fn pod_cidr_slots(config: &mut Document) -> Vec<(&mut Value, Family)> {
    let mut slots = Vec::new();
    let mut pending: Vec<&mut Value> = config.0.get_mut("ipam").into_iter().collect();
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => {
                for (key, field) in fields {
                    match field.as_str().and_then(pod_cidr_family) {
                        Some(family) if key.eq_ignore_ascii_case("subnet") => slots.push((field, family)),
                        _ if key.eq_ignore_ascii_case("ranges") => pending.push(field),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    slots
}
