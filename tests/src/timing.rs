//! Waiting for conditions, and doing things at the same moment.

use std::sync::{Barrier, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

/// Long enough for a server to start on a machine that is busy compiling, unless `TORTIE_TEST_PATIENCE` gives seconds.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("TORTIE_TEST_PATIENCE").map_or(120, |seconds| seconds.parse().unwrap()))
});

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < *PATIENCE, "gave up waiting for {what}");
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Does `work` on every item, each in a thread of its own, all starting together.
pub fn at_once<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(items.len());
    let job = |item| {
        start.wait();
        work(item)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| job(item))).collect();
        threads.into_iter().map(join).collect()
    })
}

pub(crate) fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
