//! `cni-conformance` plays the container runtime to any CNI plugin and judges what the plugin does.

mod bench;
mod checks;
mod cli;
mod interrupt;
mod kernel;
mod lab;
mod protocol;
mod report;
mod sandbox;
mod stand_in;
mod suite;
mod verdict;

use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

use cli::{Cli, Command, RunArgs};

/// The exit code of a run that could not be made; clap gives the same for a bad command line.
const COULD_NOT_RUN: u8 = 2;

fn main() -> ExitCode {
    let outcome = if stand_in::is_this_process() {
        stand_in::serve()
    } else {
        match Cli::parse().command {
            Command::Run(args) => run(&args),
            Command::Bench(args) => {
                bench::run(&args).and_then(|figures| Ok(print(&figures).map(|()| ExitCode::SUCCESS)?))
            }
            Command::List => list(),
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("cni-conformance: {}", report::printable(&format!("{error:#}")));
        ExitCode::from(COULD_NOT_RUN)
    })
}

fn run(args: &RunArgs) -> anyhow::Result<ExitCode> {
    let selected = checks::select(&args.only, &args.skip)?;
    let setup = lab::Setup::load(&args.plugin)?;
    // Opened before the run, so that a bad path does not cost its results, and emptied only once there are some.
    let open =
        |path| File::options().append(true).create(true).open(path).with_context(|| format!("cannot write {path:?}"));
    let file = args.output.as_ref().map(open).transpose()?;

    let sandbox = sandbox::Sandbox::new(&args.host, &setup.runtime)?;
    let interrupt = interrupt::watch().context("cannot watch for signals")?;
    let report = suite::run(&sandbox, setup, &selected, &interrupt)?;

    let text = report.render(args.format);
    match file {
        Some(file) => replace_content(file, &text),
        None => print(&text),
    }
    .context("cannot write the report")?;
    Ok(ExitCode::from(report.exit_code(args.strict)))
}

fn list() -> anyhow::Result<ExitCode> {
    print(&report::catalogue(checks::all()))?;
    Ok(ExitCode::SUCCESS)
}

fn replace_content(mut file: File, text: &str) -> io::Result<()> {
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    file.write_all(text.as_bytes())
}

/// A reader that stops early, such as `head`, is not an error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
