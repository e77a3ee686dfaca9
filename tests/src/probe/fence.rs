//! Knowing that a packet was dropped, without waiting for it.
//!
//! Between veths a packet never leaves the CPU that sent it: each hop puts it at the back of that CPU's one queue. So
//! does loopback. When a datagram sent later from the same CPU has come back, every earlier packet is a hop further.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::LazyLock;
use std::thread;

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::Host;
use crate::timing::join;

/// There and back between two subnets, with a neighbour to be found on the way.
const HOPS: usize = 24;

static LOOPBACK: LazyLock<Host> = LazyLock::new(|| Host::new("fence"));

pub struct Fence(UdpSocket);

impl Fence {
    /// Runs `work` on a thread that stays on one CPU.
    pub fn around<T: Send>(work: impl FnOnce(&Self) -> T + Send) -> T {
        let pinned = || {
            let mut cpus = CpuSet::new();
            cpus.set(sched_getcpu().unwrap()).unwrap();
            sched_setaffinity(Pid::from_raw(0), &cpus).unwrap();
            let socket = LOOPBACK.enter(|| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
            socket.connect(socket.local_addr().unwrap()).unwrap();
            work(&Self(socket))
        };
        // Threads inherit the pinning, and the host's own must not.
        LazyLock::force(&LOOPBACK);
        thread::scope(|scope| join(scope.spawn(pinned)))
    }

    /// Returns when all that this thread has sent has arrived or been dropped.
    pub fn wait(&self) {
        for _ in 0..HOPS {
            self.0.send(&[0]).unwrap();
            self.0.recv(&mut [0]).unwrap();
        }
    }
}
