//! Ctrl-C and SIGTERM. The first lets the running check delete its pods, which may be booked in a real datastore.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, process, thread};

use tokio::signal::unix::{SignalKind, signal};

const KILLED_BY_SIGINT: i32 = 130;

pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn happened(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub fn watch() -> io::Result<Interrupt> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut interrupts, mut terminations) = {
        let _context = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let happened = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&happened);
    thread::spawn(move || {
        runtime.block_on(async {
            loop {
                tokio::select! { _ = interrupts.recv() => {}, _ = terminations.recv() => {} }
                if flag.swap(true, Ordering::Relaxed) {
                    process::exit(KILLED_BY_SIGINT);
                }
                eprintln!("cni-conformance: stopping after this step; interrupt again to leave its pods behind");
            }
        })
    });
    Ok(Interrupt(happened))
}
