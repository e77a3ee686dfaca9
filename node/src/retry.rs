//! The pause before a part of the agent tries again.

use std::time::Duration;

pub const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// For a loop that has just tried something: waits a moment after a failure, and for ever otherwise.
pub async fn time_to_retry(has_failed: bool) {
    if has_failed { tokio::time::sleep(RETRY_PAUSE).await } else { std::future::pending().await }
}
