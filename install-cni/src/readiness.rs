//! The sidecar's health, passed to the readiness probe through a file, since a port on the host's network may be taken.

use std::path::Path;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::error::{Error, FileContext};
use crate::settings::Settings;

#[derive(Serialize, Deserialize)]
struct Status {
    /// On the monotonic clock, which setting the date does not move. A pass that has not reported by then has stalled.
    good_until: Duration,
    problem: Option<String>,
}

pub fn publish(path: &Path, problem: Option<String>, good_for: Duration) -> Result<(), Error> {
    let staged = path.with_added_extension("new");
    let status = serde_json::json!(Status { good_until: now() + good_for, problem });
    std::fs::write(&staged, status.to_string()).and_then(|()| std::fs::rename(&staged, path)).doing("write", path)
}

pub async fn check(settings: &Settings) -> Result<(), Error> {
    let not_ready = |why: &str| Error::NotReady(why.to_owned());
    let path = settings.status_file.as_deref().ok_or_else(|| not_ready("STATUS_FILE is not set"))?;
    // The kubelet's first probe races the first pass, and its second comes a whole period later.
    let patience = now() + Duration::from_secs(3);
    while !path.exists() && now() < patience {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let bytes = std::fs::read(path).if_present("read", path)?.unwrap_or_default();
    match serde_json::from_slice(&bytes) {
        Err(_) => Err(not_ready("the first install has not finished")),
        Ok(Status { problem: Some(problem), .. }) => Err(Error::NotReady(problem)),
        Ok(Status { good_until, .. }) if good_until < now() => Err(not_ready("the sidecar has stalled; restart it")),
        Ok(_) => Ok(()),
    }
}

fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default()
}
