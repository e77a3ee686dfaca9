//! One run of a plugin or of cnitool, and what came of it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{Host, Pod, output_with_input, plugin_dir, search_path};

#[derive(Clone)]
pub struct Call {
    program: PathBuf,
    arguments: Vec<String>,
    environment: BTreeMap<OsString, OsString>,
    input: Vec<u8>,
    host: Host,
}

impl Call {
    /// A program from [`plugin_dir`], or at an absolute path, with no `CNI_*` variable set.
    pub fn bare(host: &Host, program: impl AsRef<OsStr>) -> Self {
        let program = plugin_dir().join(program.as_ref());
        let environment = BTreeMap::from([("PATH".into(), search_path()), ("HOME".into(), "/var/lib/home".into())]);
        Self { program, arguments: Vec::new(), environment, input: Vec::new(), host: host.clone() }
    }

    /// The plugin that the config's `type` names.
    pub fn new(host: &Host, verb: &str, config: &Value) -> Self {
        let call = Self::bare(host, config["type"].as_str().expect("a config with a type"));
        call.env("CNI_COMMAND", verb).env("CNI_PATH", plugin_dir()).input(config.to_string())
    }

    pub fn pod(self, pod: &Pod) -> Self {
        let call =
            self.env("CNI_CONTAINERID", &pod.container_id).env("CNI_NETNS", &pod.netns).env("CNI_IFNAME", &pod.ifname);
        if pod.kubernetes.is_some() { call.env("CNI_ARGS", pod.cni_args()) } else { call }
    }

    pub fn program(self, program: impl AsRef<OsStr>) -> Self {
        Self { program: plugin_dir().join(program.as_ref()), ..self }
    }

    pub fn arg(mut self, argument: &str) -> Self {
        self.arguments.push(argument.to_owned());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.environment.remove(OsStr::new(name));
        self
    }

    /// Appends `KEY=value` to `CNI_ARGS`.
    pub fn cni_arg(self, pair: &str) -> Self {
        let before = self
            .environment
            .get(OsStr::new("CNI_ARGS"))
            .map_or("IgnoreUnknown=1".into(), |args| args.to_string_lossy());
        let args = format!("{before};{pair}");
        self.env("CNI_ARGS", args)
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn run(&self) -> Outcome {
        let mut command = self.command();
        let (output, elapsed) = self.host.enter(|| {
            let start = Instant::now();
            (output_with_input(&mut command, &self.input), start.elapsed())
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr), elapsed }
    }

    /// Starts it and gives it its input, for a test that will kill it or wait for it.
    pub fn spawn(&self) -> Child {
        self.host.enter(|| self.spawn_here(|_| {}))
    }

    /// The same, from a thread that has entered the host.
    pub fn spawn_here(&self, adjust: impl FnOnce(&mut Command)) -> Child {
        let mut command = self.command();
        adjust(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut child = command.spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(&self.input);
        child
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env_clear().envs(&self.environment);
        command
    }
}

#[derive(Clone, Debug)]
#[must_use = "a call may have failed"]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// From the start of the process to its end.
    pub elapsed: Duration,
}

impl Outcome {
    /// Asserts success, and returns the result: null if nothing was printed.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.status.success(), "the call failed ({}): {}{}", self.status, self.stdout, self.stderr);
        if self.stdout.trim().is_empty() { Value::Null } else { self.json() }
    }

    /// Asserts success, and returns the result's addresses without their prefix lengths.
    #[track_caller]
    pub fn ips(&self) -> Vec<IpAddr> {
        let result = self.ok();
        let ips = result["ips"].as_array().unwrap_or_else(|| panic!("the result has no ips: {result}"));
        ips.iter().map(|ip| ip["address"].as_str().unwrap().split('/').next().unwrap().parse().unwrap()).collect()
    }

    /// Asserts success with exactly one address.
    #[track_caller]
    pub fn ip(&self) -> IpAddr {
        let ips = self.ips();
        assert_eq!(ips.len(), 1, "{ips:?}");
        ips[0]
    }

    /// Asserts a CNI error object with this code, whose message has each of these texts.
    #[track_caller]
    pub fn fails(&self, code: u64, mentions: &[&str]) {
        let (found, message) = self.error();
        assert_eq!(found, code, "{message}");
        for text in mentions {
            assert!(message.contains(text), "the message does not mention {text:?}: {message}");
        }
    }

    /// Asserts a CNI error object, and returns its code and message.
    #[track_caller]
    pub fn error(&self) -> (u64, String) {
        assert_eq!(self.status.code(), Some(1), "expected a failure: {}{}", self.stdout, self.stderr);
        let error = self.json();
        match (&error["cniVersion"], error["code"].as_u64(), error["msg"].as_str()) {
            (Value::String(_), Some(code), Some(message)) if !message.is_empty() => (code, message.to_owned()),
            _ => panic!("not a CNI error object: {error}"),
        }
    }

    #[track_caller]
    fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("standard output is not JSON ({error}): {}{}", self.stdout, self.stderr),
        }
    }
}
