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
            let received = self.0.recv(&mut &mut start[..]).await;
            if tells_of_deletion(received, start)? {
                return Ok(());
            }
        }
    }

    /// Reads all that has been heard so far, and returns whether a link has gone.
    pub fn take_backlog(&self) -> bool {
        let read = || {
            let mut start = Start::default();
            let received = self.0.socket_ref().recv(&mut &mut start[..], 0).map(drop);
            tells_of_deletion(received, start).ok()
        };
        std::iter::from_fn(read).fold(false, |any, is_deletion| any | is_deletion)
    }
}

fn tells_of_deletion(received: io::Result<()>, [.., low, high]: Start) -> io::Result<bool> {
    match received {
        Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Ok(true),
        received => received.map(|()| u16::from_ne_bytes([low, high]) == libc::RTM_DELLINK),
    }
}
