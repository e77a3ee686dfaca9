//! One execution of one plugin.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Map, Value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::verdict::{Stop, Verdict, require};

/// Of each output stream, only this much is kept.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_EXCERPT_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Add,
    Del,
    Check,
    Status,
    Gc,
    Version,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Add => "ADD",
            Self::Del => "DEL",
            Self::Check => "CHECK",
            Self::Status => "STATUS",
            Self::Gc => "GC",
            Self::Version => "VERSION",
        }
    }
}

/// A call as plain data, so that a check can spoil any part of it.
#[derive(Clone)]
pub struct Call {
    pub program: PathBuf,
    pub env: BTreeMap<String, String>,
    pub config: Map<String, Value>,
    /// Sent instead of `config`.
    pub raw_input: Option<&'static str>,
}

#[derive(Debug)]
pub struct Reply {
    /// The plugin and the verb, for messages.
    pub label: String,
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub cost: Cost,
}

/// Of a plugin, and of those before it in its list.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// From the start of each process to its end.
    pub time: Duration,
    /// Only of traced calls.
    pub peak_kib: u64,
}

impl Call {
    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    pub fn with_key(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config.insert(key.to_owned(), value.into());
        self
    }

    pub fn without_key(mut self, key: &str) -> Self {
        self.config.remove(key);
        self
    }

    pub fn variable(&self, name: &str) -> &str {
        self.env.get(name).map_or("", String::as_str)
    }

    /// Runs the plugin in the calling thread's namespaces. Not ending in time fails whichever check made the call.
    pub(super) fn execute(&self, timeout: Duration) -> Verdict<Reply> {
        let (label, input, mut command) = (self.label(), self.input(), Command::from(self.command()));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let started = Instant::now();
            let mut child =
                command.spawn().map_err(|error| Stop::Fail(format!("{label} cannot be started: {error}")))?;
            let group = child.id().map(|id| Pid::from_raw(id.cast_signed()));
            let Ok(ended) = tokio::time::timeout(timeout, converse(&mut child, &input)).await else {
                // The group holds the delegates too. It may have ended by itself just now.
                let _ = group.map(|group| killpg(group, Signal::SIGKILL));
                child.wait().await?;
                return Err(Stop::Fail(format!("{label} did not end within {} s and was killed", timeout.as_secs())));
            };
            let (status, stdout, stderr) = ended?;
            let cost = Cost { time: started.elapsed(), ..Cost::default() };
            Ok(Reply { label, status, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned(), cost })
        })
    }

    pub(super) fn trace(&self, timeout: Duration) -> Verdict<Reply> {
        let (Output { status, stdout, .. }, peak_kib) = super::traced::run(self.command(), &self.input(), timeout)?;
        Ok(Reply {
            label: self.label(),
            status,
            stdout,
            stderr: String::new(),
            cost: Cost { peak_kib, ..Cost::default() },
        })
    }

    fn label(&self) -> String {
        format!("{} {}", self.program.file_name().unwrap_or_default().display(), self.variable("CNI_COMMAND"))
    }

    fn input(&self) -> String {
        self.raw_input.map_or_else(|| Value::from(self.config.clone()).to_string(), str::to_owned)
    }

    fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.env_clear().envs(&self.env).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

async fn converse(child: &mut Child, input: &str) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
    let stdin = child.stdin.take();
    let feed = async {
        // A plugin may answer without reading, which closes the pipe.
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let ((), stdout, stderr) = tokio::join!(feed, drain(child.stdout.take()), drain(child.stderr.take()));
    Ok((child.wait().await?, stdout?, stderr?))
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut kept).await?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(kept)
}

impl Reply {
    pub(super) fn after(self, Self { cost: before, .. }: &Self) -> Self {
        Self {
            cost: Cost { time: before.time + self.cost.time, peak_kib: before.peak_kib.max(self.cost.peak_kib) },
            ..self
        }
    }

    pub fn succeeded(self) -> Verdict<Self> {
        require!(self.status.success(), "{} failed ({}): {}", self.label, self.status, self.complaint());
        Ok(self)
    }

    /// A crash is not a refusal.
    pub fn refused(self) -> Verdict<Self> {
        require!(!self.status.success(), "{} succeeded", self.label);
        require!(self.status.signal().is_none(), "{} crashed ({})", self.label, self.status);
        Ok(self)
    }

    pub fn silent(self) -> Verdict {
        require!(self.stdout.trim_ascii().is_empty(), "{} printed: {}", self.label, self.printed());
        Ok(())
    }

    /// Standard output, which must be one JSON object and nothing else.
    pub fn object(&self) -> Verdict<Map<String, Value>> {
        serde_json::from_slice(&self.stdout).map_err(|error| {
            Stop::Fail(format!("{} did not print one JSON object ({error}): {}", self.label, self.printed()))
        })
    }

    pub fn error_code(&self) -> Option<u64> {
        self.object().ok()?.get("code")?.as_u64()
    }

    /// The error object's `msg` and `details`.
    pub fn error_text(&self) -> Option<String> {
        let object = self.object().ok()?;
        let parts: Vec<&str> = ["msg", "details"].iter().filter_map(|key| object.get(*key)?.as_str()).collect();
        (!parts.is_empty()).then(|| parts.join(": "))
    }

    /// The best account of a failure that the plugin gave, cut to fit a report.
    pub fn complaint(&self) -> String {
        match self.error_text() {
            Some(text) => excerpt(&text),
            None if self.stdout.trim_ascii().is_empty() => excerpt(self.stderr.trim().lines().last().unwrap_or("")),
            None => self.printed(),
        }
    }

    fn printed(&self) -> String {
        excerpt(&String::from_utf8_lossy(&self.stdout))
    }
}

fn excerpt(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(MAX_EXCERPT_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None if text.is_empty() => "(nothing)".to_owned(),
        None => text.to_owned(),
    }
}
