//! What the kernel holds, which is what a plugin's word is judged against.

mod change;
mod netns;
mod nftables;
mod state;
mod traffic;

pub use netns::Netns;
pub use nftables::firewall_entries;
pub use state::{Link, network_of};
pub use traffic::exchange;

use std::thread;
use std::time::{Duration, Instant};

/// How long the kernel and a plugin's daemons get to catch up with a call that has returned.
const SETTLING_TIME: Duration = Duration::from_secs(10);

/// Repeats the attempt until it works or the settling time is over, and gives its last outcome.
pub fn eventually<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let deadline = Instant::now() + SETTLING_TIME;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(50)),
            outcome => return outcome,
        }
    }
}
