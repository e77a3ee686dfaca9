//! Keeps an install current. It polls: a mounted Secret changes only when the kubelet syncs, and only asking the
//! API server can show that a token has been revoked.

use std::convert::Infallible;
use std::time::Duration;

use crate::install::Installer;
use crate::settings::Settings;
use crate::{readiness, report};

/// What a pass may take, beyond the interval, before it counts as stalled.
const SLACK: Duration = Duration::from_secs(15);

pub async fn keep_current(mut installer: Installer<'_>, settings: &Settings) -> Infallible {
    report::line("installed; watching for changes");
    let mut problem = installer.token_problem();
    let mut reported = None;
    loop {
        if let Some(path) = &settings.status_file {
            let published = readiness::publish(path, problem.clone(), settings.check_interval * 2 + SLACK);
            problem = problem.or(published.err().map(|error| error.to_string()));
        }
        if problem != reported {
            report::line(problem.as_ref().map_or("recovered".to_owned(), |problem| format!("error: {problem}")));
            reported = problem;
        }
        tokio::time::sleep(settings.check_interval).await;
        problem = installer.refresh().await.err().map(|error| error.to_string()).or(installer.token_problem());
    }
}
