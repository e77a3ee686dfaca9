//! Executes a network's plugins as section 3 of the specification tells a runtime to.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::{AddResult, Call, Network, PluginConfig, Reply, Verb, Version};
use crate::kernel::Netns;
use crate::verdict::Verdict;

/// The parameters of one attachment.
#[derive(Clone)]
pub struct Pod {
    pub container_id: String,
    pub netns: Netns,
    pub ifname: String,
    pub args: Vec<String>,
}

impl Pod {
    /// Plugins built on libcni refuse a key that they do not know, unless told not to.
    pub fn add_optional_arg(&mut self, pair: String) {
        if !self.args.iter().any(|pair| pair.starts_with("IgnoreUnknown=")) {
            self.args.insert(0, "IgnoreUnknown=1".to_owned());
        }
        self.args.push(pair);
    }
}

#[derive(Clone)]
pub struct Runtime {
    pub network: Network,
    pub version: Version,
    pub plugin_dirs: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub capability_args: Map<String, Value>,
    pub timeout: Duration,
    /// Calls are traced, and their times mean nothing.
    pub measures_memory: bool,
    /// The DEL that each ADD is still owed. Clones share it.
    pub owed: Arc<Mutex<Vec<Call>>>,
}

impl Runtime {
    pub fn at(&self, version: Version) -> Self {
        Self { version, ..self.clone() }
    }

    pub fn find(&self, binary: &str) -> Option<PathBuf> {
        let is_executable =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        self.plugin_dirs.iter().map(|dir| dir.join(binary)).find(is_executable)
    }

    /// The plugins that run at this version: before there were lists, only the first.
    pub fn plugins(&self) -> Vec<&PluginConfig> {
        self.network.plugins().take(if self.version.has_chaining() { usize::MAX } else { 1 }).collect()
    }

    pub fn version_call(&self, plugin: &PluginConfig) -> Call {
        let config = Map::from_iter([("cniVersion".to_owned(), self.version.as_str().into())]);
        Call { config, ..self.network_call(plugin, Verb::Version).without_env("CNI_PATH") }
    }

    /// A call about the whole network, with no attachment's parameters.
    pub fn network_call(&self, plugin: &PluginConfig, verb: Verb) -> Call {
        let path: Vec<_> = self.plugin_dirs.iter().map(|dir| dir.to_string_lossy()).collect();
        let program = self.find(&plugin.binary).unwrap_or_default();
        Call { program, env: self.env.clone(), config: plugin.keys.clone(), raw_input: None }
            .with_env("CNI_COMMAND", verb.as_str())
            .with_env("CNI_PATH", &path.join(":"))
            .with_key("cniVersion", self.version.as_str())
            .with_key("name", self.network.name.as_str())
            .without_key("capabilities")
    }

    pub fn pod_call(&self, plugin: &PluginConfig, verb: Verb, pod: &Pod, previous: Option<&AddResult>) -> Call {
        let mut call = (self.network_call(plugin, verb))
            .with_env("CNI_CONTAINERID", &pod.container_id)
            .with_env("CNI_NETNS", pod.netns.path())
            .with_env("CNI_IFNAME", &pod.ifname)
            .with_env("CNI_ARGS", &pod.args.join(";"));
        call.env.retain(|name, value| !(name.starts_with("CNI_") && value.is_empty()));
        let mut granted = self.capability_args.clone();
        granted.retain(|name, _| plugin.keys.get("capabilities").is_some_and(|declared| declared[name] == true));
        if !granted.is_empty() {
            call = call.with_key("runtimeConfig", granted);
        }
        match previous {
            Some(result) => call.with_key("prevResult", result.0.clone()),
            None => call,
        }
    }

    /// Runs one call, and keeps account of the DELs that it makes due or settles.
    pub fn execute(&self, call: &Call) -> Verdict<Reply> {
        let reply = if self.measures_memory { call.trace(self.timeout) } else { call.execute(self.timeout) };
        let success = reply.as_ref().ok().filter(|reply| reply.status.success());
        match call.variable("CNI_COMMAND") {
            "ADD" => {
                let del = call.clone().with_env("CNI_COMMAND", "DEL").without_key("prevResult");
                let result = success.and_then(|reply| reply.object().ok());
                self.owed().push(match result.filter(|_| self.version.gives_del_the_result()) {
                    Some(result) => del.with_key("prevResult", result),
                    None => del,
                });
            }
            // A DEL that was not told of the namespace may have left the interface.
            "DEL" if success.is_some() && call.env.contains_key("CNI_NETNS") => {
                self.owed().retain(|del| (&del.program, &del.env) != (&call.program, &call.env));
            }
            _ => {}
        }
        reply
    }

    /// Sends every DEL that is owed, so that nothing stays booked in a datastore. Gives up on a plugin that hangs.
    pub fn settle(&self) {
        let owed = std::mem::take(&mut *self.owed());
        for del in owed.iter().rev() {
            let started = Instant::now();
            if del.execute(self.timeout).is_err() && started.elapsed() >= self.timeout {
                break;
            }
        }
    }

    /// The reply of the last plugin, or of the first that fails.
    pub fn try_add(&self, pod: &Pod) -> Verdict<Reply> {
        let mut reply = self.execute(&self.pod_call(&self.network.first, Verb::Add, pod, None))?;
        for plugin in self.plugins().into_iter().skip(1) {
            if reply.status.success() {
                reply = self
                    .execute(&self.pod_call(plugin, Verb::Add, pod, Some(&AddResult(reply.object()?))))?
                    .after(&reply);
            }
        }
        Ok(reply)
    }

    pub fn add(&self, pod: &Pod) -> Verdict<AddResult> {
        Ok(AddResult(self.try_add(pod)?.succeeded()?.object()?))
    }

    pub fn try_del(&self, pod: &Pod, result: Option<&AddResult>) -> Verdict<Reply> {
        let result = result.filter(|_| self.version.gives_del_the_result());
        self.until_failure(self.plugins().into_iter().rev().map(|plugin| self.pod_call(plugin, Verb::Del, pod, result)))
    }

    pub fn del(&self, pod: &Pod, result: Option<&AddResult>) -> Verdict {
        self.try_del(pod, result)?.succeeded().map(drop)
    }

    pub fn try_check(&self, pod: &Pod, result: &AddResult) -> Verdict<Reply> {
        self.until_failure(self.network.plugins().map(|plugin| self.pod_call(plugin, Verb::Check, pod, Some(result))))
    }

    pub fn try_status(&self) -> Verdict<Reply> {
        self.until_failure(self.network.plugins().map(|plugin| self.network_call(plugin, Verb::Status)))
    }

    pub fn gc_call(&self, plugin: &PluginConfig, valid: &[&Pod]) -> Call {
        let valid: Value =
            valid.iter().map(|pod| json!({"containerID": pod.container_id, "ifname": pod.ifname})).collect();
        // The text tagged as 1.1.0 has the second name, which was later corrected; libcni sends both.
        (self.network_call(plugin, Verb::Gc))
            .with_key("cni.dev/valid-attachments", valid.clone())
            .with_key("cni.dev/attachments", valid)
    }

    /// Every plugin runs, even after one has failed.
    pub fn gc(&self, valid: &[&Pod]) -> Verdict<Vec<Reply>> {
        let replies: Vec<_> = self.network.plugins().map(|plugin| self.execute(&self.gc_call(plugin, valid))).collect();
        replies.into_iter().map(|reply| reply?.succeeded()).collect()
    }

    fn until_failure(&self, calls: impl Iterator<Item = Call>) -> Verdict<Reply> {
        let mut last: Option<Reply> = None;
        for call in calls {
            let reply = last.iter().fold(self.execute(&call)?, Reply::after);
            if !last.insert(reply).status.success() {
                break;
            }
        }
        last.ok_or_else(|| std::io::Error::other("the network has no plugin").into())
    }

    fn owed(&self) -> MutexGuard<'_, Vec<Call>> {
        self.owed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
