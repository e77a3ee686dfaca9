//! The kernel's word that a link has gone. Only each message's type is read.

use std::io;

use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket};

/// A header starts with four bytes of length, and two of type.
type Start = [u8; 6];

pub struct Deletions(TokioSocket);

impl Deletions {
    pub fn open() -> io::Result<Self> {
        let mut socket = TokioSocket::new(NETLINK_ROUTE)?;
        socket.socket_mut().bind(&SocketAddr::new(0, libc::RTMGRP_LINK as u32))?;
        Ok(Self(socket))
    }

    /// Waits until a link has gone, or news was lost. Safe to cancel.
    pub async fn next(&self) -> io::Result<()> {
        loop {
            let mut start = Start::default();
            match self.0.recv(&mut &mut start[..]).await {
                Ok(()) if u16::from_ne_bytes([start[4], start[5]]) != libc::RTM_DELLINK => {}
                Err(error) if !is_overrun(&error) => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    /// Forgets what has been heard so far.
    pub fn clear(&self) {
        let read = || self.0.socket_ref().recv(&mut &mut Start::default()[..], 0);
        while read().err().is_none_or(|error| is_overrun(&error)) {}
    }
}

fn is_overrun(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOBUFS)
}
