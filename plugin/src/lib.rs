//! The Tortie CNI plugin. `docs/architecture.md` follows a call through these modules.

mod addressing;
mod agent;
mod annotations;
mod call;
mod cli;
mod cluster;
mod cni;
mod config;
mod delegate;
mod error;
mod felix;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod logging;
mod node;
mod persona;
mod resolver;
mod setup;
mod upgrade;
mod verbs;

use std::env;
use std::process::ExitCode;

pub use config::{DatastoreConfig, NodeConfig, StoreKind};
use persona::Persona;
pub use setup::Setup;

/// Runs the plugin under the name that it was started by.
pub fn run() -> ExitCode {
    resolver::resolve_names_without_plugins();
    let mut arguments = env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let persona = Persona::named(&arguments.next().unwrap_or_default());
    match arguments.next() {
        None if cni::is_called_by_runtime() => call::serve(persona),
        flag => cli::run(persona, flag.as_deref()),
    }
}
