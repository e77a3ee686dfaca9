//! The kernel's word that a link has gone.

use std::io;

use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket};
use socket2::{SockFilter, SockRef};

pub struct Deletions(TokioSocket);

impl Deletions {
    pub fn open() -> io::Result<Self> {
        let mut socket = TokioSocket::new(NETLINK_ROUTE)?;
        SockRef::from(socket.socket_ref()).attach_filter(&only_deletions())?;
        socket.socket_mut().bind(&SocketAddr::new(0, libc::RTMGRP_LINK as u32))?;
        Ok(Self(socket))
    }

    /// Waits until a link has gone, or news was lost. Safe to cancel.
    pub async fn next(&self) -> io::Result<()> {
        lost_counts_too(self.0.recv(&mut &mut [0][..]).await)
    }

    /// Reads all that has been heard so far, and returns whether a link has gone.
    pub fn take_backlog(&self) -> bool {
        std::iter::from_fn(|| lost_counts_too(self.0.socket_ref().recv(&mut &mut [0][..], 0).map(drop)).ok()).count()
            > 0
    }
}

fn lost_counts_too(received: io::Result<()>) -> io::Result<()> {
    received.or_else(|error| if error.raw_os_error() == Some(libc::ENOBUFS) { Ok(()) } else { Err(error) })
}

/// A socket filter, so that no ADD wakes the agent.
fn only_deletions() -> [SockFilter; 4] {
    const TYPE_OFFSET: u32 = 4;
    let instruction =
        |code: u32, skip_if_false: u8, operand: u32| SockFilter::new(code as u16, 0, skip_if_false, operand);
    [
        instruction(libc::BPF_LD | libc::BPF_H | libc::BPF_ABS, 0, TYPE_OFFSET),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::RTM_DELLINK.to_be().into()),
        instruction(libc::BPF_RET | libc::BPF_K, 0, u32::MAX),
        instruction(libc::BPF_RET | libc::BPF_K, 0, 0),
    ]
}
