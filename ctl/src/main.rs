//! `tortiectl`, which is also `kubectl tortie`. Each command is a module with its `Options` and a `run`.

mod cluster;
mod drops;
mod error;
mod explain;
mod manifests;
mod output;
mod target;

use std::process::ExitCode;

use crate::error::{Answer, Error, Result};
use crate::output::Format;

const KUBECONFIG_HELP: &str = "One file or a list [default: ~/.kube/config, else the pod's service account]";
const EXIT_CODES: &str = "Exit codes: 0 done or allowed, 1 denied, 2 a wrong argument or file, 3 no answer to be had.";

/// Looks into a Tortie network
#[derive(clap::Parser)]
#[command(version, bin_name = name_as_typed(), after_help = EXIT_CODES)]
#[command(mut_arg("kubeconfig", |flag| flag.help(KUBECONFIG_HELP)))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true, global = true)]
    output: Format,
    #[command(flatten)]
    cluster: cluster::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say whether NetworkPolicy allows a connection, and which policy and rule decide
    Explain(explain::Options),
    /// Follow the packets that policy drops on this node
    Drops(drops::Options),
}

fn main() -> ExitCode {
    let arguments: Arguments = tortie_connect::parse_arguments();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Start);
    let outcome = runtime.and_then(|runtime| {
        let outcome = runtime.block_on(run(&arguments));
        // A name look-up that has timed out would hold the exit up.
        runtime.shutdown_background();
        outcome
    });
    if let Err(error) = &outcome {
        output::notice(format_args!("error: {error}"));
    }
    error::exit_code(&outcome)
}

async fn run(Arguments { command, output, cluster }: &Arguments) -> Result<Answer> {
    match command {
        Command::Explain(options) => explain::run(options, cluster, *output).await,
        Command::Drops(options) => drops::run(options, cluster, *output).await,
    }
}

fn name_as_typed() -> &'static str {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    if program.ends_with("kubectl-tortie") { "kubectl tortie" } else { "tortiectl" }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_clash() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
