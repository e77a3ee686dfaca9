//! `tortiectl`, which is also `kubectl tortie`. Each command is a module with its `Options` and a `run`.

mod backup;
mod cluster;
mod consent;
mod doctor;
mod drops;
mod endpoint;
mod errand;
mod error;
mod explain;
mod ipam;
mod json;
mod kernel;
mod manifests;
mod migrate;
mod output;
mod pool;
mod snapshot;
mod target;
mod uninstall;

use std::process::ExitCode;

use crate::error::{Answer, Error, Result};
use crate::output::Format;

const KUBECONFIG_HELP: &str = "One file or a list [default: ~/.kube/config, else the pod's service account]";
const EXIT_CODES: &str = "Exit codes: 0 done, allowed or clean; 1 denied, refused or faults found; 2 a wrong argument or file; 3 no answer to be had.";

/// Looks into a Tortie network, and changes it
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
    /// List and change the IP pools
    #[command(subcommand)]
    Pool(pool::Command),
    /// See who holds which address, and find and mend faults in that
    #[command(subcommand)]
    Ipam(ipam::Command),
    /// See the pods' published interfaces
    #[command(subcommand)]
    Endpoint(endpoint::Command),
    /// Write all that the datastore holds to a file
    Backup(backup::BackupOptions),
    /// Put a backup into a datastore
    Restore(backup::RestoreOptions),
    /// Find what is wrong with a node or the cluster, and say how to fix it
    Doctor(doctor::Options),
    /// Say whether NetworkPolicy allows a connection, and which policy and rule decide
    Explain(explain::Options),
    /// Follow the packets that policy drops on this node
    Drops(drops::Options),
    /// Move a cluster under its running pods
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// Remove Tortie's rules, routes, tunnels and files from every node
    Uninstall(uninstall::Options),
    /// Print the script that completes commands and flags in a shell
    Completion { shell: clap_complete::Shell },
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
        Command::Pool(command) => pool::run(command, cluster, *output).await,
        Command::Ipam(command) => ipam::run(command, cluster, *output).await,
        Command::Endpoint(command) => endpoint::run(command, cluster, *output).await,
        Command::Backup(options) => backup::backup(options, cluster, *output).await,
        Command::Restore(options) => backup::restore(options, cluster, *output).await,
        Command::Doctor(options) => doctor::run(options, cluster, *output).await,
        Command::Uninstall(options) => uninstall::run(options, cluster, *output).await,
        Command::Explain(options) => explain::run(options, cluster, *output).await,
        Command::Drops(options) => drops::run(options, cluster, *output).await,
        Command::Completion { shell } => print_completion(*shell),
        Command::Migrate(command) => migrate::run(command, cluster, *output).await,
    }
}

fn print_completion(shell: clap_complete::Shell) -> Result<Answer> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut <Arguments as clap::CommandFactory>::command(), "tortiectl", &mut script);
    output::write(Ok(String::from_utf8_lossy(&script).into_owned())).map(|_| Answer::Yes)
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
