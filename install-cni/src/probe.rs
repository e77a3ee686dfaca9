//! Runs a plugin to see that it works. Each error is the reason why it did not run.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(20);

/// How a loader or a shell ends when a library or a command is missing.
const NOT_FOUND: i32 = 127;

pub struct Failure {
    pub cause: String,
    /// It wants an interpreter or a library, which the host may have although this container does not.
    pub lacks_dependency: bool,
}

pub async fn version(plugin: &Path) -> Result<(), Failure> {
    succeeded(run(command(plugin, "tortie").arg("--version"), "").await?).map(drop)
}

/// The plugin's warnings, or else its reason for refusing the config.
pub async fn check_config(plugin: &Path, config: &str) -> Result<Result<String, String>, Failure> {
    let output = run(command(plugin, "tortie").arg("--check-config"), config).await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = stderr.lines().map(|line| line.trim_start_matches("warning: ")).collect();
    Ok(if output.status.success() { Ok(lines.join("\n")) } else { Err(lines.join("; ")) })
}

/// `None` if the plugin runs but does not say.
pub async fn supported_versions(plugin: &Path, name: &str) -> Result<Option<Vec<String>>, Failure> {
    // Some C libraries would run it as a shell script, which succeeds.
    if plugin.metadata().is_ok_and(|metadata| metadata.len() == 0) {
        return Err(broken("the file is empty".to_owned()));
    }
    let output = run(command(plugin, name).env("CNI_COMMAND", "VERSION"), r#"{"cniVersion":"1.0.0"}"#).await?;
    let answer = serde_json::from_slice::<Value>(&succeeded(output)?.stdout).unwrap_or_default();
    Ok(answer.get("supportedVersions").and_then(|versions| serde_json::from_value(versions.clone()).ok()))
}

fn broken(cause: String) -> Failure {
    Failure { cause, lacks_dependency: false }
}

/// With an empty environment: the plugin reads some of our variables, and under the runtime it will not have them.
fn command(path: &Path, name: &str) -> Command {
    let mut command = Command::new(path);
    command.arg0(name).env_clear().kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

async fn run(command: &mut Command, input: &str) -> Result<Output, Failure> {
    let mut child = command
        .spawn()
        .map_err(|error| Failure { cause: error.to_string(), lacks_dependency: error.kind() == ErrorKind::NotFound })?;
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A plugin may answer without reading.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    match tokio::time::timeout(PATIENCE, async { tokio::join!(feed, child.wait_with_output()).1 }).await {
        Ok(output) => output.map_err(|error| broken(error.to_string())),
        Err(_) => Err(broken(format!("no answer in {} s", PATIENCE.as_secs()))),
    }
}

fn succeeded(output: Output) -> Result<Output, Failure> {
    if output.status.success() {
        return Ok(output);
    }
    Err(Failure {
        cause: format!("it ended with {}", output.status),
        lacks_dependency: output.status.code() == Some(NOT_FOUND),
    })
}
