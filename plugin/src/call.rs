//! One call from a runtime, from its variables and config to its answer and its log line.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use log::Level;
use serde_json::{Value, json};
use tortie_attachments::socket::CallReport;

use crate::cni::{Attachment, CniArgs, CniResult, Command, Version, attachment_in, process_variables};
use crate::config::{self, Basics, Document, LogSettings};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::persona::Persona;
use crate::{logging, verbs};

/// Well inside the kubelet's two minutes for a runtime request.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(100);
const INTERNAL_ERROR: u32 = 999;

/// What a call about one attachment was given.
pub struct Target {
    pub attachment: Attachment,
    pub netns: Option<String>,
    pub args: CniArgs,
}

pub fn serve(persona: Persona) -> ExitCode {
    let started = Instant::now();
    std::panic::set_hook(Box::new(|panic| {
        print(&error_object(Version::LATEST.as_str(), INTERNAL_ERROR, &format!("{panic}; please report this bug")));
    }));
    let command = Command::from_environment(&process_variables);
    let document =
        if io::stdin().is_terminal() { Document::read(io::empty()) } else { Document::read(io::stdin().lock()) };
    let readable = document.as_ref().ok();
    let asked = readable.and_then(|document| document.root().text("cniVersion").ok().flatten());
    if matches!(command, Ok(Command::Version)) {
        let version = asked.as_deref().unwrap_or(Version::LATEST.as_str());
        return print(&json!({ "cniVersion": version, "supportedVersions": Version::ALL.map(Version::as_str) }));
    }
    logging::start(Some(LogSettings::parse(readable.unwrap_or(&Document::default()))));
    let subject = subject(persona, readable);
    let default_version = if readable.is_some() { Version::IMPLIED } else { Version::LATEST };
    let version = asked.as_deref().unwrap_or(default_version.as_str());
    let state_dir = readable.filter(|_| command.is_ok()).and_then(|document| config::state_dir(document).ok());

    let outcome = command.and_then(|command| block_on(dispatch(persona, command, &document?))?);
    state_dir.inspect(|state_dir| report(state_dir, started.elapsed(), outcome.as_ref().err()));
    let duration = format!("duration={:.1}ms", started.elapsed().as_secs_f64() * 1000.0);
    match outcome {
        Ok(None) => {
            logging::finish(Level::Info, &format!("{subject} outcome=ok {duration}"));
            ExitCode::SUCCESS
        }
        Ok(Some((result, version))) => {
            let addresses: Vec<String> = result.addresses().iter().map(ToString::to_string).collect();
            logging::finish(Level::Info, &format!("{subject} outcome=ok {duration} addresses={}", addresses.join(",")));
            print(&result.render(version))
        }
        Err(error) => {
            let (code, message) = (error.code(), tortie_datastore::printable(&error.to_string()));
            logging::finish(Level::Error, &format!("{subject} outcome=error {duration} code={code} error={message:?}"));
            print(&error_object(version, code, &message));
            ExitCode::FAILURE
        }
    }
}

fn report(state_dir: &Path, duration: Duration, error: Option<&Error>) {
    let command = process_variables("CNI_COMMAND").unwrap_or_default();
    // With no agent there is nobody to tell.
    let _ =
        CallReport { command, microseconds: duration.as_micros() as u64, code: error.map(Error::code) }.send(state_dir);
}

/// Runs a call's work on this thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let failed = |source: io::Error| tortie_wiring::Error::Kernel { step: "start an event loop".to_owned(), source };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let outcome = runtime.block_on(work);
    // Dropping it would wait for any name look-up that timed out, and the process is about to end.
    std::mem::forget(runtime);
    Ok(outcome)
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Error::TryLater(format!("gave up after {} s; check the datastore and the node's load", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

async fn dispatch(persona: Persona, command: Command, document: &Document) -> Result<Option<(CniResult, Version)>> {
    let basics = Basics::parse(document, persona, &process_variables)?;
    let version = basics.version;
    command.check(version, &process_variables)?;
    let node = &Node::open(basics)?;
    // Boxed, so that a call touches only the memory of its own command.
    match command {
        Command::Add => {
            return Ok(Some((Box::pin(verbs::add(node, document, &target(node, command)?)).await?, version)));
        }
        Command::Del => within(CALL_TIMEOUT, Box::pin(verbs::del(node, document, &target(node, command)?))).await?,
        Command::Check => within(CALL_TIMEOUT, Box::pin(verbs::check(node, document, &target(node, command)?))).await?,
        Command::Gc => within(CALL_TIMEOUT, Box::pin(verbs::gc(node, document))).await?,
        Command::Status => {
            let ready = within(CALL_TIMEOUT, Box::pin(verbs::status(node, document))).await;
            ready.map_err(|cause| Error::NotReady(Box::new(cause)))?;
        }
        Command::Version => {}
    }
    Ok(None)
}

fn target(node: &Node, command: Command) -> Result<Target> {
    let attachment = attachment_in(&node.basics.network, &process_variables)?;
    let (args, fault) = cni_args();
    match fault {
        Some(fault) if command == Command::Del => log::warn!("{fault}"),
        Some(fault) => return Err(fault),
        None => {}
    }
    Ok(Target { attachment, netns: process_variables("CNI_NETNS"), args })
}

fn cni_args() -> (CniArgs, Option<Error>) {
    CniArgs::parse(&process_variables("CNI_ARGS").unwrap_or_default())
}

/// Who called for what, as the log line begins.
fn subject(persona: Persona, document: Option<&Document>) -> String {
    let fields = [
        ("command", process_variables("CNI_COMMAND")),
        ("plugin", Some(persona.name().to_owned())),
        ("network", document.and_then(|document| document.root().text("name").ok()?)),
        ("container", process_variables("CNI_CONTAINERID")),
        ("interface", process_variables("CNI_IFNAME")),
        ("pod", cni_args().0.pod.map(|pod| pod.to_string())),
    ];
    let show = |(key, value): (&str, Option<String>)| {
        let value: String = value?.chars().take(512).collect();
        let plain = value.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"');
        Some(if plain { format!("{key}={value}") } else { format!("{key}={value:?}") })
    };
    fields.into_iter().filter_map(show).collect::<Vec<String>>().join(" ")
}

fn error_object(version: &str, code: u32, message: &str) -> Value {
    json!({ "cniVersion": version, "code": code, "msg": message })
}

fn print(answer: &Value) -> ExitCode {
    let written = io::stdout().write_all(format!("{answer}\n").as_bytes());
    if written.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
