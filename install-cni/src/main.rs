//! Puts Tortie's binaries, credentials and network config on a node, keeps them current, and takes them off again.

mod binaries;
mod cluster;
mod conf_files;
mod config;
mod error;
mod etcd_tls;
mod flannel;
mod folder;
mod host;
mod install;
mod prepare;
mod probe;
mod readiness;
mod report;
mod settings;
mod sidecar;

use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::Error;
use crate::host::Host;
use crate::install::Installer;
use crate::settings::{Command, Settings};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(&Settings::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::line(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(settings: &Settings) -> Result<(), Error> {
    // As a container's first process we are deaf to any signal that has no handler.
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let mut stopped = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let stay = tokio::select! {
        stay = start(settings) => stay?,
        () = stopped() => return Err(Error::Interrupted),
    };
    match stay {
        Stay::No => {}
        Stay::Idle => stopped().await,
        Stay::Current(installer) => tokio::select! {
            never = sidecar::keep_current(*installer, settings) => match never {},
            () = stopped() => {}
        },
    }
    Ok(())
}

/// What is left to do once a command's own work is done.
enum Stay<'a> {
    No,
    Idle,
    Current(Box<Installer<'a>>),
}

async fn start(settings: &Settings) -> Result<Stay<'_>, Error> {
    match settings.command {
        None => {
            let mut installer = Installer::new(settings);
            installer.install().await?;
            Ok(if settings.sleep { Stay::Current(Box::new(installer)) } else { Stay::No })
        }
        Some(Command::Uninstall) => Host::lock(settings).await?.uninstall().map(|()| Stay::No),
        Some(Command::Ready) => readiness::check(settings).await.map(|()| Stay::No),
        Some(Command::Idle) => Ok(Stay::Idle),
    }
}
